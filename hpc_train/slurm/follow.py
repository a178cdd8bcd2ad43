"""`submit --wait`: showing the jobs' output until they have left the queue."""

import sys
import time
from pathlib import Path

from hpc_train.distributed import mailbox
from hpc_train.distributed.console import say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.slurm import queue as slurm
from hpc_train.slurm.record import Record
from hpc_train.slurm.script import mailbox_path
from hpc_train.util.errors import InputError, RunError

_LONGEST_PAUSE = 30.0  # A busy controller should not be asked more often.


def log_sizes(paths: RunPaths) -> dict[Path, int]:
    return {path: path.stat().st_size for path in paths.slurm.glob("*.out")}


def follow(paths: RunPaths, shown: dict[Path, int]) -> None:
    """Return if the run finished or stopped cleanly. `shown` is the output from before."""
    began, next_look = time.monotonic(), 0.0
    told: dict[str, str] = {}
    while True:
        _show_output(paths, shown)
        if (now := time.monotonic()) >= next_look:
            next_look = now + min(_LONGEST_PAUSE, 1 + (now - began) / 60)
            record = Record.read(paths)
            try:
                queued = slurm.queue(record.jobs.values(), record.cluster)
            except RunError as error:  # The jobs outlive a controller's restart.
                say(f"{error} Still waiting.")
                continue
            for job, entry in queued.items():
                if told.get(job) != entry.state:
                    told[job] = entry.state
                    say(f"[job {job}: {entry.state.lower()}]")
            # A job that has just ended may have named its successor.
            if not queued and Record.read(paths).jobs == record.jobs:
                break
        time.sleep(0.5)
    _show_output(paths, shown)
    _judge(paths, Record.read(paths))


def _show_output(paths: RunPaths, shown: dict[Path, int]) -> None:
    for path in sorted(paths.slurm.glob("*.out")):
        with path.open("rb") as log:
            log.seek(shown.get(path, 0))
            sys.stdout.buffer.write(log.read())
            shown[path] = log.tell()
    sys.stdout.flush()


def _judge(paths: RunPaths, record: Record) -> None:
    for stage, job in record.jobs.items():
        box = mailbox_path(paths, stage, job)
        if mailbox.read("refused", box):
            raise InputError(f"Job {job} refused its input; the reason is above.")
        if mailbox.read("status", box) != "0" and not record.stopped:
            cause = record.note if stage == "train" else ""
            raise RunError(
                f"The {stage} job {job} did not complete. "
                + (cause or f"It failed or was cancelled; any output is in {paths.slurm}.")
            )
    status = read_status(paths.status)
    if "train" in record.jobs:
        ending = f"{status['state']} ({status['reason']})" if status else "stopped before its start"
        say(f"The run in {paths.root} has {ending}.")
