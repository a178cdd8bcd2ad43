"""Watching and stopping a run, under Slurm or anywhere else: `status`, `--wait` and `stop`."""

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hpc_train.distributed import mailbox
from hpc_train.distributed.console import format_duration, say
from hpc_train.distributed.slurm_client import is_other_cluster
from hpc_train.distributed.stop_signals import ask_to_stop
from hpc_train.runfiles import headline
from hpc_train.runfiles.headline import REL_L2, REL_L2_CAVEAT, explained, of_quantities
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.slurm import queue
from hpc_train.slurm.record import Record
from hpc_train.slurm.script import mailbox_path
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.lock import is_held, live_holder

_LONGEST_PAUSE = 30.0  # The pauses between queries grow to this, to spare a busy controller.


def overview(paths: RunPaths) -> dict[str, str]:
    """What `status` prints, as texts by their labels."""
    record, status = _read_record(paths), read_status(paths.status)
    lines = {"run": str(paths.root)}
    state, reason, held = status.get("state"), status.get("reason"), is_held(paths.lock)
    if state == "running" and not held:
        lines["state"] = "interrupted (its process is gone; it resumes from the last checkpoint)"
    elif held and state != "running":
        lines["state"] = "starting"
    else:
        lines["state"] = f"{state} ({reason})" if reason else state or "not started"

    jobs, cluster = _jobs(paths, record)
    try:
        queued = queue.look_up(jobs.values(), cluster)
        if jobs and is_other_cluster(cluster):
            lines["cluster"] = cluster
        for role, job in jobs.items():
            lines[f"{role} job"] = f"{job}, {queued.get(job, 'no longer in the queue')}"
    except (InputError, RunError) as error:
        lines["queue"] = f"unknown: {error}"
    if record.note:
        lines["note"] = record.note

    if "epochs_done" in status:
        lines["epoch"] = f"{status['epoch']} ({status['epochs_done']} done), step {status['step']}"
        if status["best_score"] is not None:
            lines["best score"] = _best_score(status)
        lines["speed"] = f"{status['samples_per_second']:g} samples/s; ranks: {status['ranks']}"
        lines["time used"] = format_duration(status["seconds"])
        lines["time left"] = format_duration(0 if state == "finished" else status["seconds_left"])
        lines["restarts"] = str(status["segment"])
    return lines


def _best_score(status: dict[str, Any]) -> str:
    """The status file does not name the metric that chose the weights, so it is found by value."""
    score, values = status["best_score"], status.get("best_values", {})
    names = [name for name, value in values.items() if value == score]
    name = min(names, key=lambda n: (not n.startswith(HEADLINE), len(n)), default="")
    parts = of_quantities(values, "validation") if name == f"{HEADLINE}_validation" else ""
    text = f"{explained(name)} {score:.4g}{parts} after epoch {status['best_epoch']}".lstrip()
    misleads = name.startswith(REL_L2) and headline.rel_l2_misleads(headline.targets_in(values))
    return f"{text}. {REL_L2_CAVEAT}" if misleads else text


def stop(paths: RunPaths, timeout: float) -> None:
    """Ask the run to save and stop, and take its waiting jobs out of the queue."""
    record = _read_record(paths)
    # Only the recorded jobs are cancelled: an allocation of the user's own is theirs to keep.
    token = live_holder(paths.lock).get("token")
    if token:
        ask_to_stop(paths.stop, [token])
    try:
        queued = record.queued()
    except (InputError, RunError) as error:
        if not token:
            raise
        say(f"Warning: {error} Jobs that wait in the queue for this run are left there.")
        queued = {}
    if not queued and not token:
        say(f"Nothing is running or queued for {paths.root}.")
        return
    if queued:
        ask_to_stop(paths.stop, [name for name in (token, record.jobs.get("train")) if name])
        record.stopped = True
        record.write(paths)
        others = [job for role, job in record.jobs.items() if role != "train" and job in queued]
        queue.cancel(others, record.cluster)
    deadline = time.monotonic() + timeout
    while True:
        if queued:  # It may be requeued, or chained, just as the request arrives.
            record.jobs |= Record.read(paths).jobs
            record.cancel(only_pending=True)
            queued = record.queued()
        if not queued and not is_held(paths.lock):
            break
        if time.monotonic() > deadline:
            say("The run has been asked to stop, and will once its current step is saved.")
            return
        time.sleep(1 if queued else 0.1)
    step = read_status(paths.status).get("step", 0)
    say(f"The run in {paths.root} has stopped at step {step}.")


def _read_record(paths: RunPaths) -> Record:
    if not any(path.exists() for path in (paths.status, paths.lock, paths.slurm_jobs)):
        raise InputError(f"{paths.root} holds no run. Name a folder that run_dir pointed to.")
    return Record.read(paths)


def _jobs(paths: RunPaths, record: Record) -> tuple[dict[str, str], str]:
    """The jobs and their cluster. A user's own script is at first named only in the lock."""
    holder = live_holder(paths.lock)
    if not (running := holder.get("job")) or running in record.jobs.values():
        return record.jobs, record.cluster
    cluster = holder.get("cluster", "")
    beside_it = record.jobs if cluster == record.cluster else {}
    return beside_it | {"train": running}, cluster


def log_sizes(paths: RunPaths) -> dict[Path, int]:
    return {path: path.stat().st_size for path in paths.slurm.glob("*.out")}


def wait_for_jobs(
    paths: RunPaths,
    jobs_of: Callable[[Record], Iterable[str]],
    on_query: Callable[[dict[str, queue.QueuedJob]], None],
    while_waiting: Callable[[], None] = lambda: None,
) -> None:
    """Return once the jobs of a run or a study are gone. `on_query` gets those still queued."""
    began = time.monotonic()
    try:
        while True:
            record = Record.read(paths)
            try:
                queued = queue.look_up(jobs_of(record), record.cluster)
            except RunError as error:  # The jobs outlive a controller's restart.
                say(f"{error} Still waiting.")
            else:
                on_query(queued)
                # A job that has just ended may have named its successor.
                if not queued and Record.read(paths).jobs == record.jobs:
                    return
            for _ in range(round(2 * min(_LONGEST_PAUSE, 1 + (time.monotonic() - began) / 60))):
                time.sleep(0.5)
                while_waiting()
    except KeyboardInterrupt:
        say("\nThe jobs go on. `hpc-train status` shows them, and `hpc-train stop` ends them.")
        raise


def follow(paths: RunPaths, shown: dict[Path, int]) -> None:
    """Show a run's logs from the offsets `shown`. Raise unless it finishes or stops cleanly."""
    states: dict[str, str] = {}

    def show_states(queued: dict[str, queue.QueuedJob]) -> None:
        for job, entry in queued.items():
            if states.get(job) != entry.state:
                states[job] = entry.state
                say(f"[job {job}: {entry.state.lower()}]")

    def show_output() -> None:
        for path in sorted(paths.slurm.glob("*.out")):
            with path.open("rb") as log:
                log.seek(shown.get(path, 0))
                sys.stdout.buffer.write(log.read())
                shown[path] = log.tell()
        sys.stdout.flush()

    wait_for_jobs(paths, lambda record: record.jobs.values(), show_states, show_output)
    show_output()
    _report_outcome(paths, Record.read(paths))


def _report_outcome(paths: RunPaths, record: Record) -> None:
    for role, job in record.jobs.items():
        box = mailbox_path(paths, role, job)
        if mailbox.read("refused", box):
            raise InputError(f"Job {job} refused its input; the reason is above.")
        if mailbox.read("status", box) != "0" and not record.stopped:
            cause = record.note if role == "train" else ""
            raise RunError(
                f"The {role} job {job} did not complete. "
                + (cause or f"It failed or was cancelled; any output is in {paths.slurm}.")
            )
    status = read_status(paths.status)
    if "train" in record.jobs:
        ending = f"{status['state']} ({status['reason']})" if status else "stopped before its start"
        say(f"The run in {paths.root} has {ending}.")
