"""The events of a run, and the view of it that hooks and monitors get."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpc_train.training.position import Position
from hpc_train.training.task import Task


@dataclass(frozen=True)
class EpochRecord:
    epoch: int
    metrics: dict[str, float]  # The same on all ranks.
    seconds: dict[str, float]  # This rank's own.


@dataclass(frozen=True)
class Observation:
    """What a validation, a monitor or a drawing has just produced."""

    values: Mapping[str, float] = field(default_factory=dict)
    figures: Mapping[str, Path] = field(default_factory=dict)


@dataclass(frozen=True)
class View:
    """The run at one moment. Hooks and monitors must not change it."""

    task: Task
    position: Position  # A copy of the run's epoch, step, time and best scores.
    fraction: float  # The share of the budget that is used, from 0 to 1.
    segment_seconds: float
    samples_per_second: float  # Over this segment, evaluation and saving included.
    seconds_left: float  # An estimate from that speed.
    checkpoint: str | None  # The file name of the last checkpoint saved or loaded.
    finished: str | None  # The limit that has ended the run, such as n_epochs.
    stopped: str | None  # Why this segment ends early.
    epochs: Sequence[EpochRecord]  # The epochs that this segment has completed.
    costs: Mapping[str, float]  # This rank's seconds for validation, monitors and hooks.

    def __post_init__(self) -> None:
        object.__setattr__(self, "task", self.task._for_watchers())


class Hook:
    """Sees the events of a run, on every rank. Override the methods that you need.

    A hook never communicates and never saves. It asks, and the trainer makes all ranks agree.
    """

    def on_start(self, view: View) -> None:
        """Called once per segment, before its first step."""

    def on_step(self, view: View, loss: float) -> None:
        """Called after each update, with its mean loss over all ranks."""

    def on_observation(self, view: View, observation: Observation) -> None:
        """Called after a validation, a monitor or a figure."""

    def on_epoch(self, view: View) -> None:
        """Called after an epoch's validation, and before its checkpoint."""

    def on_save(self, view: View) -> None:
        """Called after checkpoints are written to the disk."""

    def on_end(self, view: View) -> None:
        """Called once, when the segment ends without an error."""

    def on_failure(self, view: View, error: BaseException) -> None:
        """Called after an error, on the failing rank alone."""

    def wants_save(self, at: Position) -> bool:
        """Return True to save after this step. `at.seconds` is one step behind."""
        return False

    def wants_stop(self, at: Position) -> str | None:
        """Return a reason to save and stop after this step. The run can be resumed."""
        return None


class Monitor(ABC):
    """Measures values of your own at an interval, which are recorded with the metrics."""

    @abstractmethod
    def measure(self, view: View) -> Mapping[str, float]:
        """Runs on rank 0, with the model in evaluation mode; all ranks get the values."""
