"""Reading the user's own obstacles from masks and signed distances."""

import hashlib
import io
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from hpc_train import lbm
from hpc_train.data.distance import signed_distance
from hpc_train.data.grids import Array, axis_names, join_patches
from hpc_train.data.layout import grid_text
from hpc_train.errors import InputError
from hpc_train.lbm.sampled import centred_axes

SUFFIXES = (".npy", ".h5", ".hdf5", ".nc")
MAX_BYTES = 2**30
MAX_CELLS = 2**24
MIN_SIDE = 8
# Obstacles keep this far from the domain's edge, so that the solver's coarsest grid is clear too.
MARGIN = 0.1
_FIELD = re.compile(r"(sdf|mask)(?:_lv(\d+))?", re.IGNORECASE)


@dataclass(frozen=True)
class GeometryFile:
    geometry: lbm.SampledGeometry
    sha256: str
    inverted: bool
    """Whether the file marks its fluid as a solid is usually marked."""


def list_geometries(source: Path) -> list[Path]:
    """The file itself, or a folder's files by name."""
    try:
        if not source.is_dir():
            source.stat()
            return [source]
        entries = sorted(path for path in source.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"--geometry {source}: {error.strerror}.") from None
    if files := [path for path in entries if path.suffix.lower() in SUFFIXES]:
        return files
    raise InputError(
        f"--geometry {source} holds no {', '.join(SUFFIXES)} file. Name the folder that has the "
        "files directly in it."
    )


def read_geometry(path: Path, dim: int, cells: int) -> GeometryFile:
    """Refuses obstacles that a grid of `cells` a side cannot hold or show."""
    try:
        if path.suffix.lower() not in SUFFIXES:
            raise ValueError(f"a geometry's name must end in {', '.join(SUFFIXES)}")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 1 GiB; save the mask or the distance alone")
        # From memory, since HDF5's locks fail on Lustre and NFS.
        content = path.read_bytes()
        values, axes = (_from_npy if path.suffix.lower() == ".npy" else _from_netcdf)(content, dim)
        sdf, inverted = _as_distance(values, axes)
        geometry = lbm.SampledGeometry(sdf, axes)
        _check_place(geometry, cells)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path}: {str(error).rstrip('.')}.") from None
    return GeometryFile(geometry, hashlib.sha256(content).hexdigest(), inverted)


def _from_npy(content: bytes, dim: int) -> tuple[Array, list[Array]]:
    try:
        values = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False).squeeze()
    except (ValueError, EOFError, MemoryError):
        raise ValueError("it is not a whole array of numbers; save it with numpy.save") from None
    _check_array(values.shape, values.dtype, dim)
    return values, centred_axes(values.shape)


def _from_netcdf(content: bytes, dim: int) -> tuple[Array, list[Array]]:
    try:
        with netCDF4.Dataset("geometry", memory=content) as file:
            return _best_field(file.variables, dim)
    except (OSError, RuntimeError):
        raise ValueError("it is not a whole HDF5 or NetCDF file; copy or save it again") from None


def _best_field(variables: dict[str, Any], dim: int) -> tuple[Array, list[Array]]:
    """A distance before a mask, and the finest level of a patched shot."""
    found = [match for name in variables if (match := _FIELD.fullmatch(name))]
    if not found:
        raise ValueError(
            f"it has no variable SDF or mask, only {', '.join(variables) or 'groups'}; rename one"
        )
    best = max(found, key=lambda match: (match[1].lower() == "sdf", int(match[2] or 0)))
    variable = variables[best[0]]
    if best[2] is not None and variable.ndim in (4, 6):
        half = variable.ndim // 2
        grid = tuple(np.multiply(variable.shape[:half], variable.shape[half:]).tolist())
        _check_array(grid, variable.dtype, dim)
        return join_patches(_filled(variable)), centred_axes(grid)

    kept = [axis for axis in variable.get_dims() if axis.size != 1]
    _check_array(tuple(axis.size for axis in kept), variable.dtype, dim)
    values, names = _filled(variable).squeeze(), axis_names(dim)
    stored = [axis.name.lower() for axis in kept]
    if sorted(stored) == sorted(names):
        values = values.transpose([stored.index(name) for name in names])
    elif {"t", "time"} & set(stored):
        raise ValueError(f"{best[0]} has several times; keep one")
    lower = {name.lower(): item for name, item in variables.items() if item.ndim == 1}
    if not all(name in lower for name in names):
        return values, centred_axes(values.shape)
    axes = []
    for axis, name in enumerate(names):
        if lower[name].size != values.shape[axis]:
            raise ValueError(
                f"{name} does not fit {best[0]}, which must be on ({', '.join(names)})"
            )
        along = _filled(lower[name])
        if along[0] > along[-1]:
            along, values = along[::-1], np.flip(values, axis)
        steps = np.diff(along)
        if not np.ptp(steps) < 0.01 * steps.mean():
            raise ValueError(f"{name} is not evenly spaced; resample the file on a uniform grid")
        axes.append(along)
    return values, axes


def _filled(variable: Any) -> Array:
    # A mask of bytes may well use 255, which NetCDF takes for an unwritten cell.
    variable.set_auto_mask(variable.dtype.itemsize > 1)
    return np.asarray(np.ma.filled(variable[...].astype(np.float64), np.nan))


def _check_array(shape: tuple[int, ...], kind: Any, dim: int) -> None:
    if np.dtype(kind).kind not in "fiub":
        raise ValueError("it does not hold real numbers")
    if len(shape) != dim:
        remedy = f"; pass --dim {len(shape)}" if len(shape) in (2, 3) else ""
        raise ValueError(
            f"its array has the shape {shape}, but one {dim}-D geometry is on "
            f"({', '.join(axis_names(dim))}){remedy}"
        )
    if min(shape) < MIN_SIDE or math.prod(shape) > MAX_CELLS:
        raise ValueError(
            f"it has {grid_text(shape)} cells; use at least {MIN_SIDE} a side and at most "
            f"{MAX_CELLS:,} in all"
        )


def _as_distance(values: Array, axes: list[Array]) -> tuple[Array, bool]:
    """Obstacles stand free, so the array's border tells which side is the fluid."""
    values = values.astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("it has NaN or unwritten cells; give every cell a value, in solids too")
    low, high = values.min(), values.max()
    is_mask = ((values == low) | (values == high)).all()
    solid = values == high if is_mask and low >= 0 else values <= 0
    if solid.all() or not solid.any():
        raise ValueError(
            "it shows no obstacle; a mask has two values, and a distance is negative in solids"
        )
    border = np.concatenate([solid.take([0, -1], axis).ravel() for axis in range(solid.ndim)])
    if border.any() and not border.all():
        raise ValueError(
            "a solid touches the array's border; leave fluid all round the obstacles, since the "
            "domain has no outer walls"
        )
    inverted = bool(border.all())
    # A distance that stops at zero does not say where between two cells the wall is.
    if is_mask or not low < 0 < high:
        return signed_distance(solid ^ inverted, [np.diff(axis).mean() for axis in axes]), inverted
    return -values if inverted else values, inverted


def _check_place(geometry: lbm.SampledGeometry, cells: int) -> None:
    low, high = lbm.DOMAIN
    step = (high - low) / cells
    remedy = (
        "; move or scale the obstacles, or the file's coordinates, to suit the domain "
        f"[{low:g}, {high:g}]"
    )
    margin = max(step, MARGIN)
    if geometry.wall.min() < low + margin or geometry.wall.max() > high - margin:
        raise ValueError(
            f"its obstacles reach from {geometry.wall.min():.3g} to {geometry.wall.max():.3g}, "
            f"which is not {margin:.2g} clear of the domain's edge{remedy}"
        )
    near = [
        low + step * (np.arange((along.min() - low) // step, (along.max() - low) // step + 1) + 0.5)
        for along in geometry.wall.T
    ]
    if (geometry.signed_distance(*np.meshgrid(*near[::-1], sparse=True)) > 0).all():
        raise ValueError(f"its obstacles cover none of {cells} cells a side{remedy}")
