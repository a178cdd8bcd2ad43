"""Reading one shot, in the patched or the plain layout, and refusing a faulty one."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from hpc_train.atomic import check_format
from hpc_train.data.grids import Array, axis_names, coarsen, join_patches
from hpc_train.data.layout import SDF, Layout, derived_levels, grid_text
from hpc_train.errors import InputError, suggest

MAX_CELLS = 2**27
MIN_SIDE = 8
_UNWRITTEN = 9.9e36  # NetCDF's default fill value is finite.
_LEVEL_SUFFIX = re.compile(r"_lv(\d+)$")


def inspect_shot(path: Path, inputs: tuple[str, ...], targets: tuple[str, ...]) -> Layout:
    """The layout of the set to which this shot belongs."""
    with _opened(path) as file:
        stored = 0
        while f"{targets[0]}_lv{stored}" in file:
            stored += 1
        suffix = f"_lv{stored - 1}" if stored else ""
        name = targets[0] + suffix
        shape = _variable(file, name).shape
        if len(shape) not in ((4, 6) if stored else (2, 3)):
            axes = "(patch_y, patch_x, y, x)" if stored else "(y, x) or (z, y, x)"
            raise _ShotError(f"{name} has the shape {shape}, but must be on {axes}")
        dim = len(shape) // 2 if stored else len(shape)
        grid = tuple(shape[d] * shape[dim + d] for d in range(dim)) if stored else shape
        if math.prod(grid) > MAX_CELLS or min(grid) < MIN_SIDE:
            raise _ShotError(
                f"{name} has {grid_text(grid)} cells; a grid needs at least {MIN_SIDE} a side "
                f"and at most {MAX_CELLS:,} in all"
            )
        levels = stored or derived_levels(grid)
        return Layout(inputs, targets, grid, levels, bool(stored), SDF + suffix in file)


def read_shot(path: Path, layout: Layout) -> dict[str, Array]:
    """The arrays that `Layout.sample_arrays` lists, in physical units, with zeros in solids."""
    finest = layout.levels - 1
    sample = {}
    with _opened(path) as file:
        _check_kind(file, layout)
        for level in range(finest, -1, -1):
            if level == finest or layout.patched:
                sdf = _field(file, SDF, layout, level, None) if layout.masked else None
                targets = [_field(file, name, layout, level, sdf) for name in layout.targets]
            else:
                targets, sdf = coarsen(targets, sdf)
            fluid = np.ones(targets[0].shape, bool) if sdf is None else sdf > 0
            sample[f"fluid{level}"] = fluid[None].view(np.uint8)
            sample[f"targets{level}"] = np.stack(targets) * fluid
            if level == finest:
                sample["given"] = np.stack(
                    [
                        sdf if sdf is not None and n == SDF else _field(file, n, layout, level, sdf)
                        for n in layout.given
                    ]
                )
        if not sample[f"fluid{finest}"].any():
            raise _ShotError("it has no fluid cell; SDF must be positive in the fluid")
        if not sample[f"targets{finest}"].any():
            raise _ShotError("its targets are zero everywhere, so it holds no flow")
    return sample


def shares_no_field(path: Path, shot: Path) -> bool:
    """True for a mesh or statistics file beside the shots. A damaged file may still be a shot."""
    try:
        with _opened(path) as one, _opened(shot) as other:
            return not set(_field_names(one)) & set(_field_names(other))
    except InputError:
        return False


def _field_names(file: h5py.File) -> list[str]:
    names = (key for key, item in file.items() if isinstance(item, h5py.Dataset) and item.ndim > 1)
    return sorted({_LEVEL_SUFFIX.sub("", name) for name in names if "_starts_" not in name})


class _ShotError(Exception):
    """What is wrong with the open shot."""


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        # Locks fail on Lustre and NFS, even for reading.
        with h5py.File(path, "r", locking=False) as file:
            if "format_version" in file.attrs:
                check_format(np.ravel(file.attrs["format_version"])[0], path)
            yield file
    except _ShotError as fault:
        raise InputError(f"{path}: {str(fault).rstrip('.')}.".replace("?.", "?")) from None
    except (OSError, KeyError, RuntimeError) as error:  # h5py raises all three for damaged files.
        raise InputError(f"{path} cannot be read: {_why_unreadable(path, error)}.") from None


def _why_unreadable(path: Path, error: Exception) -> str:
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as cause:
        return str(cause.strerror)
    if not start:
        return "it is empty"
    if start.startswith(b"CDF"):
        return "it is NetCDF-3; convert it with `nccopy -k nc4`"
    if "truncated" in str(error):
        return "it is truncated; copy it again"
    return "it is not an HDF5 file" if "signature not found" in str(error) else f"{error}"


def _check_kind(file: h5py.File, layout: Layout) -> None:
    if layout.patched and f"{layout.targets[0]}_lv{layout.levels}" in file:
        raise _ShotError(f"it has more levels than the set's {layout.levels}")
    if not layout.masked and (SDF in file or f"{SDF}_lv0" in file):
        raise _ShotError("it has an SDF, and the set's first shot has none")


def _variable(file: h5py.File, name: str) -> h5py.Dataset:
    variable = file.get(name)
    if isinstance(variable, h5py.Dataset):
        if variable.dtype.kind not in "fiub" or variable.shape is None:
            raise _ShotError(f"{name} does not hold real numbers")
        return variable
    fields = _field_names(file)
    base = _LEVEL_SUFFIX.sub("", name)
    advice = f" Name others with --inputs and --targets.{suggest(base, fields)}"
    raise _ShotError(
        f"it has no field {name}; its fields are {', '.join(fields) or 'none'}."
        + ("" if base in fields else advice)
    )


def _field(file: h5py.File, field: str, layout: Layout, level: int, sdf: Array | None) -> Array:
    grid = layout.level_grid(level)
    name, shape = field, grid
    parameter = field in layout.inputs and field != SDF
    if layout.patched and not (parameter and field in file):
        name = f"{field}_lv{level}"
        shape = (2**level,) * layout.dim + tuple(cells // 2**level for cells in grid)
    variable = _variable(file, name)
    uniform = parameter and variable.size == 1
    if variable.shape != shape and not uniform:
        raise _ShotError(f"{name} has the shape {variable.shape}, where the set has {shape}")
    if variable.shape == grid:
        _check_axes(variable, name)
    values = _decoded(variable)
    if uniform:
        values = np.full(grid, values.item(), np.float32)
    elif values.ndim > layout.dim:
        values = join_patches(values)
    good = np.abs(values) < _UNWRITTEN
    if good.all():
        return values
    bad = ~good if sdf is None else ~good & (sdf > 0)
    if bad.any():
        first = ", ".join(map(str, np.argwhere(bad)[0]))
        raise _ShotError(
            f"{name} is NaN, infinite or unwritten in {bad.sum()} of its "
            f"{'' if sdf is None else 'fluid '}cells, first at "
            f"({', '.join(axis_names(layout.dim))}) = ({first})"
        )
    return np.where(good, values, np.float32(0))


def _check_axes(variable: h5py.Dataset, name: str) -> None:
    if "DIMENSION_LIST" not in variable.attrs:
        return
    found = [axis[0].name.rpartition("/")[2].lower() for axis in variable.dims if len(axis)]
    wanted = list(axis_names(variable.ndim))
    if found != wanted and (sorted(found) == sorted(wanted) or {"t", "time"} & set(found)):
        raise _ShotError(f"{name} is on ({', '.join(found)}), but must be on ({', '.join(wanted)})")


def _decoded(variable: h5py.Dataset) -> Array:
    """The values with NetCDF's packing undone and its fill values as NaN; h5py does neither."""
    raw, attributes = np.asarray(variable[()]), variable.attrs
    values = raw
    if "scale_factor" in attributes:
        values = values * np.ravel(attributes["scale_factor"])[0].astype(np.float64)
    if "add_offset" in attributes:
        values = values + np.ravel(attributes["add_offset"])[0].astype(np.float64)
    with np.errstate(over="ignore"):
        values = np.asarray(values, np.float32)
    for marker in ("_FillValue", "missing_value"):
        if marker in attributes and not np.isnan(fill := np.ravel(attributes[marker])[0]):
            values = np.where(raw == fill, np.float32("nan"), values)
    return values
