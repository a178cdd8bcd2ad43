"""A set of trajectories on one grid."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hpc_train.datasets.layout import Layout, grid_text
from hpc_train.datasets.resplit import Splits
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.grids import TrajectoryReader, open_grid_set
from hpc_train.datasets.trajectories.times import Times
from hpc_train.geometry.grids import Array, periodic_names
from hpc_train.problems.mirroring import negated_fields
from hpc_train.problems.rollouts.space import LIVE, Case, Space
from hpc_train.problems.unsteady.contents import GridContents
from hpc_train.problems.unsteady.encoding import ENCODING, INPUTS, GridEncoding, measure_encoding
from hpc_train.problems.unsteady.options import UnsteadyOptions
from hpc_train.problems.unsteady.training_range import input_warnings
from hpc_train.runfiles.stored import to_stored
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute

if TYPE_CHECKING:
    from hpc_train.datasets.shared_reading import ShotReading
    from hpc_train.problems.rollouts.model import StepModel
    from hpc_train.problems.rollouts.scaling import StateScaling
    from hpc_train.problems.rollouts.trajectories import Trajectory
    from hpc_train.training.checkpoint import Checkpoint


class GridSpace(Space):
    options: UnsteadyOptions
    encoding: GridEncoding

    def __init__(self, options: UnsteadyOptions, layout: Layout, splits: Splits) -> None:
        self.layout, self.splits, self.reader = layout, splits, TrajectoryReader(layout)
        self.targets, self.quantities = layout.targets, layout.quantities
        # The run stores these even if they are off, so that a later dataset.yaml changes nothing.
        values: dict[str, Any] = {"mirror": "none", "anchor": layout.masked} | options.given()
        values["periodic"] = periodic_names(layout.periodic) or "none"
        self._is_named = "model_name" in values
        self._negated: tuple[str, ...] = ()
        if values["mirror"] != "none":
            self._negated = negated_fields(values["mirror"], layout, options.mirror_negate)
        self.options = options.updated(values)
        self.is_anchored = bool(self.options.anchor)

    @classmethod
    def open(cls, options: UnsteadyOptions, saved: Checkpoint | None) -> Self:
        trained = saved.read(ENCODING, GridEncoding).layout if saved else None
        is_other = bool(saved and str(options.data_dir) != str(saved.options["data_dir"]))
        found = open_grid_set(options, trained, assume_time=True, is_other_data=is_other)
        if trained:
            require_same_grid(found.layout, trained, options.data_dir)
        return cls(options.updated(found.options.given()), found.layout, found.splits)

    def times(self, shot: Shot) -> Times:
        return self.reader.times(shot)

    def live(self, shot: Shot) -> Array:
        return self.reader.constants(shot)[1][None]

    def frames(self, shot: Shot, first: int, count: int, stride: int = 1) -> Array:
        return self.reader.frames(shot, first, count, stride)

    def inputs(self, shot: Shot) -> Iterable[Array]:
        return self.reader.constants(shot)

    def close(self) -> None:
        self.reader.close()

    def measure(self, training: Sequence[Trajectory], reading: ShotReading) -> None:
        self._adopt(measure_encoding(self.reader, training, self.options.time_stride or 1, reading))

    def restore(self, saved: Checkpoint) -> None:
        self._adopt(saved.read(ENCODING, GridEncoding))

    def _adopt(self, encoding: GridEncoding) -> None:
        self.encoding = encoding
        if not self._is_named:
            self.options = self.options.updated({"model_name": encoding.network.name})

    def can_restore(self, saved: Checkpoint) -> bool:
        return saved.read(ENCODING, GridEncoding).layout == self.layout

    def stored(self) -> dict[str, Any]:
        return {ENCODING: to_stored(self.encoding)}

    def case(self, shot: Shot) -> Case:
        given, fluid = self.reader.constants(shot)
        return {LIVE: fluid[None], INPUTS: self.encoding.centred(given)}

    def input_warnings(self, shot: Shot) -> Iterator[str]:
        return input_warnings(self.encoding, self._negated, *self.reader.constants(shot))

    def training_sample(
        self, case: Case, frames: Array, scaling: StateScaling, random: np.random.Generator
    ) -> tuple[Case, Array]:
        if self.options.mirror == "none" or random.random() < 0.5:
            return case, frames
        axis = -1 - "xyz".index(str(self.options.mirror))
        live, given, frames = (
            np.flip(own, axis).copy() for own in (case[LIVE], case[INPUTS], frames)
        )
        # The arrays count from a mean, so a change of sign moves them by twice that too.
        for n, name in enumerate(self.layout.given):
            if name in self._negated:
                given[n] = -given[n] - 2 * self.encoding.centres[n]
        for n, name in enumerate(self.targets):
            if name in self._negated:
                frames[:, n] = (-frames[:, n] - 2 * scaling.offsets[n] / scaling.scales[n]) * live
        return {LIVE: live, INPUTS: given}, frames

    def make_model(self, scaling: StateScaling) -> StepModel:
        from hpc_train.problems.unsteady.model import GridModel  # It imports torch.

        return GridModel(self.encoding, scaling, self.options)

    def contents(self) -> GridContents:
        first = next(iter(self.splits.values()))[0]
        frame = self.reader.frame_of(first)
        return GridContents(self.reader, frame, self.encoding.parameters)

    def describe(self) -> str:
        layout, axes = self.layout, self.options.periodic or ()
        seen = f", given {', '.join(layout.inputs)}," if layout.inputs else ""
        wraps = f", periodic in {', '.join(axes)}" if any(layout.periodic) else ""
        return f"{', '.join(layout.targets)}{seen} on {grid_text(layout.grid)} cells{wraps}"

    def describe_model(self) -> str:
        name = self.options.model_name
        return name if self._is_named else f"{name} (the default: {self.encoding.network.reason})"

    def describe_augmentation(self) -> Iterator[str]:
        if self.options.mirror != "none":
            yield f"mirror {self.options.mirror}"

    def attributes(self) -> Mapping[str, Attribute]:
        return {"periodic": ",".join(self.options.periodic or ())}


def require_same_grid(found: Layout, trained: Layout, source: object) -> None:
    if found.grid != trained.grid:
        raise InputError(
            f"{source} has {grid_text(found.grid)} cells, and the run was trained on "
            f"{grid_text(trained.grid)}."
        )
    if found.masked != trained.masked:
        own, others = ("walls", "none") if found.masked else ("no walls", "an SDF or a mask")
        raise InputError(f"{source} has {own}, and the run's trajectories have {others}.")
    if (
        found.spacing
        and trained.spacing
        and not np.allclose(found.spacing, trained.spacing, 0.01, 0)
    ):
        raise InputError(
            f"The cells of {source} have the size {found.spacing}, and the run was trained on "
            f"{trained.spacing}. Its steps in time hold for that size alone."
        )
