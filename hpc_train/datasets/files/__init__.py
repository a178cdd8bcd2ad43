"""The variables of an HDF5, NetCDF or MATLAB file, behind one interface."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpc_train.datasets.files.base import Fault, File, Variable
from hpc_train.datasets.files.classic import ClassicFile
from hpc_train.datasets.files.hdf5 import Hdf5File
from hpc_train.datasets.files.matlab import SIGNATURE, MatlabFile
from hpc_train.util.atomic import check_format
from hpc_train.util.errors import InputError

__all__ = ["Fault", "File", "Variable", "blaming", "open_file"]


def open_file(path: Path) -> File:
    """Call this inside `blaming`."""
    file: File
    try:
        file = Hdf5File(path)
    except OSError:
        if (start := _start(path)).startswith(b"CDF"):
            file = ClassicFile(path)
        elif start.startswith(SIGNATURE):
            file = MatlabFile(path)
        else:
            raise
    try:
        if (version := file.attribute("format_version")) is not None:
            check_format(version, path)
    except InputError:
        file.close()
        raise
    return file


@contextmanager
def blaming(path: Path, where: str = "") -> Iterator[None]:
    """Turn what goes wrong with a file into a refusal that names it."""
    try:
        yield
    except Fault as fault:
        text = str(fault) if str(fault).endswith((".", "?")) else f"{fault}."
        raise InputError(f"{path}{where}: {text}") from None
    except (OSError, KeyError, RuntimeError, UnicodeError) as error:  # All mean a damaged file.
        raise InputError(f"{path}{where} cannot be read: {_why(path, error)}.") from None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(40)


def _why(path: Path, error: Exception) -> str:
    try:
        start = _start(path)
    except OSError as cause:
        if path.is_symlink() and not path.exists():
            return f"it is a link to {path.readlink()}, which does not exist"
        return str(cause.strerror)
    if not start:
        return "it is empty"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    if start.startswith(b"CDF") or re.search("truncated|could not read bytes", str(error)):
        return "it is truncated; copy it again"
    if "signature not found" in str(error) and path.suffix.lower() == ".mat":
        return "it is in none of MATLAB's formats from v5 on; save it with -v7"
    if "signature not found" in str(error):
        return "it is not an HDF5 or NetCDF file"
    if "plugin" in str(error) or "filter" in str(error):
        return f"it is damaged, or compressed with a filter that h5py lacks ({error})"
    return f"it is damaged ({str(error).strip(chr(39))})"
