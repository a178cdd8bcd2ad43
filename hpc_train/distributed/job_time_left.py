"""How long the Slurm job around this process may still run."""

import os
import re
import subprocess
import time

from hpc_train.config.values import CLOCK_TIME, parse_seconds
from hpc_train.distributed.console import say
from hpc_train.distributed.slurm_client import call, cluster_flags, error_text
from hpc_train.util.errors import InputError
from hpc_train.util.slurm_job import current_cluster, current_job


def job_seconds_left() -> float | None:
    """None outside a job, in a job without a limit, and, with a warning, if Slurm does not say."""
    if not (job := current_job()):
        return None
    # Slurm sets this from 23.02 on. For a job without a limit, it is a year away.
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdecimal():
        return int(end) - time.time()
    try:
        listing = ["squeue", *cluster_flags(current_cluster()), "--noheader", "--format", "%L"]
        done = call([*listing, "--jobs", job], timeout=30)
    except InputError:
        cause = "Slurm's commands are not on PATH"
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    else:
        # With --clusters, a line with the cluster's name comes first.
        answer = done.stdout.strip().rpartition("\n")[2]
        if answer == "UNLIMITED":
            return None
        if re.fullmatch(CLOCK_TIME, answer):
            return float(parse_seconds(answer))
        cause = error_text(done) or f"squeue answered {answer!r}"
    say(
        f"Warning: the time limit of Slurm job {job} could not be found ({cause}). "
        "The run cannot stop and save ahead of that limit unless you set max_wall_time."
    )
    return None
