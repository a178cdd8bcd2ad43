"""Putting into words what is new about an unfamiliar case."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.problems.trust.ranges import Range
from hpc_train.runfiles.calibration import MeasuredCase

_NAMED = 3  # Measures in a warning.


def seen_values(measure: str, trained: Sequence[MeasuredCase]) -> list[float]:
    """Empty unless all the cases have it."""
    values = [case.measures[measure] for case in trained if measure in case.measures]
    return values if len(values) == len(trained) else []


def name_the_new(
    measures: Mapping[str, float], trained: Sequence[MeasuredCase], is_new_shape: bool
) -> str:
    """The warning names a measure beyond its range, a combination of them, or else the shape."""
    seen = {n: own for n in measures if (own := seen_values(n, trained)) and np.ptp(own)}
    ranges = {name: Range.of(own) for name, own in seen.items()}
    if beyond := [name for name in seen if ranges[name].excludes(measures[name])]:
        parts = [f"{n} is {measures[n]:.4g} ({ranges[n]} in training)" for n in beyond]
        return f"The case is unlike those in training: its {', and '.join(parts[:_NAMED])}."
    if len(seen) > 1 and not is_new_shape:
        known = np.array([_ranks(own, own) for own in seen.values()]).T
        gaps = known - [_ranks(own, measures[name]) for name, own in seen.items()]
        nearest = int(np.linalg.norm(gaps, axis=1).argmin())
        between = np.sort(np.linalg.norm(known[:, None] - known, axis=2), axis=1)[:, 1]
        if np.linalg.norm(gaps[nearest]) > np.quantile(between, 0.9):
            names = [list(seen)[n] for n in np.argsort(-np.abs(gaps[nearest]))[:_NAMED]]
            here = ", ".join(f"{name} {measures[name]:.4g}" for name in names)
            there = ", ".join(f"{name} {seen[name][nearest]:.4g}" for name in names)
            return (
                f"No training case is near this combination: {here}. The nearest one, "
                f"{trained[nearest].name}, has {there}."
            )
    return "The shape is unlike those in training or is placed differently, or an input is new."


def _ranks(seen: Sequence[float], values: Any) -> Array:
    """From 0 to 1 over `seen`, so that it does not matter whether a number was drawn by its log."""
    steps = np.unique(seen)
    return np.asarray(np.interp(values, steps, np.linspace(0, 1, len(steps))))
