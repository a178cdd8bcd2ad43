"""What a run says of itself before its first step."""

from hpc_train.config.options import Options
from hpc_train.console import say
from hpc_train.paths import RunPaths
from hpc_train.runs.plans import global_batch, limits_of
from hpc_train.training.objective import Objective
from hpc_train.training.position import Position
from hpc_train.training.stages import Stages

_MOST_BLOCKS = 12


def announce(
    options: Options,
    objective: Objective,
    stages: Stages,
    paths: RunPaths,
    at: Position,
    checkpoint: str | None,
) -> None:
    task = objective.task
    name = type(task.model).__name__ if options.task else options.model_name
    preset = f" ({options.preset})" * (not options.task and ":" not in name)
    sizes = [f"{n} {sum(w.numel() for w in block):,}" for n, block in task.blocks().items()]
    say(
        f"Model: {name}{preset}, {sum(w.numel() for w in task.model.parameters()):,} parameters; "
        f"blocks: {', '.join(sizes[:_MOST_BLOCKS])}{', ...' * (len(sizes) > _MOST_BLOCKS)}."
    )
    terms = " + ".join(f"{weight:g} {name}" for name, weight in objective.weights.items())
    plan = stages.plans[at.stage]
    facts = [
        f"{terms}{f' by {options.aggregator}' * (options.aggregator != 'sum')}",
        f"{plan.optimizer}, peak rate {plan.rate:.3g}",
        f"global batch {global_batch(options) * plan.batches}",
        options.precision,
        *([f"mirror {options.mirror}"] if options.mirror else []),
        *(f"{name} {limit:.10g}" for name, limit in limits_of(options).items()),
    ]
    say(f"Training: {'; '.join(facts)}.")
    if options.aggregator != "sum" and len(objective.weights) == 1:
        say(f"Warning: {options.aggregator} has one term, and so nothing to balance. See --losses.")
    if "validation" not in task.splits and not (options.early_stop_metric or options.patience):
        say("There is no validation split, so the last weights count as the best.")
    origin = f"resuming from {checkpoint}" if checkpoint else "a fresh start"
    say(f"Run: {paths.root}, segment {at.segment}, {origin}.")
    if len(stages.plans) > 1:
        say(stages.describe(at.stage))
