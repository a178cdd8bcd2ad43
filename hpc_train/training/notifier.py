"""The trainer's side of the hooks: calling them, and agreeing on their requests to save or stop."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from hpc_train.distributed.communicator import Communicator
from hpc_train.training.held_checkpoints import HeldCheckpoints
from hpc_train.training.hooks import EpochRecord, Hook, View
from hpc_train.training.position import Position
from hpc_train.training.state import TrainingState
from hpc_train.training.tracker import WAIT_OTHERWISE, WAIT_WHEN_FINISHED, Tracker
from hpc_train.util.stall_guard import report_progress

_MEAN_OF_STEPS = 20  # For the running mean of a step's time.


class StopAndSaveSync:
    """Each rank votes, an allreduce adds the votes up, and every rank acts on the same sums.

    Rank 0's time is sent with the votes, and all ranks use it as the run's time.
    """

    def __init__(self, comm: Communicator, hooks: Sequence[Hook], at: Position) -> None:
        self.stopped: str | None = None  # Why the run is stopping, if it is.
        self.save_asked = False
        self._comm, self._hooks, self._at = comm, hooks, at
        self._own_reason: str | None = None
        self._validation_seconds: float | None = None

    def start_clock(self) -> None:
        self._began, self._earlier_seconds = time.perf_counter(), self._at.seconds

    def elapsed(self) -> float:
        return time.perf_counter() - self._began

    def votes(self, at: Position) -> list[float]:
        reasons = (hook.wants_stop(at) for hook in self._hooks)
        # The reason is kept, since this vote may be counted only after the next one is cast.
        self._own_reason = self._own_reason or next(filter(None, reasons), None)
        seconds = self._earlier_seconds + self.elapsed() if self._comm.is_root else 0.0
        save = any(hook.wants_save(at) for hook in self._hooks)
        return [seconds, save, self._own_reason is not None]

    def count_step(self, sums: list[float]) -> None:
        """Act on the votes that were summed along with a step's gradient."""
        at, before = self._at, self._at.seconds
        self._count(sums)
        at.step_seconds += (at.seconds - before - at.step_seconds) / min(at.step, _MEAN_OF_STEPS)

    def agree(self) -> None:
        """Vote in an allreduce of its own. This is for use between two steps."""
        votes = torch.tensor(self.votes(self._at.copy()), dtype=torch.float64)
        self._comm.sum_(votes)
        self._count(votes.tolist())

    def read_clock(self) -> None:
        """Bring the run's time up to date, without a vote."""
        self._at.seconds = self._comm.broadcast(self._earlier_seconds + self.elapsed())

    def time_validation(self, began: float) -> None:
        """A budget or a deadline must leave time for one more validation and one more save."""
        self._validation_seconds = self._at.seconds - began
        self._at.closing_seconds = max(self._validation_seconds, self._at.closing_seconds or 0)

    def time_save(self, began: float) -> None:
        if self._validation_seconds is not None:
            self._at.closing_seconds = self._validation_seconds + self._at.seconds - began

    def _count(self, sums: list[float]) -> None:
        self._at.seconds, save, stop = sums
        self.save_asked |= bool(save)
        if stop and not self.stopped:
            self.stopped = next(filter(None, self._comm.allgather(self._own_reason)))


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

    def finish_trackers(self, *, is_finished: bool) -> None:
        """Wait a little for their last writes. All of them share that time."""
        deadline = time.monotonic() + (WAIT_WHEN_FINISHED if is_finished else WAIT_OTHERWISE)
        for hook in self.hooks:
            if isinstance(hook, Tracker):
                hook.finish(max(0.0, deadline - time.monotonic()))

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
