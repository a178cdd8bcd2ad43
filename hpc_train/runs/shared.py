"""What building a training run and an inference run have in common."""

import json
import os
import platform
from contextlib import suppress
from importlib import metadata
from typing import Any

import torch

from hpc_train.datasets.loader import Loader
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.launch import usable_cores
from hpc_train.problems.base import Problem
from hpc_train.problems.setup import Setup, fingerprint
from hpc_train.runs.options import Options
from hpc_train.training.options import DeviceOptions
from hpc_train.training.task import Task, for_split
from hpc_train.util.netcdf import Attribute
from hpc_train.util.slurm_job import current_job
from hpc_train.util.version import __version__

_START_SECONDS = 120
_PACKAGES = ("torch", "horovod", "mpi4py", "numpy", "h5py", "netCDF4", "xarray")
_RECORDED = ("loss_type", "scale", "lr", "beta_1", "beta_2", "dropout")


def make_loader(
    setup: Setup, options: Options, comm: Communicator, device: torch.device, global_batch: int
) -> Loader:
    return Loader(
        setup.task.splits,
        setup.task.collate,
        comm,
        device,
        batch_size=min(options.batch_size, setup.task._largest_pass() or options.batch_size),
        global_batch=global_batch,
        seed=options.seed,
        workers=0 if setup.in_memory else options.workers,
    )


def stall_seconds(
    options: DeviceOptions, comm: Communicator, *, starting: bool = False
) -> float | None:
    """None for one process outside a job, which wastes no allocation and may be in a debugger."""
    if comm.size == 1 and "SLURM_JOB_ID" not in os.environ:
        return None
    # Imports and a stale lock take their time, however short the steps are.
    return max(options.stall_timeout, _START_SECONDS) if starting else options.stall_timeout


def phase_names(task: Task, *per_split: str) -> list[str]:
    names = [*task._phases, "MemcpyH2D_{split}", "data_wait_{split}", *per_split]
    return [*(for_split(name, split) for split in task.splits for name in names), "allreduce"]


def describe_ranks(comm: Communicator, device: torch.device) -> str:
    carrier = f"; gradients carried by {comm.carrier}" if comm.size > 1 else ""
    return (
        f"Ranks: {comm.size}, {comm.name}{carrier}; hosts: {len(set(comm.hosts))}; "
        f"device: {device.type}; threads per rank: {torch.get_num_threads()}."
    )


def provenance(
    options: Options, problem: Problem[Any], setup: Setup, comm: Communicator, device: torch.device
) -> dict[str, Attribute]:
    """The attributes that say how, where and from what a file was made."""
    versions = {"hpc_train": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "problem": problem.name,
        "rank": comm.rank,
        "size": comm.size,
        "device": str(device),
        **{name: getattr(options, name) for name in _RECORDED},
        "model_name": problem.run_name(options),
        "preprocess_type": options.preprocess_type,
        "communicator": comm.name,
        "carrier": comm.carrier,
        "host": comm.hosts[comm.rank],
        "cores": ",".join(map(str, sorted(usable_cores()))),
        "hosts": ",".join(dict.fromkeys(comm.hosts)),
        "slurm_job_id": current_job() or "",
        "versions": json.dumps(versions),
        "data_fingerprint": fingerprint(setup.digests),
        "shots_fingerprint": fingerprint(sorted(setup.digests.values())),
        **setup.attributes(),
    }
