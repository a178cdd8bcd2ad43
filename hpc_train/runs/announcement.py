"""What a run says of itself before its first step."""

from hpc_train.distributed.console import say
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.headline import REL_L2, REL_L2_CAVEAT, explanations, rel_l2_misleads
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs.options import Options
from hpc_train.runs.plans import global_batch, limits_of
from hpc_train.training.objective import Objective
from hpc_train.training.position import Position
from hpc_train.training.stages import Stages
from hpc_train.util.quantities import quantities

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
    if isinstance(task, FlowTask):
        _describe_scores(task)
    if options.aggregator != "sum" and len(objective.weights) == 1:
        say(f"Warning: {options.aggregator} has one term, and so nothing to balance. See --losses.")
    if "validation" not in task.splits and not (options.early_stop_metric or options.patience):
        say("There is no validation split, so the last weights count as the best.")
    origin = f"resuming from {checkpoint}" if checkpoint else "a fresh start"
    say(f"Run: {paths.root}, segment {at.segment}, {origin}.")
    if len(stages.plans) > 1:
        say(stages.describe(at.stage))


def _describe_scores(task: FlowTask) -> None:
    targets, metric = task.model.layout.targets, task.selection_metric
    if rel_l2_misleads(targets) and metric == REL_L2:
        say(f"Warning: under score_revision 1, this run is judged by rel_l2. {REL_L2_CAVEAT}")
    elif rel_l2_misleads(targets):
        parts = (
            f"{own.name} ({', '.join(targets[n] for n in own.columns)}) over its RMS length"
            if own.is_vector
            else f"{own.name} over its standard deviation"
            for own in quantities(targets)
        )
        say(f"Score: {metric} is the mean of these RMS errors: {'; '.join(parts)}.")
    for line in explanations(task.metrics.measures):
        say(line)
