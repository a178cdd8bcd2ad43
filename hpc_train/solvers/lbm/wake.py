"""Checking whether a wake would shed vortices if the outlet were far away.

The solver cannot tell. Its outlet cuts the wake short, its damping is artificial, and a symmetric
flow has no disturbance to grow, so it converges well past the onset of shedding.
"""

import math

import numpy as np
from scipy import ndimage

from hpc_train.geometry import domain
from hpc_train.solvers.lbm.convergence import Diverged, NoSteadyFlow
from hpc_train.solvers.lbm.lattice import Field
from hpc_train.solvers.lbm.solver import solve_on_grid
from hpc_train.solvers.lbm.unsteady import pushed_flow

# Reynolds numbers on the frontal size, under which even a flat plate or a disc is steady.
SAFE_REYNOLDS = {2: 28.0, 3: 100.0}
# A domain of this many widths leaves a wake room to shed.
OPEN_LENGTH = 3
# This residual is far below both the initial disturbance and the oscillation of a shedding wake.
STEADY_RESIDUAL = 3e-3


def check_wake(geometry: domain.Obstacles, reynolds: float, length: int = OPEN_LENGTH) -> None:
    """Raise NoSteadyFlow unless a sideways push dies away, undamped and in `length` widths."""
    cells = domain.coarsest_grid(reynolds, geometry.dim)
    sdf = domain.sample_distance(geometry, cells)
    domain.check_obstacles(sdf)
    # Widen walls that would slip between the cell centres of the trial's coarse grid.
    half_cell = domain.WIDTH / len(sdf) / 2
    unseen = (sdf <= half_cell) & ~ndimage.maximum_filter(sdf <= 0, 3)
    sdf = np.where(ndimage.maximum_filter(unseen, 5), sdf - half_cell, sdf)
    size = frontal_size(sdf)
    if reynolds * size / domain.REFERENCE_LENGTH < SAFE_REYNOLDS[sdf.ndim]:
        return
    sdf = np.pad(sdf, [(0, 0)] * (sdf.ndim - 1) + [(0, (length - 1) * cells)], mode="edge")
    start = pushed_flow(sdf, domain.cell_centres(cells, sdf.shape[-1]), size)
    try:
        solve_on_grid(sdf, reynolds, start, STEADY_RESIDUAL, damped=False)
    except Diverged:
        raise
    except NoSteadyFlow:
        raise NoSteadyFlow(
            f"The flow stayed unsteady: behind obstacles about {size:.1f} across, the wake sheds "
            f"vortices at Re {reynolds:.3g}; lower the Reynolds number or use smaller obstacles."
        ) from None


def frontal_size(sdf: Field) -> float:
    """The obstacles' span across the flow; in 3-D, that of a disc as big as their shadow."""
    shadow, spacing = np.flatnonzero((sdf <= 0).any(axis=-1)), domain.WIDTH / len(sdf)
    if sdf.ndim == 3:
        return 2 * spacing * math.sqrt(len(shadow) / math.pi)
    return spacing * float(np.ptp(shadow) + 1) if len(shadow) else 0.0
