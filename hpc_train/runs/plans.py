"""From the options to the stages of a run."""

import math
from collections.abc import Sequence
from typing import Any

from hpc_train.config.values import Stage
from hpc_train.runs.defaults import OFF_UNDER_LBFGS, STAGE_SETTINGS, optimizer_defaults
from hpc_train.runs.options import Options
from hpc_train.runs.resume import BUDGETS
from hpc_train.training.options import BudgetOptions
from hpc_train.training.schedule import StagePlan, make_decay
from hpc_train.util.errors import InputError, suggest

_BUDGETS = [name for name in BudgetOptions.model_fields if name in BUDGETS]  # In their order.
_LBFGS_SAMPLES = 64  # Per update. With fewer, its estimates of the curvature are too noisy.


def global_batch(options: Options) -> int:
    return options.batch_size * options.grad_accum * (options.ranks or 1)


def limits_of(owner: BudgetOptions | Stage) -> dict[str, float]:
    return {name: limit for name in _BUDGETS if (limit := getattr(owner, name))}


def make_plans(options: Options, blocks: Sequence[str]) -> list[StagePlan]:
    if not blocks:
        raise InputError("The model has no weights to train.")
    stages = [new for stage in options.stages or [Stage()] for new in _expand_grow(stage, blocks)]
    _refuse_mixed_budgets(stages, options)
    return [_plan(stage, options, blocks, f"stage {n}") for n, stage in enumerate(stages, 1)]


def _refuse_mixed_budgets(stages: Sequence[Stage], options: BudgetOptions) -> None:
    """A stage without a budget must know how much to leave for the later ones."""

    def units(owner: BudgetOptions | Stage) -> set[str]:
        return {"time" if name == "time_budget" else "steps" for name in limits_of(owner)}

    first = next((n for n, stage in enumerate(stages, 1) if not stage.has_budget), len(stages))
    for number, later in enumerate(stages[first:], first + 1):
        if later.has_budget and not units(later) & units(options):
            raise InputError(
                f"stage {first} has no budget, and cannot tell how much of the run's "
                f"{', '.join(limits_of(options))} to leave for the {', '.join(limits_of(later))} "
                f"of stage {number}. Give stage {first} a budget, or stage {number} a share."
            )


def _expand_grow(stage: Stage, blocks: Sequence[str]) -> list[Stage]:
    """`grow` stands for one stage per block, each on top of the earlier ones, then one for all."""
    if stage.blocks != ("grow",):
        return [stage]
    single: list[dict[str, Any]] = [
        {"blocks": (name,), "depth": n} for n, name in enumerate(blocks, 1)
    ]
    whole = {"blocks": None, "share": stage.share * len(blocks)}
    return [stage.model_copy(update=change) for change in (*single, whole)]


def _plan(stage: Stage, options: Options, blocks: Sequence[str], label: str) -> StagePlan:
    optimizer = stage.optimizer or options.optimizer
    values = options.plain()
    if optimizer != options.optimizer:  # The run's rate and arguments are another optimiser's.
        values |= {"optimizer_args": None} | optimizer_defaults(optimizer, options.preset)
        if {optimizer, options.optimizer} == {"muon", "adamw"}:  # These mean the same to both.
            values |= {"lr": options.lr, "weight_decay": options.weight_decay}
        if options.optimizer == "lbfgs":
            values |= {name: Options.model_fields[name].default for name in OFF_UNDER_LBFGS}
    if (stage.scheduler or values["scheduler"]) != options.scheduler:
        values["scheduler_args"] = None
    values |= {n: getattr(stage, n) for n in STAGE_SETTINGS if getattr(stage, n) is not None}
    if optimizer == "lbfgs" and stage.lr_decay != 1:
        raise InputError(f"{label}: lbfgs takes one step for all weights, so it has no lr_decay.")
    first, second = values["beta_1"], values["beta_2"]
    own = {"sgd": {"momentum": first}, "rmsprop": {"alpha": second}, "lbfgs": {}}
    arguments: dict[str, Any] = own.get(optimizer, {"betas": (first, second)})
    arguments |= {"weight_decay": values["weight_decay"]} | (values["optimizer_args"] or {})
    if "lr" in arguments:
        raise InputError("optimizer_args: give the rate as lr, so that the schedule can follow it.")
    samples = arguments.pop("samples", _LBFGS_SAMPLES) if optimizer == "lbfgs" else 1
    if not isinstance(samples, int) or samples < 1:
        raise InputError("optimizer_args for lbfgs: samples must be a whole number, 1 or more.")
    ranks = options.ranks or 1
    scaling = {"linear": ranks, "sqrt": math.sqrt(ranks)}.get(values["lr_scaling"], 1)
    return StagePlan(
        rate=values["lr"] * scaling,
        decay=make_decay(values["scheduler"], values["scheduler_args"]),
        warmup=values["warmup"],
        limits=limits_of(stage),
        share=stage.share,
        blocks=_rate_factors(stage, blocks, label),
        depth=stage.depth,
        optimizer=optimizer,
        arguments=arguments,
        clip_norm=values["clip_grad_norm"],
        batches=math.ceil(samples / global_batch(options)),
    )


def _rate_factors(stage: Stage, blocks: Sequence[str], label: str) -> dict[str, float] | None:
    """The last trainable block has the full rate, and each earlier one `lr_decay` of the next."""
    named = () if stage.blocks in (None, ("all",)) else stage.blocks or ()
    if (stage.depth or 0) > len(blocks):
        raise InputError(
            f"{label}: depth is {stage.depth}, and the model has {len(blocks)} blocks."
        )
    running = blocks[: stage.depth]
    for name in named:
        if name not in running:
            raise InputError(
                f"{label}: {name} is none of the blocks that it runs: {', '.join(running)}."
                + suggest(name, running)
            )
    if not named and stage.depth is None and stage.lr_decay == 1:
        return None
    chosen = [name for name in running if name in named or not named]
    return {name: stage.lr_decay ** (len(chosen) - n) for n, name in enumerate(chosen, 1)}
