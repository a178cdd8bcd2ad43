"""A lock file that allows one writer per run folder, even on a file system without locks.

The holder rewrites the lock file every few seconds. A lock is stale when its process is gone or,
seen from another host, when it has stopped changing. A lock that was copied with its folder never
changes, though its process may live.
"""

import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from hpc_train.util.atomic import try_read_json
from hpc_train.util.errors import InputError
from hpc_train.util.slurm_job import current_cluster, current_job

BEAT_SECONDS = 1.0
STALE_SECONDS = 15.0
_DYING_SECONDS = 5.0  # The time that a killed or stopping process may need to exit.


class RunLock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.token = secrets.token_hex(8)
        self.is_lost = False
        self._folder = 0  # The folder's inode. It is the same by any path, and differs in a copy.
        self._released = threading.Event()
        self._mutex = threading.Lock()

    def acquire(self, patience: float = _DYING_SECONDS) -> None:
        while True:
            try:
                self._folder = self.path.parent.stat().st_ino
                text = self._text(0)  # First, so that a kill seldom leaves the file empty.
                with self.path.open("x") as file:
                    file.write(text)
                break
            except FileExistsError:
                self._clear_if_stale(patience)
            except OSError as error:
                with suppress(OSError):
                    self.path.unlink()
                raise InputError(f"Cannot write to {self.path.parent}: {error.strerror}.") from None
        threading.Thread(target=self._heartbeat, daemon=True).start()

    def release(self) -> None:
        with self._mutex, suppress(OSError):
            if not self._released.is_set():
                self._released.set()
                if try_read_json(self.path).get("token") == self.token:
                    self.path.unlink()

    def check(self) -> bool:
        """Whether the lock is still ours. A job that was frozen for long may have lost it."""
        for _ in range(3):  # A competing start may have set the file aside for a moment.
            try:
                if self.token in self.path.read_text():
                    return not self.is_lost
            except FileNotFoundError:
                pass
            except OSError:  # A passing fault of the file server does not mean that it is lost.
                return not self.is_lost
            time.sleep(0.05)
        self.is_lost = True
        return False

    def _clear_if_stale(self, patience: float) -> None:
        first, began = try_read_json(self.path), time.monotonic()
        while self.path.exists():
            now, waited = try_read_json(self.path), time.monotonic() - began
            with suppress(OSError):  # An empty file names no process, but its age tells.
                if not (status := self.path.stat()).st_size:
                    waited = max(waited, time.time() - status.st_mtime)
            here = runs_here(now)
            abandoned = here and now["pid"] == os.getpid()  # By an earlier trainer in a notebook.
            if here and not abandoned and _is_copy(self.path):
                here = False
            if here is False or abandoned or (not here and now == first and waited > STALE_SECONDS):
                self._remove(now)
                return
            if waited > patience and now and (here or now != first):
                job = f", Slurm job {now['job']}" if now.get("job") else ""
                raise InputError(
                    f"{self.path.parent} is in use by process {now.get('pid')} on "
                    f"{now.get('host')}{job}. End that with `hpc-train stop`, or choose another "
                    "--run_dir."
                )
            time.sleep(0.1)

    def _remove(self, stale: dict[str, Any]) -> None:
        """Rename it first, so that of two competing starts neither deletes the other's lock."""
        aside = self.path.with_name(f".{self.path.name}.{self.token}")
        with suppress(FileNotFoundError):
            self.path.rename(aside)
            if try_read_json(aside) == stale:
                aside.unlink()
            else:
                aside.replace(self.path)

    def _heartbeat(self) -> None:
        beats = 0
        while not self._released.wait(BEAT_SECONDS):
            beats += 1
            with self._mutex, suppress(OSError):
                if self._released.is_set() or not self.check():
                    return
                # Overwriting at the same length needs no free space, and is never seen empty.
                with self.path.open("r+") as file:
                    file.write(self._text(beats))

    def _text(self, beats: int) -> str:
        holder = {
            "token": self.token,
            "host": socket.gethostname(),
            "namespace": _namespace(),
            "pid": os.getpid(),
            "born": _start_time(os.getpid()),
            "folder": self._folder,
            "job": current_job(),
            "cluster": current_cluster(),
            "beat": f"{beats:012}",
        }
        return json.dumps(holder)


def is_held(path: Path) -> bool:
    """For commands that only read. Another host's lock counts as held if it changed recently."""
    if (here := runs_here(try_read_json(path))) is not None:
        return here and not _is_copy(path)
    with suppress(OSError):
        return time.time() - path.stat().st_mtime < 4 * STALE_SECONDS and not _is_copy(path)
    return False


def live_holder(path: Path) -> dict[str, Any]:
    """Who holds the lock now, or an empty dict if nobody does."""
    return try_read_json(path) if is_held(path) else {}


def _is_copy(path: Path) -> bool:
    """Whether the lock was copied with its folder.

    The folder's inode alone does not tell, since some file systems number it differently on each
    mount. So the lock must also have stopped changing.
    """
    with suppress(OSError):
        folder = path.parent.stat().st_ino
        is_elsewhere = try_read_json(path).get("folder", folder) != folder
        return is_elsewhere and _stays_unchanged(path, path.read_bytes())
    return False


@cache
def _stays_unchanged(path: Path, content: bytes) -> bool:
    deadline = time.monotonic() + 3 * BEAT_SECONDS
    while path.read_bytes() == content:
        if time.monotonic() > deadline:
            return True
        time.sleep(0.1)
    return False


def runs_here(holder: dict[str, Any]) -> bool | None:
    """Whether the holder's process lives, or None where it cannot be seen from here."""
    if (holder.get("host"), holder.get("namespace")) != (socket.gethostname(), _namespace()):
        return None
    return bool(_start_time(holder["pid"]) == holder["born"])


def this_machine() -> str:
    """It is the same for all processes that can see each other."""
    return f"{socket.gethostname()} {_namespace()}"


def _start_time(pid: int) -> int | None:
    """When a live process started, in ticks from boot: process numbers get reused."""
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return round(100 * (process.create_time() - psutil.boot_time()))
    return None


def _namespace() -> str:
    """Containers on one host share its name, but not its process numbers."""
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return ""
