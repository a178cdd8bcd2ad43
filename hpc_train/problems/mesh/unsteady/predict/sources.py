"""What `predict` reads for a run on mesh trajectories, and their frames for ParaView."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.times import Times
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.predict.case_values import CaseValues
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.mesh.unsteady.contents import MeshContents
from hpc_train.problems.mesh.unsteady.modes import Modes
from hpc_train.problems.mesh.unsteady.options import UnsteadyMeshOptions
from hpc_train.problems.mesh.unsteady.predict.inputs import MeshTrajectory, TrajectoryInputs
from hpc_train.problems.mesh.unsteady.reading import as_states
from hpc_train.problems.mesh.unsteady.space import MeshSpace
from hpc_train.problems.predictor import PredictRequest
from hpc_train.problems.rollouts.predict.starts import FrameWriter, Sources, parameter_values
from hpc_train.util.extras import require


class _Space(MeshSpace):
    """Its trajectories may be OpenFOAM cases, and have the parameters that the user has set."""

    def __init__(
        self, options: UnsteadyMeshOptions, modes: Modes, read: Callable[[Shot], MeshTrajectory]
    ) -> None:
        super().__init__(options, modes.encoding.layout, {})
        self.modes, self.read = modes, lru_cache(1)(read)  # The next mesh may be as large.

    def fixed(self, shot: Shot, *, drawing: bool = False) -> MeshShot:
        return self.read(shot).case.shot

    def times(self, shot: Shot) -> Times:
        return self.read(shot).times

    def frames(self, shot: Shot, first: int, count: int, stride: int = 1) -> Array:
        fields = self.read(shot).frames(self.targets, first, count, stride)
        return as_states(fields, self.counts(shot), self.layout)

    def contents(self) -> MeshContents:
        """A case with reference values has coefficients, even if those in training had none."""
        references = (self.fixed(shot).reference for shot in self.splits[""])
        loads = self.modes.encoding.targets.loads
        if loads and "Cd" not in loads and any(own.speed and own.area for own in references):
            loads = [*loads, "Cd", "Cl"]
        return MeshContents(self.layout, loads, self.fixed)


class MeshSources(Sources):
    space: _Space
    frame_suffix = ".vtu"

    def __init__(
        self,
        request: PredictRequest,
        training: TrainingRange,
        modes: Modes,
        options: UnsteadyMeshOptions,
    ) -> None:
        if request.out.suffix.lower() == ".pvd":
            require("vtk", "A .pvd series of a mesh", "pyvista")
        self._training, self.refusals = training, []
        self._said: set[str] = set()
        # Any other name may be one that the reference values use, which `CaseValues` checks.
        names = list(dict.fromkeys((*training.layout.inputs.scalars, *request.values)))
        given = parameter_values(request, names)
        values = CaseValues(training, given, request.parameters, request.reference)
        inputs = TrajectoryInputs(training, values, options.rename, request.walls)
        found = {Shot(own.source.path, own.name): own for own in inputs.find(request.source)}
        self.shots, self.space = (
            list(found),
            _Space(options, modes, lambda s: inputs.read(found[s])),
        )
        self.paths = [shot.path for shot in found] + list(filter(None, [request.parameters]))

    def check(self, shot: Shot) -> Iterator[str]:
        case = self.space.read(shot).case
        for note in (*case.notes, *(case.series.notes if case.series else ())):
            if note not in self._said:
                say(note)
                self._said.add(note)
        yield from case.warnings.values()
        yield from self._training.warnings(case.shot)

    def frame_writer(self, shot: Shot) -> FrameWriter:
        from hpc_train.problems.mesh.predict.vtu_file import write_vtu  # It needs the extra.

        case = self.space.read(shot).case
        case = replace(case, build_mesh=cache(case.build_mesh) if case.build_mesh else None)

        def write(path: Path, values: Mapping[str, Array]) -> None:
            write_vtu(path, case, values, self._training.encoding)

        return write
