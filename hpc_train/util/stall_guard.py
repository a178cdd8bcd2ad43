"""The stall guard: a thread that reports when this rank has stopped making progress.

A module that sets `WAITS_FOR_RANKS = True` declares that its functions block on other ranks. A
stall inside such a function is blamed on another rank.
"""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hpc_train.util.errors import PeerLostError, RunError

_TICK_SECONDS = 0.5
# A rank that only waits for others reports this much later, so that the stalled rank reports first.
_GRACE_SECONDS = 5.0

_reports = 0


def report_progress() -> None:
    """Report progress to the stall guard, such as a finished batch, shot or save."""
    global _reports
    _reports += 1


@contextmanager
def stall_guard(seconds: float | None, on_stall: Callable[[RunError], object]) -> Iterator[None]:
    """Call `on_stall`, from another thread, if the block goes `seconds` without progress."""
    if seconds is None:
        yield
        return
    done, guarded_thread = threading.Event(), threading.get_ident()
    advice = "If so long a pause is normal here, raise --stall_timeout."

    def watch() -> None:
        seen, silent = _reports, 0.0
        # Counting ticks, and not reading a clock, keeps a suspended job from looking stalled.
        while not done.wait(_TICK_SECONDS):
            seen, silent = _reports, silent + _TICK_SECONDS if seen == _reports else 0.0
            if silent < seconds:
                continue
            stack = list(traceback.walk_stack(sys._current_frames()[guarded_thread]))
            if not any(frame.f_globals.get("WAITS_FOR_RANKS") for frame, _ in stack):
                frame, line = stack[0]
                where = f"{frame.f_code.co_filename}, line {line}, in {frame.f_code.co_name}"
                on_stall(RunError(f"Stalled for {seconds:g} s at {where}. {advice}"))
                return
            if silent >= seconds + _GRACE_SECONDS:
                cause = f"Another rank is dead or has stalled for {seconds:g} s."
                on_stall(PeerLostError(f"{cause} {advice}"))
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()  # A thread that frees tensors while Python exits aborts the process.
