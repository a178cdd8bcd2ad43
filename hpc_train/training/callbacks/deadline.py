"""Ending a segment before a deadline."""

import time

from hpc_train.training.hooks import Hook
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule

_SAFETY_FACTOR = 1.5


class Deadline(Hook):
    """Stops while there is time to save. `moment` is on the monotonic clock."""

    def __init__(self, moment: float, reason: str, schedule: Schedule) -> None:
        self._moment = moment
        self._reason = reason
        self._schedule = schedule

    def wants_stop(self, at: Position) -> str | None:
        # Going on may mean the rest of this step, another one, an evaluation and a save.
        margin = _SAFETY_FACTOR * (2 * at.step_seconds + self._schedule.closing_seconds(at))
        return self._reason if time.monotonic() + margin >= self._moment else None
