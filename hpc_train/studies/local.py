"""Running a study's members on this machine, several at a time."""

import json
import os
import re
import tempfile
import time
from collections.abc import Generator
from functools import partial
from pathlib import Path

from hpc_train.distributed import mailbox, stop_signals
from hpc_train.distributed.console import format_duration, progress, say, terminal
from hpc_train.distributed.spawn import end_ranks, exit_status, start_ranks
from hpc_train.studies import worker
from hpc_train.studies.control import stop_token
from hpc_train.studies.member import DONE, Member, members, members_left
from hpc_train.studies.slots import Slots
from hpc_train.studies.study import OPTIONS_VARIABLE, Study

_POLL_SECONDS = 0.05
_RECHECK_SECONDS = 1.0  # For the progress bar, and for members that another command holds.


class LocalStudy:
    """Other commands may work on the same study: each member goes to whoever claims it first."""

    def __init__(self, study: Study, slots: Slots) -> None:
        self._study, self._slots = study, slots
        self._left = members_left(study)
        self._earlier_request = stop_token(study)
        self._reason: str | None = None
        self._all_refused = False
        self._running: list[Member] = []

    def run(self) -> str | None:
        """Run the members that are left. Return why it stopped early, if it did."""
        for member in self._left:
            worker.reset_failures(member)
        tasks = [self._take_members(variables) for variables in self._slots.environments]
        next_look = 0.0
        with progress("Study") as show:
            try:
                # Advance each slot's generator, and drop those that have ended.
                while tasks := [task for task in tasks if next(task, False) is None]:
                    if terminal() and time.monotonic() >= next_look:  # A log gets no progress bar.
                        next_look = time.monotonic() + _RECHECK_SECONDS
                        show(*self._progress())
                    time.sleep(_POLL_SECONDS)
            finally:
                for task in tasks:
                    task.close()
        return self._reason

    def _progress(self) -> tuple[float, str]:
        done = float(self._study.size - len(self._left) - len(self._running))
        for status in (member.status() for member in self._running):
            if used := status.get("seconds", 0):
                done += used / (used + status.get("seconds_left", 0))
        return done / self._study.size, " ".join(member.name for member in self._running)

    def _stop_reason(self) -> str | None:
        if stop_token(self._study) != self._earlier_request:
            self._reason = self._reason or stop_signals.BY_COMMAND
        self._reason = self._reason or stop_signals.signalled()
        return self._reason

    def _take_members(self, environment: dict[str, str]) -> Generator[None, None, None]:
        while self._left and not self._stop_reason() and not self._all_refused:
            member = next((member for member in self._left if not member.is_busy()), None)
            lock = worker.claim(member) if member else None
            if member is None or lock is None:
                yield from worker.pause(_RECHECK_SECONDS)
                continue
            self._left.remove(member)
            self._running.append(member)
            try:
                if member.state() not in (*DONE, "failed"):  # Another command may have had it.
                    launch = partial(self._launch, environment=environment)
                    status = yield from worker.work_on(member, launch, self._stop_reason)
                    lock.release()
                    self._note_ending(member, status)
            finally:
                lock.release()
                self._running.remove(member)

    def _launch(
        self, member: Member, environment: dict[str, str]
    ) -> Generator[None, None, worker.Ending]:
        output = member.paths.root / "output.txt"
        with tempfile.TemporaryDirectory(prefix="hpc_train-") as scratch, output.open("ab") as log:
            box, start = os.path.join(scratch, "ranks"), log.tell()
            say(f"{member.name} {'resumes' if member.has_trained() else 'starts'}.")
            environment = environment | {OPTIONS_VARIABLE: json.dumps(self._study.options)}
            ranks = start_ranks(worker.command_of(member), self._study.ranks, box, environment, log)
            try:
                while (status := exit_status(ranks)) is None:
                    if (reason := self._stop_reason()) and not mailbox.read("stop", box):
                        mailbox.post("stop", reason, box)
                    yield
            finally:
                end_ranks(ranks)
            return worker.Ending(status, mailbox.read("refused", box), _last_error(output, start))

    def _note_ending(self, member: Member, returned: int) -> None:
        state, status, score = member.state(), member.status(), member.score("validation")
        if state == "failed":
            say(f"{member.name} failed: {member.notes().cause}")
        else:
            figure = "" if score is None else f"; validation {score:.4g}"
            say(f"{member.name} {state} after {format_duration(status.get('seconds', 0))}{figure}.")
        if state == "stopped" and status.get("reason") == stop_signals.JOB_TIME:
            self._reason = stop_signals.JOB_TIME
        # Members that differ only in their seed or their fold would all be refused alike.
        if returned == 2 and not (self._study.kind == "search" or self._study.models):
            self._all_refused = not any(other.has_trained() for other in members(self._study))


def _last_error(path: Path, start: int) -> str:
    """The last line of a log, after the offset `start`, that names an error."""
    with path.open("rb") as file:
        file.seek(max(start, path.stat().st_size - 2000))
        lines = file.read().decode(errors="replace").splitlines()
    return next((line for line in reversed(lines) if re.search(r"Error\b", line)), "")
