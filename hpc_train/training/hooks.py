"""The events of a run, and what those who watch it may see."""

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
    """The run at one moment. Those who get it must change nothing."""

    task: Task
    position: Position  # A copy.
    fraction: float  # Of the budget.
    segment_seconds: float
    samples_per_second: float  # Over this segment, evaluation and saving included.
    seconds_left: float  # At that pace.
    checkpoint: str | None  # The name of the last one saved or loaded.
    finished: str | None  # What ended the run.
    stopped: str | None  # Why this segment ends early.
    epochs: Sequence[EpochRecord]  # Of this segment.
    costs: Mapping[str, float]  # This rank's seconds in this segment, by kind of watching.

    def __post_init__(self) -> None:
        object.__setattr__(self, "task", self.task._for_watchers())


class Hook:
    """Runs on every rank. A hook never communicates and never saves: it asks, and the trainer
    makes all ranks agree."""

    def on_start(self, view: View) -> None:
        pass

    def on_step(self, view: View, loss: float) -> None:
        pass

    def on_observation(self, view: View, observation: Observation) -> None:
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


class Monitor(ABC):
    @abstractmethod
    def measure(self, view: View) -> Mapping[str, float]:
        """Runs on rank 0, with the model in evaluation mode; all ranks get the values."""
