"""How this process was launched: the launcher, its processes, and this process's rank."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import psutil

Kind = Literal["none", "local", "gloo", "torchrun", "mpi", "srun"]

# The innermost launcher comes first: mpirun inside a Slurm step sees Slurm's variables too.
_VARIABLES: tuple[tuple[Kind, str, str, str], ...] = (
    ("local", "HPC_TRAIN_RANK", "HPC_TRAIN_SIZE", "HPC_TRAIN_SIZE"),
    ("gloo", "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE"),
    ("torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("mpi", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
)
_NAMES = {
    "none": "none",
    "local": "--ranks",
    "gloo": "horovodrun with Gloo",
    "torchrun": "torchrun",
    "mpi": "MPI",
    "srun": "srun without MPI",
}
_LAUNCHERS = {"mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun", "horovodrun"}
# The title of a task's parent process names the step, and the batch script has a fixed file name.
_STEP_TITLE = re.compile(r"slurmstepd: \[\d+\.(\w+)")
_BATCH_SCRIPT = re.compile(r"/job\d+/slurm_script\b")


@dataclass(frozen=True)
class Launch:
    kind: Kind = "none"
    rank: int = 0
    size: int = 1
    one_host: bool = True

    @property
    def name(self) -> str:
        return _NAMES[self.kind]


def detect_launch(environment: Mapping[str, str] = os.environ) -> Launch:
    # sbatch sets SLURM_PROCID and SLURM_NTASKS for the script itself; only a step sets its size.
    in_step = "SLURM_PROCID" in environment and "SLURM_STEP_NUM_TASKS" in environment
    for kind, rank, size, local_size in _VARIABLES:
        if rank not in environment or size not in environment:
            continue
        if rank == "PMI_RANK" and in_step and local_size not in environment:
            continue  # srun set it, not MPICH's mpirun, and it may be left from an outer step.
        one_host = environment[size] in ("1", environment.get(local_size))
        if local_size not in environment:
            one_host |= environment.get("SLURM_STEP_NUM_NODES") == "1"
        return Launch(kind, int(environment[rank]), int(environment[size]), one_host)
    if not in_step:
        return Launch()
    task_pid = int(environment.get("SLURM_TASK_PID", os.getpid()))
    if _runs_alone(task_pid, after_pty="SLURM_PTY_PORT" in environment):
        return Launch()
    task, tasks = int(environment["SLURM_PROCID"]), int(environment["SLURM_STEP_NUM_TASKS"])
    one_host = tasks == 1 or environment.get("SLURM_STEP_NUM_NODES") == "1"
    return Launch("mpi" if _step_has_mpi(environment) else "srun", task, tasks, one_host)


def _step_has_mpi(environment: Mapping[str, str]) -> bool:
    # srun sets this anew for each step, whether the plugin came from --mpi or from MpiDefault.
    if plugin := environment.get("SLURM_MPI_TYPE"):
        return plugin != "none"
    # Older versions hide it from the tasks. The plugins' variables may be those of an outer step.
    step = f"{environment.get('SLURM_JOB_ID')}.{environment.get('SLURM_STEP_ID')}"
    by_pmix = environment.get("PMIX_NAMESPACE") == f"slurm.pmix.{step}"
    return by_pmix or environment.get("PMI_JOBID") == step


@cache  # The answer must not change when a parent exits.
def _runs_alone(task_pid: int, *, after_pty: bool) -> bool:
    """Whether this process has only inherited a task's variables, and is no task of the step.

    A shell from `srun --pty` is task 0 of a step, and many sites make the shell of `salloc` one
    too. Whatever is started from that shell gets the task's variables.
    `task_pid` is the process that Slurm started. `after_pty` says that this step, or one from
    which it was started, has a terminal.
    """
    try:
        task = psutil.Process(task_pid)
        if _is_batch_script(task):  # sbatch hands on the variables of a step that it is called in.
            return True
        # An srun that is typed in a shell starts its tasks without a terminal.
        return after_pty and task.terminal() is not None and _was_typed(task)
    except (psutil.Error, OSError):  # A container may hide the task.
        return after_pty and psutil.Process().terminal() is not None


def _is_batch_script(task: psutil.Process) -> bool:
    with suppress(psutil.Error):  # Some sites hide other users' processes.
        if step := _STEP_TITLE.match(" ".join(psutil.Process(task.ppid()).cmdline())):
            return step[1] == "batch"
    # A script may also start itself with srun, which connects each task's input to a pipe.
    has_script_name = _BATCH_SCRIPT.search(" ".join(task.cmdline()[:3]))
    return bool(has_script_name) and not Path(f"/proc/{task.pid}/fd/0").is_fifo()


def _was_typed(task: psutil.Process) -> bool:
    """False for `srun --pty COMMAND`, where every task runs the command or its wrapper script."""
    if hasattr(sys, "ps1") or sys.flags.interactive:  # At Python's own prompt.
        return True
    if os.getpgrp() != os.getpgid(task.pid):  # A shell gives each typed command a new group.
        return True
    # `$(COMMAND)` stays in the shell's group. Such a shell was given no script and no command.
    return all(word.startswith("-") for word in task.cmdline()[1:])


def launchers() -> list[psutil.Process]:
    """The mpirun and horovodrun processes above this one on its host, outermost first."""
    found = []
    with suppress(psutil.Error):
        for parent in reversed(psutil.Process().parents()):
            with suppress(psutil.AccessDenied):
                words = parent.cmdline()
                # With MPI, horovodrun turns into a shell that runs mpirun.
                shell = len(words) == 3 and words[2].startswith("mpirun --allow-run-as-root --tag")
                if shell or _LAUNCHERS & {Path(word).name for word in words[:2]}:
                    found.append(parent)
    return found


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def usable_cores() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))
