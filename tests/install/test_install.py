import dataclasses
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from support import BIN, ROOT, cli, flags, launcher, needs_horovod, run

from hpc_train import InputError, RunError
from hpc_train.install import source, toolchain, wheel
from hpc_train.install.build_tools import Mpi


def test_a_wrong_archive_is_refused(tmp_path):
    (tmp_path / source.ARCHIVE).write_bytes(b"something else")
    assert "its SHA-256 hash is" in cli("install-horovod", "--source", source.ARCHIVE, status=2)


def test_a_download_is_verified_and_a_failed_one_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    with pytest.raises(RunError, match="pass it with --source"):
        source.fetch(tmp_path)
    (tmp_path / source.ARCHIVE).write_bytes(b"half")
    with pytest.raises(InputError, match="is not the published"):
        source.verified(tmp_path / source.ARCHIVE)


@needs_horovod
def test_missing_mpi_comes_with_the_remedy(tmp_path):
    for name in ("c++", "as", "ld"):
        (tmp_path / name).symlink_to(shutil.which(name))
    output = cli("install-horovod", status=2, env={"PATH": f"{BIN}:{tmp_path}"})
    assert "No MPI found" in output and "module avail" in output and "--no_mpi" in output


def test_a_wheel_is_reused_only_for_the_same_torch_and_mpi(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    mpi = Mpi("Open MPI v4.1.4", Path("/usr/lib/libmpi.so.40"), "mpicc", "mpicxx")
    tools = toolchain.Toolchain("2.13.0", "g++ 12", mpi, None, 17)
    wheel.cache_folder().mkdir()
    (wheel.cache_folder() / f"horovod-0.28.1+{tools.key}-cp311-cp311-linux.whl").touch()
    assert wheel.cached(tools)
    for change in (
        {"torch": "2.14.1"},
        {"compiler": "g++ 15"},
        {"mpi": dataclasses.replace(mpi, version="Open MPI v5.0.11")},
        {"mpi": dataclasses.replace(mpi, library=Path("/opt/lib/libmpi.so.40"))},
        {"mpi": None},
    ):
        assert not wheel.cached(dataclasses.replace(tools, **change))


@needs_horovod
@pytest.mark.slow
@pytest.mark.slow
def test_doctor_tries_both_controllers():
    output = cli("doctor")
    assert "Horovod (MPI), 2 ranks" in output and "Horovod (Gloo), 2 ranks" in output
    assert all(word in output for word in ("torch", "launcher", "devices", "Slurm", "Faults: 0"))


@needs_horovod
@pytest.mark.slow
@pytest.mark.slow
def test_a_broken_horovod_is_a_fault_and_training_goes_on_without_it(tiny, tmp_path):
    (tmp_path / "stale/horovod").mkdir(parents=True)
    (tmp_path / "stale/horovod/__init__.py").write_text("raise ImportError('undefined symbol')")
    broken = {"PYTHONPATH": str(tmp_path / "stale")}
    output = cli("doctor", status=1, env=broken)
    assert "undefined symbol" in output and "hpc-train install-horovod" in output
    assert "torch.distributed, 2 ranks" in output
    options = flags(data_dir=tiny, max_steps=1)
    output = cli("train", *options, under=launcher("mpirun", 2), env=broken)
    assert "Using torch.distributed on 2 ranks: Horovod does not load" in output


@needs_horovod
@pytest.mark.slow
def test_the_archive_builds_offline_with_compilers_that_link_mpi_themselves(tmp_path):
    """As Cray's do. There is no mpirun then, and the tests' own Horovod stays as it is."""
    wheel.cache_folder().mkdir(parents=True, exist_ok=True)
    archive = source.fetch(wheel.cache_folder())
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    (packages / "tests.pth").write_text(sysconfig.get_path("purelib"))
    (tools := tmp_path / "tools").mkdir()
    for name, wrapper in (("cc", "mpicc"), ("CC", "mpicxx")):
        words = run(wrapper, "-show").split()
        script = f'#!/bin/sh\nexec {shutil.which(words[0])} "$@" {" ".join(words[1:])}\n'
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
    for command in Path("/usr/bin").iterdir():
        if not command.name.startswith("mpi") and not (tools / command.name).exists():
            (tools / command.name).symlink_to(command)
    offline = {"XDG_CACHE_HOME": str(tmp_path), "PIP_NO_INDEX": "1", "PIP_INDEX_URL": "file:///"}
    cray = offline | {"PATH": f"{tools}:{BIN}", "CRAYPE_VERSION": "2.7"}
    program = [tmp_path / "env/bin/python", "-m", "hpc_train"]
    output = run(*program, "install-horovod", "--source", archive, env=cray, timeout=1800)
    assert "An allreduce works: Horovod (Gloo)" in output and "srun -n 2" in output
    assert len(list(tmp_path.glob("hpc_train/*.whl"))) == 1 and (packages / "horovod").is_dir()
    assert "installed already" in run(*program, "install-horovod", env=cray)
    assert "Horovod (MPI), 2 ranks" in run(*launcher("mpirun", 2), *program, "doctor")


def test_the_environment_script_loads_an_mpi_module(tmp_path):
    (tmp_path / "mpi").mkdir()
    for tool in ("mpirun", "mpicxx"):
        (tmp_path / "mpi" / tool).touch(0o755)
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    script = f"""
        PATH={tmp_path}
        module() {{ [[ $2 == OpenMPI ]] && PATH=$PATH:{tmp_path}/mpi; }}
        source {ROOT}/slurm/environment.sh && command -v mpirun
    """
    assert run("bash", "-c", script).strip() == f"{tmp_path}/mpi/mpirun"
