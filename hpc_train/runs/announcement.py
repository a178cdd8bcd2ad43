"""The lines that describe a run before its first step."""

from collections.abc import Sequence

from hpc_train.distributed.console import say
from hpc_train.runs.assembly import Start
from hpc_train.runs.defaults import unused_warnings
from hpc_train.runs.plans import global_batch, limits_of
from hpc_train.runs.shared import describe_ranks
from hpc_train.training.state import TrainingState

_BLOCKS_SHOWN = 12


def announce(start: Start, state: TrainingState, loaded: Sequence[str]) -> None:
    """`loaded` are the lines about the weights from `init_from`."""
    options, setup, saved, at = start.options, start.setup, start.saved, state.at
    lines = [setup.description, describe_ranks(state.comm, state.clock.device), *loaded]
    total = sum(weight.numel() for weight in setup.task.model.parameters())
    blocks = [f"{n} {sum(w.numel() for w in block):,}" for n, block in setup.task.blocks().items()]
    shown = ", ".join(blocks if len(blocks) <= _BLOCKS_SHOWN else [*blocks[:_BLOCKS_SHOWN], "..."])
    lines.append(f"Model: {setup.describe_model()}, {total:,} parameters; blocks: {shown}.")
    lines += [_describe_training(start, state), *setup.describe_scores()]
    if options.aggregator != "sum" and len(state.objective.weights) == 1:
        lines.append(
            f"Warning: {options.aggregator} has one term, and so nothing to balance. See --losses."
        )
    if not state.best_weights.rule.ranks_weights:
        lines.append("There is no validation split, so the last weights count as the best.")
    origin = f"resuming from {saved.path.name}" if saved else "a fresh start"
    lines.append(f"Run: {start.folder.paths.root}, segment {at.segment}, {origin}.")
    if len(state.stages.plans) > 1:
        lines.append(state.stages.describe(at.stage))
    stored = saved.options if saved else None
    lines += unused_warnings(start.given, options, stored, start.problem, setup.unused_options())
    for line in lines:
        say(line)


def _describe_training(start: Start, state: TrainingState) -> str:
    options, plan = start.options, state.stages.plans[state.at.stage]
    terms = " + ".join(f"{weight:g} {name}" for name, weight in state.objective.weights.items())
    parts = [
        terms if options.aggregator == "sum" else f"{terms} by {options.aggregator}",
        f"{plan.optimizer}, peak rate {plan.rate:.3g}",
        f"global batch {global_batch(options) * plan.batches}",
        options.precision,
        *start.setup.describe_augmentation(),
        *(f"{name} {limit:.10g}" for name, limit in limits_of(options).items()),
    ]
    return f"Training: {'; '.join(parts)}."
