"""What the kinds of problem with trajectories share. A kind adds its `Space` and its answers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from hpc_train.problems.base import CheckRequest, DataPreview, Problem
from hpc_train.problems.rollouts.options import DEFAULTS, RolloutOptions
from hpc_train.runfiles.calibration import NOVELTY
from hpc_train.runfiles.headline import REL_L2
from hpc_train.runfiles.names import HEADLINE
from hpc_train.util.errors import InputError

if TYPE_CHECKING:
    from hpc_train.problems.rollouts.space import Space
    from hpc_train.problems.setup import Setup, SetupContext
    from hpc_train.training.checkpoint import Checkpoint

OptionsT = TypeVar("OptionsT", bound=RolloutOptions)


class RolloutProblem(Problem[OptionsT]):
    records_only_errors = True
    ensemble_refusal = "rollouts drift apart in phase, so their mean would damp what oscillates"
    signal_powers: ClassVar[Mapping[str, float]] = {NOVELTY: 0.5}

    @abstractmethod
    def open_space(self, options: OptionsT, saved: Checkpoint | None = None) -> Space:
        """List the set's trajectories, to read them as the run of `saved` does."""

    def check(self, options: OptionsT, request: CheckRequest) -> None:
        from hpc_train.problems.rollouts.check import check_set

        space = self.open_space(self._with_defaults(options))
        try:
            check_set(space)
        except InputError:
            if request.plot:  # The picture may show what is wrong.
                with suppress(InputError):
                    self.draw_space(space, request.plot, ())
            raise
        if request.plot:
            self.draw_space(space, request.plot, ())

    def draw_samples(self, options: OptionsT, picture: Path, captions: Sequence[str]) -> None:
        self.draw_space(self.open_space(self._with_defaults(options)), picture, captions)

    def draw_space(self, space: Any, picture: Path, captions: Sequence[str]) -> None:
        """Draw a few frames of a few trajectories. `space` is one that `open_space` has given."""
        super().draw_samples(space.options, picture, captions)

    def preview(self, options: OptionsT, earlier_run: Path | None = None) -> DataPreview:
        from hpc_train.problems.rollouts.check import preview_set

        return preview_set(self.open_space(self._with_defaults(options)))

    def require_data(self, options: OptionsT) -> None:
        from hpc_train.datasets.detect_layout import shot_files

        shot_files(options.data_dir)

    def run_name(self, options: OptionsT) -> str:
        return str(options.given().get("model_name", self.name))

    def defaults(self, options: OptionsT) -> dict[str, Any]:
        return dict(DEFAULTS)

    def refuse_conflicts(self, options: OptionsT) -> None:
        for own in getattr(options, "stages", None) or ():
            if own.depth or own.blocks == ("grow",):
                raise InputError(
                    "stages: grow and depth run a network's first blocks alone, and a rollout "
                    "needs all of them. Leave them out; `blocks` chooses what a stage trains."
                )

    def unused_options(self, options: OptionsT) -> Iterator[tuple[str, str]]:
        if (options.gradient_steps or 0) >= (options.unroll or 1):
            yield "gradient_steps", f"no training rollout has more than {options.unroll} steps"
        for name in ("start", "steps"):
            yield name, "it applies to inference, and not to training or validation"

    def for_training(
        self, options: OptionsT, saved: Checkpoint | None, context: SetupContext
    ) -> Setup:
        from hpc_train.problems.rollouts.building import training_setup

        return training_setup(partial(self.open_space, options, saved), self.name, saved, context)

    def for_inference(
        self, options: OptionsT, saved: Checkpoint, context: SetupContext, splits: tuple[str, ...]
    ) -> Setup:
        from hpc_train.problems.rollouts.building import inference_setup

        return inference_setup(partial(self.open_space, options, saved), saved, context, splits)

    def headline(self, options: OptionsT) -> tuple[str, ...]:
        return REL_L2, HEADLINE

    def _with_defaults(self, options: OptionsT) -> OptionsT:
        return options.updated(self.defaults(options) | options.given())
