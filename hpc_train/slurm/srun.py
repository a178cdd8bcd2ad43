"""srun, set up for the job in which it runs: `hpc-train srun FLAGS -- COMMAND`.

The batch scripts start their ranks through this. It decides in the job, because only there are the
site's modules loaded, and the cluster and its GPUs known. srun then replaces this process.
"""

import os
import re
import subprocess
import sys
from collections.abc import MutableMapping, Sequence
from importlib import util

from hpc_train.distributed.slurm_client import call, setting
from hpc_train.util.errors import InputError

_PLUGINS = ("pmix", "cray_shasta", "pmi2")
_TRIAL_SECONDS = 120
# Under the wrong plugin, an MPI library aborts or makes each task a world of its own.
_TRIAL = (
    "import os, sys; from mpi4py import MPI; "
    "sys.exit(MPI.COMM_WORLD.size != int(os.environ['SLURM_STEP_NUM_TASKS']))"
)


def mpi_flags(given: Sequence[str]) -> list[str]:
    """The first plugin under which the MPI library starts. The site's own choice is tried first."""
    if any(re.match("--mpi(=|$)", flag) for flag in given):
        return []
    if os.environ.get("SLURM_NTASKS") == "1" or not util.find_spec("mpi4py"):
        return ["--mpi=none"]
    listing = call(["srun", "--mpi=list"])
    offered = re.findall(r"\w+", listing.stdout + listing.stderr)
    preferred = (os.environ.get("SLURM_MPI_TYPE", ""), setting("MpiDefault"), *_PLUGINS)
    plugins = [name for name in dict.fromkeys(preferred) if name in offered and name != "none"]
    for plugin in plugins:
        if _starts_mpi(plugin, given):
            return [f"--mpi={plugin}"]
    print(
        f"Warning: the MPI library starts under none of srun's plugins ({', '.join(plugins)}). To "
        "see why, name one in `srun_mpi`, or with srun's --mpi.",
        file=sys.stderr,
    )
    return ["--mpi=none"]


def _starts_mpi(plugin: str, given: Sequence[str]) -> bool:
    command = ["srun", *given, f"--mpi={plugin}", "--kill-on-bad-exit=1", "--job-name=mpi-check"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [*command, sys.executable, "-c", _TRIAL], stdin=quiet, stdout=quiet, stderr=quiet
    ) as step:
        try:
            return step.wait(_TRIAL_SECONDS) == 0
        except subprocess.TimeoutExpired:
            step.terminate()  # On SIGTERM, srun ends its tasks.
            return False


def show_all_gpus(environment: MutableMapping[str, str]) -> None:
    """Keep srun from hiding each task's GPU from the others, since NCCL must see its peers' GPUs.

    `--gpu-bind=none` would not do: in Slurm 22.05 it also clears CUDA_VISIBLE_DEVICES, so that
    ranks outside cgroups would take other jobs' GPUs.
    """
    # The step still gets the job's GPUs for each task. Only the binding came from these.
    environment.pop("SLURM_GPUS_PER_TASK", None)
    if "gpu" in environment.get("SLURM_TRES_PER_TASK", ""):
        del environment["SLURM_TRES_PER_TASK"]
    if environment.get("SLURM_NTASKS_PER_GPU") == "1" and "SLURM_NTASKS" in environment:
        del environment["SLURM_NTASKS_PER_GPU"]
        environment.setdefault("SLURM_GPUS", environment["SLURM_NTASKS"])
    # Later versions of sbatch also export the binding that those options imply.
    if re.fullmatch(r"gres/gpu:(per_task:\d+|single:1)", environment.get("SLURM_TRES_BIND", "")):
        del environment["SLURM_TRES_BIND"]


def exec_srun(arguments: list[str]) -> None:
    if "--" not in arguments:
        raise InputError("Give srun's flags, then `--`, then the command.")
    end = arguments.index("--")
    given, command = arguments[:end], arguments[end + 1 :]
    show_all_gpus(os.environ)
    os.execvp("srun", ["srun", *mpi_flags(given), *given, *command])
