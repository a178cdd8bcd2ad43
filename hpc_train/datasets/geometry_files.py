"""Reading the user's own obstacles from masks, signed distances, images and outlines."""

import hashlib
import io
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.files import Fault, blaming
from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import MASK_NAMES, Shot, ShotFile, check_grid
from hpc_train.datasets.walls import is_mask, sharpened
from hpc_train.geometry.canvas import Canvas, Pose, placed, solver_canvas
from hpc_train.geometry.domain import Obstacles
from hpc_train.geometry.grids import Array, axis_names, cell_positions, signed_distance
from hpc_train.geometry.image_files import read_image
from hpc_train.geometry.outline_files import MAX_BYTES as MAX_TEXT_BYTES
from hpc_train.geometry.outline_files import is_section, read_airfoil, read_polygons
from hpc_train.geometry.shapes import SampledGeometry
from hpc_train.util.errors import InputError
from hpc_train.util.tables.points import holds_points

SHOTS = (".h5", ".hdf5", ".nc")
IMAGES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
OUTLINES = (".csv", ".tsv", ".dat", ".txt")
SUFFIXES = (".npy", *SHOTS, *IMAGES, *OUTLINES)
MAX_BYTES = 2**30
MAX_CELLS = 2**24
# For obstacles that do not fit the grid, by their kind. `{}` is the extent of the domain.
_REMEDIES = {
    "array": "move or scale the obstacles to suit the domain, which has {}",
    "polygon": "change the outline's coordinates to suit the domain, which has {}. `predict` can "
    "place it with --position and --chord",
    "airfoil": "use a finer grid, or another --chord or --position. The domain has {}",
}


@dataclass(frozen=True)
class GeometryFile:
    geometry: Obstacles
    sha256: str
    inverted: bool  # Whether the file marks its fluid in the way that is usual for a solid.
    notes: tuple[str, ...] = ()  # How it was read, and what was left out.


def list_geometries(source: Path) -> list[Path]:
    """The file itself, or a folder's files by name."""
    try:
        if not source.is_dir():
            source.stat()
            return [source]
        entries = sorted(path for path in source.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}.") from None
    if files := [path for path in entries if _is_geometry(path)]:
        return files
    raise InputError(
        f"{source} holds no {', '.join(SUFFIXES)} file. Name the folder that has the "
        "files directly in it."
    )


def _is_geometry(path: Path) -> bool:
    """Whether the file holds an obstacle, unlike a README.txt beside the shapes."""
    if path.suffix.lower() == ".txt":
        with suppress(OSError):
            return holds_points(_text_of(path))
    return path.suffix.lower() in SUFFIXES


def read_section(path: Path) -> Array | None:
    """The outline in a sound airfoil file, and None for any other file."""
    with suppress(OSError, ValueError):
        if path.suffix.lower() in OUTLINES and _is_airfoil(path, content := _text_of(path)):
            return read_airfoil(content)
    return None


def is_airfoil_file(path: Path) -> bool:
    """Whether an outline's file is read as an airfoil, and not as a polygon."""
    return _is_airfoil(path, _text_of(path))


def _is_airfoil(path: Path, content: bytes) -> bool:
    return path.suffix.lower() == ".dat" or (path.suffix.lower() == ".txt" and is_section(content))


def _text_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_TEXT_BYTES + 1)


def read_geometry(path: Path, dim: int, cells: int) -> GeometryFile:
    """For the solver's domain, on a grid of `cells` per side."""
    return read_onto(path, solver_canvas(dim, cells))


def read_onto(path: Path, canvas: Canvas, pose: Pose | None = None) -> GeometryFile:
    """Read a file's obstacles onto the canvas, and refuse those that it cannot hold or show."""
    kind, pose, inverted = path.suffix.lower(), pose or Pose(), False
    geometry: Obstacles
    notes: list[str] = []
    try:
        size = path.stat().st_size
        if kind not in SUFFIXES:
            raise ValueError(f"a geometry's name must end in {', '.join(SUFFIXES)}")
        if size > MAX_BYTES:
            raise ValueError("it is larger than 1 GiB; save the mask or the distance alone")
        content = path.read_bytes()
        if kind in OUTLINES:
            is_airfoil = _is_airfoil(path, content)
            if kind == ".txt":
                taken, other = ("an airfoil", "csv") if is_airfoil else ("a polygon", "dat")
                notes.append(f"It is read as {taken}. If that is wrong, end its name in .{other}.")
            rings = [read_airfoil(content, notes)] if is_airfoil else read_polygons(content, notes)
            geometry, wall = placed(rings, canvas, pose, is_airfoil)
            _check_place(geometry, wall, canvas, "airfoil" if is_airfoil else "polygon")
        else:
            values, axes = _array(path, content, canvas)
            sdf, inverted = _as_distance(values, axes, canvas)
            geometry = SampledGeometry(sdf, axes)
            _check_place(geometry, geometry.wall, canvas, "array")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, Fault) as error:
        raise InputError(f"{path}: {str(error).rstrip('.')}.") from None
    # Black on white and white on black are equally usual.
    inverted &= kind not in IMAGES
    return GeometryFile(geometry, hashlib.sha256(content).hexdigest(), inverted, tuple(notes))


def _array(path: Path, content: bytes, canvas: Canvas) -> tuple[Array, list[Array]]:
    """The mask or the distance in a file, and the positions of its cells along each axis."""
    kind, dim = path.suffix.lower(), len(canvas.grid)
    if kind in SHOTS:
        return _from_shot(path, canvas)
    if kind in IMAGES:
        if dim != 2:
            raise ValueError("an image is 2-D; give a 3-D mask as .npy, or an outline to draw out")
        values, shape = read_image(content, max(canvas.grid))
        return values, canvas.fitted(shape, values.shape)
    try:
        values = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False).squeeze()
    except (ValueError, EOFError, MemoryError):
        raise ValueError("it is not a whole array of numbers; save it with numpy.save") from None
    _check_array(values.shape, values.dtype, dim)
    return values, canvas.fitted(values.shape)


def _from_shot(path: Path, canvas: Canvas) -> tuple[Array, list[Array]]:
    """A patched shot gives its finest level."""
    with blaming(path), closing(ShotFile(path)) as file:
        dim, levels = len(canvas.grid), max(map(file.levels, (SDF, *MASK_NAMES)))
        if not (variable := file.walls(levels - 1 if levels else None)):
            others = ", ".join(file.field_names()) or "others"
            raise ValueError(f"it has no variable SDF or mask, only {others}; rename one")
        if not levels:
            _check_array(tuple(n for n in variable.shape if n != 1), variable.dtype, dim)
        grid = file.grid(variable, dim, patched=bool(levels))
        check_grid(grid, MAX_CELLS)
        values = file.read(variable, grid, Shot(path, path.stem), patched=bool(levels))
        found = file.arrangement(variable, dim, patched=bool(levels))
    if found.origin is None or found.spacing is None:
        return values, canvas.fitted(grid)
    return values, cell_positions(found.origin, found.spacing, grid)


def _check_array(shape: tuple[int, ...], kind: Any, dim: int) -> None:
    if np.dtype(kind).kind not in "fiub":
        raise ValueError("it does not hold real numbers")
    if len(shape) != dim:
        remedy = f"; to generate {len(shape)}-D flows, pass --dim {len(shape)}"
        raise ValueError(
            f"its array has the shape {shape}, but one {dim}-D geometry is on "
            f"({', '.join(axis_names(dim))}){remedy if len(shape) in (2, 3) else ''}"
        )
    check_grid(shape, MAX_CELLS)


def _as_distance(values: Array, axes: list[Array], canvas: Canvas) -> tuple[Array, bool]:
    """Where obstacles stand free, the array's border tells which side is the fluid."""
    values = values.astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("it has NaN or unwritten cells; give every cell a value, in solids too")
    values = sharpened(values)
    low, high, has_two_values = values.min(), values.max(), is_mask(values)
    solid = values == high if has_two_values and low >= 0 else values <= 0
    if solid.all() or not solid.any():
        raise ValueError(
            "it shows no obstacle; a mask has two values, and a distance is negative in solids"
        )
    steps = [np.diff(axis).mean() for axis in axes]
    # An array wraps round only on an axis on which it fills the domain.
    shares = np.multiply(steps, solid.shape) / np.multiply(canvas.spacing, canvas.grid)
    periodic = tuple(canvas.wraps(n) and abs(share - 1) < 1e-3 for n, share in enumerate(shares))
    borders = [solid.take([0, -1], axis) for axis in range(solid.ndim)]
    inverted = all(border.all() for border in borders) and not canvas.has_walls
    touches = any(own.any() and not wraps for own, wraps in zip(borders, periodic, strict=True))
    if touches and not (inverted or canvas.has_walls):
        raise ValueError(
            "a solid touches the array's border; leave fluid all round the obstacles, since the "
            "domain has no outer walls"
        )
    # A distance that stops at zero does not say where between two cells the wall is.
    if has_two_values or not low < 0 < high:
        return signed_distance(solid ^ inverted, steps, periodic), inverted
    return -values if inverted else values, inverted


def _check_place(geometry: Obstacles, wall: Array, canvas: Canvas, kind: str) -> None:
    """Refuse obstacles that the grid cannot hold or show. `wall` has rows of ([z,] y, x)."""
    names, (lows, highs) = axis_names(len(canvas.grid)), canvas.edges
    spans = zip(names[::-1], lows[::-1], highs[::-1], strict=True)
    extent = " and ".join(f"{name} from {low:.4g} to {high:.4g}" for name, low, high in spans)
    remedy = f"; {_REMEDIES[kind].format(extent)}"
    first, last = wall.min(axis=0), wall.max(axis=0)
    near = []
    for axis, (name, centres) in enumerate(zip(names, canvas.axes, strict=True)):
        step, low, high = canvas.spacing[axis], lows[axis], highs[axis]
        margin = max(step, canvas.margin)
        reach = f"its obstacles reach from {first[axis]:.3g} to {last[axis]:.3g} in {name}"
        clear = f"not {margin:.2g} clear"
        if first[axis] > high or last[axis] < low:
            raise ValueError(f"{reach}, which is outside the domain, {clear} within it{remedy}")
        if canvas.wraps(axis):
            if max(low - first[axis], last[axis] - high) > (high - low) / 2:
                raise ValueError(f"{reach}, which is more than half a period outside{remedy}")
        elif not canvas.has_walls and (first[axis] < low + margin or last[axis] > high - margin):
            raise ValueError(f"{reach}, which is {clear} of the domain's edge{remedy}")
        near.append(centres[(centres > first[axis] - step) & (centres < last[axis] + step)])
    if (geometry.signed_distance(*np.meshgrid(*near[::-1], sparse=True)) > 0).all():
        size, cell = (
            " x ".join(f"{n:.2g}" for n in own[::-1]) for own in (last - first, canvas.spacing)
        )
        raise ValueError(
            f"its obstacles cover none of {max(canvas.grid)} cells per side: as placed, they "
            f"measure {size}, and a cell {cell}, so they are too small or too thin{remedy}"
        )
