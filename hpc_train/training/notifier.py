"""Telling the hooks of a run's events, with a view of the run as it stands."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from hpc_train.training.held_checkpoints import HeldCheckpoints
from hpc_train.training.hooks import EpochRecord, Hook, View
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule
from hpc_train.training.stop_rules import StopRules
from hpc_train.training.sync import StopAndSaveSync
from hpc_train.training.task import Task
from hpc_train.util.stall_guard import report_progress


@dataclass
class Notifier:
    at: Position
    hooks: Sequence[Hook]
    task: Task
    schedule: Schedule
    stop_rules: StopRules
    sync: StopAndSaveSync
    checkpoints: HeldCheckpoints

    def __post_init__(self) -> None:
        # All of these are of this segment alone.
        self._first_fraction = self.schedule.fraction(self.at)
        self._samples = 0
        self._epochs: list[EpochRecord] = []
        self._costs: defaultdict[str, float] = defaultdict(float)

    def notify(self, event: str, *details: Any) -> None:
        report_progress()
        view = self.view()
        with self.costing("hooks"):
            for hook in self.hooks:
                getattr(hook, event)(view, *details)

    def step_done(self, loss: float, samples: int) -> None:
        self._samples += samples
        self.notify("on_step", loss)

    def epoch_done(self, record: EpochRecord) -> None:
        self._epochs.append(record)
        self.notify("on_epoch")

    def end(self, seconds: float | None) -> None:
        """`seconds` replaces the segment's measured duration."""
        view = self.view() if seconds is None else replace(self.view(), segment_seconds=seconds)
        for hook in self.hooks:
            hook.on_end(view)

    def failure(self, error: BaseException) -> None:
        view = self.view()
        for hook in self.hooks:
            with suppress(Exception):  # The first error is the one to report.
                hook.on_failure(view, error)

    def view(self) -> View:
        fraction, elapsed = self.schedule.fraction(self.at), self.sync.elapsed()
        gained = fraction - self._first_fraction
        return View(
            task=self.task,
            position=self.at.copy(),
            fraction=fraction,
            segment_seconds=elapsed,
            samples_per_second=self._samples / elapsed,
            seconds_left=elapsed * (1 - fraction) / gained if gained > 0 else 0.0,
            checkpoint=self.checkpoints.name,
            finished=self.stop_rules.finished(),
            stopped=self.sync.stopped,
            epochs=self._epochs,
            costs=self._costs,
        )

    @contextmanager
    def costing(self, kind: str) -> Iterator[None]:
        """Add the block's time to the cost of that kind of monitoring."""
        began = time.perf_counter()
        yield
        self._costs[kind] += time.perf_counter() - began
