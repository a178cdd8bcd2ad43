"""Signals and files that ask a run to stop. They only set a flag, on which the trainer acts."""

import json
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from hpc_train.distributed import launch, mailbox
from hpc_train.util.atomic import write_atomic
from hpc_train.util.slurm_job import current_job

BY_COMMAND = "hpc-train stop"
WALL_TIME = "max_wall_time"
JOB_TIME = "the Slurm job's time limit"
_POLL_SECONDS = 0.25  # Seconds between two checks for a stop request.

_signal: str | None = None
_for_good = False
_replaced: dict[signal.Signals, Any] = {}


class StoppedEarly(SystemExit):
    """Ends all ranks with status 0, for a stop before the first step: there is nothing to save."""


def catch_signals(*, for_good: bool = False) -> None:
    """Turn signals into stop requests, until `release_signals` or, `for_good`, until exit."""
    global _for_good
    _for_good |= for_good
    if not _replaced and threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            _replaced[number] = signal.signal(number, _note_signal)


def release_signals() -> None:
    global _signal
    if not _for_good and threading.current_thread() is threading.main_thread():
        _signal = None
        while _replaced:
            number, handler = _replaced.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def signalled() -> str | None:
    return _signal


def _note_signal(number: int, frame: FrameType | None) -> None:
    global _signal
    earlier, _signal = _signal, _signal or signal.Signals(number).name
    if number == signal.SIGINT:
        if earlier is not None:
            raise KeyboardInterrupt
        with suppress(OSError):  # `print` is unsafe here, since the signal may interrupt one.
            os.write(2, mailbox.CTRL_C_NOTICE)


def ask_to_stop(path: Path, addressees: list[str]) -> None:
    """`addressees` are lock tokens and Slurm jobs, so that the file cannot stop a later start."""
    write_atomic(path, json.dumps(addressees))


def is_asked_to_stop(path: Path, *names: str | None) -> bool:
    try:
        addressees = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(addressees, list) and any(name in addressees for name in names if name)


class StopRequests:
    """Any rank may get a signal. Only rank 0, which has the lock's `token`, polls the files."""

    def __init__(self, stop_file: Path, token: str | None) -> None:
        self._stop_file = stop_file
        self._token = token
        self._launchers = launch.launchers() if token else []
        self._next_poll = 0.0
        self._found: str | None = None

    def reason(self) -> str | None:
        if self._token and not self._found and time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + _POLL_SECONDS
            self._found = self._poll()
        return self._found or _signal

    def _poll(self) -> str | None:
        if is_asked_to_stop(self._stop_file, self._token, current_job()):
            return BY_COMMAND
        if not all(map(launch.is_alive, self._launchers)):
            return "the launcher has ended"  # A signal kills horovodrun but not its ranks.
        return mailbox.read("stop")
