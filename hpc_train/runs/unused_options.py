"""Options that the user has set, and that the other options leave without effect."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from hpc_train.config.structures import Stage
from hpc_train.runs.defaults import default_values
from hpc_train.runs.options import Options, parse_options
from hpc_train.util.errors import InputError

# The loss terms that read each of the `loss_args`.
_READERS = {
    "huber_delta": ("huber",),
    "viscosity": ("momentum",),
    "spacing": ("continuity", "momentum", "wall", "hinged"),
    **dict.fromkeys(("monotone_input", "monotone_target", "monotone_sign"), ("monotonicity",)),
}
_PER_STAGE = ("lr", "weight_decay", "scheduler", "scheduler_args", "warmup", "optimizer_args")


def unused_warnings(
    given: Options,
    settled: Options,
    stored: Mapping[str, Any] | None = None,
    not_taken: Collection[str] = (),
) -> list[str]:
    """`stored` are a resumed run's options. `not_taken` are those that the user's class lacks.

    A run's config.yaml and some scripts list every option, so a value counts as set only where it
    differs from its default and from what the run has already.
    """
    usual = parse_options(default_values(settled, settled.ranks or 1)).plain()
    chosen = {
        name: value
        for name, value in given.given().items()
        if value not in (usual[name], Options.model_fields[name].default, (stored or {}).get(name))
    }
    reasons = dict(_reasons(settled)) | dict.fromkeys(not_taken, "your class does not take it")
    return [
        f"Warning: {subject} has no effect, since {reason}."
        for subject, reason in reasons.items()
        if subject.split()[0] in chosen
    ]


def _reasons(options: Options) -> Iterator[tuple[str, str]]:
    """Each option that cannot matter, set or not, with the reason. An entry follows its option."""
    if options.mirror == "none" and options.mirror_negate != ("none",):
        yield "mirror_negate", "mirror is off. Give --mirror x, y or z"
    if options.preprocess_type != "normalization":
        yield "scale", f"preprocess_type is {options.preprocess_type}, and not normalization"
    if options.loading == "memory":
        yield "workers", "loading is memory, and workers only read streamed data"
    if options.task or options.model_name != "AMR_Net":
        yield "chunk_memory", "only AMR_Net works in chunks"
    if options.init_from:
        yield "max_reinits", "weights from init_from are never replaced"
    if options.monitors and all("every" in entry for entry in options.monitors):
        yield "monitor_every", "every monitor has its own interval"
    for name in ("dropout", "padding_mode"):
        if name in (options.model_args or {}):
            yield name, "model_args set it too"
    yield from _loss_reasons(options)
    yield from _update_reasons(options)


def _loss_reasons(options: Options) -> Iterator[tuple[str, str]]:
    terms = {name for name, weight in (options.losses or {}).items() if weight != 0}
    terms.add(options.loss_type.removesuffix("_loss"))
    for name in options.loss_args or {}:
        is_measured = name == "spacing" and (options.metrics or options.monitors)
        if name in _READERS and terms.isdisjoint(_READERS[name]) and not is_measured:
            yield f"loss_args {name}", f"losses has no {' or '.join(_READERS[name])} term"


def _update_reasons(options: Options) -> Iterator[tuple[str, str]]:
    stages = options.stages or (Stage(),)
    optimizers = {stage.optimizer or options.optimizer for stage in stages}
    for name, deaf in (("beta_1", {"rmsprop", "lbfgs"}), ("beta_2", {"sgd", "lbfgs"})):
        if optimizers <= deaf:
            yield name, f"the optimizer is {' and '.join(sorted(optimizers))}"
    replaced = {"betas": ("beta_1", "beta_2"), "weight_decay": ("weight_decay",)}
    replaced |= {"momentum": ("beta_1",)} if options.optimizer == "sgd" else {}
    replaced |= {"alpha": ("beta_2",)} if options.optimizer == "rmsprop" else {}
    if len(optimizers) == 1 and all(stage.optimizer_args is None for stage in stages):
        for argument in options.optimizer_args or {}:
            for name in replaced.get(argument, ()):
                yield name, f"optimizer_args set {argument}"
    for name in _PER_STAGE:
        if all(getattr(stage, name) is not None for stage in stages):
            yield name, "every stage sets its own"
    for number, stage in enumerate(stages, 1):
        if stage.has_budget and stage.share != 1:
            yield f"stages (the share of stage {number})", "that stage has a budget of its own"


def refuse_keeping_the_worst(options: Options, metric: str | None = None) -> None:
    """For a new run. `metric` is the one that picks the weights, once that is known to be an error.

    Before the task is built, only the options can tell.
    """
    name = options.early_stop_metric
    is_ours = not options.task and not (name and options.monitors)
    if options.early_stop_mode == "max" and (metric or is_ours or name == "loss"):
        subject = metric or name or "the metric that picks them"
        raise InputError(
            f"early_stop_mode max would keep the worst weights, since {subject} is an error or a "
            "loss. Leave it out, or give an early_stop_metric of your own for which higher is "
            "better."
        )
