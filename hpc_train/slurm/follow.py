"""`--wait`: following submitted jobs until they have left the queue."""

import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from hpc_train.distributed import mailbox
from hpc_train.distributed.console import say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.slurm import queue
from hpc_train.slurm.record import Record
from hpc_train.slurm.script import mailbox_path
from hpc_train.util.errors import InputError, RunError

_LONGEST_PAUSE = 30.0  # The pauses between queries grow to this, to spare a busy controller.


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

    show_output = partial(_show_output, paths, shown)
    wait_for_jobs(paths, lambda record: record.jobs.values(), show_states, show_output)
    show_output()
    _report_outcome(paths, Record.read(paths))


def _show_output(paths: RunPaths, shown: dict[Path, int]) -> None:
    for path in sorted(paths.slurm.glob("*.out")):
        with path.open("rb") as log:
            log.seek(shown.get(path, 0))
            sys.stdout.buffer.write(log.read())
            shown[path] = log.tell()
    sys.stdout.flush()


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
