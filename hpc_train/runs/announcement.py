"""What a run says of itself before its first step."""

from collections.abc import Sequence

from hpc_train.distributed.console import say
from hpc_train.problems.setup import Setup
from hpc_train.runs.assembly import Learning, Start
from hpc_train.runs.plans import global_batch, limits_of
from hpc_train.runs.shared import describe_ranks
from hpc_train.runs.unused_options import unused_warnings

_BLOCKS_SHOWN = 12


def announce(start: Start, learning: Learning, loaded: Sequence[str]) -> None:
    """`loaded` are the lines about the weights from `init_from`."""
    options, setup, saved, at = start.options, start.setup, start.saved, start.at
    lines = [setup.description, describe_ranks(start.comm, start.device), *loaded]
    lines += [_describe_model(setup), _describe_training(start, learning), *setup.describe_scores()]
    if options.aggregator != "sum" and len(learning.objective.weights) == 1:
        lines.append(
            f"Warning: {options.aggregator} has one term, and so nothing to balance. See --losses."
        )
    if not learning.callbacks.selection.ranks_weights:
        lines.append("There is no validation split, so the last weights count as the best.")
    origin = f"resuming from {saved.path.name}" if saved else "a fresh start"
    lines.append(f"Run: {start.paths.root}, segment {at.segment}, {origin}.")
    if len(learning.stages.plans) > 1:
        lines.append(learning.stages.describe(at.stage))
    stored = saved.options if saved else None
    lines += unused_warnings(start.given, options, stored, start.problem, setup.unused_options())
    for line in lines:
        say(line)


def _describe_model(setup: Setup) -> str:
    total = sum(weight.numel() for weight in setup.task.model.parameters())
    blocks = [f"{n} {sum(w.numel() for w in block):,}" for n, block in setup.task.blocks().items()]
    shown = blocks if len(blocks) <= _BLOCKS_SHOWN else [*blocks[:_BLOCKS_SHOWN], "..."]
    return f"Model: {setup.describe_model()}, {total:,} parameters; blocks: {', '.join(shown)}."


def _describe_training(start: Start, learning: Learning) -> str:
    options, plan = start.options, learning.stages.plans[start.at.stage]
    terms = " + ".join(f"{weight:g} {name}" for name, weight in learning.objective.weights.items())
    parts = [
        terms if options.aggregator == "sum" else f"{terms} by {options.aggregator}",
        f"{plan.optimizer}, peak rate {plan.rate:.3g}",
        f"global batch {global_batch(options) * plan.batches}",
        options.precision,
        *start.setup.describe_augmentation(),
        *(f"{name} {limit:.10g}" for name, limit in limits_of(options).items()),
    ]
    return f"Training: {'; '.join(parts)}."
