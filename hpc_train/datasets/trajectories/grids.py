"""Finding a set of trajectories on a grid: its fields, its layout and its splits."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hpc_train.datasets import detect_layout
from hpc_train.datasets.axes import SAMPLE
from hpc_train.datasets.files import Fault, Variable, blaming
from hpc_train.datasets.find_files import manifest_options
from hpc_train.datasets.fluid_side import with_fluid_side
from hpc_train.datasets.frame_view import FrameView, OneFrame, time_axis
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.options import GridOptions
from hpc_train.datasets.reading_warnings import reading_warnings, unused_options
from hpc_train.datasets.resplit import Splits, with_distinct_names
from hpc_train.datasets.shot_file import MASK_NAMES, Shot, ShotFile
from hpc_train.datasets.trajectories.doubts import trajectory_warnings
from hpc_train.datasets.trajectories.reader import TrajectoryReader
from hpc_train.datasets.trajectories.stored import evolving_targets
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import AXES
from hpc_train.util.errors import InputError

__all__ = [
    "GridSet",
    "TrajectoryReader",
    "grid_trajectories_in",
    "is_trajectory_file",
    "open_grid_set",
]

NO_INPUTS = "none"
_VELOCITY = ("u", "v", "w")
_MOST_COMPONENTS = 3  # An axis that is no longer than this is not one in space.
_TRIED_FILES = 6


@dataclass(frozen=True)
class GridSet:
    options: GridOptions  # With `dim`, the fields and those of the set's dataset.yaml filled in.
    layout: Layout
    splits: Splits  # Not divided: a set without split folders has all its trajectories under "".
    warnings: tuple[str, ...] = ()  # These have been printed already.


def is_trajectory_file(path: Path, options: GridOptions | None = None) -> bool:
    """Whether a field has a time axis of more than one frame, in a file that is no mesh shot.

    With `options`, the targets decide: a steady flow may lie beside the history of its solve.
    """
    with suppress(InputError):
        stated: dict[str, Any] = _stated(options) if options else {"targets": ()}
        targets = stated.get("targets", _VELOCITY[:2])
        with blaming(path), closing(ShotFile(path, targets, stated.get("rename"))) as file:
            fields = [own for own in map(file.find, targets) if own and _is_on_grid(file, own)]
            for field in fields or _fields(file):
                with suppress(Fault):
                    axis = time_axis(file.file, file.axes, field, stated.get("dim"), assume=False)
                    if axis is not None and _is_on_grid(file, field, axis):
                        return True
    return False


def open_grid_set(
    options: GridOptions,
    trained: Layout | None = None,
    *,
    assume_time: bool = False,
    is_other_data: bool = False,
) -> GridSet:
    """Detect the set from a few of its files. The faults of the others show when they are read.

    With `assume_time`, an unnamed leading axis is time, or two are the samples and time. `trained`
    and `is_other_data` are as for `survey`.
    """
    files = detect_layout.shot_files(options.data_dir)
    paths = [path for split in files.values() for path in split]
    asked, assume = options, assume_time or trained is not None
    options = _with_fields(options, paths, trained, assume=assume)
    assumed: list[str] = []
    read = partial(_layout_of, options=options, trained=trained, assume=assume, assumed=assumed)
    layout = detect_layout.commonest_layout(paths, options, trained, read)
    if any(assumed) and not trained:
        say(
            f"Note: the fields' axes are taken to be ({max(assumed)}), since the files do not tell "
            "which is time. If that is wrong, add an array named time, or pass --dim."
        )
    splits = {split: detect_layout.list_samples(own, layout) for split, own in files.items() if own}
    splits = with_distinct_names(splits)
    every = [shot for shots in splits.values() for shot in shots]
    layout, warnings = with_fluid_side(layout, every, trained, is_other_data=is_other_data)
    warnings += reading_warnings(layout, every)
    if not trained:
        warnings += unused_options(asked, layout, paths, by_ratio="" in splits)
        is_recorded = "inputs" in manifest_options(options.data_dir)
        warnings += trajectory_warnings(layout, every, with_attributes=not is_recorded)
    for warning in warnings:
        say(f"Warning: {warning}")
    return GridSet(options.updated({"dim": layout.dim}), layout, splits, tuple(warnings))


def grid_trajectories_in(source: Path, trained: Layout) -> tuple[Layout, list[Shot]]:
    """The trajectories in a file or a folder. A shot without a time axis is one frame."""
    layout, shots = detect_layout.geometries(source, replace(trained, has_time=True))
    return replace(layout, levels=trained.levels, patched=False), shots


def _stated(options: GridOptions) -> dict[str, Any]:
    return manifest_options(options.data_dir, type(options)) | options.given()


def _with_fields(
    options: GridOptions, paths: Sequence[Path], trained: Layout | None, *, assume: bool
) -> GridOptions:
    stated = _stated(options)
    if trained:
        stated |= {"inputs": trained.inputs or (NO_INPUTS,), "targets": trained.targets}
        stated |= {"dim": trained.dim} | options.given()
    if not {"inputs", "targets"} <= stated.keys():
        refusals = []
        for path in paths[:_TRIED_FILES]:
            try:
                stated = _usual_fields(path, stated, assume=assume) | stated
                break
            except InputError as error:
                refusals.append(str(error))
        else:
            raise detect_layout.UnreadableSetError(refusals)
    if [name.lower() for name in stated["inputs"]] == [NO_INPUTS]:
        stated["inputs"] = (NO_INPUTS,)
    return detect_layout.with_fields(options.parse(stated))


def _usual_fields(path: Path, stated: dict[str, Any], *, assume: bool) -> dict[str, Any]:
    """The inputs and targets of a set that names none."""
    inputs, targets = stated.get("inputs", ()), stated.get("targets", ())
    rename = {k: SDF if v.upper() == SDF else v for k, v in stated.get("rename", {}).items()}
    with blaming(path), closing(ShotFile(path, (*inputs, *targets), rename)) as file:
        if not targets:
            file.show_one_frame([own.name for own in _fields(file)], stated.get("dim"), assume)
            taken = [*map(file.find, inputs)]
            evolving = [
                own
                for own in _fields(file)
                if isinstance(own, OneFrame) and own not in taken and _is_on_grid(file, own)
                if not {"sdf", "unused", *AXES, *MASK_NAMES} & {*file.names_of(own)}
            ]
            targets = [name for name in _VELOCITY if file.find(name) in evolving]
            if targets[:2] == ["u", "v"]:  # In 2-D, a w beside them may be the vorticity.
                field = file.require("u")
                targets = targets[: stated.get("dim") or len(_space_axes(file, field))]
            else:
                targets = [rename.get(own.name, own.name.rpartition("/")[2]) for own in evolving]
        if not targets:
            raise _no_time_axis("no field in 2-D or 3-D has several frames", assume=assume)
        walls = file.walls(None)
        has_walls = walls and _is_on_grid(file, walls) and walls not in map(file.find, targets)
    return {"inputs": [SDF if has_walls else NO_INPUTS], "targets": targets}


def _layout_of(
    file: ShotFile,
    *,
    options: GridOptions,
    trained: Layout | None,
    assume: bool,
    assumed: list[str],
) -> tuple[Layout, bool]:
    """`assumed` gets the order of the axes, if that is only assumed."""
    assert options.targets
    file.show_one_frame(options.targets, options.dim, assume)
    assert isinstance(file.file, FrameView)
    assumed.append(file.file.assumed)
    lead = evolving_targets(file, options.targets)[0]
    if not isinstance(lead, OneFrame):
        what = f"the target {lead.name}, of the shape {lead.shape}, has no time axis of two frames"
        raise _no_time_axis(f"{what} or more", assume=assume)
    layout, is_guessed = detect_layout.layout_of(file, options, trained, is_many=False)
    inputs = () if layout.inputs == (NO_INPUTS,) else layout.inputs
    return replace(layout, inputs=inputs, has_time=True), is_guessed


def _no_time_axis(what: str, *, assume: bool) -> Fault:
    advice = "" if assume else " If a leading axis without a name is time, --history 1 says so."
    return Fault(
        f"{what}. The fields of a trajectory are on (time, y, x), or on (sample, time, y, x) for "
        f"many in one file. Join files of one frame each with xarray.concat.{advice}"
    )


def _fields(file: ShotFile) -> list[Variable]:
    found = []
    for name in file.file.names(nested=True):
        with suppress(KeyError, Fault):  # A link to nothing.
            if (variable := file.file.variable(name)) and _is_on_grid(file, variable):
                found.append(variable)
    return found


def _space_axes(file: ShotFile, variable: Variable) -> list[int]:
    sides = zip(variable.shape, variable.axis_names(), strict=True)
    return [
        axis
        for axis, (side, name) in enumerate(sides)
        if side > _MOST_COMPONENTS and file.axes.role_by_name(name) != SAMPLE
    ]


def _is_on_grid(file: ShotFile, variable: Variable, time: int | None = None) -> bool:
    is_real = variable.dtype.kind in "fiub" and len(variable.shape) > 1
    return is_real and len({*_space_axes(file, variable)} - {time}) > 1
