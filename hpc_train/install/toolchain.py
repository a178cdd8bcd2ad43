"""What Horovod is built against on this machine, and the build settings that follow."""

import hashlib
import os
import platform
import shlex
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import torch

from hpc_train.distributed.console import say
from hpc_train.install import build_tools
from hpc_train.install.build_tools import MissingToolError, Mpi
from hpc_train.install.cuda import Cuda, NoCudaError, find_cuda
from hpc_train.install.source import Edit, source_edits
from hpc_train.util.errors import InputError


@dataclass(frozen=True)
class Toolchain:
    torch: str
    compiler: str
    mpi: Mpi | None
    cuda: Cuda | None
    cxx_standard: int

    @property
    def key(self) -> str:
        """The cache key of a build. Builds with the same key are interchangeable."""
        cpuinfo = Path("/proc/cpuinfo")
        words = cpuinfo.read_text().split() if cpuinfo.exists() else []
        vector_flags = sorted({"avx", "f16c", "fma"} & set(words))  # The build takes the host's.
        machine = (sysconfig.get_config_var("SOABI"), platform.libc_ver(), vector_flags)
        facts = (self.torch, self.compiler, str(self.mpi), self.cuda, self.edits(), *machine)
        # The letter keeps an all-digit hash from being normalised as a version number.
        return "b" + hashlib.sha256(repr(facts).encode()).hexdigest()[:11]

    def edits(self) -> list[Edit]:
        for_cmake = []
        if self.mpi:  # Left to search by itself, CMake can find another MPI than the checked one.
            for_cmake = [
                f"-DMPI_C_COMPILER={self.mpi.c_wrapper}",
                f"-DMPI_CXX_COMPILER={self.mpi.cxx_wrapper}",
                "-DMPI_CXX_SKIP_MPICXX=ON",  # Horovod does not use MPI's old C++ classes.
            ]
        return source_edits(self.cxx_standard, for_cmake, with_cuda=bool(self.cuda))

    def environment(self, scratch: Path) -> dict[str, str]:
        """The build's variables; the user's own HOROVOD_* and MAKEFLAGS settings are kept."""
        defaults = {
            "HOROVOD_WITH_PYTORCH": "1",
            "HOROVOD_WITHOUT_TENSORFLOW": "1",
            "HOROVOD_WITHOUT_MXNET": "1",
            "HOROVOD_WITH_GLOO": "1",
            "HOROVOD_WITH_MPI" if self.mpi else "HOROVOD_WITHOUT_MPI": "1",
            "HOROVOD_LOCAL_VERSION": self.key,
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        }
        environment = defaults | dict(os.environ) | build_tools.compiler_variables()
        if self.cuda:
            # The NCCL wheel ships libnccl.so.2 alone, and the linker looks for libnccl.so.
            links = scratch / "nccl"
            links.mkdir()
            (links / "libnccl.so").symlink_to(self.cuda.nccl_library)
            nccl = {
                "HOROVOD_GPU_OPERATIONS": "NCCL",
                "HOROVOD_NCCL_LINK": "SHARED",
                "HOROVOD_NCCL_INCLUDE": str(self.cuda.nccl_include),
                "HOROVOD_NCCL_LIB": str(links),
            }
            checked = {
                "CUDA_HOME": str(self.cuda.home),
                "HOROVOD_CUDA_HOME": str(self.cuda.home),
                "HOROVOD_BUILD_CUDA_CC_LIST": self.cuda.architectures,
            }
            environment = nccl | environment | checked
        elif not torch.version.hip:
            # Each of these, which a site's module may set, would turn CUDA on again.
            unwanted = ("HOROVOD_GPU", "HOROVOD_CUDA")
            environment = {k: v for k, v in environment.items() if not k.startswith(unwanted)}
            environment["HOROVOD_WITHOUT_NVTX"] = "1"
        # A calling make exports MAKEFLAGS without -j, which would build on one core.
        if "MAKELEVEL" in environment or not environment.get("MAKEFLAGS"):
            environment["MAKEFLAGS"] = f"-j{min(os.cpu_count() or 1, 8)}"
        return environment


def detect(*, with_mpi: bool, with_cuda: bool) -> Toolchain:
    build_tools.require_compiler()
    try:
        mpi = build_tools.find_mpi() if with_mpi else None
    except MissingToolError as error:
        raise InputError(f"{error} Or pass --no_mpi to build the Gloo controller alone.") from None
    compiler = shlex.split(build_tools.compiler_variables()["CXX"])
    return Toolchain(
        torch=str(torch.__version__),
        compiler=build_tools.output_of([*compiler, "--version"]).partition("\n")[0],
        mpi=mpi,
        cuda=_cuda_if_possible() if with_cuda and torch.version.cuda else None,
        cxx_standard=build_tools.cxx_standard(),
    )


def _cuda_if_possible() -> Cuda | None:
    """A missing toolkit is no error by itself, since PyPI's torch has CUDA even on a laptop."""
    try:
        return find_cuda()
    except NoCudaError as error:
        if os.environ.get("HOROVOD_GPU_OPERATIONS") or os.environ.get("HOROVOD_CUDA_HOME"):
            raise InputError(f"{error} Or pass --no_cuda to reduce through host memory.") from None
        say(
            "Horovod is built without NCCL, so gradients on a GPU would travel through host "
            f"memory. That does not matter on CPUs.\nThe cause: {error} Then run "
            "`hpc-train install-horovod` again."
        )
        return None
