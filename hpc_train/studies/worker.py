"""Running one member to its end: claim it, draw its values, start it, and retry it.

These are generators that yield while they wait, so that one thread can look after many members.
"""

import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

from hpc_train.distributed.console import say
from hpc_train.runfiles.status import amend_status
from hpc_train.studies.member import DONE, Member
from hpc_train.util import out_of_resources
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError
from hpc_train.util.lock import RunLock

_SIGNAL_SECONDS = 1.0  # A signal that ends a whole job may reach the ranks before it reaches us.


@dataclass(frozen=True)
class Ending:
    """How one start of a member has ended."""

    status: int
    refusal: str | None
    last_error: str = ""


Launch = Callable[[Member], Generator[None, None, Ending]]


def claim(member: Member) -> RunLock | None:
    """Lock the member for this worker. None if another worker has it."""
    make_folder(member.paths.root)
    lock = RunLock(member.claim)
    try:
        lock.acquire()
    except InputError:
        if not member.claim.exists():
            raise
        return None
    return lock


def work_on(
    member: Member, launch: Launch, is_stopping: Callable[[], object]
) -> Generator[None, None, int]:
    """Start and retry a member that the caller has claimed. Return the last exit status."""
    if member.state() in DONE:
        return 0
    if member.study.kind == "search" and member.notes().values is None:
        from hpc_train.studies.search import draw

        try:
            member.amend(values=draw(member))
        except InputError as error:
            member.amend(cause=str(error), refused=True)
            return 2
    while True:
        member.amend(cause="")
        before = member.status()
        ending = yield from launch(member)
        if not ending.status or member.state() in DONE:
            return 0
        if ending.refusal is None:
            yield from pause(_SIGNAL_SECONDS)
        if is_stopping():
            return ending.status
        cause, failures = _cause(member, ending, before), member.notes().failures + 1
        if ending.refusal or failures > member.study.retries:  # Refused input is not retried.
            member.amend(failures=failures, cause=cause, refused=bool(ending.refusal))
            return ending.status
        member.amend(failures=failures)
        say(f"{member.name} failed, and is tried again: {cause}")


def pause(seconds: float) -> Iterator[None]:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        yield


def reset_failures(member: Member) -> None:
    """Give a failed member new retries. Each repeat of the study's command does this."""
    if member.state() == "failed" and not member.is_busy():
        member.amend(failures=0, cause="")


def command_of(member: Member) -> list[str]:
    """The arguments with which Python trains the member."""
    return ["-m", "hpc_train", "study", "run", str(member.study.root), str(member.number)]


def _cause(member: Member, ending: Ending, before: dict[str, object]) -> str:
    status = member.status()
    if ending.refusal:
        return ending.refusal
    if status.get("state") == "failed" and status != before:
        return str(status["reason"])
    how = f"signal {-ending.status}" if ending.status < 0 else f"exit status {ending.status}"
    cause = f"It ended with {how}. {ending.last_error}".strip()
    if ending.status in (-9, 137):
        remedies = ("parallel", "batch_size", "loading")
        cause += f" {out_of_resources.explain(Exception('killed by signal 9'), remedies)}"
    if status.get("state") == "running":
        amend_status(member.paths.status, "failed", cause)
    return cause
