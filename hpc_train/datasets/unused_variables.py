"""What the arrays that training does not read say of a shot: a stretched grid, or other solids."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np

from hpc_train.datasets.axes import Arrangement
from hpc_train.datasets.files import Fault, Variable
from hpc_train.datasets.find_coordinates import (
    is_monotonic,
    is_uniform,
    rounding_of,
    stated_axis,
    stretched,
)
from hpc_train.datasets.fluid_side import read_evidence
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.datasets.solids import MASK_NAMES, is_mask, velocity_names
from hpc_train.datasets.walls import StoredWalls
from hpc_train.geometry.grids import Array

_WIDTHS = {f"{lead}{axis}" for lead in ("d", "delta", "delta_") for axis in "xyz"}
_MOST_STACKED = 3  # Coordinates may be stacked in one array, as in `(y, x, 2)`.
_FLAT = 1e-3  # Of a step: how much a mesh grid may differ from line to line.


@dataclass(frozen=True)
class _Candidate:
    """Values that rise or fall along one axis of the grid, and along no other."""

    name: str
    axes: frozenset[int]  # The target's axes that they may belong to.
    is_even: bool
    is_named: bool  # As a coordinate.


def doubt_of_spacing(file: ShotFile, target: Variable, dim: int) -> str | None:
    """Looks for coordinates of any name, along the axes that have none of a known name.

    An uneven one is refused if the other axes have coordinates too. Alone, it may be a profile.
    """
    found = file.arrangement(target, dim, patched=False)
    if not found.unlocated:
        return None
    candidates: list[_Candidate] = []
    for array in file.unused():
        if not file.axes.is_coordinate(array.name):
            with suppress(Fault):  # An unused array need not be readable.
                candidates += _candidates(array, target, found)
    uneven = sorted(
        (one for one in candidates if not one.is_even), key=lambda one: not one.is_named
    )
    if not uneven:
        return None
    even = [one for one in candidates if one.is_even]
    if uneven[0].is_named or (_cover(candidates, found) and not _cover(even, found)):
        raise stretched(uneven[0].name, is_guess=True)
    return (
        f"{uneven[0].name} rises or falls unevenly along an axis. If it is a coordinate, the grid "
        f"is stretched: resample the fields. If not, --rename {uneven[0].name}=unused says so."
    )


def _cover(candidates: list[_Candidate], found: Arrangement) -> bool:
    """Whether each axis without a coordinate can have one of its own."""
    choices = ([n for n, one in enumerate(candidates) if a in one.axes] for a in found.unlocated)
    return any(len(set(choice)) == len(choice) for choice in product(*choices))


def _candidates(array: Variable, target: Variable, found: Arrangement) -> Iterator[_Candidate]:
    shape, dim = array.shape, len(found.shape)
    has_samples = found.samples > 1 and len(shape) > 1 and shape[0] == found.samples
    has_samples = has_samples and (len(shape) > dim or shape[0] not in found.shape)
    size = math.prod(shape[1:] if has_samples else shape)
    if not 1 < size <= _MOST_STACKED * math.prod(side + 1 for side in found.shape):
        return
    values = array.values((0, 0) if has_samples else None, np.float64)
    own_axes = [n for n, side in zip(array.axis_names(), values.shape, strict=True) if side > 1]
    values = values.squeeze()
    plain = array.name.rpartition("/")[2].lower()
    is_named = plain in _WIDTHS or stated_axis(plain, array) is not None
    stack = [axis for axis, side in enumerate(values.shape) if side <= _MOST_STACKED]
    for part in np.moveaxis(values, stack[0], 0) if stack and values.ndim > 1 else [values]:
        for along, line in _lines(part):
            axes = {a for a in found.unlocated if len(line) - target.shape[a] in (0, 1)}
            if part.ndim == dim:
                axes &= {sorted(found.order)[along]}
            elif part.ndim > 1:
                continue
            elif len(own_axes) == 1 and own_axes[0] and own_axes[0] in target.axis_names():
                axes &= {target.axis_names().index(own_axes[0])}
            elif len(line) == found.samples and not is_named:  # One number a sample.
                continue
            positions = np.cumsum(line) if plain in _WIDTHS else line
            if axes and is_monotonic(positions):
                is_even = is_uniform(positions, max(rounding_of(array), 1e-7))
                yield _Candidate(array.name, frozenset(axes), is_even, is_named)


def _lines(values: Array) -> Iterator[tuple[int, Array]]:
    """Each axis along which all lines of `values` are the same, with that line."""
    for along in range(values.ndim):
        lines = np.moveaxis(values, along, -1).reshape(-1, values.shape[along])
        if np.abs(lines - lines[0]).max() <= _FLAT * np.ptp(lines[0]) / len(lines[0]):
            yield along, lines[0]


def ignored_masks(file: ShotFile, shot: Shot, layout: Layout, fluid: Array) -> Iterator[str]:
    """Masks that mark solids where training sees `fluid`. Without a name, the velocity tells."""
    level = layout.levels - 1 if layout.patched else None
    used = file.walls(level, or_mask=True) if layout.masked else None
    inputs = filter(None, (file.find(name, level) for name in layout.inputs if not layout.masked))
    for array in [*file.unused(), *inputs]:
        if array is used or len(array.shape) < layout.dim:
            continue
        with suppress(Fault):  # It is not on the grid.
            values = file.read(array, layout.grid, shot, patched=layout.patched)
            if not (is_mask(values) or MASK_NAMES.keys() & file.names_of(array)):
                continue
            mask, fields = StoredWalls(file, array, values), read_evidence(file, shot, layout)
            side = mask.stated or mask.shown_by({n: fields[n] for n in velocity_names(fields)})
            if side and (
                missed := np.count_nonzero(_off_walls(fluid) & (mask.higher != (side > 0)))
            ):
                yield (
                    f"{mask.name} marks at least {missed} cells as solid that count as fluid. To "
                    f"take the solids from it, pass --rename {mask.name}=SDF and have SDF among "
                    "the --inputs."
                )


def _off_walls(fluid: Array) -> Array:
    """A mask and a distance may differ by a cell at the walls."""
    from scipy.ndimage import binary_erosion  # Slow to import, and rarely needed.

    return np.asarray(binary_erosion(fluid, np.ones((3,) * fluid.ndim), border_value=1))
