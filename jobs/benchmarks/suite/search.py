"""Tuning a peer by its validation error, one group of options after another."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Options = dict[str, Any]  # Those of `hpc-train train`.
Choices = Sequence[Sequence[Options]]  # The first of each group is where the search starts.
Tried = list[tuple[Options, float]]  # With their errors, the best first.


def searched(choices: Choices, error: Callable[[Options], float]) -> Tried:
    tried: Tried = []

    def error_once(picked: list[Options]) -> float:
        options = {name: value for own in picked for name, value in own.items()}
        for earlier, found in tried:
            if earlier == options:
                return found
        found = error(options)
        tried.append((options, math.inf if math.isnan(found) else found))
        return tried[-1][1]

    best = [group[0] for group in choices]
    for n, group in enumerate(choices):
        best = min(([*best[:n], choice, *best[n + 1 :]] for choice in group), key=error_once)
    return sorted(tried, key=lambda trial: trial[1])


def finalists(trials: Mapping[str, Tried], count: int) -> dict[str, Options]:
    """The best peers, each with its best options."""
    ranked = sorted(trials, key=lambda name: trials[name][0][1])
    return {name: trials[name][0][0] for name in ranked[:count]}


def described(options: Options) -> str:
    words = (f"--{name} {value}" for name, value in options.items() if name != "model_name")
    return f"`{' '.join(words)}`"


def sizes(model_name: str, *model_args: str) -> list[Options]:
    return [{"model_name": model_name, "model_args": own} for own in model_args]


def steppers(*pairs: tuple[str, float]) -> list[Options]:
    return [{"optimizer": optimizer, "lr": rate} for optimizer, rate in pairs]
