"""Channel flows with known solutions, run through the same `Simulation` that generates data sets.

As in the generator, the mean inflow is 1. Positions count from the grid's corner, and a layer of
solid cells lines each wall.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial

from hpc_train.geometry.domain import REFERENCE_LENGTH, Points
from hpc_train.solvers.lbm.convergence import run_to_steady_state
from hpc_train.solvers.lbm.simulation import Simulation
from hpc_train.solvers.lbm.units import SAFE_SPEED, Units

# Tighter than the generator's, so that a check measures the method and not where it stopped.
TOLERANCE = 2e-5
# How far a straight channel's walls lie beyond its outermost cell centres, in cells. It is not 0.5,
# where plain bounce-back would be accurate too.
WALL_GAP = 0.8
_CHANNEL_VISCOSITY = 0.2
_DUCT_TERMS = np.arange(1, 200, 2)


@dataclass(frozen=True)
class CylinderFlow:
    """In the units of Schäfer and Turek."""

    drag: float
    lift: float
    pressure_drop: float
    recirculation: float


@dataclass(frozen=True)
class ChannelFlow:
    spacing: float
    velocity_error: float  # The relative L2 error over the middle section.
    gradient_error: float  # The relative error of the pressure gradient there.
    wall_gap: float  # In 2-D, the measured `WALL_GAP`: where a fitted parabola reaches zero.
    lattice_viscosity: float


def cylinder_in_channel(cells_per_diameter: int) -> CylinderFlow:
    """Schäfer and Turek's case 2D-1. A multiple of 10 cells fits the channel's height."""
    diameter = REFERENCE_LENGTH
    h, height, radius = diameter / cells_per_diameter, 4.1 * diameter, diameter / 2
    # The coordinates count from the cylinder's centre.
    x = (np.arange(22 * cells_per_diameter) + 0.5) * h - 2 * diameter
    y = (np.arange(round(height / h) + 2) - 0.5) * h - 2 * diameter
    floor = (y + 2 * diameter)[:, None]
    sdf = np.minimum(np.hypot(x, y[:, None]) - radius, np.minimum(floor, height - floor))
    simulation = Simulation(
        sdf.astype(np.float32),
        Units.choose(h, diameter / 20),
        inflow=lambda across: _parabola((across - h) / height),
    )
    run_to_steady_state(simulation, TOLERANCE)
    _, cylinder, _ = simulation.forces()
    drag, lift = 2 * cylinder / diameter

    # The centre line lies between two rows, and the cylinder's surface between two columns.
    above = np.searchsorted(y, 0)
    u, _, p = simulation.fields()[:, above - 1 : above + 1].mean(axis=1)
    front, rear = np.flatnonzero(x < -radius)[-3:], np.flatnonzero(x > radius)[:3]
    ahead, behind = (Polynomial.fit(x[cells], p[cells], 2) for cells in (front, rear))
    drop = ahead(-radius) - behind(radius)
    end = np.flatnonzero(u < 0).max()
    length = np.interp(0, u[end : end + 2], x[end : end + 2]) - radius
    # Their cylinder is 0.1 across, in a mean flow of 0.2.
    return CylinderFlow(drag, lift, drop * 0.2**2, float(length) * 0.1 / diameter)


def straight_channel(cells: int, dim: int = 2, speed: float = SAFE_SPEED) -> ChannelFlow:
    """Flow between two plates, or in 3-D along a square duct, of width 1 and at Re 5.

    The section is two widths from the inlet, so the solver has developed its profile.
    """
    h = 1 / (cells - 1 + 2 * WALL_GAP)
    floor = (1.5 - WALL_GAP) * h
    across = (np.indices((cells + 2,) * (dim - 1)) + 0.5) * h - floor
    profile, gradient = (_parabola, 12.0) if dim == 2 else (_duct_profile, _duct_gradient())
    distance = np.minimum(across, 1 - across).min(axis=0)
    simulation = Simulation(
        np.repeat(distance[..., None], 4 * cells, axis=-1).astype(np.float32),
        Units.choose(h, _CHANNEL_VISCOSITY, speed),
        inflow=lambda *at: profile(*(along - floor for along in at)),
    )
    run_to_steady_state(simulation, TOLERANCE)

    fields, fluid, middle = simulation.fields(), distance > 0, 2 * cells
    u, exact = fields[0, ..., middle][fluid], profile(*across[:, fluid])
    drop = (fields[-1, ..., middle - 2] - fields[-1, ..., middle + 2])[fluid].mean()
    wall = Polynomial.fit(across[-1][fluid], u, 2).roots().real.min()
    return ChannelFlow(
        h,
        float(np.linalg.norm(u - exact) / np.linalg.norm(exact)),
        abs(float(drop) / (4 * h) / (gradient * _CHANNEL_VISCOSITY) - 1),
        WALL_GAP - wall / h,
        simulation.units.viscosity,
    )


def _parabola(y: Points) -> Points:
    return 6 * y * (1 - y)


def _duct_gradient() -> float:
    """The pressure gradient, over the viscosity, that drives a unit mean flow."""
    n = _DUCT_TERMS
    return float(12 / (1 - 192 / math.pi**5 * np.sum(np.tanh(n * math.pi / 2) / n**5.0)))


def _duct_profile(y: Points, z: Points) -> Points:
    k = math.pi * _DUCT_TERMS
    decay = np.cosh(np.multiply.outer(np.clip(z, 0, 1) - 0.5, k)) / np.cosh(k / 2)
    series = 4 / k**3 * (1 - decay) * np.sin(np.multiply.outer(y, k))
    return np.asarray(_duct_gradient() * series.sum(axis=-1))
