"""Deciding whether two grids cover the same domain, and where the cells of one lie in the other."""

import math
from dataclasses import dataclass

import numpy as np

from hpc_train.geometry.grids import Grid, Periodic, axis_names
from hpc_train.geometry.resampling import Resampling

_SLACK = 0.2  # Of the smaller cell. Coordinates are often stored with few digits.
# An SDF's step per cell may be off by these factors, if it alone shows the domain's size, and if
# the coordinates do.
_ALONE, _WITH_COORDINATES = 1.1, 1.5
_EXACT = 1e-3  # A true distance's largest step is the cell size to within this share.


class OtherDomainError(ValueError):
    """Its text says how the domain differs."""


@dataclass(frozen=True)
class PlacedGrid:
    """A grid, with all that shows which domain it covers. Each part is on (z,) y, x."""

    grid: Grid
    origin: tuple[float, ...] | None = None  # The first cell's centre, if there are coordinates.
    spacing: tuple[float, ...] | None = None
    sdf_steps: tuple[float, ...] = ()  # The SDF's largest change from cell to cell, if it has one.

    @property
    def place(self) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        return (self.origin, self.spacing) if self.origin and self.spacing else None


@dataclass(frozen=True)
class GridMatch:
    """How the fields on another grid are brought to one's own."""

    resampling: Resampling
    sdf_scale: float = 1.0  # The other grid's SDF, times this, is in the unit of one's own.
    is_confirmed: bool = True  # If not, only the proportions show that the domain is the same.


def match(
    own: PlacedGrid, other: PlacedGrid, periodic: Periodic = (), *, is_stated: bool = False
) -> GridMatch:
    """Raises `OtherDomainError`. With `is_stated`, the user says that the domain is the same."""
    is_located = bool(own.origin and other.origin)
    if is_located:
        starts, steps = _by_coordinates(own, other)
    else:
        starts, steps = _by_proportions(own, other, periodic, may_be_nodes=not is_stated)
    resampling = Resampling(other.grid, own.grid, starts, steps, periodic)
    is_known = is_located or is_stated
    if not (any(own.sdf_steps) and any(other.sdf_steps)):
        return GridMatch(resampling, 1.0, is_known)

    usual, found = max(own.sdf_steps), max(other.sdf_steps)
    expected = max(size / step for size, step in zip(own.sdf_steps, steps, strict=True))
    # The step that the other SDF would have in each unit that it may be in: that of one's own SDF,
    # its own cells, and that of its coordinates.
    units = [expected, 1.0]
    if other.spacing and (is_known or _factor(usual, 1.0) < _ALONE):
        units.append(max(other.spacing))
    # An unchanged step means cells of the same size, and so another domain, unless more is known.
    nearest = min([*units, usual], key=lambda step: _factor(step, found))
    if not is_known and _factor(nearest, 1.0) < _ALONE and nearest != expected:
        nearest = 1.0
    is_possible = is_located or nearest in units
    if not is_possible or _factor(nearest, found) > (_WITH_COORDINATES if is_known else _ALONE):
        cause = "its SDF has another unit" if is_located else "its domain has another size"
        raise OtherDomainError(
            f"{cause}: the SDF changes by up to {found:.3g} from cell to cell, and should by "
            f"{expected:.3g}"
        )
    if _factor(nearest, expected) < 1 + _EXACT:
        return GridMatch(resampling)
    return GridMatch(resampling, expected / nearest, is_known)


def _factor(first: float, second: float) -> float:
    return max(first / second, second / first)


def _by_coordinates(
    own: PlacedGrid, other: PlacedGrid
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    assert own.origin and own.spacing and other.origin and other.spacing
    for axis, name in enumerate(axis_names(len(own.grid))):
        lines = [
            (own.origin[axis], own.spacing[axis], own.grid[axis]),
            (other.origin[axis], other.spacing[axis], other.grid[axis]),
        ]
        if not _is_same_extent(*lines):
            ours, theirs = (f"{a:.6g} to {a + h * (n - 1):.6g}" for a, h, n in lines)
            raise OtherDomainError(
                f"it covers another domain: its {name} runs from {theirs}, and not from {ours}"
            )
    starts = np.subtract(own.origin, other.origin) / other.spacing
    return tuple(starts.tolist()), tuple(np.divide(own.spacing, other.spacing).tolist())


def _is_same_extent(own: tuple[float, float, int], other: tuple[float, float, int]) -> bool:
    """Each line is its first point, its spacing and its number of points."""
    small, large = sorted((own[1], other[1]))
    # The points are the centres of cells, or nodes whose first and last lie on the domain's edges.
    ours, theirs = (
        np.array([(a - h / 2, a + h * (n - 0.5)), (a, a + h * (n - 1))]) for a, h, n in (own, other)
    )
    gaps = ours[:, None] - theirs
    if (np.abs(gaps).max(-1) < _SLACK * small).any():
        return True
    # Or they lie elsewhere in their cells, as on a periodic axis, or if every nth point was kept.
    low, high = gaps[0, 0]
    return bool(
        abs(high - low) < _SLACK * small and abs(low) < (large - small) / 2 + _SLACK * small
    )


def _by_proportions(
    own: PlacedGrid, other: PlacedGrid, periodic: Periodic, *, may_be_nodes: bool
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    ours, theirs = np.array(own.grid), np.array(other.grid)
    ends = np.logical_not(periodic or [False] * len(ours)).astype(int)
    as_cells, as_nodes = theirs / ours, (theirs - ends) / (ours - ends)
    if may_be_nodes and _are_nodes(own, other, as_cells, as_nodes):
        starts = np.where(ends, 0, (as_nodes - 1) / 2)
        return tuple(starts.tolist()), tuple(as_nodes.tolist())
    if not _is_proportional(own.grid, other.grid):
        turned = _is_proportional(own.grid, other.grid[::-1])
        raise OtherDomainError(
            "its axes seem to be exchanged" if turned else "its domain has other proportions"
        )
    return tuple(((as_cells - 1) / 2).tolist()), tuple(as_cells.tolist())


def _are_nodes(
    own: PlacedGrid, other: PlacedGrid, as_cells: np.ndarray, as_nodes: np.ndarray
) -> bool:
    """Whether the outermost points lie on the edges, as those of 65 and 129 points mostly do."""
    if np.ptp(as_nodes) > as_nodes.max() / min(*own.grid, *other.grid):
        return False
    if any(own.sdf_steps) and any(other.sdf_steps):
        axis = int(np.argmax(own.sdf_steps))
        ratio = own.sdf_steps[axis] / (other.sdf_steps[axis] or math.inf)
        cells, nodes = (abs(ratio / each[axis] - 1) for each in (as_cells, as_nodes))
        if min(cells, nodes) < _EXACT < max(cells, nodes) / 2:
            return bool(nodes < cells)
    whole = [np.allclose(r := np.maximum(x, 1 / x), r.round()) for x in (as_nodes, as_cells)]
    return whole[0] and not whole[1] and not np.ptp(as_nodes)


def _is_proportional(own: Grid, other: Grid) -> bool:
    """Whether one grid is a multiple of the other, up to the rounding to whole cells."""
    small, large = sorted((np.array(own), np.array(other)), key=math.prod)
    ratio = small[large.argmax()] / large.max()
    return bool(
        np.abs(large * ratio - small).max() <= 0.5 + 1e-9
        and ((small < large).all() or own == other)
    )
