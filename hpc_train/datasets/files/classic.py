"""Reading NetCDF-3, the classic format, which is not HDF5."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.files.base import File, first
from hpc_train.datasets.files.unpacking import Block, ChunkedVariable, Identity
from hpc_train.geometry.grids import Array


class ClassicFile(File):
    def __init__(self, path: Path) -> None:
        import netCDF4

        self._file = netCDF4.Dataset(path.absolute())
        self._file.set_auto_maskandscale(False)
        status = path.stat()
        if status.st_size < _least_size(self._file):  # The library would read the rest as zeros.
            self._file.close()
            raise OSError("truncated")
        identity, stored = Identity.of(path, status), self._file.variables
        self._variables = {name: _ClassicVariable(stored[name], identity) for name in stored}

    def attributes(self) -> dict[str, Any]:
        return dict(self._file.__dict__)

    def close(self) -> None:
        self._file.close()


class _ClassicVariable(ChunkedVariable):
    def __init__(self, variable: Any, identity: Identity) -> None:
        self._variable, self.identity = variable, identity
        self._attributes = variable.__dict__
        self.name, self.shape, self.dtype = variable.name, variable.shape, variable.dtype

    def attribute(self, name: str) -> Any:
        return first(self._attributes.get(name))

    def axis_names(self) -> tuple[str, ...]:
        return tuple(self._variable.dimensions)

    def block(self, block: Block) -> Array:
        return np.asarray(self._variable[block or ...])


def _least_size(file: Any) -> int:
    """The bytes that the header and the values take, by the format's specification."""
    count = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
    offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def sized(value: Any) -> int:
        size = len(value.rstrip("\0")) if isinstance(value, str) else np.asarray(value).nbytes
        return count + -(-size // 4) * 4

    def attributes(owner: Any) -> int:
        return 4 + count + sum(sized(k) + 4 + sized(v) for k, v in owner.__dict__.items())

    size = 4 + count + 2 * (4 + count) + attributes(file)
    size += sum(sized(name) + count for name in file.dimensions)
    for name, variable in file.variables.items():
        size += sized(name) + count * (variable.ndim + 2) + attributes(variable) + 4 + offset
        size += math.prod(variable.shape) * variable.dtype.itemsize
    return size
