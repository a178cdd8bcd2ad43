"""How one file stores its trajectories: where the targets are, and which frames are real."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hpc_train.datasets.axes import SAMPLE, Arrangement, role_of
from hpc_train.datasets.files import Fault, File, Variable
from hpc_train.datasets.frame_view import OneFrame
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.geometry.grids import Array, Grid
from hpc_train.util.stall_guard import report_progress

_BLOCK_VALUES = 2**22
_SAME = 1e-6  # Of an input's size: a change in time below this is rounding.


@dataclass(frozen=True)
class StoredTarget:
    """All that is needed to read a target's frames, so that a file is examined only once."""

    name: str
    shape: tuple[int, ...]
    time_axis: int | None
    arrangement: Arrangement
    is_double: bool

    @classmethod
    def of(cls, file: ShotFile, shot: Shot, variable: Variable, grid: Grid) -> Self:
        file.read(variable, grid, shot, patched=False)  # Refuses another shape.
        found = file.arrangement(variable, len(grid), patched=False)
        if isinstance(variable, OneFrame) and (axis := found.sample_axis) is not None:
            name, is_matlab = variable.axis_names()[axis], bool(variable.attribute("MATLAB_class"))
            if (axis > variable.time_axis) != is_matlab and role_of(name) != SAMPLE:
                raise Fault(
                    f"{variable.name} has the shape {variable.stored_shape}, with an axis "
                    f"'{name or axis}' after time that may hold components. Store each component "
                    "as a field of its own, or name that axis 'sample' or 'z'"
                )
        return cls(
            variable.name,
            variable.stored_shape,
            variable.time_axis if isinstance(variable, OneFrame) else None,
            found,
            variable.dtype.kind == "f" and variable.dtype.itemsize > 4,
        )

    def read(self, file: File, position: int, frames: slice, dtype: type) -> Array:
        """On (frame, *grid), with NaN in its gaps."""
        variable = file.variable(self.name)
        if not variable or variable.shape != self.shape:
            raise Fault(f"{self.name} has changed since the file was first read")
        parts = {self.time_axis: frames, self.arrangement.sample_axis: position}
        selection: dict[int, Any] = {a: part for a, part in parts.items() if a is not None}
        return self.arrangement.apply_to_frames(variable.values(selection, dtype))


def frames_at_once(grid: Grid) -> int:
    """How many frames of a field to read at a time, in a pass over many."""
    return max(1, _BLOCK_VALUES // math.prod(grid))


def unpadded_length(file: File, targets: Sequence[StoredTarget], position: int, length: int) -> int:
    """The number of frames, less those at the end in which every target is wholly missing."""
    run, most = 1, frames_at_once(targets[0].arrangement.shape)
    while length:
        run, present = min(run, length, most), np.zeros(1, bool)
        for target in targets:
            values = target.read(file, position, slice(length - run, length), np.float32)
            present = present | ~np.isnan(values).reshape(run, -1).all(axis=1)
        if present.any():
            return length - int(present[::-1].argmax())
        length, run = length - run, 2 * run
    raise Fault("all its frames are NaN or unwritten")


def evolving_targets(file: ShotFile, names: tuple[str, ...]) -> list[Variable]:
    """The targets' variables. They must be fields, and all have the same frames."""
    for name in names:
        if file.levels(name):
            raise Fault(f"{name} is stored in patches, and a trajectory must be one array")
        if file.is_number(name):
            raise Fault(
                f"the target {name} is one number for each frame or trajectory, and on a grid "
                "only fields are rolled out. Leave it out of --targets"
            )
    variables = [file.require(name) for name in names]
    frames = [own.frames if isinstance(own, OneFrame) else 1 for own in variables]
    if min(frames) < max(frames):
        short, long = (variables[frames.index(pick(frames))].name for pick in (min, max))
        if min(frames) > 1:
            raise Fault(f"{short} has {min(frames)} frames, and {long} has {max(frames)}")
        raise Fault(
            f"the target {short} has no time axis, unlike {long}. The targets are the fields that "
            f"evolve: name {short} in --inputs instead"
        )
    return variables


def check_still(file: ShotFile, shot: Shot, layout: Layout, length: int) -> None:
    """Refuse walls or an input that change in time."""
    walls = file.walls(None) if layout.masked else None
    for variable in dict.fromkeys([walls, *map(file.find, layout.inputs)]):
        if not isinstance(variable, OneFrame):
            continue
        first = None
        for values in _blocks(file, shot, variable, layout, length):
            first = values[:1] if first is None else first
            slack = _SAME * np.abs(np.nan_to_num(first)).max()
            if np.allclose(values, first, rtol=0, atol=slack, equal_nan=True):
                continue
            if variable is walls:
                raise Fault(
                    f"{variable.name} changes in time, and walls must stand still. To predict it "
                    f"like any other field, pass --rename {variable.name}=shape, add shape to "
                    "--targets, and leave SDF out of --inputs"
                )
            is_field = sum(side > 1 for side in variable.shape) > 1
            raise Fault(
                f"the input {variable.name} changes in time, and a rollout knows inputs only at "
                f"its start. {'Move it to --targets, or leave' if is_field else 'Leave'} it out "
                "of --inputs"
            )


def _blocks(
    file: ShotFile, shot: Shot, variable: OneFrame, layout: Layout, length: int
) -> Iterator[Array]:
    """One trajectory's values, some frames at a time, with the frames on the first axis."""
    long = [axis for axis, side in enumerate(variable.shape) if side > 1]
    sample_axis = long[0] if long and variable.shape[long[0]] == shot.count else None
    if len(long) > 1:
        file.read(variable, layout.grid, shot, patched=False)  # Refuses another shape.
        sample_axis = file.arrangement(variable, layout.dim, patched=False).sample_axis
    selection: dict[int, int | slice] = {} if sample_axis is None else {sample_axis: shot.position}
    run, length = frames_at_once(layout.grid), min(length, variable.frames)
    for start in range(0, length, run):
        selection[variable.time_axis] = slice(start, min(length, start + run))
        yield np.moveaxis(variable.whole.values(selection, np.float64), variable.time_axis, 0)
        report_progress()
