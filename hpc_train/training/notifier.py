"""Calling the hooks at a run's events, with a current view of the run."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from hpc_train.training.held_checkpoints import HeldCheckpoints
from hpc_train.training.hooks import EpochRecord, Hook, View
from hpc_train.training.state import TrainingState
from hpc_train.training.sync import StopAndSaveSync
from hpc_train.util.stall_guard import report_progress


@dataclass
class Notifier:
    state: TrainingState
    hooks: Sequence[Hook]
    sync: StopAndSaveSync
    checkpoints: HeldCheckpoints

    def __post_init__(self) -> None:
        # These cover only the current segment.
        self._first_fraction = self.state.schedule.fraction(self.state.at)
        self._samples = 0
        self._epochs: list[EpochRecord] = []
        self._costs: defaultdict[str, float] = defaultdict(float)

    def notify(self, event: str, *details: Any) -> None:
        report_progress()
        view = self.view()
        with self.timing("hooks"):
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
        fraction, elapsed = self.state.schedule.fraction(self.state.at), self.sync.elapsed()
        gained = fraction - self._first_fraction
        return View(
            task=self.state.objective.task,
            position=self.state.at.copy(),
            fraction=fraction,
            segment_seconds=elapsed,
            samples_per_second=self._samples / elapsed,
            seconds_left=elapsed * (1 - fraction) / gained if gained > 0 else 0.0,
            checkpoint=self.checkpoints.name,
            finished=self.state.stop_rules.finished(),
            stopped=self.sync.stopped,
            epochs=self._epochs,
            costs=self._costs,
        )

    @contextmanager
    def timing(self, kind: str) -> Iterator[None]:
        """Add the block's time to the cost of that kind of monitoring."""
        began = time.perf_counter()
        yield
        self._costs[kind] += time.perf_counter() - began
