"""One start of a command, which outlives the process that started it.

A small shell script runs the command and notes how it ended. Any later process can therefore wait
for the command, and learn its exit status. The script is not Python, so that `pkill python` spares
it along with the solver.
"""

import json
import math
import os
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from hpc_train.design.solving.commands import SHELL
from hpc_train.distributed.launch import is_alive
from hpc_train.util.atomic import try_read_json, write_atomic
from hpc_train.util.lock import STALE_SECONDS, this_machine

ShouldStop = Callable[[], object]

_MARK = "CASE_COMMAND_ID"  # All processes of a command inherit it, also those that detach.
_NAME = "case-command"
# The part in the background shows other hosts that the command lives, and keeps the time limit if
# nobody else does. It also notes a signal to the whole job, after which a solver may write what it
# has and exit with 0.
_SCRIPT = """
notes=$1 limit=$2
shift 2
(
    trap 'echo signalled >> "$notes/events"; exit' TERM HUP
    seconds=0
    while kill -0 $$ && ! [ -s "$notes/status" ]; do
        echo $seconds > "$notes/beat"
        if [ $seconds -eq $limit ]; then echo late >> "$notes/events"; break; fi
        sleep 1 & wait $!
        seconds=$((seconds + 1))
    done
    kill -s KILL 0
) > /dev/null 2>&1 &
(exec "$@")
echo $? > "$notes/status"
"""
_FROM_OUTSIDE = {128 + n for n in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)}
_GRACE_SECONDS = 2.0  # Between TERM and KILL. mpirun and srun need it to end remote ranks.
_DYING_SECONDS = 30.0  # A process that hangs on a file server may not die, but does no more work.
_STOP_SECONDS = 1.0  # A job's end may reach the command this much sooner than it reaches us.


@dataclass(frozen=True)
class Ending:
    # `elsewhere` is a command that still runs on another host when we are asked to stop.
    kind: Literal["exited", "late", "interrupted", "elsewhere"]
    status: int = 0
    seconds: float = 0.0


class Command:
    """It runs in `folder`. `notes` is a folder within that, for what is known of this start."""

    def __init__(self, folder: Path, notes: Path) -> None:
        self._folder, self._notes = folder, notes
        self._start = try_read_json(notes / "start.json")
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def has_started(self) -> bool:
        return bool(self._start)

    def forget(self) -> None:
        (self._notes / "start.json").unlink(missing_ok=True)
        shutil.rmtree(self._notes, ignore_errors=True)
        self._start = {}

    def start(
        self, words: Sequence[str], log: Path, variables: Mapping[str, str], timeout: float | None
    ) -> None:
        self.forget()
        self._notes.mkdir(exist_ok=True)
        for name in ("status", "events", "beat"):  # NFS may go on denying a file that is new.
            (self._notes / name).touch()
        self._start = {"id": secrets.token_hex(8), "machine": this_machine(), "time": time.time()}
        write_atomic(self._notes / "start.json", json.dumps(self._start))
        limit = math.ceil(timeout + 2 * _GRACE_SECONDS) if timeout else -1
        notes = str(self._notes.relative_to(self._folder))
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                [SHELL, "-c", _SCRIPT, _NAME, notes, str(limit), *words],
                cwd=self._folder,
                env={**variables, "PWD": str(self._folder), _MARK: self._mark()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def wait(self, timeout: float | None, should_stop: ShouldStop) -> Generator[None, None, Ending]:
        """Yields until the command has ended, with all its processes. A stop ends it."""
        if not self._start:
            return Ending("interrupted")
        if self._start["machine"] == this_machine():
            yield from self._wait_here(timeout, should_stop)
        elif not (yield from self._wait_elsewhere(should_stop)):
            return Ending("elsewhere")
        events, status = self._read("events").split(), self._status()
        ended = (self._notes / ("beat" if status is None else "status")).stat().st_mtime
        seconds = max(0.0, ended - (self._notes / "start.json").stat().st_mtime)
        if "late" in events and status is None:
            return Ending("late", seconds=timeout or seconds)
        if "signalled" in events or status is None:
            status = 128 + (signal.SIGTERM if "signalled" in events else signal.SIGKILL)
        if status in _FROM_OUTSIDE:
            # It is the case's fault only if we started it, and the same fate does not reach us.
            deadline = time.monotonic() + _STOP_SECONDS
            while self._child and not should_stop() and time.monotonic() < deadline:
                yield
            if not self._child or should_stop():
                return Ending("interrupted", seconds=seconds)
        return Ending("exited", status, seconds)

    def _wait_here(
        self, timeout: float | None, should_stop: ShouldStop
    ) -> Generator[None, None, None]:
        script = psutil.Process(self._child.pid) if self._child else self._orphaned_script()
        try:
            while script and is_alive(script) and not should_stop():
                if timeout and time.time() - self._start["time"] > timeout:
                    with (self._notes / "events").open("a") as events:
                        events.write("late\n")
                    break
                yield
            if self._child and self._status() == 0:
                yield  # A signal to the whole job gets the time to be noted.
                with suppress(OSError):
                    os.killpg(self._child.pid, signal.SIGKILL)
            else:
                yield from self._end_all(signal.SIGTERM, _GRACE_SECONDS)
        except KeyboardInterrupt:  # After any other error, the next start takes the command over.
            for _ in self._end_all(signal.SIGKILL, 0):
                time.sleep(0.01)
            raise
        if self._child:
            self._child.poll()

    def _end_all(self, first: signal.Signals, grace: float) -> Generator[None, None, None]:
        processes = self._processes()
        # The script goes first, so that it takes no ending that we cause for the command's own.
        scripts = [own for own in processes if _is_script(own)]
        _send(scripts, signal.SIGKILL)
        _send(processes, first)
        deadline = time.monotonic() + grace
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            yield
        deadline = time.monotonic() + _DYING_SECONDS
        while processes := [*filter(is_alive, processes), *self._processes()]:
            if not _send(processes, signal.SIGKILL) or time.monotonic() > deadline:
                return
            yield

    def _wait_elsewhere(self, should_stop: ShouldStop) -> Generator[None, None, bool]:
        """Returns whether the command has ended, which it has once its beat stands still."""
        beat, changed = self._read("beat"), time.monotonic()
        if time.time() - (self._notes / "beat").stat().st_mtime > 4 * STALE_SECONDS:
            return True
        while self._status() is None and time.monotonic() - changed < STALE_SECONDS:
            if should_stop():
                return False
            yield
            if (now := self._read("beat")) != beat:
                beat, changed = now, time.monotonic()
        return True

    def _processes(self) -> list[psutil.Process]:
        mark, found = self._mark(), set()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process not in found and process.environ().get(_MARK) == mark:
                    found |= {process, *process.children(recursive=True)}
        return list(filter(is_alive, found))

    def _orphaned_script(self) -> psutil.Process | None:
        for process in filter(_is_script, self._processes()):
            with suppress(OSError):
                if os.getsid(process.pid) == process.pid:  # And not its part in the background.
                    return process
        return None

    def _mark(self) -> str:
        """With the folder's inode, so that a copy of a running case leaves the original alone."""
        return f"{self._start['id']}-{self._folder.stat().st_ino}"

    def _status(self) -> int | None:
        text = self._read("status")
        return int(text) if text.endswith("\n") else None

    def _read(self, name: str) -> str:
        return (self._notes / name).read_text()


def _is_script(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.cmdline()[3:4] == [_NAME]
    return False


def _send(processes: Sequence[psutil.Process], number: signal.Signals) -> int:
    """Returns how many got the signal."""
    count = 0
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
            count += 1
    return count
