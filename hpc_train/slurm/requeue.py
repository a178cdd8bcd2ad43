"""The last thing that a training job does: decide whether the run goes back into the queue."""

import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hpc_train.distributed import mailbox, stop_signals
from hpc_train.distributed.console import say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import amend_status, read_status
from hpc_train.slurm.queue import ask, cancel, look_up, sbatch
from hpc_train.slurm.record import Record, progress
from hpc_train.slurm.script import MARK
from hpc_train.util.atomic import try_read_json, write_atomic
from hpc_train.util.errors import InputError, RunError, describe
from hpc_train.util.lock import is_held
from hpc_train.util.slurm_job import current_cluster, current_job

# SIGUSR1 is the usual warning of a time limit, as with `sbatch --signal`.
_OUT_OF_TIME = (stop_signals.JOB_TIME, stop_signals.WALL_TIME, "SIGUSR1")


def end_job(
    paths: RunPaths,
    launcher_status: int,
    max_requeues: int,
    arguments: Sequence[str],
    *,
    chain: bool,
) -> int:
    """Return the script's exit status. `chain` submits it anew, with `arguments`, to continue."""
    if not (job := current_job()):
        raise InputError("`requeue` belongs at the end of a batch script, inside a Slurm job.")
    record, status = Record.read(paths), read_status(paths.status)
    if record.jobs.get("train") != job:  # A user's own script, ending for the first time.
        if mailbox.read("refused"):  # The ranks have stopped with an `InputError`.
            return 2
        if not status or (is_held(paths.lock) and try_read_json(paths.lock).get("job") != job):
            return 1  # This job never got to work on the run.
        record = Record(jobs={"train": job}, progress=[0, 0])
    # The record of an earlier release may name several clusters, or none.
    if record.cluster in ("", "all") or "," in record.cluster:
        record.cluster = current_cluster()
    if mailbox.read("refused"):
        return _give_up(paths, record, "The input was refused.", 2)
    state, reason = status.get("state"), status.get("reason")
    if state == "finished" and launcher_status == 0:
        _ensure_inference(paths, record, job)
        return 0

    ending = how_slurm_ends(job, record.cluster)
    if state == "running":  # Killed before it could say why.
        why = f"the job was {ending}" if ending else f"the launcher exited with {launcher_status}"
        if not ending and launcher_status == 128 + signal.SIGKILL:
            why = describe(RunError(f"{why}: killed by signal 9"))
        amend_status(paths.status, "stopped" if ending else "failed", why)
    if stop_signals.is_asked_to_stop(paths.stop, job):
        paths.stop.unlink(missing_ok=True)
        return _give_up(paths, record, "The run was stopped with `hpc-train stop`.", 0)
    if ending == "requeued":  # Slurm has already put the job back into the queue.
        record.requeues, record.progress = record.requeues + 1, progress(paths)
        record.write(paths)
        return 0
    if ending == "cancelled":
        return _give_up(paths, record, "The job was cancelled.", int(state != "stopped"))
    if ending is None and (launcher_status or state != "stopped"):
        cause = read_status(paths.status).get("reason") if state in ("running", "failed") else None
        return _give_up(paths, record, f"The run failed: {cause or 'it did not start'}", 1)
    if ending is None and reason not in _OUT_OF_TIME:
        return _give_up(paths, record, f"The run was stopped by {reason}.", 0)
    if ending != "pre-empted" and progress(paths) <= record.progress:
        return _give_up(paths, record, "The job made no progress. Give it more time.", 1)
    if record.requeues >= max_requeues:
        note = f"The run is unfinished after {max_requeues} requeues. Submit it again to continue."
        return _give_up(paths, record, note, 0)
    return _queue_again(paths, record, job, arguments, chain)


def how_slurm_ends(
    job: str, cluster: str
) -> Literal["requeued", "pre-empted", "out of time", "cancelled"] | None:
    """Why Slurm is ending this job, or None if it is not. Its SIGTERM does not tell the reason."""
    # Users' text can look like a field. So skip the line with the job's name, and take the first
    # value of each field.
    output = ask("scontrol", cluster, "show", "job", job).stdout.partition("\n")[2]
    details = dict(reversed(re.findall(r"(?:^|\s)(\w+)=(\S*)", output)))
    if int(details.get("Restarts", 0)) > int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        return "requeued"
    since = details.get("PreemptTime", "")  # It may be left from before the job was requeued.
    preempted = since[:1].isdigit() and since >= details.get("StartTime", "")
    if preempted or details.get("JobState") == "PREEMPTED":
        return "pre-empted"
    if details.get("Reason") == "TimeLimit" or details.get("JobState") == "TIMEOUT":
        return "out of time"
    return "cancelled" if details.get("JobState") in ("COMPLETING", "CANCELLED") else None


def _queue_again(
    paths: RunPaths, record: Record, job: str, arguments: Sequence[str], chain: bool
) -> int:
    record.requeues, record.progress = record.requeues + 1, progress(paths)
    record.write(paths)  # Before the requeue, which ends this very process.
    say(f"The run is unfinished; queueing it again ({record.requeues}).")
    if not chain and ask("scontrol", record.cluster, "requeue", job).returncode == 0:
        return 0
    # Else submit a new job, from Slurm's copy of the script: the user's may have changed since.
    script = paths.slurm / "chained.sbatch"
    write_atomic(script, _batch_script(job, record.cluster))
    try:
        work_dir = Path(os.environ.get("SLURM_SUBMIT_DIR", "."))
        task = job.partition("_")[2]  # Of an array, only this task goes on.
        flags = [f"--array={task}"] if task else []
        # The script may have been submitted with --export, to overrule the site's SBATCH_EXPORT.
        flags.append("--export=ALL")
        successor, _ = sbatch(script, record.cluster, f"afterany:{job}", work_dir, arguments, flags)
        record.jobs["train"] = f"{successor}_{task}" if task else successor
    except (InputError, RunError) as error:
        _give_up(paths, record, f"The run is saved, but could not be queued again. {error}", 1)
        raise RunError(record.note) from None
    record.write(paths)
    if "infer" in record.jobs:
        after = f"dependency=afterok:{record.jobs['train']}"
        ask("scontrol", record.cluster, "update", f"jobid={record.jobs['infer']}", after)
    say(f"Job {record.jobs['train']} continues it.")
    return 0


def _ensure_inference(paths: RunPaths, record: Record, job: str) -> None:
    """Queue the inference again if Slurm has dropped it, as after a pre-emption or a time-out."""
    if "infer" not in record.jobs or look_up([record.jobs["infer"]], record.cluster):
        return
    # The stored script is trusted only if `submit` has just written it, along with this job's.
    # Otherwise it may have come with a folder from someone else.
    if MARK in _batch_script(job, record.cluster):
        record.submit(paths, "infer")


def _batch_script(job: str, cluster: str) -> str:
    return ask("scontrol", cluster, "write", "batch_script", job, "-").stdout


def _give_up(paths: RunPaths, record: Record, note: str, exit_status: int) -> int:
    say(note)
    if "infer" in record.jobs:
        cancel([record.jobs.pop("infer")], record.cluster)
    record.note = note
    record.write(paths)
    return exit_status
