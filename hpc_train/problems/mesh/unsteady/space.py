"""A set of trajectories, each on its own fixed mesh."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hpc_train.datasets.find_files import read_manifest
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.meshes.trajectory import MeshTrajectoryReader
from hpc_train.datasets.resplit import Splits
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.times import Times
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.layout import MeshLayout
from hpc_train.problems.mesh.unsteady import reading as read
from hpc_train.problems.mesh.unsteady.contents import MeshContents
from hpc_train.problems.mesh.unsteady.options import NETWORK, UnsteadyMeshOptions
from hpc_train.problems.rollouts.space import Case, Space
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute

# The modules that need torch are imported where they are used, since `submit` does without it.
if TYPE_CHECKING:
    from hpc_train.datasets.loader import Batch
    from hpc_train.datasets.shared_reading import ShotReading
    from hpc_train.problems.mesh.history import ShotHistory
    from hpc_train.problems.mesh.unsteady.modes import Modes
    from hpc_train.problems.rollouts.model import StepModel
    from hpc_train.problems.rollouts.scaling import StateScaling
    from hpc_train.problems.rollouts.trajectories import Trajectory
    from hpc_train.training.checkpoint import Checkpoint

_CACHED_BYTES = 2**30  # Of the cases that were used last.


class MeshSpace(Space):
    options: UnsteadyMeshOptions
    modes: Modes
    training: ShotHistory  # For `predict`, which compares new cases with these.
    blended = 0  # How many training trajectories are blended with their neighbours.

    def __init__(self, options: UnsteadyMeshOptions, layout: MeshLayout, splits: Splits) -> None:
        self.options, self.layout, self.splits = options, layout, splits
        self.targets, self.quantities = layout.targets.all, layout.quantities
        self.reader = MeshTrajectoryReader(options.rename)
        self._counts: dict[Shot, tuple[int, int]] = {}
        self._cases: dict[Shot, Case] = {}

    @classmethod
    def open(cls, options: UnsteadyMeshOptions, saved: Checkpoint | None) -> Self:
        found = read.open_trajectories(options, _layout_of(saved) if saved else None)
        return cls(options.updated(found.options.given()), found.layout, found.splits)

    def fixed(self, shot: Shot, *, drawing: bool = False) -> MeshShot:
        """The geometry, the parameters, the input fields and the reference values."""
        return self.layout.read(shot.path, self.options.rename, drawing=drawing, frame=0)

    def counts(self, shot: Shot) -> tuple[int, int]:
        """Of the points and the faces in its states."""
        if shot not in self._counts:
            counts = read.place_counts(self.fixed(shot), self.layout)
            if sum(counts) > read.MAX_PLACES:
                raise InputError(
                    f"{shot} has {sum(counts):,} points and faces, and the limit for a trajectory "
                    f"is {read.MAX_PLACES:,}. Import a part of it, or resample it with --grid."
                )
            self._counts[shot] = counts
        return self._counts[shot]

    def parameters(self, shot: Shot) -> list[float]:
        scalars = self.fixed(shot).scalars
        return [scalars[name] for name in self.layout.inputs.scalars]

    def times(self, shot: Shot) -> Times:
        return self.reader.times(shot.path)

    def live(self, shot: Shot) -> Array:
        return read.live_places(self.counts(shot), self.layout)

    def frames(self, shot: Shot, first: int, count: int, stride: int = 1) -> Array:
        fields = self.reader.frames(shot.path, self.targets, first, count, stride)
        return read.as_states(fields, self.counts(shot), self.layout)

    def inputs(self, shot: Shot) -> Iterable[Array]:
        read.require_fixed_inputs(self.reader, shot, self.layout)
        self._set().summarise(shot)  # It refuses normals that point the wrong way.
        own = self.fixed(shot)
        geometry = (own.points, own.wall.centres, own.wall.normals, own.wall.force_areas)
        return (*geometry, *map(own.value, self.layout.inputs.all))

    def close(self) -> None:
        self.reader.close()

    def measure(self, training: Sequence[Trajectory], reading: ShotReading) -> None:
        from hpc_train.problems.mesh.history import ShotHistory
        from hpc_train.problems.mesh.unsteady.measuring import measure_modes, summarised
        from hpc_train.problems.mesh.unsteady.mode_warnings import mode_warnings

        data = summarised(self._set(), training, self.frames, reading)
        stride = self.options.time_stride or 1
        self.modes = measure_modes(data, training, self.frames, stride, reading)
        summaries = {f"train/{s.name}": data.summaries[s] for s in data.splits["train"]}
        manifest = reading.comm.on_root(lambda: read_manifest(self.options.data_dir))
        self.training = ShotHistory(summaries, [], manifest.get("import_options", {}))
        for text in reading.comm.on_root(lambda: list(mode_warnings(data, self.modes))):
            say(text)

    def restore(self, saved: Checkpoint) -> None:
        from hpc_train.problems.mesh.history import ShotHistory
        from hpc_train.problems.mesh.unsteady.modes import Modes

        self.modes, self.training = Modes.of_run(saved), ShotHistory.of(saved)

    def can_restore(self, saved: Checkpoint) -> bool:
        return _layout_of(saved) == self.layout

    def stored(self) -> dict[str, Any]:
        return self.modes.stored() | self.training.entry()

    def case(self, shot: Shot) -> Case:
        from hpc_train.problems.mesh.unsteady.cases import make_case

        if (case := self._cases.pop(shot, None)) is None:
            names = self.layout.inputs.scalars
            self.modes.encoding.parameters.require_fit(self.parameters(shot), names, str(shot))
            case = make_case(self.fixed(shot), self.modes)
            sizes = [sum(a.nbytes for a in own.values()) for own in reversed(self._cases.values())]
            kept = np.count_nonzero(np.cumsum(sizes) <= _CACHED_BYTES)
            self._cases = dict(list(self._cases.items())[len(sizes) - kept :])
        self._cases[shot] = case
        return case

    @staticmethod
    def collate(samples: list[dict[str, Array]]) -> Batch:
        from hpc_train.problems.mesh.unsteady.cases import collate

        return collate(samples)

    def make_model(self, scaling: StateScaling) -> StepModel:
        from hpc_train.problems.mesh.unsteady.model import ModeModel

        return ModeModel(self.modes, scaling, self.options)

    def contents(self) -> MeshContents:
        return MeshContents(self.layout, self.modes.encoding.targets.loads, self.fixed)

    def miss_scales(self, shot: Shot, values: Mapping[str, Array]) -> dict[str, Array]:
        from hpc_train.problems.mesh.unsteady.miss_scales import scales_by_frame

        return scales_by_frame(self.modes.encoding, self.fixed(shot), values)

    def describe(self) -> str:
        parts = []
        for name, counts in zip(
            ("points", "wall faces"), np.transpose([*self._counts.values()]), strict=True
        ):
            ends = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
            parts += [f"{ends} {name}"] if max(counts) else []
        seen = ", ".join(("the geometry", *self.layout.inputs.all))
        meshes = f"{self.layout.dim}-D meshes of {' and '.join(parts)}"
        return f"{', '.join(self.targets)}, given {seen}, on {meshes}"

    def describe_model(self) -> str:
        share = f"{self.modes.held_share:.2%} of the variance"
        return f"{NETWORK} on {len(self.modes.sizes)} modes ({share})"

    def describe_augmentation(self) -> Iterator[str]:
        if self.blended:
            yield f"blends of {self.blended} oscillating cases with their neighbours"

    def attributes(self) -> Mapping[str, Attribute]:
        return {"case_parameters": json.dumps(self.layout.inputs.scalars)}

    def _set(self) -> read.TrajectorySet:
        return read.TrajectorySet(self.options, self.layout, self.splits)


def _layout_of(saved: Checkpoint) -> MeshLayout:
    from hpc_train.problems.mesh.encoding import Encoding
    from hpc_train.problems.mesh.model import ENCODING

    return saved.read(ENCODING, Encoding).layout
