"""Noticing that this rank has stopped making progress."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hpc_train.errors import PeerLostError, RunError

_TICK = 0.5
# A rank that only waits for others holds on a little, so that the stalled one speaks first.
_COURTESY = 5.0

_pulses = 0


def pulse() -> None:
    """Note that a batch, a shot or a save is done."""
    global _pulses
    _pulses += 1


@contextmanager
def watching(seconds: float | None, on_stall: Callable[[RunError], object]) -> Iterator[None]:
    """Call `on_stall`, from another thread, if the block goes `seconds` without a pulse."""
    if seconds is None:
        yield
        return
    done = threading.Event()
    details = (threading.get_ident(), seconds, done, on_stall)
    watcher = threading.Thread(target=_watch, args=details, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()  # A thread that frees tensors while Python exits aborts the process.


def _watch(
    thread: int, seconds: float, done: threading.Event, on_stall: Callable[[RunError], object]
) -> None:
    seen, silent = _pulses, 0.0
    # Ticks are counted, not read off a clock, so that time spent suspended is no stall.
    while not done.wait(_TICK):
        seen, silent = _pulses, silent + _TICK if seen == _pulses else 0.0
        if silent < seconds:
            continue
        stack = traceback.extract_stack(sys._current_frames()[thread])
        advice = "If so long a pause is normal here, raise --stall_timeout."
        if not any(frame.filename.endswith("_backend.py") for frame in stack):
            where = f"{stack[-1].filename}, line {stack[-1].lineno}, in {stack[-1].name}"
            on_stall(RunError(f"Stalled for {seconds:g} s at {where}. {advice}"))
            return
        if silent >= seconds + _COURTESY:
            on_stall(
                PeerLostError(f"Another rank is dead or has stalled for {seconds:g} s. {advice}")
            )
            return
