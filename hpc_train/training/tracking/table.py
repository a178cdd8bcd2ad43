"""A run's row in a table of runs: its hyperparameters and its final scores."""

import json
import math
from collections.abc import Mapping
from typing import Any


def hyperparameters(config: Mapping[str, Any]) -> dict[str, bool | float | str]:
    """One column for each option that is set. Nested ones are named as in a search: `losses.l1`."""
    columns: dict[str, bool | float | str] = {}
    for name, value in config.items():
        if isinstance(value, Mapping):
            columns |= hyperparameters({f"{name}.{key}": inner for key, inner in value.items()})
        elif isinstance(value, bool | int | float | str):
            columns[name] = value
        elif value is not None:
            columns[name] = json.dumps(value, ensure_ascii=False)
    return columns


def final_scores(best_values: Mapping[str, float]) -> dict[str, float]:
    """The scores of the best weights, which are those that `infer` and `predict` use."""
    return {f"best/{name}": value for name, value in best_values.items() if math.isfinite(value)}
