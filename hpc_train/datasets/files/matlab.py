"""MATLAB's default format, v5 to v7, which is not HDF5.

Its arrays are presented as version 7.3 stores them: with their axes reversed, and with a
structure's fields as the variables of a group.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from hpc_train.datasets.files.base import Fault, File
from hpc_train.datasets.files.unpacking import SMALL_SLAB, Block, ChunkedVariable, Identity
from hpc_train.geometry.grids import Array

SIGNATURE = b"MATLAB 5.0"
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = {"double": "f8", "single": "f4", "logical": "u1"} | {name: name for name in _INTEGERS}

# By a variable's path: its shape as MATLAB shows it, and its type.
_Listing = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]


class MatlabFile(File):
    def __init__(self, path: Path) -> None:
        identity = Identity.of(path, path.stat())
        self._variables = {name: _MatlabArray(identity, name) for name in _listing(identity)}


class _MatlabArray(ChunkedVariable):
    def __init__(self, identity: Identity, name: str) -> None:
        shape, self.dtype = _listing(identity)[name]
        self.identity, self.name, self.shape = identity, name, shape[::-1]
        self._small: Array | None = None

    def attribute(self, name: str) -> Any:
        return self.dtype.name if name == "MATLAB_class" else None

    def axis_names(self) -> tuple[str, ...]:
        return ("",) * len(self.shape)

    def chunk_shape(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        return self.shape  # It can only be read whole.

    def block(self, block: Block) -> Array:
        if (values := self._small) is None:
            values = _arrays(self.identity.path, self.name.partition("/")[0])[self.name]
            if values.dtype.kind not in "fiub":
                raise Fault(f"{self.name} does not hold real numbers")
            if values.shape[::-1] != self.shape:
                raise Fault(f"{self.name} has changed since the file was opened")
            values = values.astype(self.dtype, copy=False).T
        if values.nbytes <= SMALL_SLAB:
            self._small = values
        elif values[block].size == values.size:
            return values
        return values[block].copy()


@lru_cache(maxsize=1024)  # A structure must be read whole to list its fields.
def _listing(identity: Identity) -> _Listing:
    listing: _Listing = {}
    with _scipy() as matlab:
        entries = matlab.whosmat(identity.path)
    for name, shape, kind in entries:
        if kind == "struct":
            for path, values in _arrays(identity.path, name).items():
                # MATLAB saves whole doubles as integers, so only `single` is sure to be float32.
                stored = "f4" if values.dtype == np.float32 else "f8"
                if values.dtype.kind in "fiub":
                    listing[path] = values.shape, np.dtype(stored)
        elif kind in _TYPES:
            listing[name] = shape, np.dtype(_TYPES[kind])
    return listing


def _arrays(path: Path, name: str) -> dict[str, Array]:
    with _scipy() as matlab:
        return dict(_members(name, matlab.loadmat(path, variable_names=[name])[name]))


def _members(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """An array, or those within a single structure."""
    if isinstance(value, np.ndarray) and not value.dtype.names:
        yield name, value
    elif isinstance(value, np.ndarray) and value.size == 1:
        for field in value.dtype.names or ():
            yield from _members(f"{name}/{field}", value.flat[0][field])


@contextmanager
def _scipy() -> Iterator[ModuleType]:
    """SciPy's reader, with its many kinds of error for a damaged file turned into one."""
    from scipy.io import matlab

    try:
        yield matlab
    except (matlab.MatReadError, ValueError, TypeError, IndexError, zlib.error) as error:
        raise OSError(str(error)) from None
