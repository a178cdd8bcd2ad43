"""The time steps of a series of files, or of one file, as a trajectory on a fixed mesh."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv

from hpc_train.datasets.openfoam.case import is_case
from hpc_train.datasets.openfoam.times import refuse_iterations
from hpc_train.importers.frames import plan_frames
from hpc_train.importers.meshes.loading import (
    Blocks,
    field_names,
    load_case,
    load_file,
    stated_time,
    times_within,
)
from hpc_train.importers.meshes.mesh import with_fields
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError, reading
from hpc_train.util.errors import InputError

_PRECISION = 1e-6  # Of the mesh's size; its points are often float32.


def load_blocks(source: Source) -> Blocks:
    """One step's mesh and boundaries, with the fields of the files beside it."""
    blocks, further = load_case(source)
    return with_fields(blocks, further) if further else blocks


class VtkSteps:
    """The last step stands for all where the walls are detected, as the first may be at rest."""

    def __init__(self, source: Source, settings: Settings) -> None:
        """A source without `steps` is a file that holds its steps itself."""
        self.notes: list[str] = []
        self.warnings: dict[str, str] = {}
        self._source, self._settings = source, settings
        self._steps = list(source.steps)
        self.times = [step.time for step in self._steps] or times_within(source.path)
        if len(self._steps) == 1 and not source.lists_times:
            raise SourceError(
                "it is one time step, and a trajectory needs two or more. Import the folder that "
                "holds a numbered series, and keep other flows, such as a mean, out of it. Leave "
                "--time out for a steady shot."
            )
        if self._steps[1:]:
            self._drop_half_written()
            if not source.lists_times:
                self._read_times()
            self._drop_initial()
        try:
            self.plan = plan_frames(self.times, settings.time_span, settings.time_step)
        except SourceError as fault:  # What was left out may be the cause.
            text = " ".join([str(fault), *self.notes, *self.warnings.values()])
            raise SourceError(text) from None
        first, *_, last = self.plan.stored
        self.last = replace(self._steps[last], name=source.name) if self._steps else source
        self._last_time, self._blocks = self.times[last], self._load(last)
        own, others = _arrays(self._blocks), _arrays(self._load(first))
        self._arrays = own & others
        if some := sorted(own ^ others):
            self.notes.append(f"Only some steps have {', '.join(some)}, so none is read.")
        self.last_blocks = [(name, block.copy(deep=False)) for name, block in self._blocks]
        self._keep_common(self.last_blocks)

    def blocks(self, index: int) -> Blocks:
        """Those of a stored step, which has the mesh and the arrays of the last one."""
        blocks = self._load(index)
        with reading(self.path(index)):
            pairs = zip(blocks, self._blocks, strict=False)
            if len(blocks) != len(self._blocks) or not all(_is_same(a[1], b[1]) for a, b in pairs):
                raise SourceError(
                    f"its mesh at time {self.times[index]:.9g} is not that at time "
                    f"{self._last_time:.9g}, and a trajectory needs a fixed mesh. Import one step "
                    "with --time last, or leave --time out if the files are separate cases."
                )
            if lacking := self._arrays - _arrays(blocks):
                raise SourceError(
                    f"it lacks {', '.join(sorted(lacking))}, unlike the first and the last step. "
                    "Export all steps with the same arrays."
                )
        return self._keep_common(blocks)

    def path(self, index: int) -> Path:
        return self._steps[index].path if self._steps else self._source.path

    def _load(self, index: int) -> Blocks:
        with reading(path := self.path(index)):
            if self._steps:
                return load_blocks(self._steps[index])
            return load_file(path, replace(self._settings, time=index, time_span=None))

    def _keep_common(self, blocks: Blocks) -> Blocks:
        for _, block in blocks:
            for data in (block.point_data, block.cell_data):
                for name in set(field_names(block)).intersection(data) - self._arrays:
                    del data[name]
        return blocks

    def _drop(self, index: int) -> bool:
        """Returns whether the step would have been imported."""
        assert self._settings.time_span
        low, high = self._settings.time_span
        del self._steps[index]
        return low <= self.times.pop(index) <= high

    def _drop_half_written(self) -> None:
        try:
            self._load(-1)
        except InputError as error:
            if len(self._steps) < 3:
                raise
            self._load(-2)  # If this fails as well, the series is damaged.
            if self._drop(-1) or not self._source.lists_times:
                cause = str(error).partition(". Copy")[0].rstrip(".")
                self.warnings["half written"] = f"Its last step is left out: {cause}."

    def _read_times(self) -> None:
        """The numbers in the names stand for the times, unless the files state their own."""
        ends = [stated_time(self.path(index)) for index in (0, -1)]
        if ends[0] == ends[1]:
            self.notes.append(
                "Its files state no time, so the numbers in their names are used, such as "
                f"{self.times[-1]:.9g} for {self.path(-1).relative_to(self._source.path)}."
            )
            return
        for index, step in enumerate(self._steps):
            if not (found := stated_time(step.path)):
                raise InputError(
                    f"{step.path} states no time, and others in its series do. List all of them "
                    "with their times in a .pvd file."
                )
            name, self.times[index] = found
        self.notes.append(f"The times are those of {name} in its files.")

    def _drop_initial(self) -> None:
        first = self.path(0).absolute()
        case = next((own.parent for own in first.parents[:2] if own.name == "VTK"), None)
        reason = ""
        if case and is_case(case):
            refuse_iterations(case)
            reason = "it holds the initial guess" if first.stem.endswith("_0") else ""
        if not reason and len(self._steps) > 2:
            own, second, last = (_arrays(self._load(index)) for index in (0, 1, -1))
            if lacking := sorted((second & last) - own):
                reason = f"it lacks {', '.join(lacking)}"
        if reason and self._drop(0):
            self.notes.append(f"Its first step is left out: {reason}.")


def _arrays(blocks: Blocks) -> set[str]:
    return {name for _, block in blocks for name in field_names(block)}


def _is_same(block: Any, other: Any) -> bool:
    kinds = [(type(own), own.n_points, own.n_cells) for own in (block, other)]
    if (
        kinds[0] != kinds[1]
        or np.abs(block.points - other.points).max() > _PRECISION * other.length
    ):
        return False
    if isinstance(block, pv.PolyData):
        return np.array_equal(block.faces, other.faces) and np.array_equal(block.lines, other.lines)
    is_listed = isinstance(block, pv.UnstructuredGrid)
    return not is_listed or np.array_equal(block.cell_connectivity, other.cell_connectivity)
