"""The generator's domain, its grids, and the settings that the solver accepts."""

import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Field = NDArray[np.float32]
Points = NDArray[np.float64]

DOMAIN = (-2.0, 2.0)
WIDTH = DOMAIN[1] - DOMAIN[0]
REFERENCE_LENGTH = 0.5

MIN_CELLS, MAX_CELLS = 16, {2: 2048, 3: 256}
MIN_REYNOLDS, MAX_REYNOLDS = 1.0, {2: 200.0, 3: 60.0}

# The thinnest random obstacle is 2.6 cells across on this grid, and 3.6 in 3-D.
MIN_SOLVED_CELLS = {2: 64, 3: 48}
MAX_CELL_REYNOLDS = 4.0


class Obstacles(Protocol):
    """The interface that the solver needs of a geometry."""

    @property
    def dim(self) -> int: ...

    def signed_distance(self, *point: Points) -> Points:
        """Return the distance from (x, y[, z]) to the nearest wall, negated in a solid."""


def check_settings(cells: int, reynolds: float, dim: int = 2) -> None:
    """Raise ValueError if the solver cannot work with these settings."""
    if dim not in MAX_CELLS:
        raise ValueError(f"The solver has no {dim}-D lattice; use 2 or 3 dimensions.")
    if not isinstance(cells, int | np.integer):
        raise ValueError(f"The number of cells is {cells!r}; give a whole number.")
    if cells < MIN_CELLS:
        raise ValueError(
            f"A grid of {cells} cells per side cannot show an obstacle; use at least {MIN_CELLS}."
        )
    if cells > MAX_CELLS[dim]:
        raise ValueError(
            f"A {dim}-D grid of {cells} cells per side is too slow for one core; use at most "
            f"{MAX_CELLS[dim]}."
        )
    if not MIN_REYNOLDS <= reynolds <= MAX_REYNOLDS[dim]:
        faster = "are not steady" if dim == 2 else "need too fine a grid in 3-D"
        raise ValueError(
            f"The Reynolds number is {reynolds:g}; use {MIN_REYNOLDS:g} to {MAX_REYNOLDS[dim]:g}. "
            f"Slower flows take too many steps to converge, and faster ones {faster}."
        )


def coarsest_grid(reynolds: float, dim: int) -> int:
    """Return the fewest cells per side that give a stable and meaningful flow."""
    stable = math.ceil(reynolds * WIDTH / REFERENCE_LENGTH / MAX_CELL_REYNOLDS)
    return max(MIN_SOLVED_CELLS[dim], stable)


def solved_grid(cells: int, reynolds: float, dim: int) -> int:
    """Return the grid on which a flow is solved: a multiple of `cells`, where that is cheap."""
    coarsest = coarsest_grid(reynolds, dim)
    return int(cells * math.ceil(coarsest / cells) if dim == 2 else max(cells, coarsest))


def cell_centres(cells: int, count: int | None = None) -> Points:
    """Return the coordinates along an axis, continued past the domain's end to `count` cells."""
    return DOMAIN[0] + (np.arange(count or cells, dtype=np.float64) + 0.5) * (WIDTH / cells)


def sample_distance(geometry: Obstacles, cells: int) -> Field:
    """Return the signed distance at the cell centres, on ([z,] y, x)."""
    axes = np.meshgrid(*[cell_centres(cells)] * geometry.dim, indexing="ij", copy=False)
    return geometry.signed_distance(*axes[::-1]).astype(np.float32)


def check_obstacles(sdf: Field) -> None:
    """Raise ValueError unless the domain's edges are all fluid."""
    if any((sdf.take([0, -1], axis) <= 0).any() for axis in range(sdf.ndim)):
        raise ValueError("An obstacle touches the edge of the domain; move it or make it smaller.")
