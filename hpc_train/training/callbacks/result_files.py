"""Keeping a rank's result file and the run's status current."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpc_train.probes.memory import MeasureMemory
from hpc_train.runfiles.history import Entry, Journal, Rows, read_rows, write_rows
from hpc_train.runfiles.status import State, read_status, write_status
from hpc_train.training.held_checkpoints import HeldCheckpoints
from hpc_train.training.hooks import EpochRecord, Hook, View
from hpc_train.training.saving import write_interval_has_passed
from hpc_train.util.errors import LockLostError, PeerLostError, describe
from hpc_train.util.netcdf import Attribute

_STATUS_INTERVAL = 10.0


@dataclass
class ResultFile(Hook):
    """Between two rewrites of the file, the rows of new epochs go to its journal."""

    path: Path
    metrics: Sequence[str]
    phases: Sequence[str]
    attributes: Mapping[str, Attribute]
    memory: MeasureMemory

    def __post_init__(self) -> None:
        self._journal = Journal(self.path)
        self._earlier: Rows = {}
        self._earlier_seconds = self._written_at = 0.0
        self._is_behind = False

    def on_start(self, view: View) -> None:
        # A segment with an explicit `run_number` that is started again continues its file.
        if self.path.exists():
            rows, attributes = read_rows(self.path)
            self._earlier = {e: row for e, row in rows.items() if e < view.position.epoch}
            self._earlier_seconds = float(attributes["seconds"])
        self._write(view)

    def on_epoch(self, view: View) -> None:
        if write_interval_has_passed(view.position, self._written_at):
            self._write(view)
            return
        record, seconds = view.epochs[-1], self._earlier_seconds + view.segment_seconds
        self._journal.append(Entry(record.epoch, self._row(record), seconds))
        self._is_behind = True

    def catch_up(self, view: View) -> None:
        """Called before a checkpoint is written, so that no saved epoch lacks its row."""
        if self._is_behind:
            self._write(view)

    def on_end(self, view: View) -> None:
        self._write(view)

    def _row(self, record: EpochRecord) -> dict[str, float]:
        seconds = {f"seconds_{name}": record.seconds.get(name, 0.0) for name in self.phases}
        return record.metrics | seconds

    def _write(self, view: View) -> None:
        rows = self._earlier | {record.epoch: self._row(record) for record in view.epochs}
        self.memory.measure()
        start = view.position.segment_start
        attributes = {
            **self.attributes,
            "segment": view.position.segment,
            "epoch_start": start,
            "epoch_end": max(rows, default=start - 1),
            "seconds": self._earlier_seconds + view.segment_seconds,
            "memory_reserved": self.memory.reserved(),
            "memory_alloc": self.memory.alloc(),
        }
        always = [*self.metrics, "step", "learning_rate", *(f"seconds_{n}" for n in self.phases)]
        names = dict.fromkeys([*always, *(name for row in rows.values() for name in row)])
        write_rows(self.path, list(names), rows, attributes)
        self._journal.remove()
        self._written_at, self._is_behind = view.position.seconds, False


@dataclass
class StatusFile(Hook):
    """Rank 0 writes it, except that a failure is written by the rank that fails."""

    path: Path
    rank: int
    size: int
    checkpoints: HeldCheckpoints
    _written_at: float = 0.0

    def on_start(self, view: View) -> None:
        self.on_save(view)

    def on_step(self, view: View, loss: float) -> None:
        if view.position.seconds - self._written_at > _STATUS_INTERVAL:
            self.on_save(view)

    def on_save(self, view: View) -> None:
        self._written_at = view.position.seconds
        if self.rank == 0:
            self._write(view, "running", None)

    def on_end(self, view: View) -> None:
        if self.rank:
            return
        if view.finished:
            self._write(view, "finished", f"reached {view.finished}")
        else:
            self._write(view, "stopped", view.stopped or "finalize() came before the budget's end")

    def on_failure(self, view: View, error: BaseException) -> None:
        if isinstance(error, LockLostError):
            return
        if isinstance(error, PeerLostError) and read_status(self.path).get("state") == "failed":
            return
        rank = f"rank {self.rank}: " if self.size > 1 else ""
        self._write(view, "failed", rank + describe(error))

    def _write(self, view: View, state: State, reason: str | None) -> None:
        at = view.position
        # Readers look for a checkpoint by these keys, so they describe the best weights on disk.
        saved = self.checkpoints.written_at.summary()
        best = {name: value for name, value in saved.items() if name.startswith("best_")}
        write_status(
            self.path,
            state,
            reason,
            **at.summary() | best,
            samples_per_second=round(view.samples_per_second, 1),
            seconds_left=round(view.seconds_left),
            segment=at.segment,
            ranks=self.size,
            checkpoint=view.checkpoint,
        )
