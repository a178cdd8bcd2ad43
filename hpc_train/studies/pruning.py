"""A trial's progress, noted by tenths of its budget, and whether it is worth finishing."""

import math

from hpc_train.studies.member import Member, members

PRUNED = "the search's pruner"
FIRST_TENTH = 3  # Earlier scores mostly show who has the shortest warm-up.
TRIALS_BEFORE_PRUNING = 4


def report(member: Member, fraction: float, cost: float) -> bool:
    """Note the trial's `cost` at this `fraction` of its budget, and return whether it is to stop.

    Trials are compared by tenths of the budget, since they differ in their numbers of epochs.
    """
    costs = member.notes().costs
    reached = range(1, min(10, int(10 * fraction + 1e-9)) + 1)
    if not math.isfinite(cost) or all(str(tenth) in costs for tenth in reached):
        return False
    costs = dict.fromkeys(map(str, reached), cost) | costs
    pruned = False
    if FIRST_TENTH <= reached[-1] < 10:
        finished = [other for other in members(member.study) if other.state() == "finished"]
        if len(finished) >= TRIALS_BEFORE_PRUNING:
            from hpc_train.studies.search import should_prune  # Optuna is slow to import.

            pruned = should_prune(costs, finished)
    member.amend(costs=costs, pruned=pruned)
    return pruned
