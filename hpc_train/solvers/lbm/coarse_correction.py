"""Removing the smooth part of a simulation's iteration error, with the help of a coarse grid.

Time steps soon damp a rough error, but a smooth one must leave through the outlet, or fade as sound
between the sides. A coarse grid follows that at a small part of the cost. This is the two-grid full
approximation scheme (FAS), with the time steps between two residuals as its smoother.
"""

import math
from dataclasses import replace

import numpy as np

from hpc_train.solvers.lbm.lattice import LATTICES, Field
from hpc_train.solvers.lbm.simulation import Simulation, nearest_cells

# Viscosity, not the fine grid, decides how short a wave lasts. So the coarse grid's cells per side
# follow the root of the Reynolds number.
_FEWEST_CELLS, _CELLS_PER_ROOT = 32, 3.0
_CELL_REYNOLDS = 4.0  # The coarse grid gets more viscosity where it would exceed this.
_INTERVALS = 14  # How far it looks ahead. The inflow crosses the domain in 8.
_UPDATES = 2  # How often it takes over the fine flow, which hardly changes after that.


class CoarseCorrection:
    """Estimates how much a simulation will still change, from how much it has just changed.

    The fine grid must have as many cells along each axis. Raises ValueError if the coarse grid has
    no way through for the fluid.
    """

    def __init__(self, fine: Simulation) -> None:
        cells = len(fine.fluid)
        reynolds = fine.units.speed * cells / fine.units.viscosity  # On the domain's width.
        wanted = max(_FEWEST_CELLS, _CELLS_PER_ROOT * math.sqrt(reynolds))
        count = int(min(wanted, cells / 2) / 2) * 2
        up = _interpolation(count, cells)
        # Ghost cells give and get nothing.
        self._up, self._down = np.pad(up, 1), np.pad((up / up.sum(axis=0)).T, 1)
        # With the same speed in cells per step, sound is as fast on both grids.
        units, ratio = fine.units, cells / count
        viscosity = max(units.viscosity / ratio, units.speed / _CELL_REYNOLDS)
        self._coarse = Simulation(
            _along_axes(_interpolation(cells, count), fine.sdf[None])[0],
            replace(units, spacing=units.spacing * ratio, viscosity=viscosity),
        )
        self._fluid = np.pad(fine.fluid, 1).astype(np.float32)
        self._fluid_share = _along_axes(self._down, self._fluid[None])[0] + np.float32(1e-6)
        self._nearest_fluid = nearest_cells(np.pad(self._coarse.fluid, 1))
        self._calls = 0

    def still_to_come(self, before: Field, after: Field, interval: float) -> Field:
        """The change of the moments from `after` on, if they were `before` an `interval` ago.

        The steps in that interval must be undamped.
        """
        coarse = self._coarse
        if self._calls < _UPDATES:
            flow = self._restricted(after)
            self._base = LATTICES[flow.ndim - 1].equilibrium(flow.reshape(len(flow), -1))
            coarse.restart(self._base)
            coarse.advance(interval, damped=False)
            self._advanced = coarse.populations.copy()
        self._calls += 1
        coarse.restart(self._base)
        coarse.add_moments(self._restricted(after - before))
        # With this source, the coarse grid goes from its base just as far as the fine grid went.
        # So if that is at rest, so is this, and the coarse grid's own errors leave no trace.
        source, start = coarse.populations - self._advanced, coarse.moments()
        for _ in range(_INTERVALS):
            coarse.advance(interval, damped=False)
            coarse.populations[:] += source
            coarse.damp()
        change = coarse.moments() - start
        change[-1] = change[-1][self._nearest_fluid]  # Unlike velocity, density is not 0 at walls.
        return _along_axes(self._up, change) * self._fluid

    def _restricted(self, moments: Field) -> Field:
        means = _along_axes(self._down, moments)
        means[-1] /= self._fluid_share
        return means


def _interpolation(given: int, cells: int) -> Field:
    """The matrix that interpolates linearly from `given` cell centres to `cells` of them."""
    place = np.clip((np.arange(cells) + 0.5) * given / cells - 0.5, 0, given - 1)
    return np.asarray(np.maximum(0, 1 - np.abs(place[:, None] - np.arange(given))), np.float32)


def _along_axes(matrix: Field, stack: Field) -> Field:
    """Apply the matrix along each axis of each field."""
    stack = matrix @ (stack @ matrix.T)
    if stack.ndim == 4:
        planes = matrix @ stack.reshape(*stack.shape[:2], -1)
        stack = planes.reshape(len(stack), -1, *stack.shape[2:])
    return stack
