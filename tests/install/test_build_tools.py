"""Judging a machine's compilers, MPI and CUDA. test_fresh_clone.py has the whole builds."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest
import torch
from support import ROOT, needs_horovod, run

from hpc_train import InputError
from hpc_train.distributed import slurm_client
from hpc_train.distributed.spawn import mpirun_command
from hpc_train.install import build_tools, cuda, doctor, toolchain

NVCC = """
case $1 in
    --version) echo "Cuda compilation tools, release {version}, V{version}.88" ;;
    --list-gpu-arch) printf 'compute_%s\\n' 80 75 90 100 ;;
    *) cp /bin/true probe ;;
esac
"""


def write_command(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """A folder at the front of PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    return tmp_path / "bin"


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """Makes torch look like a CUDA 13.0 build, and gives a function that adds a toolkit."""
    for name in list(os.environ):
        if name.startswith(("HOROVOD_", "NCCL_HOME")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    listed = "sm_50 sm_75 sm_90 sm_100 sm_120"
    monkeypatch.setattr(torch._C, "_cuda_getArchFlags", lambda: listed, raising=False)
    monkeypatch.setattr(build_tools, "require_compiler", lambda: None)
    monkeypatch.setenv("CUDA_HOME", str(home := tmp_path / "cuda"))

    def add(version):
        write_command(home / "bin/nvcc", NVCC.format(version=version))
        for name in ("include/cuda_runtime.h", "include/nccl.h", "lib/libnccl.so.2"):
            (home / name).parent.mkdir(exist_ok=True)
            (home / name).touch()

    return add


def missing(check):
    with pytest.raises(build_tools.MissingToolError) as caught:
        check()
    assert "\n" not in str(caught.value)
    return caught.value


@needs_horovod
def test_an_mpi_without_headers_is_named_before_any_build(commands):
    write_command(commands / "mpirun", "")
    write_command(commands / "mpicxx", 'exec c++ "$@"')
    error = missing(build_tools.find_mpi)
    assert error.tool == "mpi" and "mpi.h" in str(error) and "libopenmpi-dev" in str(error)


@needs_horovod
def test_the_mpi_is_that_of_mpirun(commands):
    beside = Path(shutil.which("mpirun")).with_name("mpicxx")
    write_command(commands / "mpicxx", "exit 1")
    mpi = build_tools.find_mpi()
    assert mpi.cxx_wrapper == str(beside) and "MPI" in mpi.version
    assert mpi.library.name.startswith("libmpi") and mpi.library.is_file()


def test_a_compiler_that_does_not_work(commands, monkeypatch):
    write_command(commands / "old", "echo 'error: unrecognized option -std=c++17' >&2; exit 1")
    for name, cause in (("old", "unrecognized option"), ("absent", "No such file")):
        monkeypatch.setenv("CXX", name)
        error = missing(build_tools.require_compiler)
        assert error.tool == "compiler" and cause in str(error)


@needs_horovod
def test_a_python_without_headers(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    assert missing(build_tools.require_compiler).tool == "python-headers"


@pytest.mark.parametrize(
    ("version", "wanted", "unwanted"),
    [
        ("mpirun (Open MPI) 4.1.4", "--host localhost --quiet", "-hosts"),
        ("mpirun (Open MPI) 5.0.11", "--host localhost", "--quiet"),
        ("HYDRA build details:", "-hosts localhost", "--"),
        ("Intel(R) MPI Library for Linux* OS, Version 2021.14", "-hosts localhost", "--"),
    ],
)
def test_each_mpirun_keeps_the_ranks_on_this_host(commands, version, wanted, unwanted):
    write_command(commands / "mpirun", f"echo '{version}'")
    line = " ".join(mpirun_command(2))
    assert wanted in line and unwanted not in line


@needs_horovod
@pytest.mark.parametrize(("version", "cause"), [(None, "no CUDA toolkit"), ("12.4", "CUDA 12.4")])
def test_without_a_fitting_toolkit_nccl_is_left_out(toolkit, monkeypatch, capsys, version, cause):
    if version:
        toolkit(version)
    assert toolchain.detect(with_mpi=False, with_cuda=True).cuda is None
    said = capsys.readouterr().out
    assert "without NCCL" in said and cause in said and "Load a CUDA 13 module" in said
    monkeypatch.setenv("HOROVOD_GPU_OPERATIONS", "NCCL")
    with pytest.raises(InputError, match=f"{cause}.*--no_cuda"):
        toolchain.detect(with_mpi=False, with_cuda=True)
    variables = toolchain.detect(with_mpi=False, with_cuda=False).environment(Path())
    assert "HOROVOD_GPU_OPERATIONS" not in variables


def test_no_cuda_overrules_a_toolkit_that_fits(toolkit):
    toolkit("13.0")
    built = [toolchain.detect(with_mpi=False, with_cuda=wanted) for wanted in (True, False)]
    assert [tools.cuda is None for tools in built] == [False, True]
    assert ["FindPytorch" in str(tools.edits()) for tools in built] == [False, True]


def test_the_environment_forgets_the_library_of_an_mpi_that_is_no_longer_in_use(commands):
    for name in ("mpirun", "mpicxx", "../lib/libmpi.so", "../conda-meta/history"):
        write_command(commands / name, "")
    show = f"source {ROOT}/slurm/environment.sh; echo is ${{MPI4PY_LIBMPI:-unset}}"
    script = f"PATH={commands}:/usr/bin; {show}; PATH=/usr/bin; {show}; MPI4PY_LIBMPI=own; {show}"
    seen = run("bash", "-c", script, env={"MPI4PY_LIBMPI": ""}).splitlines()
    assert seen == [f"is {commands.parent}/lib/libmpi.so", "is unset", "is own"]


def test_only_architectures_that_nvcc_accepts_are_built(toolkit, monkeypatch):
    toolkit("13.1")
    assert cuda.find_cuda().architectures == "75,90,100"
    monkeypatch.delattr(torch._C, "_cuda_getArchFlags")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80", "sm_90", "compute_100"])
    assert cuda.find_cuda().architectures == "80,90"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(8, 0), (12, 0)].__getitem__)
    assert cuda.find_cuda().architectures == "80,100"
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (7, 0))
    with pytest.raises(cuda.NoCudaError, match="compute capability 70"):
        cuda.find_cuda()
    monkeypatch.setenv("HOROVOD_BUILD_CUDA_CC_LIST", "70,80")
    with pytest.raises(InputError, match="compiles for 75, 80, 90, 100"):
        cuda.find_cuda()


def test_doctor_knows_sites_without_pmix(commands, monkeypatch):
    monkeypatch.setattr(slurm_client, "_settings", {})
    write_command(commands / "sbatch", "echo slurm 23.02")
    write_command(commands / "scontrol", "echo 'Slurmctld is UP'; echo 'MpiDefault = cray_shasta'")
    write_command(commands / "srun", "printf 'srun: %s\\n' none cray_shasta pmi2 >&2")
    finding = doctor._slurm()
    assert "cray_shasta, pmi2 (MpiDefault: cray_shasta)" in finding.text and not finding.remedy
    write_command(commands / "srun", "echo none")
    assert "mpirun" in doctor._slurm().remedy
