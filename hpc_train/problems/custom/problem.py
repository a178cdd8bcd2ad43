"""A user's own `Task`, which brings its data, its model and its losses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hpc_train.problems.base import CheckRequest, Problem
from hpc_train.problems.custom.options import CustomOptions

if TYPE_CHECKING:
    from hpc_train.problems.predictor import Predictor
    from hpc_train.problems.setup import Setup, SetupContext
    from hpc_train.training.checkpoint import Checkpoint


class CustomProblem(Problem[CustomOptions]):
    name = "custom"
    title = "a task of your own"
    option_group = CustomOptions

    def recognises(self, options: CustomOptions) -> bool:
        return options.task is not None

    def check(self, options: CustomOptions, request: CheckRequest) -> None:
        from hpc_train.problems.custom.setup import check_task

        check_task(options, request)

    def run_name(self, options: CustomOptions) -> str:
        return str(options.task)

    def unused_options(self, options: CustomOptions) -> Iterator[tuple[str, str]]:
        yield "chunk_memory", "only AMR_Net works in chunks"

    def for_training(
        self, options: CustomOptions, saved: Checkpoint | None, context: SetupContext
    ) -> Setup:
        from hpc_train.problems.custom.setup import training_setup

        return training_setup(options, saved, context)

    def for_inference(
        self,
        options: CustomOptions,
        saved: Checkpoint,
        context: SetupContext,
        splits: tuple[str, ...],
    ) -> Setup:
        from hpc_train.problems.custom.setup import inference_setup

        return inference_setup(options, saved, context, splits)

    def predictor(
        self, options: CustomOptions, saved: Checkpoint, context: SetupContext
    ) -> Predictor:
        from hpc_train.problems.custom.setup import make_task
        from hpc_train.problems.task_predictor import TaskPredictor

        # Unlike `for_inference`, this does not mind if the data have changed since training.
        return TaskPredictor(make_task(options, options.seed), saved, context.device)
