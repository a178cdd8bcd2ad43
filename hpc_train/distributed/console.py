"""Console output: rank 0's messages and progress bars, for a terminal or a log file."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from hpc_train.distributed.launch import detect_launch, launchers

_PLAIN_INTERVAL = 20.0  # Seconds between two progress lines where there is no terminal.

_log: Path | None = None
_unlogged: list[str] = []


def say(text: str) -> None:
    """Show a line once for all ranks, and keep it for the log."""
    if detect_launch().rank:
        return
    with suppress(OSError):  # A closed pipe is no reason to lose a run.
        if screen := terminal():
            screen.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            print(text, flush=True)
    note(text)


def note(text: str) -> None:
    """Write a line only to the log file. Lines are buffered until `log_to` names that file."""
    _unlogged.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")
    if _log is not None:
        with suppress(OSError), _log.open("a", encoding="utf-8") as file:
            file.writelines(_unlogged)
        _unlogged.clear()


def log_to(path: Path | None) -> None:
    global _log
    _log = path
    if path is None:
        _unlogged.clear()


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


@contextmanager
def progress(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yield `show(fraction, detail)`: a bar on a terminal, an occasional line in a log."""
    screen = None if detect_launch().rank else terminal()
    if screen is None:
        last = time.monotonic()

        def show_line(fraction: float, detail: str) -> None:
            nonlocal last
            if time.monotonic() - last >= _PLAIN_INTERVAL:
                last = time.monotonic()
                say(f"{title}: {fraction:.0%} {detail}".rstrip())

        yield show_line
        return
    name, detail = (TextColumn(text, markup=False) for text in (title, "{task.description}"))
    columns = name, BarColumn(bar_width=16), TaskProgressColumn(), detail
    keep: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False}
    with Progress(*columns, console=screen, transient=True, refresh_per_second=2, **keep) as bar:
        screen.show_cursor()  # A killed rank could not restore a hidden cursor.
        task = bar.add_task("", total=1)
        yield lambda fraction, detail: bar.update(task, completed=fraction, description=detail)


@cache
def terminal() -> Console | None:
    """The user's terminal, if that is where the output goes."""
    stream = _launcher_terminal() if detect_launch().kind in ("mpi", "gloo") else sys.stdout
    screen = Console(file=stream) if stream is not None and stream.isatty() else None
    return None if screen is None or screen.is_dumb_terminal else screen


def _launcher_terminal() -> TextIO | None:
    # mpirun gives a rank a pseudo-terminal even when it writes to a file itself, and horovodrun
    # tags every line, so the bar is drawn on the launcher's own output, if that is a terminal.
    with suppress(IndexError, OSError):
        target = os.readlink(f"/proc/{launchers()[0].pid}/fd/1")
        if target.startswith(("/dev/pts/", "/dev/tty")):
            return os.fdopen(os.open(target, os.O_WRONLY | os.O_NOCTTY), "w")
    return None
