"""Holding a run folder while training: its lock, and the requests to stop that reach it."""

import atexit
import sys
import time
from contextlib import suppress
from itertools import takewhile

import psutil

from hpc_train.distributed import stop_signals
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import say
from hpc_train.distributed.slurm_client import job_seconds_left
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import amend_status
from hpc_train.training.hooks import Hook
from hpc_train.training.position import Position
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import LockLostError
from hpc_train.util.lock import RunLock
from hpc_train.util.slurm_job import current_job

# Seconds kept free after the last save: for the ranks to exit, and for the job to requeue itself.
_TO_EXIT, _TO_REQUEUE = 1.0, 8.0

_is_first_trainer = True


class RunFolder(Hook):
    def __init__(self, paths: RunPaths, comm: Communicator) -> None:
        global _is_first_trainer
        # For a process's first trainer, the imports and the launch count as its wall time too.
        age = time.time() - psutil.Process().create_time()
        is_script = hasattr(sys.modules["__main__"], "__file__")  # As opposed to a notebook.
        self._began = time.monotonic() - (age if _is_first_trainer and is_script else 0)
        _is_first_trainer = False
        self.paths = paths
        self.comm = comm
        self._lock = RunLock(paths.lock) if comm.is_root else None
        self._created = list(takewhile(lambda f: not f.exists(), (paths.root, *paths.root.parents)))
        token = self._lock.token if self._lock else None
        self._requests = stop_signals.StopRequests(paths.stop, token)

    def enter(self) -> None:
        stop_signals.catch_signals()
        atexit.register(self.leave)
        with self.comm.checking():
            if self._lock:
                make_folder(self.paths.root)
                self._lock.acquire()

    def leave(self) -> None:
        atexit.unregister(self.leave)
        stop_signals.release_signals()
        if self._lock:
            stop_file, job = self.paths.stop, current_job()
            # A request that also names the Slurm job stays, so that the job's script sees it.
            asked = stop_signals.is_asked_to_stop(stop_file, self._lock.token)
            if asked and not stop_signals.is_asked_to_stop(stop_file, job):
                stop_file.unlink(missing_ok=True)
            self._lock.release()
            with suppress(OSError):  # A refused start leaves no empty folders.
                for folder in self._created:
                    folder.rmdir()

    def stop_if_asked(self) -> None:
        """Exit if a stop was asked for during start-up. Every rank must call it."""
        if reason := self.comm.first(self._requests.reason()):
            self.comm.on_root(lambda: amend_status(self.paths.status, "stopped", reason))
            say(f"Stopped ({reason}) before training began.")
            raise stop_signals.StoppedEarly

    def deadlines(self, max_wall_time: float | None) -> dict[str, float]:
        """When to stop, by reason, on the monotonic clock. Only rank 0 watches the time."""
        moments = {}
        if self.comm.is_root and max_wall_time is not None:
            moments[stop_signals.WALL_TIME] = self._began + max_wall_time - _TO_EXIT
        if self.comm.is_root and (left := job_seconds_left()) is not None:
            moments[stop_signals.JOB_TIME] = time.monotonic() + left - _TO_REQUEUE
        return moments

    def check(self) -> None:
        """Raise if the folder belongs to another job by now."""
        if self._lock and not self._lock.check():
            raise LockLostError(
                f"Another job has taken over {self.paths.root}, or its run.lock was removed."
            )

    def wants_stop(self, at: Position) -> str | None:
        if self._lock and self._lock.is_lost:
            self.check()
        return self._requests.reason()
