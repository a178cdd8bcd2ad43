"""Running a study's members on this machine, several at a time."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Generator
from functools import partial
from pathlib import Path

import psutil

from hpc_train.distributed import mailbox, stop_signals
from hpc_train.distributed.console import format_duration, progress, say, terminal
from hpc_train.distributed.launch import usable_cores
from hpc_train.distributed.spawn import end_ranks, exit_status, start_ranks
from hpc_train.runfiles.paths import RunPaths
from hpc_train.studies import worker
from hpc_train.studies.member import DONE, Member, members, members_left
from hpc_train.studies.study import OPTIONS_VARIABLE, Study

Slot = dict[str, str]  # The environment variables that give a member its threads and GPUs.
_RANK_BYTES = 10**9  # The memory of a rank, without its data.
_MEMORY_SHARE = 0.7
_POLL_SECONDS = 0.05
_RECHECK_SECONDS = 1.0  # For the progress bar, and for members that another command holds.


def make_slots(study: Study, parallel: int | None, threads: int, data_bytes: int) -> list[Slot]:
    """Share out the cores and GPUs among the members that run at a time, and say how.

    The number of threads does not depend on `parallel`, since it changes how sums are rounded.
    """
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(asked):
        threads = int(asked)
    cores = min(len(usable_cores()), psutil.cpu_count(logical=False) or len(usable_cores()))
    threads = min(threads, len(usable_cores()))
    gpus = _gpus() if study.options.get("device", "auto") in ("auto", "cuda") else []
    if parallel is None:
        room = _MEMORY_SHARE * psutil.virtual_memory().available
        # A data set that does not fit in memory is streamed, and then takes none.
        each = _RANK_BYTES + (data_bytes if data_bytes < room / study.ranks else 0)
        most = min(len(gpus) or cores // threads, int(room / each)) // study.ranks
        # A search is reproducible only one trial at a time, as its draws follow the ended trials.
        pinned = str(study.options.get("device")).startswith("cuda:")
        parallel = 1 if study.kind == "search" or pinned else max(1, most)
    parallel = min(parallel, study.size)
    slots = [{"OMP_NUM_THREADS": str(threads)} for _ in range(parallel)]
    if gpus:
        for number, slot in enumerate(slots):
            own = (gpus[(number * study.ranks + rank) % len(gpus)] for rank in range(study.ranks))
            slot["CUDA_VISIBLE_DEVICES"] = ",".join(dict.fromkeys(own))
    text = f"At a time: {parallel}; ranks each: {study.ranks}; threads per rank: {threads}."
    if not gpus and 2 * parallel * study.ranks * threads <= cores and parallel < study.size:
        text += f" --parallel would use more of the {cores} cores."
    say(text)
    return slots


def _gpus() -> list[str]:
    """The visible GPUs, found without torch, which would take seconds to import."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name and not name.startswith("-")]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return [str(n) for n in range(sum(x.startswith("GPU ") for x in listed.stdout.splitlines()))]


class LocalStudy:
    """Other commands may work on the same study: each member goes to whoever claims it first."""

    def __init__(self, study: Study, slots: list[Slot]) -> None:
        self._study, self._slots = study, slots
        self._left = members_left(study)
        self._earlier_request = _stop_token(study)
        self._reason: str | None = None
        self._all_refused = False
        self._running: list[Member] = []

    def run(self) -> str | None:
        """Run the members that are left. Return why it stopped early, if it did."""
        for member in self._left:
            worker.reset_failures(member)
        tasks = [self._take_members(slot) for slot in self._slots]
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
        if _stop_token(self._study) != self._earlier_request:
            self._reason = self._reason or stop_signals.BY_COMMAND
        self._reason = self._reason or stop_signals.signalled()
        return self._reason

    def _take_members(self, slot: Slot) -> Generator[None, None, None]:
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
                    launch = partial(self._launch, slot=slot)
                    status = yield from worker.work_on(member, launch, self._stop_reason)
                    lock.release()
                    self._note_ending(member, status)
            finally:
                lock.release()
                self._running.remove(member)

    def _launch(self, member: Member, slot: Slot) -> Generator[None, None, worker.Ending]:
        output = member.paths.root / "output.txt"
        with tempfile.TemporaryDirectory(prefix="hpc_train-") as scratch, output.open("ab") as log:
            box, start = os.path.join(scratch, "ranks"), log.tell()
            say(f"{member.name} {'resumes' if member.has_trained() else 'starts'}.")
            environment = slot | {OPTIONS_VARIABLE: json.dumps(self._study.options)}
            ranks = start_ranks(worker.command_of(member), self._study.ranks, box, environment, log)
            try:
                while (status := exit_status(ranks)) is None:
                    if (reason := self._stop_reason()) and not mailbox.read("stop", box):
                        mailbox.post("stop", reason, box)
                    yield
            finally:
                end_ranks(ranks)
            return worker.Ending(status, mailbox.read("refused", box), last_error(output, start))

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


def last_error(path: Path, start: int) -> str:
    """The last line of a log, after the offset `start`, that names an error."""
    with path.open("rb") as file:
        file.seek(max(start, path.stat().st_size - 2000))
        lines = file.read().decode(errors="replace").splitlines()
    return next((line for line in reversed(lines) if re.search(r"Error\b", line)), "")


def _stop_token(study: Study) -> bytes:
    """Each `hpc-train stop` writes a new one, so a command can ignore stops before its start."""
    try:
        return RunPaths(study.root).stop.read_bytes()
    except OSError:
        return b""
