"""The domain, the choice of grid, and conversion between physical and lattice units."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hpc_train.lbm.lattice import SOUND_SPEED, Field

DOMAIN = (-2.0, 2.0)
WIDTH = DOMAIN[1] - DOMAIN[0]
REFERENCE_LENGTH = 0.5

MIN_CELLS, MAX_CELLS = 16, 2048
MIN_REYNOLDS, MAX_REYNOLDS = 1.0, 200.0

# The thinnest random obstacle is 2.6 cells across on this grid.
MIN_SOLVED_CELLS = 64
MAX_CELL_REYNOLDS = 4.0
# The steady state has no compressibility error, so only stability limits the speed.
MAX_SPEED = 0.125
# Interpolated walls slip more as the lattice viscosity grows.
MAX_VISCOSITY = 0.5
# At this product of the two relaxation times, less a half each, the scheme is most stable.
MAGIC = 0.25


def check_settings(cells: int, reynolds: float) -> None:
    """Raise ValueError if the solver cannot work with these settings."""
    if not isinstance(cells, int | np.integer):
        raise ValueError(f"The number of cells is {cells!r}; give a whole number.")
    if cells < MIN_CELLS:
        raise ValueError(
            f"A grid of {cells} cells a side cannot show an obstacle; use at least {MIN_CELLS}."
        )
    if cells > MAX_CELLS:
        raise ValueError(
            f"A grid of {cells} cells a side is too slow for one core; use at most {MAX_CELLS}."
        )
    if not MIN_REYNOLDS <= reynolds <= MAX_REYNOLDS:
        raise ValueError(
            f"The Reynolds number is {reynolds:g}; use {MIN_REYNOLDS:g} to {MAX_REYNOLDS:g}. "
            "Slower flows take too many steps to settle, and faster ones are not steady."
        )


def coarsest_grid(reynolds: float) -> int:
    """Return the fewest cells a side that give a stable and meaningful flow."""
    return max(MIN_SOLVED_CELLS, math.ceil(reynolds * WIDTH / REFERENCE_LENGTH / MAX_CELL_REYNOLDS))


def cell_centres(cells: int) -> NDArray[np.float64]:
    """Return the coordinates of the cell centres along either axis."""
    return DOMAIN[0] + (np.arange(cells, dtype=np.float64) + 0.5) * (WIDTH / cells)


@dataclass(frozen=True)
class Units:
    """The inflow speed and the viscosity, in cells and steps."""

    cells: int
    speed: float
    viscosity: float

    @classmethod
    def choose(cls, cells: int, reynolds: float, slowdown: float = 1.0) -> "Units":
        """Take the longest time step that is safe, divided by `slowdown`."""
        cell_reynolds = reynolds * WIDTH / REFERENCE_LENGTH / cells
        speed = min(MAX_SPEED, MAX_VISCOSITY * cell_reynolds) / slowdown
        return cls(cells, speed, speed / cell_reynolds)

    @property
    def time_step(self) -> float:
        """The physical duration of a step."""
        return self.speed * WIDTH / self.cells

    @property
    def relaxation_rates(self) -> tuple[np.float32, np.float32]:
        """The rates for the even and the odd parts of the populations."""
        even = self.viscosity / SOUND_SPEED**2
        return np.float32(1 / (even + 0.5)), np.float32(1 / (MAGIC / even + 0.5))

    def to_lattice(self, fields: Field) -> Field:
        """Convert a stack of (u, v, p) to (u, v, density)."""
        return fields * self._scales()

    def to_physical(self, state: Field) -> Field:
        """Convert a stack of (u, v, density) to (u, v, p)."""
        return state / self._scales()

    def _scales(self) -> Field:
        scales = [self.speed, self.speed, (self.speed / SOUND_SPEED) ** 2]
        return np.array(scales, dtype=np.float32)[:, None, None]
