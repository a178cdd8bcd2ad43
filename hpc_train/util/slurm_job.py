"""The Slurm job that this process is in."""

import os


def current_job() -> str | None:
    """The job's id. In an array it is like `12_3`, since a plain id may mean the whole array."""
    array, task = (os.environ.get(f"SLURM_ARRAY_{name}_ID") for name in ("JOB", "TASK"))
    job = os.environ.get("SLURM_JOB_ID")
    return f"{array}_{task}" if job and array and task else job


def current_cluster() -> str:
    """The name of the job's cluster, or nothing outside a job."""
    return os.environ.get("SLURM_CLUSTER_NAME", "")
