"""When each update ended, on a clock that all processes of a host share."""

import time
from pathlib import Path

from hpc_train.training.hooks import Hook, View


class MarkSteps(Hook):
    """A hook for our runs. The peers call `mark` themselves."""

    def __init__(self, run_dir: Path, rank: int) -> None:
        self._file = None if rank else (run_dir.parent / "marks.txt").open("a", buffering=1)

    def mark(self) -> None:
        if self._file:
            self._file.write(f"{time.monotonic()}\n")

    def on_step(self, view: View, loss: float) -> None:
        self.mark()
