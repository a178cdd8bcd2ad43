"""The events of a run, and what those who watch it may see."""

from collections.abc import Sequence
from dataclasses import dataclass

from hpc_train.training.position import Position


@dataclass(frozen=True)
class EpochRecord:
    epoch: int
    metrics: dict[str, float]  # The same on all ranks.
    seconds: dict[str, float]  # This rank's own.


@dataclass(frozen=True)
class View:
    """The run at one moment."""

    position: Position  # A copy.
    fraction: float  # Of the budget.
    segment_seconds: float
    samples_per_second: float  # Over this segment, evaluation and saving included.
    seconds_left: float  # At that pace.
    checkpoint: str | None  # The name of the last one saved or loaded.
    finished: str | None  # The option whose limit ended the run.
    stopped: str | None  # Why this segment ends early.
    epochs: Sequence[EpochRecord]  # Of this segment.


class Hook:
    """Runs on every rank. A hook never communicates and never saves: it asks, and the trainer
    makes all ranks agree."""

    def on_start(self, view: View) -> None:
        pass

    def on_step(self, view: View, loss: float) -> None:
        pass

    def on_epoch(self, view: View) -> None:
        """After evaluation and before the checkpoint, so that no saved epoch lacks its record."""

    def on_save(self, view: View) -> None:
        pass

    def on_end(self, view: View) -> None:
        pass

    def on_failure(self, view: View, error: BaseException) -> None:
        """On the failing rank alone."""

    def wants_save(self, at: Position) -> bool:
        """Asked at each step and after each evaluation. `at.seconds` is one step behind."""
        return False

    def wants_stop(self, at: Position) -> str | None:
        """A reason to stop, resumably, after this step."""
        return None
