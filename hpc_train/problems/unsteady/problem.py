"""Flow in time on grids: each frame is predicted from the frames before it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpc_train.config.plugins import is_plugin
from hpc_train.config.values import MESH_MODELS
from hpc_train.problems.rollouts.problem import RolloutProblem
from hpc_train.problems.unsteady.options import UnsteadyOptions
from hpc_train.util.errors import InputError

if TYPE_CHECKING:
    from hpc_train.problems.predictor import Predictor
    from hpc_train.problems.rollouts.space import Space
    from hpc_train.problems.setup import SetupContext
    from hpc_train.runfiles.run import Run
    from hpc_train.training.checkpoint import Checkpoint
    from hpc_train.util.plotting.sections import Section


class UnsteadyProblem(RolloutProblem[UnsteadyOptions]):
    name = "unsteady"
    title = "training on trajectories"
    option_group = UnsteadyOptions

    def recognises(self, options: UnsteadyOptions) -> bool:
        if not os.path.isdir(options.data_dir):
            return False
        from hpc_train.datasets.find_files import some_shot_files
        from hpc_train.datasets.trajectories.grids import is_trajectory_file

        with suppress(InputError):
            # One case that crashed after its first frame must not make the set a steady one.
            paths = some_shot_files(options.data_dir)
            found = sum(_says_time(options) or is_trajectory_file(own, options) for own in paths)
            return found > 0 and 2 * found >= len(paths)
        return False

    def open_space(self, options: UnsteadyOptions, saved: Checkpoint | None = None) -> Space:
        from hpc_train.problems.unsteady.space import GridSpace

        return GridSpace.open(options, saved)

    def predictor(
        self, options: UnsteadyOptions, saved: Checkpoint, context: SetupContext
    ) -> Predictor:
        from hpc_train.problems.unsteady.predict.predictor import GridPredictor

        return GridPredictor(saved, options, context.device)

    def draw_space(self, space: Any, picture: Path, captions: Sequence[str]) -> None:
        from hpc_train.problems.unsteady.report_samples import draw_set

        draw_set(space, picture, captions)

    def report_sections(self, run: Run) -> list[Section]:
        from hpc_train.problems.rollouts.report.sections import rollout_sections
        from hpc_train.problems.unsteady.report import grid_views

        return rollout_sections(run, grid_views)

    def defaults(self, options: UnsteadyOptions) -> dict[str, Any]:
        values = super().defaults(options)
        if options.preset == "fast" and not is_plugin(options.model_name):
            values["optimizer"] = "muon"
        return values

    def refuse_conflicts(self, options: UnsteadyOptions) -> None:
        super().refuse_conflicts(options)
        if (name := options.model_name) in MESH_MODELS:
            raise InputError(
                f"model_name {name} is for meshes, and {options.data_dir} holds none. Leave it out."
            )
        if options.preset == "paper":
            raise InputError(
                "preset paper has the published networks for steady flow, whose bounded outputs "
                "cannot predict a change in time. Leave it out."
            )
        if options.max_labelled:
            raise InputError("max_labelled is for steady sets. Leave it out.")

    def unused_options(self, options: UnsteadyOptions) -> Iterator[tuple[str, str]]:
        yield from super().unused_options(options)
        if options.mirror == "none" and options.mirror_negate != ("none",):
            yield "mirror_negate", "mirror is off. Give --mirror x, y or z"
        if options.model_name != "AMR_Net":
            yield "chunk_memory", "only AMR_Net works in chunks"


def _says_time(options: UnsteadyOptions) -> bool:
    """With one of these options, a user says that an axis without a name is time."""
    return bool(options.history or options.unroll or options.time_stride)
