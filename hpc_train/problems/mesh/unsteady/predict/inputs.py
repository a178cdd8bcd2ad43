"""The trajectories on meshes that a rollout starts from: mesh shots and OpenFOAM cases."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.meshes.trajectory import MeshTrajectoryReader
from hpc_train.datasets.openfoam.case import times_with_fields
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.times import Times
from hpc_train.geometry.grids import Array
from hpc_train.importers.frames import FramePlan
from hpc_train.importers.mesh_shots import openfoam
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.settings import parse_settings
from hpc_train.importers.sources import SourceError, reading
from hpc_train.problems.mesh.predict.case_values import CaseValues
from hpc_train.problems.mesh.predict.inputs import Input, InputReader, check_case
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.mesh.unsteady.reading import MAX_PLACES, require_fixed_inputs
from hpc_train.problems.rollouts.predict.starts import is_rollout_file
from hpc_train.util.errors import InputError


@dataclass(frozen=True)
class MeshTrajectory:
    """Its frames are read when they are asked for."""

    case: MeshCase  # With its parameters and reference values.
    times: Times
    given: Input
    rename: Mapping[str, str] | None

    def frames(
        self, names: tuple[str, ...], first: int, count: int, stride: int
    ) -> dict[str, Array]:
        path = self.given.source.path
        if self.given.kind == "shot":
            with closing(MeshTrajectoryReader(self.rename)) as reader:
                return reader.frames(path, names, first, count, stride)
        shot, series = self.case.shot, self.case.series

        def fields_of(index: int) -> dict[str, Array]:
            own = series.read(index).shot if series else shot
            return own.face_fields | own.point_fields

        parts = series.plan.parts if series else (((0, 1.0),),)
        with reading(path):
            plan = FramePlan(self.times, parts[first::stride][:count])
            frames = [fields for _, fields in plan.frames(fields_of)]
            for number, fields in enumerate(frames):
                for name in names:
                    if name not in fields or not np.isfinite(fields[name]).all():
                        time = self.times.at(first + number * stride)
                        raise SourceError(f"at time {time:.9g}, {name} is missing or not finite.")
        return {name: np.stack([own[name] for own in frames]) for name in names}


class TrajectoryInputs:
    """It reads cases with the options that the run's data set was imported with."""

    def __init__(
        self,
        training: TrainingRange,
        values: CaseValues,
        rename: dict[str, str] | None,
        walls: str | None = None,
    ) -> None:
        self._training, self._values, self._rename = training, values, rename
        self._options = {
            k: v for k, v in training.import_options.items() if k in ("walls", "rename")
        }
        self._options |= {"walls": walls} if walls else {}

    def find(self, path: Path) -> list[Input]:
        earlier = [own for own in path.glob("*.*") if is_rollout_file(own)]
        return InputReader(self._training, self._values, self._rename).find(path, earlier)

    def read(self, given: Input) -> MeshTrajectory:
        path, layout = given.source.path, self._training.layout
        if given.kind not in ("shot", "openfoam"):
            raise InputError(
                f"{path} is no mesh trajectory or OpenFOAM case, and a rollout starts from given "
                "frames. `hpc-train import --time all` converts other formats."
            )
        with reading(path):
            case, times = self._shot(given) if given.kind == "shot" else self._foam_case(given)
            self._values.complete(case, is_imported=given.kind == "shot")
        check_case(case, self._training, path)
        layout.require_fit(case.shot, path, layout.targets)
        if (count := len(case.shot.points) + len(case.shot.wall)) > MAX_PLACES:
            raise InputError(f"{path} has {count:,} points and faces; the limit is {MAX_PLACES:,}.")
        return MeshTrajectory(case, times, given, self._rename)

    def _shot(self, given: Input) -> tuple[MeshCase, Times]:
        path, layout = given.source.path, self._training.layout
        # A parameter may come from an option, so the file need not have it.
        fields = replace(layout, inputs=replace(layout.inputs, scalars=()))
        shot = fields.read(path, self._rename, drawing=True, frame=0)
        with closing(MeshTrajectoryReader(self._rename)) as reader:
            require_fixed_inputs(reader, Shot(path, given.name), layout)
            return MeshCase(given.source.name, shot, list(range(shot.dim))), reader.times(path)

    def _foam_case(self, given: Input) -> tuple[MeshCase, Times]:
        solved = [time for time in times_with_fields(given.source.path) if float(time)]
        settings = parse_settings(self._options | ({"time": "all"} if solved[1:] else {}))
        case = next(openfoam.read(given.source, settings))
        if case.series:
            return case, case.series.plan.times
        return case, Times(1, float(solved[0]), is_stated=True, units="s")
