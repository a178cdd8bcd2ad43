"""Reading the user's own obstacles from masks and signed distances."""

import hashlib
import io
import math
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train import lbm
from hpc_train.data.distance import signed_distance
from hpc_train.data.files import blaming
from hpc_train.data.grids import Array, axis_names
from hpc_train.data.layout import SDF, grid_text
from hpc_train.data.shot_file import MIN_SIDE, Shot, ShotFile
from hpc_train.data.solids import MASK_NAMES
from hpc_train.errors import InputError
from hpc_train.lbm.sampled import centred_axes

SUFFIXES = (".npy", ".h5", ".hdf5", ".nc")
MAX_BYTES = 2**30
MAX_CELLS = 2**24
# Obstacles keep this far from the domain's edge, so that the solver's coarsest grid is clear too.
MARGIN = 0.1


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
        content = path.read_bytes()
        values, axes = (
            _from_npy(content, dim) if path.suffix.lower() == ".npy" else _from_shot(path, dim)
        )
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


def _from_shot(path: Path, dim: int) -> tuple[Array, list[Array]]:
    """A distance before a mask, and the finest level of a patched shot."""
    with blaming(path), closing(ShotFile(path)) as file:
        levels = max(map(file.levels, (SDF, *MASK_NAMES)))
        variable = file.walls(levels - 1 if levels else None, or_mask=True)
        if variable is None:
            others = ", ".join(file.field_names()) or "others"
            raise ValueError(f"it has no variable SDF or mask, only {others}; rename one")
        if not levels:
            _check_array(tuple(n for n in variable.shape if n != 1), variable.dtype, dim)
        grid = file.grid(variable, dim, patched=bool(levels))
        _check_array(grid, variable.dtype, dim)
        values = file.read(variable, grid, Shot(path, path.stem), patched=bool(levels))
        found = file.arrangement(variable, dim, patched=bool(levels))
    if found.origin is None or found.spacing is None:
        return values, centred_axes(grid)
    lines = zip(found.origin, found.spacing, grid, strict=True)
    return values, [low + step * np.arange(cells) for low, step, cells in lines]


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
