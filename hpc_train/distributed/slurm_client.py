"""Asking Slurm: its commands on the right cluster, its settings, and this job's time left."""

import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpc_train.config.values import CLOCK_TIME, parse_seconds
from hpc_train.distributed.console import say
from hpc_train.util.errors import InputError
from hpc_train.util.slurm_job import current_cluster, current_job

# These variables would filter jobs, change the time format, or redirect to another cluster.
_PREFERENCES = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SLURM_TIME_FORMAT", "SLURM_CLUSTERS")

_settings: dict[str, str] = {}


def call(
    command: Sequence[str],
    environment: Mapping[str, str] | None = None,
    work_dir: Path | None = None,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Unless an `environment` is given, any dates in the output are seconds since 1970."""
    if environment is None:
        environment = {k: v for k, v in os.environ.items() if not k.startswith(_PREFERENCES)}
        environment["SLURM_TIME_FORMAT"] = "%s"
    try:
        return subprocess.run(
            command,
            env=environment,
            cwd=work_dir,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except FileNotFoundError:
        raise InputError(
            f"{command[0]} was not found. Run this on a login node of a Slurm cluster."
        ) from None


def error_text(done: subprocess.CompletedProcess[str]) -> str:
    """A command's error output, on one line."""
    return " ".join(done.stderr.split())


def setting(name: str) -> str:
    """A value of this machine's slurm.conf, or "" if its controller does not answer."""
    if not _settings:
        output = call(["scontrol", "show", "config"]).stdout
        _settings.update(re.findall(r"^(\w+) += (\S+)", output, re.MULTILINE))
    return _settings.get(name, "")


def is_other_cluster(cluster: str) -> bool:
    return bool(cluster) and cluster.lower() != setting("ClusterName").lower()


def cluster_flags(cluster: str) -> list[str]:
    """The flags that send a command to `cluster`. Job numbers are unique only within a cluster.

    This machine's own cluster is not named, because `--clusters` needs an accounting database.
    """
    cluster = cluster or os.environ.get("SLURM_CLUSTERS", "")
    return [f"--clusters={cluster}"] if is_other_cluster(cluster) else []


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
