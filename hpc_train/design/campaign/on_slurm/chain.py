"""The record of a campaign's jobs, and the note that each job leaves of how it ended."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from hpc_train.runfiles.paths import RunPaths
from hpc_train.slurm import queue
from hpc_train.slurm.record import Record
from hpc_train.util.atomic import make_folder, try_read_json, write_atomic
from hpc_train.util.lock import RunLock

# `running` remains if the job is killed. `failed` may be tried again, and `error` may not.
Kind = Literal[
    "not started",
    "running",
    "done",
    "failed",
    "error",
    "refused",
    "cancelled",
    "out of time",
    "pre-empted",
    "requeued",
]
_BY_STATE: dict[str, Kind] = {"PREEMPTED": "pre-empted", "TIMEOUT": "out of time"}
_FAULTS_OF_NODES = ("NODE_FAIL", "BOOT_FAIL")


@dataclass
class Chain(Record):
    """`jobs` has the roles `choose`, `solve`, `train` and `next`. A job that it lacks does nothing.

    `requeues` counts the choosing jobs in a row that found no progress.
    """

    cases: list[str] = field(default_factory=list)  # The case of each task of the array.
    parallel: int | None = None  # The most tasks at a time.
    most_requeues: int = 50
    kills: dict[str, int] = field(default_factory=dict)  # By case: its tasks that were killed.
    stalls: int = 0  # As `requeues`, without those that follow a pre-emption.
    # Jobs that had ended when the user repeated the command. Their endings halt nothing.
    overruled: list[str] = field(default_factory=list)
    refused: bool = False  # Whether `note` is about the user's input.

    def tasks(self) -> dict[str, str]:
        """The array's cases, by their tasks."""
        array = self.jobs.get("solve")
        return {f"{array}_{n}": name for n, name in enumerate(self.cases)} if array else {}

    def each_job(self) -> list[str]:
        """With each task in place of the array."""
        return [*self.tasks(), *(job for role, job in self.jobs.items() if role != "solve")]


@contextmanager
def locked(paths: RunPaths) -> Iterator[Chain]:
    """Whoever submits or changes the record holds this lock, so no job can follow a stop."""
    lock = RunLock(paths.root / "study.lock")
    lock.acquire(patience=300)
    try:
        yield Chain.read(paths)
    finally:
        lock.release()


class Ending(NamedTuple):
    kind: Kind
    text: str = ""


def note_ending(paths: RunPaths, job: str, ending: Ending) -> None:
    """A site may have no accounting, and its controller forgets a job within minutes."""
    make_folder(_ending_path(paths, job).parent)
    write_atomic(_ending_path(paths, job), json.dumps(ending._asdict()))


def endings(paths: RunPaths, chain: Chain, jobs: list[str]) -> dict[str, Ending]:
    """Of jobs that have left the queue. Slurm is asked about those that could not tell."""
    found = {}
    for job in jobs:
        noted = try_read_json(_ending_path(paths, job))
        found[job] = Ending(noted.get("kind", "not started"), noted.get("text", ""))
    silent = [job for job in jobs if found[job].kind in ("not started", "running")]
    known = queue.look_up({job.partition("_")[0] for job in silent}, chain.cluster, ended=True)
    for job in known.keys() & silent:
        if (state := known[job].state) in _BY_STATE:
            found[job] = Ending(_BY_STATE[state])
        elif state in _FAULTS_OF_NODES:
            found[job] = Ending("running")
    return found


def forget_endings(paths: RunPaths, jobs: list[str]) -> None:
    for job in jobs:
        _ending_path(paths, job).unlink(missing_ok=True)


def _ending_path(paths: RunPaths, job: str) -> Path:
    return paths.slurm / "endings" / f"{job}.json"
