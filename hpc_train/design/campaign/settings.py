"""The keys of a job file that say how many cases a campaign solves, and how it chooses them."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from hpc_train.config.groups import OptionGroup, option
from hpc_train.config.values import AnyCase, Count, Index, Positive
from hpc_train.runfiles.names import HEADLINE
from hpc_train.util.errors import InputError

MOST_CASES = 10_000  # Of a campaign, and of its pool.
_POOL_PER_CASE, _LARGEST_DEFAULT_POOL = 32, 256


def _share(value: Any) -> Any:
    is_percentage = isinstance(value, str) and value.strip().endswith("%")
    return float(value.strip()[:-1]) / 100 if is_percentage else value


class CampaignSettings(OptionGroup):
    max_cases: Count = option(
        48, "The most runs of the solver, with those for validation and those that fail."
    )
    initial_cases: Index = option(
        0, "Sobol points that the first round trains on.", default_text="a third of max_cases"
    )
    cases_per_round: Count = option(
        1, "Cases that each later round adds.", default_text="a sixth of max_cases"
    )
    validation_cases: Index = option(
        0, "Random cases that are never trained on.", default_text="an eighth of max_cases"
    )
    strategy: Annotated[str, AnyCase] = option(
        "adaptive", "How later cases are chosen: adaptive, random or sobol."
    )
    pool_size: Count = option(
        1, "Unsolved cases to choose from.", default_text="32 per case of a round, up to 256"
    )
    target_error: Annotated[Positive, BeforeValidator(_share)] | None = option(
        None, "Stop once the validation error is this low, as in 0.01 or 1%."
    )
    target_metric: str = option(HEADLINE, "The error that target_error is for, such as Cd_error.")


def with_default_counts(given: CampaignSettings, existing: Mapping[str, int]) -> CampaignSettings:
    """Fill in the counts that are not stated. `existing` counts the given cases, by split."""
    stated, most = given.given(), given.max_cases
    for name in ("max_cases", "pool_size"):
        if stated.get(name, 0) > MOST_CASES:
            raise InputError(f"{name} is {stated[name]}, and may be {MOST_CASES:,} at most.")
    for name in ("initial_cases", "validation_cases"):
        if stated.get(name, 0) > most:
            raise InputError(f"{name} is {stated[name]}, which is more than max_cases, {most}.")
    # Each validation case costs a run, but fewer than 4 tell little about the error.
    wanted = min(max(most // 8, min(4, most // 4), 1), 64)
    validation = stated.get("validation_cases", max(0, wanted - existing.get("validation", 0)))
    initial = stated.get("initial_cases", max(0, max(2, most // 3) - existing.get("train", 0)))
    initial = min(initial, most - validation)
    if initial + existing.get("train", 0) < 2:
        raise InputError(
            f"The first round would have {initial} training cases, and needs 2 or more. Raise "
            f"initial_cases, or max_cases, of whose {most} runs validation takes {validation}."
        )
    if given.target_error and not validation + existing.get("validation", 0):
        raise InputError("target_error is measured on validation_cases, and that is 0.")
    per_round = stated.get("cases_per_round", max(2, most // 6))
    pool = max(min(_POOL_PER_CASE * per_round, _LARGEST_DEFAULT_POOL), 4 * per_round)
    counts = {
        "validation_cases": validation,
        "initial_cases": initial,
        "cases_per_round": per_round,
        "pool_size": stated.get("pool_size", min(pool, MOST_CASES)),
    }
    return given.updated(counts)
