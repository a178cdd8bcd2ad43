"""Finding out whether NCCL can connect the ranks' GPUs, before it fails in the first message."""

import subprocess

import torch

from hpc_train.distributed.communicator import Communicator

_SHARED = (
    "Ranks share a GPU, which NCCL refuses, so their messages go through host memory. That is "
    "slower than one GPU per rank."
)
_HIDDEN = (
    "Ranks on one host cannot see each other's GPUs, which NCCL needs, so their messages go "
    "through host memory. That is slower. In Slurm, ask for --gpus-per-node in place of "
    "--gpus-per-task, or add --gres-flags=allow-task-sharing."
)
_LISTING_SECONDS = 60


def avoid_nccl_where_it_fails(device: torch.device, comm: Communicator) -> None:
    """Send the GPUs' tensors through host memory if need be, and say why. All ranks call this."""
    if comm.size == 1 or comm.via_host:
        return
    gpus = comm.allgather(_uuid(device.index))
    own_host = comm.hosts[comm.rank]
    neighbours = [gpu for gpu, host in zip(gpus, comm.hosts, strict=True) if host == own_host]
    if reason := comm.first(_why_not_nccl(neighbours)):
        comm.via_host = True
        if comm.is_root:
            print(f"Warning: {reason}", flush=True)


def _why_not_nccl(gpus: list[str]) -> str | None:
    """Why this rank cannot use NCCL with `gpus`, which are those of its host's ranks."""
    if len(set(gpus)) < len(gpus):
        return _SHARED
    unseen = set(gpus) - {_uuid(index) for index in range(torch.cuda.device_count())}
    if not unseen:
        return None
    # NCCL reaches a GPU that only CUDA_VISIBLE_DEVICES hides, but not one that a cgroup hides.
    # nvidia-smi tells the two apart, since it ignores that variable.
    listing = _listed_gpus()
    return None if all(f"GPU-{gpu}" in listing for gpu in unseen) else _HIDDEN


def _uuid(index: int) -> str:
    return str(torch.cuda.get_device_properties(index).uuid)


def _listed_gpus() -> str:
    """nvidia-smi's list, or "" if it fails. That selects host memory, which always works."""
    try:
        return subprocess.check_output(
            ["nvidia-smi", "-L"], text=True, stderr=subprocess.DEVNULL, timeout=_LISTING_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return ""
