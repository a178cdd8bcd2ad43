"""Keeping a rank's result file and the run's status current."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hpc_train.probes.memory import MeasureMemory
from hpc_train.runfiles.history import Rows, read_rows, write_rows
from hpc_train.runfiles.journal import Entry, Journal
from hpc_train.runfiles.status import State, read_status, write_status
from hpc_train.training.held_checkpoints import HeldCheckpoints
from hpc_train.training.hooks import EpochRecord, Hook, View
from hpc_train.training.saving import floor_has_passed
from hpc_train.util.errors import LockLostError, PeerLostError, describe
from hpc_train.util.netcdf import Attribute

_STATUS_INTERVAL = 10.0


class ResultFile(Hook):
    """Between two rewrites of the file, the rows of new epochs go to its journal."""

    def __init__(
        self,
        path: Path,
        metrics: Sequence[str],
        phases: Sequence[str],
        attributes: Mapping[str, Attribute],
        memory: MeasureMemory,
    ) -> None:
        self._path = path
        self._phases = phases
        self._names = [*metrics, "step", "learning_rate", *(f"seconds_{name}" for name in phases)]
        self._attributes = attributes
        self._memory = memory
        self._earlier: Rows = {}
        self._earlier_seconds = 0.0
        self._journal = Journal(path)
        self._written_at = 0.0
        self._is_behind = False

    def on_start(self, view: View) -> None:
        # A segment with an explicit `run_number` that is started again continues its file.
        if self._path.exists():
            rows, attributes = read_rows(self._path)
            self._earlier = {e: row for e, row in rows.items() if e < view.position.epoch}
            self._earlier_seconds = float(attributes["seconds"])
        self._write(view)

    def on_epoch(self, view: View) -> None:
        if floor_has_passed(view.position, self._written_at):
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
        seconds = {f"seconds_{name}": record.seconds.get(name, 0.0) for name in self._phases}
        return record.metrics | seconds

    def _write(self, view: View) -> None:
        rows = self._earlier | {record.epoch: self._row(record) for record in view.epochs}
        self._memory.measure()
        start = view.position.segment_start
        attributes = {
            **self._attributes,
            "segment": view.position.segment,
            "epoch_start": start,
            "epoch_end": max(rows, default=start - 1),
            "seconds": self._earlier_seconds + view.segment_seconds,
            "memory_reserved": self._memory.reserved(),
            "memory_alloc": self._memory.alloc(),
        }
        names = dict.fromkeys([*self._names, *(name for row in rows.values() for name in row)])
        write_rows(self._path, list(names), rows, attributes)
        self._journal.remove()
        self._written_at, self._is_behind = view.position.seconds, False


class StatusFile(Hook):
    """Rank 0 keeps it, but a failure is written by the rank that fails."""

    def __init__(self, path: Path, rank: int, size: int, checkpoints: HeldCheckpoints) -> None:
        self._path = path
        self._rank = rank
        self._size = size
        self._checkpoints = checkpoints
        self._written_at = 0.0

    def on_start(self, view: View) -> None:
        self._running(view)

    def on_step(self, view: View, loss: float) -> None:
        if view.position.seconds - self._written_at > _STATUS_INTERVAL:
            self._running(view)

    def on_save(self, view: View) -> None:
        self._running(view)

    def on_end(self, view: View) -> None:
        if self._rank:
            return
        if view.finished:
            self._write(view, "finished", f"reached {view.finished}")
        else:
            self._write(view, "stopped", view.stopped or "finalize() came before the budget's end")

    def on_failure(self, view: View, error: BaseException) -> None:
        if isinstance(error, LockLostError):
            return
        if isinstance(error, PeerLostError) and read_status(self._path).get("state") == "failed":
            return
        rank = f"rank {self._rank}: " if self._size > 1 else ""
        self._write(view, "failed", rank + describe(error))

    def _running(self, view: View) -> None:
        self._written_at = view.position.seconds
        if self._rank == 0:
            self._write(view, "running", None)

    def _write(self, view: View, state: State, reason: str | None) -> None:
        at = view.position
        # Readers look for a checkpoint by these keys, so they describe the best weights on disk.
        saved = self._checkpoints.written_at.summary()
        best = {name: value for name, value in saved.items() if name.startswith("best_")}
        write_status(
            self._path,
            state,
            reason,
            **at.summary() | best,
            samples_per_second=round(view.samples_per_second, 1),
            seconds_left=round(view.seconds_left),
            segment=at.segment,
            ranks=self._size,
            checkpoint=view.checkpoint,
        )
