"""The tools that Horovod's build needs, each checked by compiling and running a small program.

Finding a command proves little: a distribution can ship `mpicxx` without `mpi.h`. Run as a module,
this prints the first tool that does not work, for slurm/install-build-tools.sh to install.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import util
from pathlib import Path
from typing import Literal

from hpc_train.util.errors import InputError

Tool = Literal["compiler", "python-headers", "mpi", "cmake"]

REMEDIES: dict[Tool, str] = {
    "compiler": "Load a recent compiler's module (`module avail gcc`), or install one: "
    "`sudo apt-get install g++`, or without root `conda install -c conda-forge cxx-compiler`.",
    "python-headers": "Install them with `sudo apt-get install python3-dev`, or use a Python "
    "from a module or from conda, which has them.",
    "mpi": "Load your cluster's MPI module (`module avail mpi`), or install one: "
    "`sudo apt-get install libopenmpi-dev openmpi-bin`, `sudo dnf install openmpi-devel`, "
    "or without root `conda install -c conda-forge openmpi`.",
    "cmake": "Load your cluster's CMake module, or run `sudo apt-get install make cmake`; "
    "`pip install cmake` needs no root.",
}

_COMPILER_PROGRAM = """
#include <string>
#if __has_include(<c10/util/C++17.h>)
#include <c10/util/C++17.h>  // torch refuses old compilers here.
#endif
int main() { return std::string().size(); }
"""
_PYTHON_PROGRAM = "#include <Python.h>\nint main() {}\n"
# The standard allows this call before MPI_Init, so the program needs no launcher.
_MPI_PROGRAM = r"""
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
int main() {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    Dl_info library;
    MPI_Get_library_version(version, &length);
    bool is_shared = dladdr(dlsym(RTLD_NEXT, "MPI_Get_library_version"), &library);
    printf("%s\n%s\n", is_shared ? library.dli_fname : "", version);
}
"""


class MissingToolError(InputError):
    def __init__(self, tool: Tool, fault: str) -> None:
        super().__init__(f"{fault} {REMEDIES[tool]}")
        self.tool, self.fault = tool, fault


class ProgramError(Exception):
    """A compiler or its program failed. The message is the most informative line of its output."""


@dataclass(frozen=True)
class Mpi:
    version: str
    library: Path | None  # The shared library that its programs load, if it has one.
    c_wrapper: str
    cxx_wrapper: str

    def __str__(self) -> str:
        return f"{self.version} in {(self.library or Path(self.cxx_wrapper)).parent}"


def compiler_variables() -> dict[str, str]:
    """The variables that make the build and MPI's wrappers use one and the same compiler."""
    cxx = "CC" if _is_cray() else "c++"
    variables = {"CC": os.environ.get("CC") or "cc", "CXX": os.environ.get("CXX") or cxx}
    # conda's wrappers would call conda's own compiler, which need not be installed.
    for name, compiler in list(variables.items()):
        if not Path(compiler).name.startswith("mpi"):  # A wrapper must not call itself.
            for family in ("OMPI", "MPICH", "I_MPI"):
                variables[f"{family}_{name}"] = os.environ.get(f"{family}_{name}") or compiler
    # A CMake from pip lives beside the interpreter, also when the environment is not activated.
    folders = [os.environ.get("PATH", ""), str(Path(sys.executable).parent)]
    return variables | {"PATH": os.pathsep.join(folders)}


def cxx_standard() -> int:
    """The C++ standard that torch's headers need, such as 17."""
    demanded = re.search(r"#error C\+\+(\d+)", (_torch_headers() / "ATen/ATen.h").read_text())
    return max(17, int(demanded[1])) if demanded else 17


def require_compiler() -> None:
    """Check for a C++ compiler that suits torch, and for Python's headers."""
    compiler, standard = compiler_variables()["CXX"], cxx_standard()
    command = [*shlex.split(compiler), f"-std=c++{standard}"]
    fault = f"`{compiler}` cannot build a C++{standard} program for this torch"
    _try_tool("compiler", [*command, f"-I{_torch_headers()}"], _COMPILER_PROGRAM, fault)
    command.append(f"-I{sysconfig.get_path('include')}")
    _try_tool("python-headers", command, _PYTHON_PROGRAM, "Python's headers are missing")


def require_cmake() -> None:
    path = compiler_variables()["PATH"]
    if missing := [name for name in ("make", "cmake") if not shutil.which(name, path=path)]:
        raise MissingToolError("cmake", f"Building Horovod needs {' and '.join(missing)}.")


def find_mpi() -> Mpi:
    c_wrapper, cxx_wrapper = _mpi_wrappers()
    command = [cxx_wrapper, "-ldl", *_run_paths(cxx_wrapper)]
    output = _try_tool("mpi", command, _MPI_PROGRAM, f"{cxx_wrapper} cannot build an MPI program")
    library, version, *_ = output.splitlines()
    version = " ".join(version.partition(", package")[0].replace("Version:", "").split())
    return Mpi(version, Path(library).resolve() if library else None, c_wrapper, cxx_wrapper)


def _try_tool(tool: Tool, compiler: Sequence[str], program: str, fault: str) -> str:
    try:
        return compile_and_run(compiler, program)
    except ProgramError as error:
        raise MissingToolError(tool, f"{fault} ({error}).") from None


def compile_and_run(compiler: Sequence[str], text: str, suffix: str = ".cc") -> str:
    """The output of the program `text`, or a ProgramError."""
    with tempfile.TemporaryDirectory(prefix="hpc_train-") as scratch:
        source, program = Path(scratch, f"probe{suffix}"), Path(scratch, "probe")
        source.write_text(text)
        output_of([*compiler, source.name, "-o", program.name], cwd=scratch)
        return output_of([str(program)])


def output_of(command: Sequence[str], cwd: str | None = None) -> str:
    """What a command prints, or a ProgramError."""
    environment: Mapping[str, str] = os.environ | compiler_variables() | {"LC_ALL": "C"}
    try:
        done = subprocess.run(
            command, cwd=cwd, env=environment, capture_output=True, errors="replace", timeout=300
        )
    except OSError as error:
        raise ProgramError(f"{command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise ProgramError(f"{command[0]} did not finish") from None
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if re.search(r"\w", line)]
        errors = [line for line in lines if "error" in line.lower()]
        raise ProgramError(next(iter(errors + lines), f"exit status {done.returncode}").strip())
    return done.stdout


def _mpi_wrappers() -> tuple[str, str]:
    """MPI's C and C++ compilers. Those beside `mpirun` come first, since they belong to it."""
    if _is_cray():
        return shutil.which("cc") or "cc", shutil.which("CC") or "CC"
    mpirun = shutil.which("mpirun")
    beside = shutil.which("mpicxx", path=Path(mpirun).parent) if mpirun else None
    if (mpicxx := beside or shutil.which("mpicxx")) is None:
        raise MissingToolError("mpi", "No MPI found: mpicxx is not on PATH.")
    return str(Path(mpicxx).with_name("mpicc")), mpicxx


def _is_cray() -> bool:
    """Cray's `cc` and `CC` link MPI themselves, and `srun` takes the place of `mpirun`."""
    return (
        "CRAYPE_VERSION" in os.environ and bool(shutil.which("CC")) and not shutil.which("mpirun")
    )


def _run_paths(wrapper: str) -> list[str]:
    """Flags that record MPI's folders in a program, as CMake records them in Horovod."""
    try:
        words = shlex.split(output_of([wrapper, "-show"]))
    except ProgramError:  # Cray's wrappers lack the flag, and their modules name the folders.
        return []
    return [f"-Wl,-rpath,{word[2:]}" for word in words if word.startswith("-L")]


def _torch_headers() -> Path:
    spec = util.find_spec("torch")  # Importing torch would take longer than all of the checks.
    if spec is None or spec.origin is None:
        raise InputError("torch is not installed. Run `pip install torch`.")
    return Path(spec.origin).parent / "include"


if __name__ == "__main__":
    try:
        require_compiler()
        if not {"--no_mpi", "--no-mpi"} & set(sys.argv):
            find_mpi()
        require_cmake()
    except MissingToolError as missing:
        print(missing.tool, missing.fault)
