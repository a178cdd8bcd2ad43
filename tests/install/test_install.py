import dataclasses
import shutil
import sys

import pytest
from support import BIN, ROOT, cli, flags, launcher, needs_horovod, run

from hpc_train import InputError, RunError
from hpc_train.install import source, toolchain, wheel


def test_a_wrong_archive_is_refused(tmp_path):
    (tmp_path / source.ARCHIVE).write_bytes(b"something else")
    assert "its SHA-256 hash is" in cli("install-horovod", "--source", source.ARCHIVE, status=2)


def test_a_download_is_verified_and_a_failed_one_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    with pytest.raises(RunError, match="pass it with --source"):
        source.fetch(tmp_path)
    (tmp_path / source.ARCHIVE).write_bytes(b"half")
    with pytest.raises(InputError, match="is not the published"):
        source.verify(tmp_path / source.ARCHIVE)


def test_missing_mpi_comes_with_the_remedy():
    output = cli("install-horovod", status=2, env={"PATH": str(BIN)})
    assert "No MPI found" in output and "module avail" in output and "--no_mpi" in output


def test_a_wheel_is_reused_only_for_the_same_torch_and_mpi(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tools = toolchain.Toolchain("2.13.0", "Open MPI 4.1.4", None, 17)
    wheel.cache_folder().mkdir()
    (wheel.cache_folder() / f"horovod-0.28.1+{tools.key}-cp311-cp311-linux.whl").touch()
    assert wheel.cached(tools)
    for change in ({"torch": "2.14.1"}, {"mpi": "Open MPI 5.0.1"}, {"mpi": None}):
        assert not wheel.cached(dataclasses.replace(tools, **change))


@needs_horovod
def test_doctor_tries_both_controllers():
    output = cli("doctor")
    assert "Horovod (MPI), 2 ranks" in output and "Horovod (Gloo), 2 ranks" in output
    assert all(word in output for word in ("torch", "launcher", "devices", "Slurm", "Faults: 0"))


@needs_horovod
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
def test_the_archive_builds_offline(tmp_path):
    wheel.cache_folder().mkdir(parents=True, exist_ok=True)
    archive = source.fetch(wheel.cache_folder())
    offline = {"XDG_CACHE_HOME": str(tmp_path), "PIP_NO_INDEX": "1", "PIP_INDEX_URL": "file:///"}
    output = cli("install-horovod", "--rebuild", "--source", archive, env=offline, timeout=1800)
    assert "An allreduce works: Horovod (MPI), 2 ranks" in output
    assert len(list(tmp_path.glob("hpc_train/*.whl"))) == 1
    assert "installed already" in run(sys.executable, "-m", "hpc_train", "install-horovod")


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
