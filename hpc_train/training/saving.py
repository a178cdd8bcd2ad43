"""When a run takes a checkpoint, and when it writes to the disk.

Short epochs would keep a shared file system busy. So a routine checkpoint is first taken in
memory, and the disk is brought up to date only once in a while. All inputs here are agreed between
the ranks, so that all of them decide alike.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from hpc_train.distributed.communicator import Communicator
from hpc_train.probes.phases import PhaseClock
from hpc_train.runfiles.stored import to_stored
from hpc_train.training.checkpoint_files import KEEP_LAST, Stateful
from hpc_train.training.held_checkpoints import HeldCheckpoints
from hpc_train.training.hooks import EpochRecord, View
from hpc_train.training.notifier import Notifier
from hpc_train.training.position import Position
from hpc_train.training.stop_rules import StopRules
from hpc_train.training.sync import StopAndSaveSync

MIN_WRITE_INTERVAL = 10.0  # Seconds between two routine writes.
# A result file is rewritten whole. The interval grows with its length, so that the rewrites take a
# fixed share of the time however many epochs there are.
ROWS_PER_SECOND = 200


class RunFolder(Protocol):
    """The right to write to the run folder. `check` raises if another job has taken it."""

    def check(self) -> None: ...
    def leave(self) -> None: ...


def floor_has_passed(at: Position, last_write: float) -> bool:
    """Whether a routine write may follow the one at `last_write`, on the run's clock."""
    rows = at.epoch - at.segment_start
    return at.seconds - last_write >= max(MIN_WRITE_INTERVAL, rows / ROWS_PER_SECOND)


@dataclass(frozen=True)
class SavePolicy:
    """Each method is asked once an epoch has closed, so `at.epoch` counts that epoch too."""

    every_epochs: int | None  # As the user has stated it.
    keep_every_epochs: int
    is_chained: bool  # Whether the segment has an explicit number.

    def keeps(self, at: Position, *, finished: bool) -> bool:
        """Whether this epoch's checkpoint is permanent."""
        if self.is_chained and finished:
            return True
        if at.batch:  # The budget has ended within the epoch.
            return False
        # The published AMR-Net keeps a segment's epochs 0, 10, ..., and its scripts load those.
        as_published = (at.epoch - 1 - at.segment_start) % self.keep_every_epochs == 0
        return at.epoch % self.keep_every_epochs == 0 or (self.is_chained and as_published)

    def must_write(self, at: Position, epochs_left: int | None) -> bool:
        """Whether this epoch's checkpoint is written however recent the last one is."""
        if self.every_epochs is not None:
            return at.epoch % self.every_epochs == 0
        # Which epochs a finished run can load must not depend on the machine's speed.
        return epochs_left is not None and epochs_left < KEEP_LAST


@dataclass
class Saver:
    at: Position
    comm: Communicator
    policy: SavePolicy
    checkpoints: HeldCheckpoints
    state: Mapping[str, Stateful]  # The parts whose state a checkpoint holds.
    constants: Mapping[str, Any]  # The rest of a checkpoint, which never changes.
    write_results: Callable[[View], None]
    run_folder: RunFolder
    clock: PhaseClock
    stop_rules: StopRules
    sync: StopAndSaveSync
    notifier: Notifier

    def __post_init__(self) -> None:
        self._taken_at = self._progress()
        self._is_unwritten = False  # Whether the last checkpoint is still in memory only.
        self._written_at = -math.inf  # The first one is written at once, which times a save.

    def save_if_due(self, closed_epoch: EpochRecord | None) -> None:
        at = self.at
        if closed_epoch:
            self._close_epoch(closed_epoch)
        elif at.batch and (self.sync.save_asked or (at.best_step == at.step and self._is_behind())):
            self._take(keep=False)
            self._write_if_due()

    def flush(self, *, up_to_now: bool = False) -> None:
        """Write the checkpoints that are in memory; with `up_to_now`, also the latest progress."""
        if up_to_now and self._is_behind():
            self._take(keep=False)
        if self._is_unwritten:
            self._write()

    def _close_epoch(self, record: EpochRecord) -> None:
        began, had_finished = self.at.seconds, self.stop_rules.finished()
        written = self._save_epoch(record)
        if self.at.batch == 0:
            self.clock.reset()  # That checkpoint's time is booked to the epoch that it closes.
        self.sync.agree()
        if written:
            self.sync.time_save(began)
        if self.stop_rules.finished() and not had_finished:
            self._save_epoch(record)  # Time ran out meanwhile, and the checkpoint must say so.

    def _save_epoch(self, record: EpochRecord) -> bool:
        """Returns whether it has written to the disk."""
        at, policy, began = self.at, self.policy, time.perf_counter()
        finished = bool(self.stop_rules.finished())
        keep = policy.keeps(at, finished=finished)
        epochs_left = self.stop_rules.schedule.epochs_left(at)
        self.sync.save_asked |= finished or policy.must_write(at, epochs_left)
        if policy.every_epochs is None or keep or self.sync.save_asked or at.best_step == at.step:
            self._take(keep=keep)
        written = self._write_if_due()
        seconds = record.seconds
        seconds["checkpoint"] = seconds.get("checkpoint", 0.0) + time.perf_counter() - began
        return written

    def _take(self, *, keep: bool) -> None:
        """Copy the run's state into rank 0's memory."""
        with self.clock.phase("checkpoint"):
            state = {name: part.state_dict() for name, part in self.state.items()}
            state["position"] = to_stored(self.at)
            state["timings"] = {"by_rank": [self.clock.totals()]}  # Rank 0's stand for all.
            # This is also a barrier. After it every rank has recorded its epochs, so rank 0 may
            # write this checkpoint on its own if the run fails.
            self.sync.save_asked |= self.comm.any(self.checkpoints.is_full())
            if self.comm.is_root:
                self.checkpoints.hold({**self.constants, **state}, self.at, keep=keep)
        self._taken_at, self._is_unwritten = self._progress(), True

    def _write_if_due(self) -> bool:
        is_urgent = self.sync.save_asked or self.sync.stopped
        if self._is_unwritten and (is_urgent or floor_has_passed(self.at, self._written_at)):
            self._write()
            return True
        return False

    def _write(self) -> None:
        """Bring the disk up to date: every rank's result file, and then the checkpoints."""
        began = time.perf_counter()
        with self.clock.phase("checkpoint"):
            self.run_folder.check()
            self.write_results(self.notifier.view())
            self.comm.barrier()
            self.checkpoints.write_together(self.comm)
            # The interval counts from the write's end, or slow writes would follow each other.
            self._written_at = self.at.seconds + self.comm.broadcast(time.perf_counter() - began)
        self._is_unwritten = self.sync.save_asked = False
        self.notifier.notify("on_save")

    def _is_behind(self) -> bool:
        """Whether the run has stepped, evaluated or closed an epoch since the last checkpoint."""
        return self._progress() != self._taken_at

    def _progress(self) -> tuple[object, ...]:
        return self.at.step, self.at.marks, self.at.scored_step
