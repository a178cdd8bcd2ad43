"""Flow in time on fixed meshes: fields and wall loads, each frame from the frames before it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpc_train.problems.mesh.unsteady.options import DEFAULTS, NETWORK, UnsteadyMeshOptions
from hpc_train.problems.rollouts.problem import RolloutProblem
from hpc_train.util.errors import InputError

if TYPE_CHECKING:
    from hpc_train.problems.predictor import Predictor
    from hpc_train.problems.rollouts.space import Space
    from hpc_train.problems.setup import Setup, SetupContext
    from hpc_train.runfiles.run import Run
    from hpc_train.training.checkpoint import Checkpoint
    from hpc_train.util.plotting.sections import Section


class UnsteadyMeshProblem(RolloutProblem[UnsteadyMeshOptions]):
    name = "unsteady_mesh"
    title = "training on mesh trajectories"
    option_group = UnsteadyMeshOptions

    def recognises(self, options: UnsteadyMeshOptions) -> bool:
        if not os.path.isdir(options.data_dir):
            return False
        from hpc_train.datasets.find_files import typical_shot_file
        from hpc_train.datasets.meshes.trajectory import is_mesh_trajectory

        with suppress(InputError):
            return bool((path := typical_shot_file(options.data_dir)) and is_mesh_trajectory(path))
        return False

    def open_space(self, options: UnsteadyMeshOptions, saved: Checkpoint | None = None) -> Space:
        from hpc_train.problems.mesh.unsteady.space import MeshSpace

        return MeshSpace.open(options, saved)

    def predictor(
        self, options: UnsteadyMeshOptions, saved: Checkpoint, context: SetupContext
    ) -> Predictor:
        from hpc_train.problems.mesh.unsteady.predict.predictor import MeshRolloutPredictor

        return MeshRolloutPredictor(saved, options, context.device)

    def draw_space(self, space: Any, picture: Path, captions: Sequence[str]) -> None:
        from hpc_train.problems.mesh.unsteady.report_samples import draw_set

        draw_set(space, picture, captions)

    def report_sections(self, run: Run) -> list[Section]:
        from hpc_train.problems.mesh.unsteady.report import mesh_views
        from hpc_train.problems.mesh.unsteady.report_loads import loads_section
        from hpc_train.problems.rollouts.report.sections import rollout_sections

        return rollout_sections(run, mesh_views, loads_section)

    def run_name(self, options: UnsteadyMeshOptions) -> str:
        return NETWORK

    def defaults(self, options: UnsteadyMeshOptions) -> dict[str, Any]:
        return super().defaults(options) | DEFAULTS

    def refuse_conflicts(self, options: UnsteadyMeshOptions) -> None:
        super().refuse_conflicts(options)
        if options.model_name != NETWORK:
            raise InputError(
                f"model_name is {options.model_name}, and trajectories on meshes train only with "
                f"{NETWORK}. Leave it out, or import the cases with --grid."
            )

    def unused_options(self, options: UnsteadyMeshOptions) -> Iterator[tuple[str, str]]:
        yield from super().unused_options(options)
        yield "chunk_memory", "meshes are predicted in chunks of a fixed size"
        yield "error_gain", "on meshes, input_noise shows the model such states"
        yield "no_slip", "a rollout has the velocity at the walls from the modes of its data"

    def for_training(
        self, options: UnsteadyMeshOptions, saved: Checkpoint | None, context: SetupContext
    ) -> Setup:
        from hpc_train.datasets.shared_reading import ShotReading
        from hpc_train.problems.mesh.unsteady.task import ModeTask
        from hpc_train.problems.mesh.unsteady.windows import ModeWindows
        from hpc_train.problems.rollouts.building import training_setup

        open_space = partial(self.open_space, options, saved)
        windows = partial(ModeWindows, reading=ShotReading(context.comm, context.stop_if_asked))
        return training_setup(open_space, self.name, saved, context, windows, ModeTask)
