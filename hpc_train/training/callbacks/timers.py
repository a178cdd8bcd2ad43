"""Hooks that ask for a checkpoint at regular intervals, and for a stop before a deadline."""

import time
from dataclasses import dataclass

from hpc_train.training.hooks import Hook, View
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule

_SAFETY_FACTOR = 1.5


@dataclass
class SaveInterval(Hook):
    steps: int | None
    seconds: float

    def on_start(self, view: View) -> None:
        self.on_save(view)

    def on_save(self, view: View) -> None:
        self._saved = view.position

    def wants_save(self, at: Position) -> bool:
        by_steps = self.steps is not None and at.step // self.steps > self._saved.step // self.steps
        return by_steps or at.seconds - self._saved.seconds >= self.seconds


@dataclass
class Deadline(Hook):
    """Stops while there is still time to save."""

    moment: float  # On the monotonic clock.
    reason: str
    schedule: Schedule

    def wants_stop(self, at: Position) -> str | None:
        # Going on may mean the rest of this step, another one, an evaluation and a save.
        margin = _SAFETY_FACTOR * (2 * at.step_seconds + self.schedule.closing_seconds(at))
        return self.reason if time.monotonic() + margin >= self.moment else None
