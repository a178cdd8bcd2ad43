"""When a run takes a checkpoint, and when it writes to the disk.

Short epochs would keep a shared file system busy. So a routine checkpoint is first taken in
memory, and the disk is brought up to date only once in a while. Every decision here uses values
that are the same on all ranks, so that they all save together.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hpc_train.runfiles.stored import to_stored
from hpc_train.training.checkpoint_files import KEEP_LAST
from hpc_train.training.held_checkpoints import HeldCheckpoints
from hpc_train.training.hooks import EpochRecord, View
from hpc_train.training.notifier import Notifier, StopAndSaveSync
from hpc_train.training.options import CheckpointOptions
from hpc_train.training.position import Position
from hpc_train.training.state import TrainingState

MIN_WRITE_INTERVAL = 10.0  # Seconds between two routine writes.
# A result file has one row per epoch and is rewritten whole. Writes are at least a second apart for
# every this many rows, so that they take a fixed share of the time however long the run is.
ROWS_PER_SECOND = 200


def write_interval_has_passed(at: Position, last_write: float) -> bool:
    """Whether a routine write may follow the one at `last_write`, on the run's clock."""
    rows = at.epoch - at.segment_start
    return at.seconds - last_write >= max(MIN_WRITE_INTERVAL, rows / ROWS_PER_SECOND)


@dataclass
class Saver:
    state: TrainingState
    options: CheckpointOptions
    is_chained: bool  # Whether the segment has an explicit `run_number`.
    constants: Mapping[str, Any]  # The entries of a checkpoint that never change.
    checkpoints: HeldCheckpoints
    write_results: Callable[[View], None]
    sync: StopAndSaveSync
    notifier: Notifier

    def __post_init__(self) -> None:
        self._taken_at = self._progress()
        self._is_unwritten = False  # Whether the last checkpoint is still in memory only.
        self._written_at = -math.inf  # So the first is written at once, which times a save.

    def save_if_due(self, closed_epoch: EpochRecord | None) -> None:
        at = self.state.at
        if closed_epoch:
            self._save_and_sync(closed_epoch)
        elif at.batch and (self.sync.save_asked or (at.best_step == at.step and self._is_behind())):
            self._take_checkpoint(keep=False)
            self._write_if_due()

    def flush(self, *, up_to_now: bool = False) -> None:
        """Write the checkpoints that are in memory; with `up_to_now`, also the latest progress."""
        if up_to_now and self._is_behind():
            self._take_checkpoint(keep=False)
        if self._is_unwritten:
            self._write()

    def _save_and_sync(self, record: EpochRecord) -> None:
        state = self.state
        began, had_finished = state.at.seconds, state.stop_rules.finished()
        written = self._save_epoch(record)
        if state.at.batch == 0:
            state.clock.reset()  # The save's time counts for the closed epoch, not the next.
        self.sync.agree()
        if written:
            self.sync.time_save(began)
        if state.stop_rules.finished() and not had_finished:
            self._save_epoch(record)  # The time budget ran out during the save. Store that too.

    def _save_epoch(self, record: EpochRecord) -> bool:
        """Checkpoint a closed epoch, which `at.epoch` counts. True if it wrote to the disk."""
        at, every, began = self.state.at, self.options.checkpoint_every_epochs, time.perf_counter()
        finished = bool(self.state.stop_rules.finished())
        keep = (self.is_chained and finished) or self._is_permanent_epoch()
        if every is not None:
            self.sync.save_asked |= finished or at.epoch % every == 0
        else:  # Always write the last epochs, so that those on disk do not depend on speed.
            left = self.state.schedule.epochs_left(at)
            self.sync.save_asked |= finished or (left is not None and left < KEEP_LAST)
        if every is None or keep or self.sync.save_asked or at.best_step == at.step:
            self._take_checkpoint(keep=keep)
        written = self._write_if_due()
        seconds = record.seconds
        seconds["checkpoint"] = seconds.get("checkpoint", 0.0) + time.perf_counter() - began
        return written

    def _is_permanent_epoch(self) -> bool:
        at, every = self.state.at, self.options.keep_every_epochs
        if at.batch:  # The budget has ended within the epoch.
            return False
        # The published AMR-Net keeps a segment's epochs 0, 10, ..., and its scripts load those.
        as_published = (at.epoch - 1 - at.segment_start) % every == 0
        return at.epoch % every == 0 or (self.is_chained and as_published)

    def _take_checkpoint(self, *, keep: bool) -> None:
        """Copy the run's state into rank 0's memory. With `keep`, its file is never pruned."""
        state = self.state
        with state.clock.phase("checkpoint"):
            entries = {name: part.state_dict() for name, part in state.stored_parts().items()}
            entries["position"] = to_stored(state.at)
            entries["timings"] = {"by_rank": [state.clock.totals()]}  # Only rank 0's are stored.
            # `any` is also a barrier. After it every rank has recorded its epochs, so rank 0 may
            # write this checkpoint on its own if the run fails.
            self.sync.save_asked |= state.comm.any(self.checkpoints.is_full())
            if state.comm.is_root:
                self.checkpoints.hold({**self.constants, **entries}, state.at, keep=keep)
        self._taken_at, self._is_unwritten = self._progress(), True

    def _write_if_due(self) -> bool:
        at, is_urgent = self.state.at, self.sync.save_asked or self.sync.stopped
        if self._is_unwritten and (is_urgent or write_interval_has_passed(at, self._written_at)):
            self._write()
            return True
        return False

    def _write(self) -> None:
        """Bring the disk up to date: every rank's result file, and then the checkpoints."""
        state, began = self.state, time.perf_counter()
        with state.clock.phase("checkpoint"):
            self.checkpoints.run_folder.check()
            self.write_results(self.notifier.view())
            state.comm.barrier()
            self.checkpoints.write_together()
            # The interval counts from the write's end, or slow writes would follow each other.
            self._written_at = state.at.seconds + state.comm.broadcast(time.perf_counter() - began)
        self._is_unwritten = self.sync.save_asked = False
        self.notifier.notify("on_save")

    def _is_behind(self) -> bool:
        """Whether the run has stepped, evaluated or closed an epoch since the last checkpoint."""
        return self._progress() != self._taken_at

    def _progress(self) -> tuple[object, ...]:
        return self.state.at.step, self.state.at.marks, self.state.at.scored_step
