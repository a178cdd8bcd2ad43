"""Looking up and cancelling queued jobs, without sacct, since a site may have no accounting.

Each function takes the cluster of its jobs, since another cluster may have jobs of those numbers.
"""

import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hpc_train.distributed.slurm_client import call, cluster_flags, error_text, setting
from hpc_train.util.errors import InputError, RunError

RETRY_PAUSES = (1, 3, 8)  # Seconds between tries while the controller is busy or restarting.
_UNREACHABLE = re.compile("Unable to contact|timed out|temporarily unavailable", re.IGNORECASE)
_NO_DATABASE = re.compile("[Pp]roblem talking to (the )?database")
_NO_SUCH_CLUSTER = re.compile(f"invalid entry for|{_NO_DATABASE.pattern}")


class OtherClusterError(RunError):
    """The jobs are on a cluster that this machine has no way to ask."""


@dataclass(frozen=True)
class QueuedJob:
    state: str
    reason: str
    time_left: str

    def __str__(self) -> str:
        if self.state == "PENDING":
            return f"PENDING ({self.reason})"
        return f"{self.state}, {self.time_left} of its time limit left"


def is_installed() -> bool:
    return shutil.which("sbatch") is not None


def require_sbatch(alternative: str) -> None:
    if not is_installed():
        raise InputError(
            f"sbatch was not found. Submit on a login node of a Slurm cluster, or {alternative}."
        )


def look_up(jobs: Iterable[str], cluster: str) -> dict[str, QueuedJob]:
    """The entries of those `jobs` that are pending, running or completing."""
    if not (wanted := list(jobs)):
        return {}
    if "," in cluster or cluster == "all":  # Other jobs may have these numbers on other clusters.
        raise OtherClusterError(
            f"An earlier release did not note which of the clusters {cluster} took the jobs "
            f"{', '.join(wanted)}. Look for them with `squeue --clusters={cluster}`."
        )
    listing = ["--noheader", "--array", "--format", "%i|%T|%r|%L"]
    done = ask("squeue", cluster, *listing, "--jobs", ",".join(wanted))
    if done.returncode and _NO_SUCH_CLUSTER.search(done.stderr):
        if not (here := setting("ClusterName")):
            raise RunError("squeue failed: Slurm's controller does not answer.")
        has_database = setting("AccountingStorageType").endswith("slurmdbd")
        if has_database and _NO_DATABASE.search(done.stderr):
            raise RunError("squeue failed: Slurm's database does not answer. Try again later.")
        raise OtherClusterError(
            f"The jobs were submitted to cluster {cluster}, which cannot be reached from {here}."
        )
    if done.returncode and "Invalid job id" not in done.stderr:  # Slurm has forgotten them.
        raise RunError(f"squeue failed: {error_text(done)}")
    rows = (line.strip().split("|") for line in done.stdout.splitlines())
    return {row[0]: QueuedJob(*row[1:]) for row in rows if len(row) == 4}


def cancel(jobs: Sequence[str], cluster: str, *, only_pending: bool = False) -> None:
    if jobs:
        states = ["--state=PENDING"] if only_pending else []
        ask("scancel", cluster, *states, *jobs)


def ask(program: str, cluster: str, *words: str) -> subprocess.CompletedProcess[str]:
    """Run a Slurm command that is safe to repeat, and repeat it while the controller is away."""
    for pause in RETRY_PAUSES:
        flags = cluster_flags(cluster)
        done = call([program, *flags, *words])
        if not done.returncode:
            return done
        # While the controller is away, even this machine's own cluster is taken for another.
        was_misdirected = flags and (not setting("ClusterName") or not cluster_flags(cluster))
        if not (was_misdirected or _UNREACHABLE.search(done.stderr)):
            return done
        time.sleep(pause)
    return call([program, *cluster_flags(cluster), *words])
