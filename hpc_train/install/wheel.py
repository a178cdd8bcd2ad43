"""Building Horovod's wheel, keeping it in a cache, and installing it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from importlib import metadata, util
from pathlib import Path

from hpc_train.distributed.console import format_duration, progress, say
from hpc_train.install import source
from hpc_train.install.build_tools import require_cmake
from hpc_train.install.toolchain import Toolchain
from hpc_train.util.atomic import make_folder, write_atomic
from hpc_train.util.errors import RunError


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hpc_train"


def cached(toolchain: Toolchain) -> Path | None:
    return next(cache_folder().glob(f"horovod-{source.VERSION}+{toolchain.key}-*.whl"), None)


def installed_version() -> str | None:
    try:
        return metadata.version("horovod")
    except metadata.PackageNotFoundError:
        return None


def build(archive: Path | None, toolchain: Toolchain) -> Path:
    """Compile the archive, which is fetched if it is None. Return the wheel's path in the cache."""
    require_cmake()
    make_folder(cache_folder())
    archive = archive or source.fetch(cache_folder())
    say("Building it, once. That takes a few minutes.")
    log, began = cache_folder() / f"build-{toolchain.key}.log", time.monotonic()
    with tempfile.TemporaryDirectory(prefix="horovod-") as scratch, log.open("w") as record:
        root = source.unpack(archive, Path(scratch), toolchain.edits())
        # The build back end is called directly: pip would hide the progress, and would reuse
        # its own cached wheel for another torch or MPI.
        script = "from setuptools import build_meta; build_meta.build_wheel('dist')"
        with (
            subprocess.Popen(
                [sys.executable, "-u", "-c", script],
                cwd=root,
                env=toolchain.environment(Path(scratch)),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as compiler,
            progress("Compiling Horovod") as show,
        ):
            for line in compiler.stdout or ():
                print(line, end="", file=record, flush=True)
                if percent := re.match(r"\[ *(\d+)%\]", line):
                    show(int(percent[1]) / 100, format_duration(time.monotonic() - began))
        if compiler.returncode:
            # CMake gives its reason on the line after the error.
            errors = re.findall(r"(?m)^CMake Error.*\n.*|^.*\berror: .*", log.read_text())
            first = "".join(f"\n  {line[:300]}" for line in errors[:5])
            raise RunError(f"Horovod's build failed; the whole log is {log}.{first}")
        built = next(root.glob("dist/*.whl"))
        write_atomic(cache_folder() / built.name, built.read_bytes())
    return cache_folder() / built.name


def install(wheel: Path) -> None:
    flags = ["install", "--no-index", "--no-deps", "--force-reinstall", str(wheel)]
    if util.find_spec("pip"):
        command = [sys.executable, "-m", "pip", *flags]
    elif shutil.which("uv"):
        command = ["uv", "pip", *flags, "--python", sys.executable]
    else:
        raise RunError(f"This environment has no pip. Install {wheel} with your package manager.")
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RunError(f"Cannot install {wheel}:\n{done.stderr.strip()}")
