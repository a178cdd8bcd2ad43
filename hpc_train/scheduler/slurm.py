"""Slurm's commands. None of this needs accounting, so none of it uses sacct."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpc_train.errors import InputError, RunError

_PATIENCE = (1, 3, 8)  # Seconds between tries while the controller is busy or restarting.
_UNREACHABLE = re.compile("Unable to contact|timed out|temporarily unavailable", re.IGNORECASE)
# A user's settings that would hide or spare jobs, or change how times are written.
_PREFERENCES = ("SQUEUE_", "SCANCEL_", "SLURM_TIME_FORMAT")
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
}


@dataclass(frozen=True)
class Queued:
    state: str
    reason: str
    time_left: str


def is_installed() -> bool:
    return shutil.which("sbatch") is not None


def sbatch(
    script: Path,
    after: str | None = None,
    work_dir: Path | None = None,
    arguments: Sequence[str] = (),
    flags: Sequence[str] = (),
) -> str:
    """Submit, and return the job id. `after` is a dependency such as `afterok:12`."""
    # Without the second flag, a job whose dependency failed would pend for ever.
    waits = [f"--dependency={after}", "--kill-on-invalid-dep=yes"] if after else []
    own = re.findall(r"^#SBATCH --([\w-]+)", script.read_text(), re.MULTILINE)
    command = ["sbatch", "--parsable", *waits, *flags, str(script), *arguments]
    done = _call(command, _environment(own), work_dir)
    job = re.search(r"^(\d+)(;.*)?$", done.stdout, re.MULTILINE)
    if done.returncode or job is None:
        raise InputError(f"Slurm refused {script}: {' '.join(done.stderr.split())}")
    return job[1]


def queue(jobs: Iterable[str]) -> dict[str, Queued]:
    """Those of `jobs` that are pending, running or completing."""
    if not (wanted := list(jobs)):
        return {}
    listing = ["squeue", "--noheader", "--array", "--format", "%i|%T|%r|%L"]
    done = _ask([*listing, "--jobs", ",".join(wanted)])
    if done.returncode and "Invalid job id" not in done.stderr:  # Slurm has forgotten them.
        raise RunError(f"squeue failed: {' '.join(done.stderr.split())}")
    rows = (line.strip().split("|") for line in done.stdout.splitlines())
    return {row[0]: Queued(*row[1:]) for row in rows if len(row) == 4}


def job_facts(job: str) -> dict[str, str]:
    """What `scontrol show job` says, as far as the values are single words."""
    output = _ask(["scontrol", "show", "job", job]).stdout
    # The first line has the job's name, which is the user's text. The first mention counts.
    pairs = re.findall(r"(?:^|\s)(\w+)=(\S*)", output.partition("\n")[2])
    return dict(reversed(pairs))


def own_script(job: str) -> str:
    return _ask(["scontrol", "write", "batch_script", job, "-"]).stdout


def requeue(job: str) -> bool:
    return _ask(["scontrol", "requeue", job]).returncode == 0


def release(job: str) -> None:
    if (done := _ask(["scontrol", "release", job])).returncode:
        raise RunError(f"Slurm did not release job {job}: {' '.join(done.stderr.split())}")


def make_dependent(job: str, on: str) -> None:
    _ask(["scontrol", "update", f"jobid={job}", f"dependency=afterok:{on}"])


def cancel(jobs: Sequence[str], *, only_pending: bool = False) -> None:
    if jobs:
        _ask(["scancel", *(["--state=PENDING"] if only_pending else []), *jobs])


def default_mpi() -> str:
    """Open MPI starts under srun through PMIx. Without it, the ranks use torch.distributed."""
    if not shutil.which("srun"):
        return "pmix"
    done = _call(["srun", "--mpi=list"])
    return "pmix" if "pmix" in done.stdout + done.stderr else "none"


def _environment(own_flags: Iterable[str]) -> dict[str, str]:
    """The caller's, less what would override the script or describes the job that submits."""
    overriding = {f"SBATCH_{name}" for flag in own_flags for name in _OVERRIDES.get(flag, ())}
    overriding.add("SBATCH_WAIT")
    in_job = "SLURM_JOB_ID" in os.environ
    return {
        name: value
        for name, value in os.environ.items()
        if name not in overriding
        and not name.startswith("HPC_TRAIN_MAILBOX")
        and not (in_job and name.startswith("SLURM_") and not name.startswith("SLURM_CONF"))
    }


def _ask(command: list[str]) -> subprocess.CompletedProcess[str]:
    """For commands that are safe to repeat."""
    for pause in _PATIENCE:
        done = _call(command)
        if not (done.returncode and _UNREACHABLE.search(done.stderr)):
            return done
        time.sleep(pause)
    return _call(command)


def _call(
    command: list[str], environment: Mapping[str, str] | None = None, work_dir: Path | None = None
) -> subprocess.CompletedProcess[str]:
    neutral = {k: v for k, v in os.environ.items() if not k.startswith(_PREFERENCES)}
    try:
        return subprocess.run(
            command,
            env=environment or neutral,
            cwd=work_dir,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        raise InputError(
            f"{command[0]} was not found. Run this on a login node of a Slurm cluster."
        ) from None
