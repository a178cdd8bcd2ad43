"""`make demo` in a fresh clone of HEAD, on the kinds of machine that users have.

Each case really installs and builds. A private mount namespace changes what the clone sees of the
machine, so the machine itself stays as it is.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support import ENVIRONMENT, ROOT, run

MICROMAMBA = shutil.which("micromamba")
LOWEST_TORCH, HIGHEST_TORCH = "2.6.0", "2.14.1"
SECONDS = 3600

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(2 * SECONDS),
    pytest.mark.skipif(
        os.geteuid() != 0 or not (MICROMAMBA and shutil.which("apt-get")),
        reason="needs root, apt-get and micromamba",
    ),
]

WRITABLE_SYSTEM = """
for folder in usr etc var; do
    mkdir -p ../overlay/$folder/{upper,work}
    layers=$(realpath ../overlay/$folder)
    options=lowerdir=/$folder,upperdir=$layers/upper,workdir=$layers/work
    mount -t overlay overlay -o $options /$folder
done
"""
NO_TOOLKIT = """
for folder in /usr/local/cuda*; do [[ ! -d $folder ]] || mount -t tmpfs none $folder; done
"""
NO_COMPILER = 'for name in cc c++; do mount --bind /bin/false "$(realpath /usr/bin/$name)"; done'
LIBRARIES_IN_USE = """
import psutil
from hpc_train.distributed.selftest import allreduce_once
if "{first}" == "mpi4py":
    from mpi4py import MPI
assert "Horovod" in allreduce_once()
found = {{m.path for m in psutil.Process().memory_maps() if "/libmpi.so" in m.path}}
assert len(found) == 1 and found.pop().startswith("{prefix}"), found
"""


class Clone:
    """A checkout, with its own wheel cache and none of the variables of the tests' environment."""

    def __init__(self, home, *, mounts="", root=True, torch=None, mpi=None):
        self.home, self.folder, self.mounts, self.root = home, home / "clone", mounts, root
        run("git", "clone", "--quiet", ROOT, self.folder)
        if torch:
            (self.folder / "constraints.txt").write_text(f"torch=={torch}\n")
        self.mpi = home / "mpi" if mpi else Path("/usr")
        if mpi:
            channel = ["--override-channels", "--channel", "conda-forge"]
            run(MICROMAMBA, "create", "--yes", "--prefix", self.mpi, *channel, mpi, timeout=SECONDS)
        (home / "bin").mkdir()

    def add_conda(self):
        (self.home / "bin/micromamba").symlink_to(MICROMAMBA)

    def shell(self, script, **settings):
        own = ("OMPI_", "PRTE_", "MPI", "MAKE", "MAMBA_EXE", "CONDA_EXE", "CUDA", "PYTHONPATH")
        unset = [f"--unset={name}" for name in ENVIRONMENT if name.startswith(own)]
        variables = {
            "PATH": f"{self.home}/bin:{self.mpi}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "PYTHON": sys._base_executable,
            "XDG_CACHE_HOME": str(self.home / "cache"),
            "PIP_CACHE_DIR": run(sys.executable, "-m", "pip", "cache", "dir").strip(),
            "PIP_COMPILE": "0",
        }
        user = [] if self.root else ["unshare", "--map-user=1000", "--map-group=1000"]
        inner = shlex.join([*user, "bash", "-ec", script])
        command = ["env", *unset, "unshare", "--mount", "bash", "-ec", f"{self.mounts}\n{inner}"]
        settings = {"env": variables, "cwd": self.folder, "timeout": SECONDS} | settings
        output = run(*command, **settings)
        print(output)
        return output

    def activated(self, script, **settings):
        return self.shell(f"source slurm/environment.sh\n{script}", **settings)

    def demo(self):
        shutil.rmtree(self.folder / "demo", ignore_errors=True)
        output = self.shell("make demo DEMO_FLAGS='--flows 8 --seconds 2'")
        assert "The worst test sample" in (self.folder / "demo/report.html").read_text()
        return output


def assert_horovod_trained(output, mpi):
    assert f", {mpi}" in output and "Building it, once" in output
    assert "Ranks: 2, Horovod (MPI)" in output
    assert "without Horovod" not in output and "torch.distributed" not in output


def test_open_mpi_4_without_its_headers(tmp_path):
    if b"Open MPI) 4." not in subprocess.check_output(["/usr/bin/mpirun", "--version"]):
        pytest.skip("the system's MPI is not Open MPI 4")
    clone = Clone(tmp_path, mounts=WRITABLE_SYSTEM)
    clone.shell("apt-get remove -y libopenmpi-dev; command -v mpirun; command -v mpicxx")
    output = clone.demo()
    assert "mpi.h" in output and "apt-get install -y libopenmpi-dev" in output
    assert_horovod_trained(output, "Open MPI v4.")
    assert "Nothing to be done" in clone.shell("make setup")


def test_no_root_and_no_compiler_and_later_conda(tmp_path):
    clone = Clone(tmp_path, mounts=NO_COMPILER, root=False)
    output = clone.demo()
    assert "Ranks: 2, torch.distributed" in output
    assert output.count("To add Horovod") == 1 and "apt-get install -y g++" in output
    assert output.splitlines()[-1].startswith("The demo ran without Horovod")
    assert "To add Horovod" in clone.shell("make setup", status=2)

    clone.add_conda()
    output = clone.demo()
    assert "Installing cxx-compiler from conda-forge" in output
    assert_horovod_trained(output, "Open MPI v")


@pytest.fixture(
    scope="module",
    params=[
        ("openmpi=5", "Open MPI v5.", HIGHEST_TORCH, NO_TOOLKIT),
        # A toolkit stays in sight here. Where it is a CUDA 13, it does not fit this torch.
        ("mpich", "MPICH", LOWEST_TORCH, ""),
    ],
    ids=["open_mpi_5-highest_torch-no_toolkit", "mpich-lowest_torch"],
)
def after_the_demo(request, tmp_path_factory):
    """With conda's MPI in front of the system's, and PyPI's torch, which is a CUDA build."""
    package, name, torch, mounts = request.param
    clone = Clone(tmp_path_factory.mktemp("machine"), mounts=mounts, torch=torch, mpi=package)
    return clone, name, torch, clone.demo()


def test_the_demo_under_another_mpi_with_a_cuda_torch(after_the_demo):
    clone, mpi, torch, output = after_the_demo
    assert f"for torch {torch}+cu" in output
    assert_horovod_trained(output, mpi)
    if clone.mounts == NO_TOOLKIT:
        assert "built without NCCL" in output and "there is no CUDA toolkit" in output


def test_no_cuda_turns_cuda_off(after_the_demo):
    clone = after_the_demo[0]
    clone.activated("hpc-train install-horovod --no_cuda")
    clone.activated("python -c 'import horovod.torch as hvd; assert not hvd.cuda_built()'")


def test_doctor_and_horovodrun_under_another_mpi(after_the_demo):
    clone, mpi, *_ = after_the_demo
    output = clone.activated("hpc-train doctor")
    assert mpi in output and "Horovod (MPI)" in output and "Horovod (Gloo)" in output
    for first in ("horovod", "mpi4py"):
        (clone.home / "rank.py").write_text(LIBRARIES_IN_USE.format(first=first, prefix=clone.mpi))
        clone.activated("horovodrun --mpi -np 2 python ../rank.py")
    refusal = clone.activated("hpc-train train --data_dir absent --ranks 2", status=2)
    assert refusal.count("Error") == 1


def test_training_and_exports_at_the_ends_of_the_torch_range(after_the_demo):
    clone, _, torch, _ = after_the_demo
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = next(r for r in map(Requirement, project["dependencies"]) if r.name == "torch")
    beyond = Version(HIGHEST_TORCH).minor + 1, Version(LOWEST_TORCH).minor - 1
    assert torch in declared.specifier
    assert not list(declared.specifier.filter(f"2.{minor}.0" for minor in beyond))
    clone.activated(
        "python -m pytest -q -m 'not slow' --basetemp ../tests tests/models tests/training "
        "tests/serving/test_export.py tests/distributed/test_collectives.py"
    )
