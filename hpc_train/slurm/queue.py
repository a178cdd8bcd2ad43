"""Submitting, looking up and cancelling jobs, without sacct, since a site may have no accounting.

Each function takes the cluster of its jobs, since another cluster may have jobs of those numbers.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hpc_train.distributed.slurm_client import call, cluster_flags, error_text, setting
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.slurm_job import current_job

RETRY_PAUSES = (1, 3, 8)  # Seconds between tries while the controller is busy or restarting.
_UNREACHABLE = re.compile("Unable to contact|timed out|temporarily unavailable", re.IGNORECASE)
_NO_DATABASE = re.compile("[Pp]roblem talking to (the )?database")
_NO_SUCH_CLUSTER = re.compile(f"invalid entry for|{_NO_DATABASE.pattern}")
# The request went out and no answer came back, so the job may have been queued all the same.
_NO_ANSWER = re.compile("timed out|Zero Bytes|send failure|receive failure", re.IGNORECASE)
_PASSING = re.compile(r"down, drained|are busy|submit limit", re.IGNORECASE)  # May be over soon.
_CLOCK_SKEW = 2  # Seconds by which the controller's clock may be behind this machine's.
_CLUSTER_VARIABLES = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")  # For sbatch, the first one wins.
# sbatch lets these variables override a script's own lines.
_OVERRIDES = {
    "job-name": ("JOB_NAME",),
    "time": ("TIMELIMIT",),
    "partition": ("PARTITION",),
    "account": ("ACCOUNT",),
    "mem": ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"),
    "gpus-per-node": ("GPUS_PER_NODE",),
    "output": ("OUTPUT", "ERROR"),
    "open-mode": ("OPEN_MODE",),
    "array": ("ARRAY_INX",),
    "requeue": ("NO_REQUEUE",),
    "no-requeue": ("REQUEUE",),
    "export": ("EXPORT",),
}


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


def look_up(jobs: Iterable[str], cluster: str, *, ended: bool = False) -> dict[str, QueuedJob]:
    """The entries of those `jobs` that are pending, running or completing.

    With `ended`, also of those that have ended, for the few minutes that Slurm remembers them.
    """
    if not (wanted := list(jobs)):
        return {}
    if "," in cluster or cluster == "all":  # Other jobs may have these numbers on other clusters.
        raise OtherClusterError(
            f"An earlier release did not note which of the clusters {cluster} took the jobs "
            f"{', '.join(wanted)}. Look for them with `squeue --clusters={cluster}`."
        )
    listing = [
        "--noheader",
        "--array",
        "--format",
        "%i|%T|%r|%L",
        *(["--states=all"] if ended else []),
    ]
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


def sbatch(
    script: Path,
    cluster: str = "",
    after: str | None = None,
    work_dir: Path | None = None,
    arguments: Sequence[str] = (),
    flags: Sequence[str] = (),
) -> tuple[str, str]:
    """Queue `script`, and return its job and cluster. `after` is a dependency like `afterok:12`.

    Without a `cluster`, the script, the environment or Slurm chooses one. Later jobs of the same
    run must be given that one, because a dependency cannot reach another cluster.
    """
    text = script.read_text()
    environment = _environment(text)
    inherited = [environment.pop(name, "") for name in _CLUSTER_VARIABLES]
    in_script = clusters_in(text)
    clusters = cluster or in_script or next(filter(None, inherited), "")
    where = [f"--clusters={clusters}"] if in_script else cluster_flags(clusters)
    # Without the second flag, a job whose dependency failed would pend for ever.
    waits = [f"--dependency={after}", "--kill-on-invalid-dep=yes"] if after else []
    command = ["sbatch", "--parsable", *where, *waits, *flags, str(script), *arguments]
    began = time.time()
    for pause in RETRY_PAUSES:
        done = call(command, environment, work_dir)
        if job := re.search(r"^(\d+)(?:;(\S+))?$", done.stdout, re.MULTILINE):
            return job[1], job[2] or cluster or setting("ClusterName")
        if not _NO_ANSWER.search(done.stderr):
            raise InputError(f"Slurm refused {script}: {error_text(done)}")
        time.sleep(pause)
        if found := _find_submitted(script, clusters, began):
            return found
    raise RunError(f"Slurm did not answer, and has not queued {script}: {error_text(done)}")


def refuse_if_unfit(script_text: str, subject: str) -> None:
    """Have Slurm check a script that is to be submitted later, by another job."""
    with tempfile.NamedTemporaryFile("w", suffix=".sbatch") as script:
        script.write(script_text)
        script.flush()
        done = call(["sbatch", "--test-only", script.name], _environment(script_text))
    if done.returncode and not (_UNREACHABLE.search(done.stderr) or _PASSING.search(done.stderr)):
        raise InputError(f"Slurm would refuse {subject}: {error_text(done)}")


def largest_array(cluster: str) -> int:
    """The most tasks that one job array may have."""
    settings = ask("scontrol", cluster, "show", "config").stdout
    limits = re.findall(r"(?:^MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", settings, re.MULTILINE)
    return max(1, min(map(int, limits), default=1000))


def clusters_in(script_text: str) -> str:
    """The value of a script's `--clusters` or `-M` directive, or nothing."""
    clusters = ""
    for line in re.findall(r"^#SBATCH\s(.*)", script_text, re.MULTILINE):
        with suppress(ValueError):  # sbatch will name the unbalanced quote.
            words = shlex.split(line, comments=True)
            for word, following in zip(words, [*words[1:], ""], strict=False):
                if flag := re.fullmatch(r"--clusters?(?:=(.*))?|-M(.*)", word):
                    clusters = flag[1] or flag[2] or following
    return clusters


def _find_submitted(script: Path, clusters: str, since: float) -> tuple[str, str] | None:
    """The job and its cluster, if an sbatch that got no answer has queued one all the same."""
    columns = "ArrayJobID:|,Cluster:|,JobArrayID:|,State:|,SubmitTime:|,Command:"
    listing = ["--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}"]
    done = ask("squeue", clusters, *listing, f"--Format={columns}")
    if done.returncode:
        raise RunError(
            f"Slurm did not answer, so it is not known whether {script} was queued. Look for it "
            f"with squeue before you submit again. {error_text(done)}"
        )
    found = []
    for line in done.stdout.splitlines():
        if len(row := line.split("|", 5)) == 6:
            job, cluster, task, state, submitted, command = row
            is_new = state == "PENDING" or int(submitted) >= since - _CLOCK_SKEW
            # Some versions of Slurm add the script's arguments to its path.
            if is_new and task != current_job() and f"{command} ".startswith(f"{script} "):
                found.append((job, cluster))
    return max(found, key=lambda entry: int(entry[0]), default=None)


def _environment(script_text: str) -> dict[str, str]:
    """Our environment, without what would override the script or describe the submitting job."""
    own_flags = re.findall(r"^#SBATCH --([\w-]+)", script_text, re.MULTILINE)
    overriding = {f"SBATCH_{name}" for flag in own_flags for name in _OVERRIDES.get(flag, ())}
    overriding.add("SBATCH_WAIT")
    in_job = "SLURM_JOB_ID" in os.environ
    kept = ("SLURM_CONF", "SLURM_CLUSTERS")
    return {
        name: value
        for name, value in os.environ.items()
        if name not in overriding
        and not name.startswith("HPC_TRAIN_MAILBOX")
        and not (in_job and name.startswith("SLURM_") and not name.startswith(kept))
    }
