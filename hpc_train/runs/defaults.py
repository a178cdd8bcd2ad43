"""How options bear on each other: their defaults, their conflicts, and those without effect."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hpc_train.config.values import Stage
from hpc_train.problems.base import Problem
from hpc_train.problems.registry import problem_for
from hpc_train.runfiles.paths import default_run_dir
from hpc_train.runs.options import PROBLEM_OPTIONS, Options, parse_options
from hpc_train.runs.resume import BUDGETS
from hpc_train.training.options import OptimizerOptions
from hpc_train.util.errors import InputError

SECOND_ORDER = ("adahessian", "lbfgs")
OFF_UNDER_LBFGS = {"scheduler": "constant", "warmup": 0, "clip_grad_norm": 0}
# The options that a stage may set for itself, besides its optimiser and its budget.
STAGE_SETTINGS = sorted({*Stage.model_fields} & {*OptimizerOptions.model_fields} - {"optimizer"})
_PAPER = {
    "batch_size": 16,
    "optimizer": "adam",
    "beta_2": 0.999,
    "scheduler": "constant",
    "warmup": 0,
    "clip_grad_norm": 0,
    "lr_scaling": "linear",
    "loss_type": "mae_loss",
    "padding_mode": "reflect",
}
_BY_OPTIMIZER: dict[str, dict[str, Any]] = {
    "muon": {"weight_decay": 0.1},
    "adamw": {"weight_decay": 0.1},
    "sgd": {"lr": 0.05},
    "rmsprop": {"lr": 5e-4},
    "adahessian": {"lr": 0.1, "beta_2": 0.999},
    "lbfgs": {"lr": 1.0, "lr_scaling": "none", **OFF_UNDER_LBFGS},
}


def optimizer_defaults(name: str, preset: str) -> dict[str, Any]:
    values = {"lr": Options.model_fields["lr"].default, "weight_decay": 0.0}
    published = {"lr": 2e-4} if preset == "paper" and name in ("adam", "adamw", "rmsprop") else {}
    return values | _BY_OPTIMIZER.get(name, {}) | published


def run_dir_of(options: Options, ranks: int) -> Path:
    if options.run_dir:
        return options.run_dir
    return default_run_dir(problem_for(options).run_name(options), options.run_number, ranks)


def with_defaults(options: Options, ranks: int, problem: Problem[Options] | None = None) -> Options:
    """Fill in the defaults, and refuse options that conflict. A stored run passes `problem`."""
    problem = problem or problem_for(options)
    resolved = parse_options(default_values(options, ranks, problem) | options.given())
    _refuse_conflicts(resolved)
    refuse_options_of_other_problems(resolved, problem)
    problem.refuse_conflicts(resolved)
    return resolved


def default_values(options: Options, ranks: int, problem: Problem[Options]) -> dict[str, Any]:
    given = options.given()
    values: dict[str, Any] = {"ranks": ranks, "lr_scaling": "sqrt"}
    if options.preset == "paper":
        staged = options.stages and any(stage.has_budget for stage in options.stages)
        values |= _PAPER | ({} if given.keys() & BUDGETS or staged else {"n_epochs": 16})
    values |= problem.defaults(options)
    if options.use_adasum and values.get("optimizer") == "muon":
        del values["optimizer"]
    named = [stage.optimizer for stage in options.stages or ()]
    if named and all(named):  # The run's rate and arguments are then the first stage's.
        values["optimizer"] = named[0]
    optimizer = given.get("optimizer", values.get("optimizer", options.optimizer))
    values |= optimizer_defaults(optimizer, options.preset)
    if options.use_adasum:
        values["lr_scaling"] = "none"
    if options.early_stop_metric or options.early_stop_mode or options.min_delta is not None:
        values["patience"] = 10
    if options.histograms_every:
        values["tensorboard"] = True
    if options.horovod_timeline:
        values["profile"] = "5:15"
    return values


def _refuse_conflicts(options: Options) -> None:
    optimizers = {stage.optimizer or options.optimizer for stage in options.stages or ()}
    optimizers = optimizers or {options.optimizer}
    second = next((name for name in SECOND_ORDER if name in optimizers), None)
    only_lbfgs, reduced = optimizers == {"lbfgs"}, options.precision != "fp32"
    compiled = "compile" if options.compile else "cuda_graphs" if options.cuda_graphs else ""
    conflicts = {
        f"use_adasum merges steps that the ranks take alone, and {second} needs one shared step": (
            options.use_adasum and second
        ),
        "use_adasum steps on each rank's own gradient, so precision fp16 has no shared loss "
        "scale; use bf16": options.use_adasum and options.precision == "fp16",
        "lbfgs compares losses and gradients that differ in their last digits, so it needs "
        "precision fp32 and no fp16_allreduce": only_lbfgs and (reduced or options.fp16_allreduce),
        "lbfgs finds its own step length, so clip_grad_norm has nothing to clip": (
            only_lbfgs and options.clip_grad_norm
        ),
        f"aggregator {options.aggregator} changes the loss at each step, and lbfgs needs one that "
        "stays": only_lbfgs and options.aggregator != "sum",
        "adahessian's second derivatives overflow under precision fp16; use bf16": (
            "adahessian" in optimizers and options.precision == "fp16"
        ),
        f"{compiled} allows one backward pass, and adahessian and gradnorm need more": (
            compiled and ("adahessian" in optimizers or options.aggregator == "gradnorm")
        ),
        f"optimizer is {options.optimizer}, and every stage names another": (
            options.optimizer not in optimizers
        ),
        "fold is one of the folds, counted from 0, so give both; `hpc-train study cv` runs all": (
            (options.folds or options.fold is not None)
            and options.fold not in range(options.folds or 0)
        ),
        "monitor_every needs monitors": options.monitor_every and not options.monitors,
        "histograms_every needs tensorboard": options.histograms_every and not options.tensorboard,
    }
    if reason := next((text for text, holds in conflicts.items() if holds), None):
        raise InputError(f"{reason}.")


def refuse_options_of_other_problems(options: Options, problem: Problem[Options]) -> None:
    """Every run stores all options, so only a value other than the default is refused."""
    own, usual = problem.option_group.model_fields, parse_options({})
    only_warned_of = dict(problem.unused_options(options))
    foreign = [
        name
        for name in dict.fromkeys(PROBLEM_OPTIONS)
        if name not in own
        and name not in only_warned_of
        and not Options.traits(name).hidden  # Older runs store older revisions.
        and getattr(options, name) not in (getattr(usual, name), {})
    ]
    if foreign:
        remedy = "Pass its settings in task_args" if "task_args" in own else "Leave that out"
        raise InputError(f"{', '.join(foreign)}: not an option of {problem.title}. {remedy}.")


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
