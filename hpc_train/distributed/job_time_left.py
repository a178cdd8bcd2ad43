"""How long the Slurm job around this process may still run."""

import os
import re
import subprocess
import time

from hpc_train.distributed.slurm_client import call, cluster_flags, error_text
from hpc_train.util.errors import InputError
from hpc_train.util.slurm_job import current_cluster, current_job


class DeadlineUnknownError(Exception):
    """The job may have a time limit, but Slurm did not report it. The message says why."""


def job_seconds_left() -> float | None:
    """None outside a job, and in a job without a limit."""
    if not (job := current_job()):
        return None
    # Slurm sets this from 23.02 on. For a job without a limit, it is a year away.
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdecimal():
        return int(end) - time.time()
    try:
        listing = ["squeue", *cluster_flags(current_cluster()), "--noheader", "--format", "%L"]
        done = call([*listing, "--jobs", job], timeout=30)
    except InputError:
        raise DeadlineUnknownError("Slurm's commands are not on PATH") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DeadlineUnknownError(str(error)) from None
    # With --clusters, a line with the cluster's name comes first.
    answer = done.stdout.strip().rpartition("\n")[2]
    if answer == "UNLIMITED":
        return None
    if left := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", answer):
        days, hours, minutes, seconds = (int(part or 0) for part in left.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    raise DeadlineUnknownError(error_text(done) or f"squeue answered {answer!r}")
