"""Submitting a batch script, exactly once and to a known cluster."""

import os
import re
import shlex
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from hpc_train.distributed.slurm_client import call, cluster_flags, error_text, setting
from hpc_train.slurm.queue import RETRY_PAUSES, ask
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.slurm_job import current_job

# The request went out and no answer came back, so the job may have been queued all the same.
_NO_ANSWER = re.compile("timed out|Zero Bytes|send failure|receive failure", re.IGNORECASE)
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
    environment = _environment(re.findall(r"^#SBATCH --([\w-]+)", text, re.MULTILINE))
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


def _environment(own_flags: Iterable[str]) -> dict[str, str]:
    """Our environment, without what would override the script or describe the submitting job."""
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
