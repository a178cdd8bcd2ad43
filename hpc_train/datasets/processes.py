"""Starting the processes that read data for this one."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing import resource_tracker
from types import ModuleType
from typing import TypeVar

A = TypeVar("A")
R = TypeVar("R")

# Some InfiniBand stacks do not survive a plain fork once MPI has started.
START_METHOD = "spawn"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def starting_workers() -> Iterator[None]:
    """Processes that start in this block ignore stop signals, and do not rerun `__main__`."""
    resource_tracker.ensure_running()  # Now, because starting it unblocks signals.
    # Batch systems signal every process of a job, and a rank still needs its data to stop well.
    # Workers inherit this mask, so it covers their slow start too.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    # Workers would run the user's script again, which rarely has a main guard.
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Pool:
    """A pool of processes, which start when first needed. With none, tasks run in this one."""

    def __init__(self, workers: int) -> None:
        context = multiprocessing.get_context(START_METHOD)
        self._executor = ProcessPoolExecutor(workers, context, _follow_parent) if workers else None

    def map(self, work: Callable[[A], R], tasks: Sequence[A]) -> Iterator[R]:
        if self._executor is None:
            return map(work, tasks)
        with starting_workers():
            return self._executor.map(work, tasks)

    def map_or_run_here(self, work: Callable[[A], R], tasks: Sequence[A]) -> Iterator[R]:
        """As `map`, but it goes on in this process if a signal to the job ends the workers."""
        done = 0
        try:
            for result in self.map(work, tasks):
                done += 1
                yield result
        except BrokenProcessPool:
            yield from map(work, tasks[done:])

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Make a worker end when its parent does."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
    # When one worker dies, the pool ends the others with this signal.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
