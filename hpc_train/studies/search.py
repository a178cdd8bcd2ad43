"""Optuna's part in a search: drawing a trial's values, pruning, and the options' importance.

Optuna stores nothing here. Each question rebuilds its study in memory from the members' own files,
so workers share no file that they write, and a killed search draws what an unbroken one would.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import optuna
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState, create_trial

from hpc_train.runs.defaults import with_defaults
from hpc_train.runs.options import parse_options
from hpc_train.studies.member import Member, members
from hpc_train.studies.space import Space, value_of, with_values
from hpc_train.studies.study import Study
from hpc_train.util.errors import InputError

_RANDOM_TRIALS = 6  # Drawn at random, until the TPE sampler has enough to learn from.
_DRAWS_BY_TPE, _MOST_DRAWS = 5, 200
_FEWEST_FOR_IMPORTANCE = 5
_FIRST_TENTH_TO_PRUNE = 3  # Earlier scores mostly show which trial has the shortest warm-up.
_TRIALS_BEFORE_PRUNING = 4


def draw(member: Member) -> dict[str, Any]:
    """Draw values that work together, and that differ from the other trials' if possible."""
    study = member.study
    others = [other for other in members(study) if other.number != member.number]
    trials = [trial for other in others if (trial := _trial(other))]
    refusal, duplicate = None, None
    for attempt in range(_MOST_DRAWS):
        entropy = [study.options.get("seed", 0), member.number, attempt]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        with _quiet():
            if attempt < _DRAWS_BY_TPE:
                sampler = optuna.samplers.TPESampler(
                    n_startup_trials=_RANDOM_TRIALS,
                    seed=seed,
                    multivariate=True,
                    constant_liar=True,
                )
                history = _in_memory(trials, sampler=sampler)
            else:
                history = _in_memory([], sampler=optuna.samplers.RandomSampler(seed))
            if member.number == attempt == 0:
                history.enqueue_trial(_values_of_job(study))
            params = history.ask(_distributions(study.space)).params
        values = {
            name: entry["choices"][params[name]] if "choices" in entry else params[name]
            for name, entry in study.space.items()
        }
        try:
            with_defaults(parse_options(with_values(study.options, values)), study.ranks)
        except InputError as error:
            refusal = error
            continue
        if all(trial.params != params for trial in trials):
            return values
        duplicate = duplicate or values
    if duplicate is None:
        raise InputError(f"search: none of {_MOST_DRAWS} draws could be trained. One: {refusal}")
    # The same seed would only train the same weights again.
    return {"seed": (study.options.get("seed", 0) + member.number) % 2**32} | duplicate


def report_progress(member: Member, fraction: float, cost: float) -> bool:
    """Note the trial's `cost` at this `fraction` of its budget, and return whether to prune it.

    It is pruned if its best cost so far is worse than the finished trials' median at that point.
    Trials are compared by tenths of the budget, since they differ in their numbers of epochs.
    """
    costs = member.notes().costs
    reached = range(1, min(10, int(10 * fraction + 1e-9)) + 1)
    if not math.isfinite(cost) or all(str(tenth) in costs for tenth in reached):
        return False
    costs = dict.fromkeys(map(str, reached), cost) | costs
    finished = [
        create_trial(value=0, intermediate_values=_costs_by_tenth(other))
        for other in members(member.study)
        if other.state() == "finished"
    ]
    with _quiet():
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _FIRST_TENTH_TO_PRUNE)
        trial = _in_memory(finished, pruner=pruner).ask()
        for tenth, earlier in costs.items():
            trial.report(earlier, int(tenth))
        pruned = reached[-1] < 10 and bool(trial.should_prune())
    member.amend(costs=costs, pruned=pruned)
    return pruned


def importance(study: Study) -> dict[str, float]:
    """How far the best trials differ from the rest in each option (PED-ANOVA). It sums to 1."""
    costs = ((member, _cost(member)) for member in members(study) if member.state() != "running")
    trials = [t for member, cost in costs if cost is not None and (t := _trial(member, cost))]
    if len(trials) >= _FEWEST_FOR_IMPORTANCE:
        with _quiet(), suppress(ValueError):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
            return optuna.importance.get_param_importances(_in_memory(trials), evaluator=evaluator)
    return {}


def _costs_by_tenth(member: Member) -> dict[int, float]:
    return {int(tenth): cost for tenth, cost in member.notes().costs.items()}


def _cost(member: Member) -> float | None:
    """The validation score, with the sign that makes lower values better."""
    score = member.score("validation")
    return None if score is None else member.notes().sign * score


def _trial(member: Member, cost: float | None = None) -> FrozenTrial | None:
    """The member as Optuna sees it. With a `cost`, it counts as complete whatever its state."""
    notes, space = member.notes(), member.study.space
    if notes.values is None:
        return None
    params = {
        name: space[name]["choices"].index(value) if "choices" in space[name] else value
        for name, value in notes.values.items()
        if name in space
    }
    state = "finished" if cost is not None else member.state()
    if cost is None and state in ("finished", "failed"):
        cost = _cost(member) if state == "finished" else None
        cost = math.inf if cost is None else cost  # So that TPE keeps away from what diverges.
    unfinished = TrialState.PRUNED if state == "pruned" else TrialState.RUNNING
    return create_trial(
        state=unfinished if cost is None else TrialState.COMPLETE,
        value=cost,
        params=params,
        distributions=_distributions(space),
        intermediate_values=_costs_by_tenth(member),
    )


def _values_of_job(study: Study) -> dict[str, Any]:
    """The job's own values that lie in the space. The first trial takes them, as a baseline."""
    try:
        options = with_defaults(parse_options(study.options), study.ranks).plain()
    except InputError:
        return {}
    params: dict[str, Any] = {}
    for name, entry in study.space.items():
        value = value_of(options, name)
        if "choices" in entry:
            params |= {name: entry["choices"].index(value)} if value in entry["choices"] else {}
        elif type(value) in (int, float) and entry["low"] <= value <= entry["high"]:
            step = entry["step"] or (1 if isinstance(entry["low"], int) else None)
            steps = (value - entry["low"]) / step if step else 0
            params |= {name: value} if abs(steps - round(steps)) < 1e-9 else {}
    return params


def _distributions(space: Space) -> dict[str, distributions.BaseDistribution]:
    """Optuna gets a choice's index, since it may be a list or a mapping."""
    made: dict[str, distributions.BaseDistribution] = {}
    with _quiet():
        for name, entry in space.items():
            if "choices" in entry:
                made[name] = distributions.CategoricalDistribution([*range(len(entry["choices"]))])
            elif isinstance(entry["low"], int):
                low, high, step = entry["low"], entry["high"], entry["step"] or 1
                made[name] = distributions.IntDistribution(low, high, entry["log"], step)
            else:
                made[name] = distributions.FloatDistribution(**entry)
    return made


def _in_memory(trials: list[FrozenTrial], **parts: Any) -> optuna.Study:
    study = optuna.create_study(direction="minimize", **parts)
    study.add_trials(trials)
    return study


@contextmanager
def _quiet() -> Iterator[None]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        yield
