"""Checkpoints within an epoch."""

from hpc_train.training.hooks import Hook
from hpc_train.training.position import Position


class SaveInterval(Hook):
    def __init__(self, steps: int | None) -> None:
        self._steps = steps

    def wants_save(self, at: Position) -> bool:
        return self._steps is not None and (at.step + 1) % self._steps == 0
