"""Creating NetCDF-4 files atomically, each with its format version."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import netCDF4
from numpy.typing import NDArray

from hpc_train.util.atomic import atomic_path
from hpc_train.util.version import FORMAT_VERSION

Attribute = str | int | float


@contextmanager
def new_netcdf(path: Path, attributes: Mapping[str, Attribute]) -> Iterator[netCDF4.Dataset]:
    with atomic_path(path) as temporary:
        file = netCDF4.Dataset(temporary, "w", format="NETCDF4")
        try:
            file.setncatts({**attributes, "format_version": FORMAT_VERSION})
            yield file
            file.close()
        except RuntimeError as error:
            if not str(error).startswith("NetCDF"):
                raise
            raise OSError(f"{error} (is the disk or the quota full?)") from error
        finally:
            with suppress(RuntimeError):
                if file.isopen():
                    file.close()


def add_variable(
    file: netCDF4.Dataset, name: str, axes: tuple[str, ...], values: NDArray[Any], **attributes: str
) -> None:
    """Write `values`, creating the dimensions among `axes` that the file lacks."""
    for dimension, size in zip(axes, values.shape, strict=True):
        if dimension not in file.dimensions:
            file.createDimension(dimension, size)
    kind = str if values.dtype == object else values.dtype
    variable = file.createVariable(name, kind, axes)
    variable.setncatts(attributes)
    variable[...] = values
