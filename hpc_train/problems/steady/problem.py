"""Steady flow on grids: fields such as the velocity, predicted from a geometry."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpc_train.config.plugins import is_plugin
from hpc_train.config.values import MESH_MODELS
from hpc_train.problems.base import CheckRequest, DataPreview, Problem
from hpc_train.problems.steady.options import SUPERVISED, SteadyOptions
from hpc_train.problems.steady.trust.signals import SIGNAL_POWERS
from hpc_train.runfiles.names import HEADLINE
from hpc_train.util.errors import InputError

if TYPE_CHECKING:
    from hpc_train.problems.predictor import Predictor
    from hpc_train.problems.setup import Setup, SetupContext
    from hpc_train.runfiles.run import Run
    from hpc_train.training.checkpoint import Checkpoint
    from hpc_train.util.plotting.sections import Section

# The loss terms that read each of the `loss_args`.
_READERS = {
    "huber_delta": ("huber",),
    "viscosity": ("momentum",),
    "spacing": ("continuity", "momentum", "wall", "hinged"),
    **dict.fromkeys(("monotone_input", "monotone_target", "monotone_sign"), ("monotonicity",)),
}


class SteadyProblem(Problem[SteadyOptions]):
    name = "steady"
    title = "the flow task"
    option_group = SteadyOptions
    records_only_errors = True
    signal_powers = SIGNAL_POWERS

    def recognises(self, options: SteadyOptions) -> bool:
        return True  # It is asked last, and its reader says what is wrong with a data set.

    def check(self, options: SteadyOptions, request: CheckRequest) -> None:
        from hpc_train.problems.steady.check import check_set

        check_set(options, request)

    def draw_samples(self, options: SteadyOptions, picture: Path, captions: Sequence[str]) -> None:
        from hpc_train.problems.steady.check import draw_samples

        draw_samples(options, picture, captions)

    def preview(self, options: SteadyOptions, earlier_run: Path | None = None) -> DataPreview:
        from hpc_train.problems.steady.check import preview_set

        return preview_set(options, earlier_run)

    def require_data(self, options: SteadyOptions) -> None:
        from hpc_train.datasets.detect_layout import shot_files

        shot_files(options.data_dir)  # Only the run's checkpoint tells how it reads them.

    def run_name(self, options: SteadyOptions) -> str:
        return options.model_name

    def defaults(self, options: SteadyOptions) -> dict[str, Any]:
        values = {}
        if options.preset == "fast" and not is_plugin(options.model_name):
            values["optimizer"] = "muon"
        if supervised := [name for name in options.losses or () if name in SUPERVISED]:
            values["loss_type"] = f"{supervised[0]}_loss"
        return values

    def refuse_conflicts(self, options: SteadyOptions) -> None:
        if (name := options.model_name) in MESH_MODELS:
            raise InputError(
                f"model_name {name} is for meshes, and {options.data_dir} holds none. Leave it "
                "out, or import the cases without --grid."
            )
        if options.model_args and not (is_plugin(name) or name == "Spectral"):
            raise InputError(
                "model_args are for a network of your own, named as package.module:Name, or for "
                "Spectral."
            )

    def unused_options(self, options: SteadyOptions) -> Iterator[tuple[str, str]]:
        if options.mirror == "none" and options.mirror_negate != ("none",):
            yield "mirror_negate", "mirror is off. Give --mirror x, y or z"
        if options.preprocess_type != "normalization":
            yield "scale", f"preprocess_type is {options.preprocess_type}, and not normalization"
        if options.model_name != "AMR_Net":
            yield "chunk_memory", "only AMR_Net works in chunks"
        if options.model_name == "Spectral":
            yield "padding_mode", "Spectral has no convolutions"
        for name in ("dropout", "padding_mode"):
            if name in (options.model_args or {}):
                yield name, "model_args set it too"
        terms = {name for name, weight in (options.losses or {}).items() if weight != 0}
        terms.add(options.loss_type.removesuffix("_loss"))
        # Metrics and monitors read the spacing too. `monitors` is an option of the trainer.
        is_measured = options.metrics or getattr(options, "monitors", None)
        for name in options.loss_args or {}:
            is_read = name not in _READERS or not terms.isdisjoint(_READERS[name])
            if not is_read and not (name == "spacing" and is_measured):
                yield f"loss_args {name}", f"losses has no {' or '.join(_READERS[name])} term"

    def check_arguments(self, options: SteadyOptions) -> None:
        from hpc_train.models.choice import check_model_args
        from hpc_train.problems.steady.loss_options import LossArguments, loss_weights

        check_model_args(options)
        loss_weights(options)
        LossArguments.parse(options.loss_args)

    def for_training(
        self, options: SteadyOptions, saved: Checkpoint | None, context: SetupContext
    ) -> Setup:
        from hpc_train.problems.steady.build import training_setup

        return training_setup(options, saved, context)

    def for_inference(
        self,
        options: SteadyOptions,
        saved: Checkpoint,
        context: SetupContext,
        splits: tuple[str, ...],
    ) -> Setup:
        from hpc_train.problems.steady.build import inference_setup

        return inference_setup(options, saved, context, splits)

    def predictor(
        self, options: SteadyOptions, saved: Checkpoint, context: SetupContext
    ) -> Predictor:
        from hpc_train.problems.steady.predict.predictor import FlowPredictor

        return FlowPredictor(saved, options, context.device)

    def headline(self, options: SteadyOptions) -> tuple[str, ...]:
        return ("rel_l2", HEADLINE) if options.score_revision > 1 else ("rel_l2",)

    def report_sections(self, run: Run) -> list[Section]:
        from hpc_train.problems.steady.report import flow_sections

        return flow_sections(run)
