"""From a geometry to its steady flow, through a sequence of grids."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import ndimage

from hpc_train.lbm.convergence import TOLERANCE, Diverged, settle
from hpc_train.lbm.lattice import Field
from hpc_train.lbm.shapes import Points
from hpc_train.lbm.simulation import Simulation
from hpc_train.lbm.units import Units, cell_centres, check_settings, coarsest_grid

# A coarse solution is only a start, and differs from the next grid's by far more than this.
COARSE_TOLERANCE = 1e-3


class Obstacles(Protocol):
    """All that the solver needs of a geometry."""

    def signed_distance(self, x: Points, y: Points) -> Points: ...


@dataclass(frozen=True, eq=False)
class Flow:
    """A steady flow in physical units, on (y, x). Where `sdf <= 0`, u, v and p are 0."""

    sdf: Field
    u: Field
    v: Field
    p: Field
    """Kinematic pressure, 0 at the outlet."""
    steps: int
    """The steps taken on the finest grid."""
    residual: float
    """The relative change in a unit of time, when the run ended."""


def solve(geometry: Obstacles, cells: int, reynolds: float, tolerance: float = TOLERANCE) -> Flow:
    """Return the steady flow on `cells` x `cells`, or raise NoSteadyFlow.

    A `tolerance` far under 1e-5 meets float32's noise, and the flow then counts as unsteady.
    """
    check_settings(cells, reynolds)
    coarsest = coarsest_grid(reynolds)
    factor = math.ceil(coarsest / cells)
    grids = [int(cells) * factor]
    while grids[0] // 2 >= coarsest:
        grids.insert(0, grids[0] // 2)

    fields = np.array([1, 0, 0], dtype=np.float32)[:, None, None]
    for grid in grids:
        sdf = sample_distance(geometry, grid)
        start = ndimage.zoom(
            fields, (1, *[grid / fields.shape[1]] * 2), order=1, mode="nearest", grid_mode=True
        )
        target = tolerance if grid == grids[-1] else COARSE_TOLERANCE
        simulation, residual = _solve_grid(sdf, reynolds, start, target)
        fields = simulation.filled_fields()

    if factor > 1:
        sdf = sample_distance(geometry, cells)
        fields = fields.reshape(3, cells, factor, cells, factor).mean(axis=(2, 4))
    u, v, p = np.where(sdf > 0, fields, np.float32(0))
    return Flow(sdf, u, v, p, simulation.steps, residual)


def sample_distance(geometry: Obstacles, cells: int) -> Field:
    """Return the signed distance at the cell centres, on (y, x)."""
    x, y = np.meshgrid(cell_centres(cells), cell_centres(cells))
    return geometry.signed_distance(x, y).astype(np.float32)


def _solve_grid(
    sdf: Field, reynolds: float, start: Field, tolerance: float
) -> tuple[Simulation, float]:
    try:
        simulation = Simulation(sdf, Units.choose(len(sdf), reynolds), start)
        return simulation, settle(simulation, tolerance)
    except Diverged:
        # A jet past a wide obstacle can come close to the lattice's speed of sound.
        simulation = Simulation(sdf, Units.choose(len(sdf), reynolds, slowdown=2), start)
        return simulation, settle(simulation, tolerance)
