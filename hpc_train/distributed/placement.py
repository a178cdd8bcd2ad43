"""Giving each rank its own device and its share of the cores."""

import ctypes
import os
import platform
import subprocess
from contextlib import suppress

import psutil
import torch

from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.launch import usable_cores
from hpc_train.util.errors import InputError


def claim_device(name: str, comm: Communicator) -> torch.device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N` for this rank, and bind its threads."""
    _share_cores(comm)
    with comm.checking():
        device = _device(name, comm)
    if len(set(comm.allgather(device.type))) > 1:
        comm.agree(InputError("Only some of the hosts have a GPU. Pass --device cpu or cuda."))
    if device.type == "cpu":
        _keep_freed_memory()
    elif comm.size > 1 and not comm.via_host and (reason := comm.first(_nccl_fault(device, comm))):
        comm.via_host = True
        if comm.is_root:
            print(f"Warning: {reason}", flush=True)
    return device


def _share_cores(comm: Communicator) -> None:
    mine = (comm.hosts[comm.rank], usable_cores())
    everyones = comm.allgather(mine)
    sharers = everyones.count(mine)  # The ranks that may run on the same cores as this one.
    # mpirun and horovodrun leave ranks on all of a Slurm job's cores. Bind only where Slurm has
    # confined the job to just those: elsewhere, two jobs would pick the same cores.
    each = int(os.environ.get("SLURM_CPUS_PER_TASK", 0))
    if sharers > 1 and each * sharers == len(mine[1]):
        first = each * everyones[: comm.rank].count(mine)
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, sorted(mine[1])[first : first + each])
    if "OMP_NUM_THREADS" not in os.environ and comm.size > 1:
        # torch's default counts physical cores, which is the better limit if it is lower.
        cores = min(torch.get_num_threads(), len(mine[1]))
        torch.set_num_threads(max(1, cores // sharers))


def _keep_freed_memory() -> None:
    """Keep glibc from returning each step's activations to the OS, which causes page faults."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def _device(name: str, comm: Communicator) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "no GPU is visible" if torch.version.cuda else "this torch is a CPU-only build"
        raise InputError(
            f"device {name}: {cause} on {comm.hosts[comm.rank]}. Pass --device cpu, or run on a "
            "GPU node with a CUDA build of torch."
        )
    count = torch.cuda.device_count()
    # Where the batch system shows each rank one GPU, that is device 0 for all of them.
    index = int(name.partition(":")[2] or comm.local_rank % count)
    if index >= count:
        raise InputError(f"device {name}: only {count} GPUs are visible, numbered from 0.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _nccl_fault(device: torch.device, comm: Communicator) -> str | None:
    """Why NCCL would fail in this rank's first message, if it would. All ranks must call this."""
    own_host, everyones = comm.hosts[comm.rank], comm.allgather(_uuid(device.index))
    gpus = [gpu for gpu, host in zip(everyones, comm.hosts, strict=True) if host == own_host]
    if len(set(gpus)) < len(gpus):
        return (
            "Ranks share a GPU, which NCCL refuses, so their messages go through host memory. That "
            "is slower than one GPU per rank."
        )
    unseen = set(gpus) - {_uuid(index) for index in range(torch.cuda.device_count())}
    if not unseen:
        return None
    # NCCL reaches a GPU that only CUDA_VISIBLE_DEVICES hides, but not one that a cgroup hides.
    # nvidia-smi tells the two apart, since it ignores that variable.
    with suppress(OSError, subprocess.SubprocessError):  # Host memory is the safe choice then.
        listing = subprocess.check_output(
            ["nvidia-smi", "-L"], text=True, stderr=subprocess.DEVNULL, timeout=60
        )
        if all(f"GPU-{gpu}" in listing for gpu in unseen):
            return None
    return (
        "Ranks on one host cannot see each other's GPUs, which NCCL needs, so their messages go "
        "through host memory. That is slower. In Slurm, ask for --gpus-per-node in place of "
        "--gpus-per-task, or add --gres-flags=allow-task-sharing."
    )


def _uuid(index: int) -> str:
    return str(torch.cuda.get_device_properties(index).uuid)
