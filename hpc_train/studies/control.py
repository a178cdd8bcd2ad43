"""A study's Slurm jobs, and stopping it wherever it runs."""

import secrets
import time
from pathlib import Path

from hpc_train.distributed import stop_signals
from hpc_train.distributed.console import say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.slurm import queue
from hpc_train.slurm.record import Record
from hpc_train.studies.member import members
from hpc_train.studies.study import Study, is_study
from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.lock import live_holder


def stop_token(study: Study) -> bytes:
    """It changes with each `stop`, so that a command obeys only requests made after its start."""
    try:
        return RunPaths(study.root).stop.read_bytes()
    except OSError:
        return b""


def member_jobs(study: Study) -> dict[str, str]:
    """By member name: its task of the array, or the job that has continued that."""
    jobs = {member.name: Record.read(member.paths).jobs.get("train") for member in members(study)}
    return {name: job for name, job in jobs.items() if job}


def queued_jobs(study: Study) -> dict[str, queue.QueuedJob]:
    """Raises if their cluster is out of reach. A machine without Slurm has none."""
    record = Record.read(RunPaths(study.root))
    if not (summary := record.jobs.get("summary")) or not queue.is_installed():
        return {}
    queued = queue.look_up([*member_jobs(study).values(), summary], record.cluster)
    return {job: entry for job, entry in queued.items() if entry.state != "COMPLETING"}


def live_jobs(study: Study, *, warn: bool = False) -> dict[str, queue.QueuedJob]:
    """Jobs on a cluster out of reach count as ended: the folder may have been copied from there."""
    try:
        return queued_jobs(study)
    except queue.OtherClusterError as error:
        if warn:
            say(f"Warning: {error} They are taken to have ended.")
        return {}


def refuse_if_queued(root: Path, *, warn: bool) -> None:
    if is_study(root) and (live := live_jobs(Study.read(root), warn=warn)):
        raise InputError(
            f"Job {next(iter(live))} is already queued for {root}. Wait for it, or end the "
            "study's jobs with `hpc-train stop`."
        )


def stop(study: Study, timeout: float) -> None:
    """Ask the running members to save and stop, and keep the others from starting."""
    paths, deadline = RunPaths(study.root), time.monotonic() + timeout
    write_atomic(paths.stop, f'"{secrets.token_hex(8)}"\n')
    record, asked = Record.read(paths), False
    while True:
        busy = [member for member in members(study) if member.is_busy()]
        try:
            queued = queued_jobs(study)
        except (InputError, RunError) as error:
            if not busy and not asked:
                raise
            if not asked:
                say(f"Warning: {error} Jobs that wait in the queue for this study are left there.")
            queued = {}
        if not queued and not busy:
            say(f"The study in {study.root} has stopped." if asked else "Nothing is running.")
            return
        if time.monotonic() > deadline and asked:
            say("The members have been asked to stop, and will once their current step is saved.")
            return
        if queued:
            record.stopped = True
            record.write(paths)
            queue.cancel(list(queued), record.cluster, only_pending=True)
        jobs = member_jobs(study)
        for member in members(study):
            token = live_holder(member.paths.lock).get("token")
            job = jobs[member.name] if jobs.get(member.name) in queued else ""
            if token or (job and queued[job].state != "PENDING"):
                stop_signals.ask_to_stop(member.paths.stop, [name for name in (token, job) if name])
        asked = True
        time.sleep(1 if queued else 0.2)
