"""What the trackers share: their life cycle, and a run's row in a table of runs."""

import json
import math
import threading
from collections.abc import Mapping
from typing import Any

from hpc_train.distributed.console import say
from hpc_train.training.hooks import Hook

# The longest waits for a tracker's last writes, in seconds. A stop or a failure is in more haste.
WAIT_WHEN_FINISHED, WAIT_OTHERWISE = 30.0, 5.0


class Tracker(Hook):
    """For rank 0. It writes in the background, so its events only hand work over."""

    def __init__(self) -> None:
        self._warned = threading.Lock()

    def finish(self, seconds: float) -> None:
        """Wait this long at most for the last writes. The run's own files are complete by then."""
        raise NotImplementedError

    @property
    def has_warned(self) -> bool:
        return self._warned.locked()

    def warn_once(self, text: str) -> None:
        if self._warned.acquire(blocking=False):
            say(f"Warning: {text}")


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
