"""Finding the CUDA toolkit and the NCCL that fit this torch."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch

from hpc_train.install import build_tools
from hpc_train.util.errors import InputError

_USUAL_FOLDER = Path("/usr/local")


@dataclass(frozen=True)
class Cuda:
    home: Path
    version: str
    nccl_include: Path
    nccl_library: Path
    architectures: str


class NoCudaError(InputError):
    """Horovod cannot be built with NCCL here. The message has the cause and the remedy."""


def find_cuda() -> Cuda:
    home, version = _toolkit(str(torch.version.cuda))
    nvcc = str(home / "bin/nvcc")
    try:
        host_compiler = shlex.split(build_tools.compiler_variables()["CXX"])[0]
        build_tools.compile_and_run([nvcc, "-ccbin", host_compiler], "int main() {}\n", ".cu")
        accepted = re.findall(r"compute_(\d+)\b", build_tools.output_of([nvcc, "--list-gpu-arch"]))
    except build_tools.ProgramError as error:
        raise NoCudaError(
            f"{nvcc} cannot build a program ({error}). "
            f"Load a compiler that CUDA {version} supports."
        ) from None
    architectures = ",".join(map(str, _architectures(set(map(int, accepted)), version)))
    roots = [Path(os.environ[n]) for n in ("HOROVOD_NCCL_HOME", "NCCL_HOME") if n in os.environ]
    for root in [*roots, Path(torch.__file__).parents[1] / "nvidia/nccl", home, Path("/usr")]:
        libraries = sorted([*root.glob("lib*/libnccl.so*"), *root.glob("lib/*/libnccl.so*")])
        if libraries and (root / "include/nccl.h").exists():
            return Cuda(home, version, root / "include", libraries[0], architectures)
    raise NoCudaError("NCCL was not found. Set NCCL_HOME to its folder.")


def _toolkit(wanted: str) -> tuple[Path, str]:
    """The folder and version of a toolkit. As in torch, only the major version must match."""
    major = wanted.partition(".")[0]
    # Resolve links: torch takes /usr/local for the toolkit when nvcc is linked into its bin.
    homes = [Path(nvcc).resolve().parents[1]] if (nvcc := shutil.which("nvcc")) else []
    homes += [_USUAL_FOLDER / f"cuda-{wanted}", _USUAL_FOLDER / "cuda"]
    if named := os.environ.get("HOROVOD_CUDA_HOME") or os.environ.get("CUDA_HOME"):
        homes = [Path(named)]
    found = {home: version for home in homes if (version := _version(home))}
    for home, version in found.items():
        if version.partition(".")[0] == major:
            return home, version
    others = " and ".join(f"{home} holds CUDA {version}" for home, version in found.items())
    raise NoCudaError(
        f"torch is built for CUDA {wanted}, but {others or 'there is no CUDA toolkit'}. "
        f"Load a CUDA {major} module, or set CUDA_HOME to such a toolkit."
    )


def _version(home: Path) -> str | None:
    # The nvcc on PATH may be a wrapper script, far from any headers.
    if not (home / "include/cuda_runtime.h").exists():
        return None
    try:
        banner = build_tools.output_of([str(home / "bin/nvcc"), "--version"])
    except build_tools.ProgramError:
        return None
    release = re.search(r"release (\d+\.\d+)", banner)
    return release[1] if release else None


def _architectures(accepted: set[int], version: str) -> list[int]:
    """The architectures of this machine's GPUs or, without a GPU, all that torch supports."""
    offer = f"CUDA {version} compiles for {', '.join(map(str, sorted(accepted)))}"
    if listed := os.environ.get("HOROVOD_BUILD_CUDA_CC_LIST"):
        chosen = {word.strip() for word in listed.split(",")}
        if not chosen <= set(map(str, accepted)):
            raise InputError(f"HOROVOD_BUILD_CUDA_CC_LIST is {listed}, but {offer}.")
        return sorted(map(int, chosen))
    devices = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    if present := {10 * major + minor for major, minor in devices}:
        if min(present) < min(accepted):
            raise NoCudaError(
                f"A GPU here has compute capability {min(present)}, but {offer}. Use a torch and "
                "a toolkit for an older CUDA."
            )
        # Horovod adds PTX for the highest one, which the driver compiles for any newer GPU.
        return sorted({max(a for a in accepted if a <= gpu) for gpu in present})
    # The public function answers only where a GPU is present, in older versions of torch.
    arch_flags = getattr(torch._C, "_cuda_getArchFlags", torch.cuda.get_arch_list)
    supported = re.findall(r"sm_(\d+)", str(arch_flags()))
    return sorted(accepted & set(map(int, supported)) or accepted)
