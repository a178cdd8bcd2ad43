"""Options that the user has set, and that the other options leave without effect."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hpc_train.config.values import Stage
from hpc_train.problems.base import Problem
from hpc_train.problems.registry import problem_for
from hpc_train.runs.defaults import default_values
from hpc_train.runs.options import Options, parse_options
from hpc_train.runs.plans import STAGE_SETTINGS
from hpc_train.util.errors import InputError


def unused_warnings(
    given: Options,
    resolved: Options,
    stored: Mapping[str, Any] | None = None,
    problem: Problem[Options] | None = None,
    more_reasons: Iterable[tuple[str, str]] = (),
) -> list[str]:
    """`stored` are a resumed run's options. `more_reasons` are by option, as in `_reasons`.

    A run's config.yaml and some scripts list every option, so a value counts as set only where it
    differs from its default and from what the run has already.
    """
    problem = problem or problem_for(resolved)
    usual = parse_options(default_values(resolved, resolved.ranks or 1, problem)).plain()
    chosen = {
        name: value
        for name, value in given.given().items()
        if value not in (usual[name], Options.model_fields[name].default, (stored or {}).get(name))
    }
    reasons = dict([*problem.unused_options(resolved), *_reasons(resolved), *more_reasons])
    return [
        f"Warning: {subject} has no effect, since {reason}."
        for subject, reason in reasons.items()
        if subject.split()[0] in chosen
    ]


def _reasons(options: Options) -> Iterator[tuple[str, str]]:
    """Each option that cannot matter, set or not, with the reason."""
    if options.loading == "memory":
        yield "workers", "loading is memory, and workers only read streamed data"
    if options.init_from:
        yield "max_reinits", "weights from init_from are never replaced"
    if options.monitors and all("every" in entry for entry in options.monitors):
        yield "monitor_every", "every monitor has its own interval"
    stages = options.stages or (Stage(),)
    optimizers = {stage.optimizer or options.optimizer for stage in stages}
    for name, ignored_by in (("beta_1", {"rmsprop", "lbfgs"}), ("beta_2", {"sgd", "lbfgs"})):
        if optimizers <= ignored_by:
            yield name, f"the optimizer is {' and '.join(sorted(optimizers))}"
    replaced = {"betas": ("beta_1", "beta_2"), "weight_decay": ("weight_decay",)}
    replaced |= {"momentum": ("beta_1",)} if options.optimizer == "sgd" else {}
    replaced |= {"alpha": ("beta_2",)} if options.optimizer == "rmsprop" else {}
    if len(optimizers) == 1 and all(stage.optimizer_args is None for stage in stages):
        for argument in options.optimizer_args or {}:
            for name in replaced.get(argument, ()):
                yield name, f"optimizer_args set {argument}"
    for name in STAGE_SETTINGS:
        if all(getattr(stage, name) is not None for stage in stages):
            yield name, "every stage sets its own"
    for number, stage in enumerate(stages, 1):
        if stage.has_budget and stage.share != 1:
            yield f"stages (the share of stage {number})", "that stage has a budget of its own"


def refuse_keeping_the_worst(options: Options, metric: str | None = None) -> None:
    """Refuse `early_stop_mode max` for a new run whose best weights are picked by an error.

    `metric` is that error's name, once the task is built. Before that, only the options can tell.
    """
    name = options.early_stop_metric
    is_error = problem_for(options).records_only_errors and not (name and options.monitors)
    if options.early_stop_mode == "max" and (metric or is_error or name == "loss"):
        subject = metric or name or "the metric that picks them"
        raise InputError(
            f"early_stop_mode max would keep the worst weights, since {subject} is an error or a "
            "loss. Leave it out, or give an early_stop_metric of your own for which higher is "
            "better."
        )
