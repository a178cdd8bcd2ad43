"""Checkpoints at regular intervals, besides those for a stop, a better score and the end."""

from hpc_train.training.hooks import Hook, View
from hpc_train.training.position import Position


class SaveInterval(Hook):
    def __init__(self, steps: int | None, seconds: float) -> None:
        self._steps = steps
        self._seconds = seconds
        self._step = 0
        self._saved_at = 0.0

    def on_start(self, view: View) -> None:
        self.on_save(view)

    def on_save(self, view: View) -> None:
        self._step, self._saved_at = view.position.step, view.position.seconds

    def wants_save(self, at: Position) -> bool:
        by_steps = self._steps is not None and at.step // self._steps > self._step // self._steps
        return by_steps or at.seconds - self._saved_at >= self._seconds
