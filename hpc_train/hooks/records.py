"""Keeping a rank's result file and the run's status current."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpc_train.errors import LockLostError, PeerLostError, describe
from hpc_train.netcdf import Attribute
from hpc_train.probes.memory import MeasureMemory
from hpc_train.results.history import Rows, read_rows, write_rows
from hpc_train.results.status import State, read_status, write_status
from hpc_train.training.hooks import Hook, View

_STATUS_INTERVAL = 10.0


class ResultFile(Hook):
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

    def on_start(self, view: View) -> None:
        # A segment with an explicit number goes on in its own file.
        if self._path.exists():
            rows, attributes = read_rows(self._path)
            self._earlier = {e: row for e, row in rows.items() if e < view.position.epoch}
            self._earlier_seconds = float(attributes["seconds"])
        self._write(view)

    def on_epoch(self, view: View) -> None:
        self._write(view)

    def on_end(self, view: View) -> None:
        self._write(view)

    def _write(self, view: View) -> None:
        rows = self._earlier | {
            record.epoch: record.metrics
            | {f"seconds_{name}": record.seconds.get(name, 0.0) for name in self._phases}
            for record in view.epochs
        }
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


class StatusFile(Hook):
    """Rank 0 keeps it, but a failure is written by the rank that fails."""

    def __init__(self, path: Path, rank: int, size: int) -> None:
        self._path = path
        self._rank = rank
        self._size = size
        self._written = 0.0

    def on_start(self, view: View) -> None:
        self._running(view)

    def on_step(self, view: View, loss: float) -> None:
        if time.monotonic() - self._written > _STATUS_INTERVAL:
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
        self._write(view, "failed", f"rank {self._rank}: " * (self._size > 1) + describe(error))

    def _running(self, view: View) -> None:
        self._written = time.monotonic()
        if self._rank == 0:
            self._write(view, "running", None)

    def _write(self, view: View, state: State, reason: str | None) -> None:
        at = view.position
        write_status(
            self._path,
            state,
            reason,
            **at.summary(),
            samples_per_second=round(view.samples_per_second, 1),
            seconds_left=round(view.seconds_left),
            segment=at.segment,
            ranks=self._size,
            checkpoint=view.checkpoint,
        )
