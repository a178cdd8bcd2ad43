"""Writing a new data set, and its shots as NetCDF-4 in the patched or the plain layout."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.geometry.grids import Array, Fields, axis_names, coarsen, split_patches
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute, add_variable, new_netcdf


def write_patched(
    path: Path,
    sdf: Array,
    fields: Fields,
    *,
    levels: int,
    domain: tuple[float, float],
    number: int,
    attributes: Mapping[str, Attribute],
    parameters: Mapping[str, float] | None = None,
) -> None:
    """Store the finest level as given, and each coarser one as its block means."""
    axes = axis_names(sdf.ndim)
    values = list(fields.values())
    with new_netcdf(path, attributes) as file:
        add_variable(file, "m", (), np.array(number))
        for name, value in (parameters or {}).items():
            add_variable(file, name, (), np.array(value, np.float32))
        for level in reversed(range(levels)):
            patch_axes = tuple(f"patch_{axis}_lv{level}" for axis in axes)
            dimensions = (*patch_axes, *(f"{axis}_lv{level}" for axis in axes))
            for name, field in zip((SDF, *fields), (sdf, *values), strict=True):
                patches = split_patches(field.astype(np.float32), 2**level)
                add_variable(file, f"{name}_lv{level}", dimensions, patches)
            starts = np.linspace(*domain, 2**level, endpoint=False, dtype=np.float32)
            corners = np.meshgrid(*[starts] * len(axes), indexing="ij")
            for axis, corner in zip(axes, corners, strict=True):
                add_variable(file, f"{axis}_starts_lv{level}", patch_axes, corner)
            values, sdf = coarsen(values, sdf)


def write_plain(
    path: Path, fields: Fields, coordinates: Fields, attributes: Mapping[str, Attribute]
) -> None:
    """`coordinates` are in axis order. A field without axes is a parameter of the shot.

    A field is stored as float32 unless it is given as float64.
    """
    with new_netcdf(path, attributes) as file:
        for axis, positions in coordinates.items():
            add_variable(file, axis, (axis,), positions)
        for name, field in fields.items():
            stored = field if field.dtype == np.float64 else field.astype(np.float32)
            add_variable(file, name, tuple(coordinates)[: field.ndim], stored)


@contextmanager
def new_set(destination: Path) -> Iterator[Path]:
    """A hidden folder to fill, which becomes `destination` only if the block raises nothing."""
    destination = destination.resolve()
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination} exists already. Choose a new or an empty folder.")
    staging = destination.with_name(f".{destination.name}.{secrets.token_hex(4)}.partial")
    try:
        make_folder(staging)
        yield staging
        os.replace(staging, destination)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
