"""What Horovod is built against on this machine, and the build settings that follow."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import torch

from hpc_train.errors import InputError

MPI_REMEDY = (
    "Load your cluster's MPI module (`module avail mpi`), or install one: "
    "`sudo apt-get install libopenmpi-dev openmpi-bin`, `sudo dnf install openmpi-devel`, "
    "or without root `conda install -c conda-forge openmpi`."
)


@dataclass(frozen=True)
class Cuda:
    home: Path
    nccl_include: Path
    nccl_library: Path
    architectures: str


@dataclass(frozen=True)
class Toolchain:
    torch: str
    mpi: str | None
    cuda: Cuda | None
    cxx_standard: int

    @property
    def key(self) -> str:
        """Names the builds that can stand in for each other."""
        facts = (self, sysconfig.get_config_var("SOABI"), platform.libc_ver(), _vector_flags())
        # The letter keeps an all-digit hash from being normalised as a version number.
        return "b" + hashlib.sha256(repr(facts).encode()).hexdigest()[:11]

    def environment(self, scratch: Path) -> dict[str, str]:
        """The build's variables; the user's own HOROVOD_* and MAKEFLAGS settings are kept."""
        settings = {
            "HOROVOD_WITH_PYTORCH": "1",
            "HOROVOD_WITHOUT_TENSORFLOW": "1",
            "HOROVOD_WITHOUT_MXNET": "1",
            "HOROVOD_WITH_GLOO": "1",
            "HOROVOD_WITH_MPI" if self.mpi else "HOROVOD_WITHOUT_MPI": "1",
            "HOROVOD_LOCAL_VERSION": self.key,
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        }
        if self.cuda:
            # The NCCL wheel ships libnccl.so.2 alone, and the linker looks for libnccl.so.
            links = scratch / "nccl"
            links.mkdir()
            (links / "libnccl.so").symlink_to(self.cuda.nccl_library)
            settings |= {
                "CUDA_HOME": str(self.cuda.home),
                "HOROVOD_CUDA_HOME": str(self.cuda.home),
                "HOROVOD_GPU_OPERATIONS": "NCCL",
                "HOROVOD_NCCL_LINK": "SHARED",
                "HOROVOD_NCCL_INCLUDE": str(self.cuda.nccl_include),
                "HOROVOD_NCCL_LIB": str(links),
                "HOROVOD_BUILD_CUDA_CC_LIST": self.cuda.architectures,
            }
        environment = settings | dict(os.environ)
        # A calling make exports MAKEFLAGS without -j, which would build on one core.
        if "MAKELEVEL" in environment or not environment.get("MAKEFLAGS"):
            environment["MAKEFLAGS"] = f"-j{min(os.cpu_count() or 1, 8)}"
        environment["PATH"] = _search_path()
        return environment


def detect(*, with_mpi: bool, with_cuda: bool) -> Toolchain:
    mpi = mpi_version() if with_mpi else None
    if with_mpi and mpi is None:
        raise InputError(
            f"No MPI found: mpicxx and mpirun must be on PATH. {MPI_REMEDY} "
            "Or pass --no_mpi to build the Gloo controller alone."
        )
    header = (Path(torch.__file__).parent / "include/ATen/ATen.h").read_text()
    demanded = re.search(r"#error C\+\+(\d+)", header)
    return Toolchain(
        torch=str(torch.__version__),
        mpi=mpi,
        cuda=_cuda() if with_cuda and torch.version.cuda else None,
        cxx_standard=max(17, int(demanded[1])) if demanded else 17,
    )


def require_build_tools() -> None:
    tools = (os.environ.get("CXX", "c++").split()[0], "make", "cmake")
    if missing := [tool for tool in tools if not shutil.which(tool, path=_search_path())]:
        raise InputError(
            f"Building Horovod needs {', '.join(missing)}. Load your cluster's compiler and CMake "
            "modules, or run `sudo apt-get install g++ make cmake`; `pip install cmake` needs "
            "no root."
        )


def mpi_version() -> str | None:
    """The first line of `mpirun --version` and where it lives, if MPI can be compiled against."""
    mpirun = shutil.which("mpirun")
    if not mpirun or not shutil.which("mpicxx"):
        return None
    done = subprocess.run([mpirun, "--version"], capture_output=True, text=True, check=False)
    lines = [line for line in (done.stdout + done.stderr).splitlines() if re.search(r"\d", line)]
    return f"{' '.join(lines[0].split()) if lines else 'unknown'} in {Path(mpirun).parent}"


def _cuda() -> Cuda:
    skip = "or pass --no_cuda to reduce through host memory."
    nvcc = shutil.which("nvcc")
    named = os.environ.get("HOROVOD_CUDA_HOME") or os.environ.get("CUDA_HOME")
    # Resolve links: torch takes /usr/local for the toolkit when nvcc is linked into its bin.
    homes = [Path(named)] if named else [Path(nvcc).resolve().parents[1]] if nvcc else []
    home = next((h for h in [*homes, Path("/usr/local/cuda")] if _is_toolkit(h)), None)
    if home is None:
        raise InputError(
            f"torch is built for CUDA {torch.version.cuda}, but there is no toolkit to build "
            f"NCCL support with. Load that CUDA module or set CUDA_HOME, {skip}"
        )
    roots = [Path(os.environ[n]) for n in ("HOROVOD_NCCL_HOME", "NCCL_HOME") if n in os.environ]
    for root in [*roots, Path(torch.__file__).parents[1] / "nvidia/nccl", home, Path("/usr")]:
        libraries = sorted([*root.glob("lib*/libnccl.so*"), *root.glob("lib/*/libnccl.so*")])
        if libraries and (root / "include/nccl.h").exists():
            return Cuda(home, root / "include", libraries[0], _architectures())
    raise InputError(f"NCCL was not found. Set NCCL_HOME to its folder, {skip}")


def _is_toolkit(home: Path) -> bool:
    # The nvcc on PATH may be a wrapper script, far from any headers.
    return (home / "bin/nvcc").exists() and (home / "include/cuda_runtime.h").exists()


def _architectures() -> str:
    """This machine's GPUs or, on a login node that has none, all that torch supports."""
    if chosen := os.environ.get("HOROVOD_BUILD_CUDA_CC_LIST"):
        return chosen
    devices = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    found = {f"{major}{minor}" for major, minor in devices}
    supported = re.findall(r"sm_(\d+)", torch._C._cuda_getArchFlags() or "")
    return ",".join(sorted(found or set(supported)))


def _vector_flags() -> list[str]:
    """The instruction sets that Horovod's build takes from the host."""
    cpuinfo = Path("/proc/cpuinfo")
    words = set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()
    return sorted(words & {"avx", "f16c", "fma"})


def _search_path() -> str:
    # A CMake from pip lives beside the interpreter, also when the environment is not activated.
    return os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
