"""How long the Slurm job around this process may still run."""

import os
import re
import subprocess
import time

from hpc_train.slurm_job import current_job


def job_seconds_left() -> float | None:
    """None outside a job, in a job without a limit, and where Slurm does not answer."""
    if not (job := current_job()):
        return None
    if end := os.environ.get("SLURM_JOB_END_TIME"):  # Set from Slurm 23.02 on.
        return float(end) - time.time()
    command = ["squeue", "--noheader", "--jobs", job, "--format", "%L"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return None
    left = re.match(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)$", answer.stdout.strip(), re.MULTILINE)
    if left is None:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in left.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
