"""The checks of `hpc-train doctor`. A missing optional part is a note, not a fault."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module, metadata

from hpc_train.distributed.communicator import BackendUnavailableError
from hpc_train.distributed.console import say
from hpc_train.distributed.launch import detect_launch, usable_cores
from hpc_train.distributed.slurm_client import call, setting
from hpc_train.install import build_tools
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.version import __version__

_LIBRARIES = ("torch", "numpy", "h5py", "netCDF4", "xarray", "mpi4py", "numba")
_REBUILD = "Run `hpc-train install-horovod` with the MPI module loaded that your jobs use."


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    remedy: str = ""
    is_fault: bool = False


def examine() -> int:
    """Print each finding with its remedy, and return the number of faults."""
    faults = 0
    for finding in _findings():
        mark = "FAULT" if finding.is_fault else "note" if finding.remedy else "ok"
        say(f"{mark:5}  {finding.subject:12} {finding.text}")
        if finding.remedy:
            say(f"{'':20}-> {finding.remedy}")
        faults += finding.is_fault
    say(f"Faults: {faults}.")
    return faults


def _findings() -> Iterator[Finding]:
    yield Finding("hpc-train", f"{__version__} on Python {platform.python_version()}")
    libraries = [_library(name) for name in _LIBRARIES]
    yield from libraries
    if any(finding.is_fault for finding in libraries):
        return
    yield _devices()
    yield _mpi()
    yield from _ranks()
    yield _slurm()


def _library(name: str) -> Finding:
    try:
        import_module(name)
        return Finding(name, metadata.version(name))
    except Exception as error:  # A broken binary package can raise anything.
        remedy = f"Run `pip install --force-reinstall {name}`."
        return Finding(name, f"does not load: {error}", remedy, is_fault=True)


def _devices() -> Finding:
    import torch

    cores = f"{len(usable_cores())} CPU cores"
    if gpus := [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]:
        return Finding("devices", f"{cores}; CUDA {torch.version.cuda}: {', '.join(gpus)}")
    if os.path.exists("/dev/nvidia0"):
        remedy = (
            "Check CUDA_VISIBLE_DEVICES, and that the driver supports this torch's CUDA version."
            if torch.version.cuda
            else "Install a CUDA build of torch, then run `hpc-train install-horovod` again."
        )
        return Finding("devices", f"{cores}; a GPU is present but torch cannot use it", remedy)
    return Finding("devices", f"{cores}; no GPU")


def _mpi() -> Finding:
    try:
        build_tools.require_compiler()
        return Finding("MPI", str(build_tools.find_mpi()))
    except build_tools.MissingToolError as error:
        text = f"Horovod cannot be built here: {error.fault}"
        return Finding("MPI", text, build_tools.REMEDIES[error.tool])


def _ranks() -> Iterator[Finding]:
    import torch

    from hpc_train.distributed.horovod_backend import controllers
    from hpc_train.distributed.selftest import allreduce_once
    from hpc_train.install import horovod, wheel

    built: list[str] = []
    if (version := wheel.installed_version()) is None:
        yield Finding("Horovod", "not installed; several ranks use torch.distributed", _REBUILD)
    else:
        try:
            built = controllers()
            yield Finding("Horovod", f"{version}; controllers and operations: {', '.join(built)}")
        except BackendUnavailableError as error:
            yield Finding("Horovod", str(error), _REBUILD, is_fault=True)
    if built and "NCCL" not in built and torch.cuda.is_available():
        remedy = f"Load a CUDA {torch.version.cuda} toolkit, and run `hpc-train install-horovod`."
        yield Finding("NCCL", "not built, so gradients travel through host memory", remedy)

    launch = detect_launch()
    found = [name for name in ("mpirun", "srun") if shutil.which(name)]
    if built:
        found.append("horovodrun")
    text = f"this process: {launch.name} (rank {launch.rank} of {launch.size})"
    yield Finding("launcher", f"{text}; available: {', '.join(['--ranks', *found])}")
    if launch.kind != "none":
        yield _allreduce(allreduce_once)
        return
    if "MPI" in built and "mpirun" in found:
        yield _allreduce(lambda: horovod.try_allreduce(with_mpi=True), "Horovod")
    if "Gloo" in built:
        yield _allreduce(lambda: horovod.try_allreduce(with_mpi=False), "Horovod")
    if not built:
        yield _allreduce(horovod.try_without_horovod)


def _allreduce(trial: Callable[[], str], expected: str = "") -> Finding:
    try:
        verdict = trial()
    except RunError as error:
        remedy = _REBUILD if expected else "Check that processes may connect over loopback."
        return Finding("allreduce", str(error), remedy, is_fault=True)
    if expected not in verdict:
        return Finding("allreduce", f"fell back to {verdict}", _REBUILD, is_fault=True)
    return Finding("allreduce", verdict)


def _slurm() -> Finding:
    if not shutil.which("sbatch"):
        return Finding("Slurm", "not found")
    try:
        commands = (["sbatch", "--version"], ["scontrol", "ping"], ["srun", "--mpi=list"])
        version, ping, plugins = (call(command, os.environ, timeout=20) for command in commands)
        answers = ping.returncode == 0 and "UP" in ping.stdout
    except (InputError, OSError, subprocess.TimeoutExpired):
        answers = False
    if not answers:
        remedy = "Check SLURM_CONF and `scontrol ping`, or use a login node."
        return Finding("Slurm", "installed, but its controller does not answer", remedy)
    text = f"{version.stdout.strip()}; job: {os.environ.get('SLURM_JOB_ID', 'none')}"
    offered = set(re.findall(r"\b(?:pmix|cray_shasta|pmi2)\b", plugins.stdout + plugins.stderr))
    if not offered:
        remedy = "Start Horovod with mpirun or horovodrun."
        return Finding("Slurm", f"{text}; srun has no MPI plugin", remedy)
    default = setting("MpiDefault").replace("(null)", "none") or "none"
    text += f"; srun's MPI plugins: {', '.join(sorted(offered))} (MpiDefault: {default}). "
    return Finding("Slurm", f"{text}`submit` picks one that works; your own srun may need --mpi")
