"""Checking the solver against published and exact values, for `validate-solver`.

The channel flows run through the same `Simulation` that generates data sets, with a mean inflow of
1. Positions count from the grid's corner, and a layer of solid cells lines each wall.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial

from hpc_train.geometry.domain import REFERENCE_LENGTH, Points
from hpc_train.geometry.random_shapes import random_obstacles
from hpc_train.geometry.shapes import Box, Circle, Geometry
from hpc_train.solvers.lbm.check import STEADY_TOLERANCE, Check
from hpc_train.solvers.lbm.convergence import NoSteadyFlow, run_to_steady_state
from hpc_train.solvers.lbm.lattice import SAFE_SPEED, Units
from hpc_train.solvers.lbm.schaefer_turek import cylinder, parabola, shedding_cylinder
from hpc_train.solvers.lbm.simulation import Simulation
from hpc_train.solvers.lbm.solver import solve
from hpc_train.solvers.lbm.wake import check_wake

# In open flow, a cylinder's wake starts to shed at this Reynolds number.
_ONSET = 47.0
# How far a straight channel's walls lie beyond its outermost cell centres, in cells. It is not 0.5,
# where plain bounce-back would be accurate too.
_WALL_GAP = 0.8
_CHANNEL_VISCOSITY = 0.2
_DUCT_TERMS = np.arange(1, 200, 2)


@dataclass(frozen=True)
class _ChannelFlow:
    spacing: float
    velocity_error: float  # The relative L2 error over the middle section.
    gradient_error: float  # The relative error of the pressure gradient there.
    wall_gap: float  # In 2-D, the measured `_WALL_GAP`: where a fitted parabola reaches zero.
    lattice_viscosity: float


def poiseuille(quick: bool) -> Iterator[Check]:
    yield from _channel("Poiseuille", 2, 16 if quick else 64)


def duct(quick: bool) -> Iterator[Check]:
    yield from _channel("Square duct (3-D)", 3, 12 if quick else 32)


def wall_position(quick: bool) -> Iterator[Check]:
    cells = 8 if quick else 16
    flows = [_straight_channel(cells, speed=SAFE_SPEED / slower) for slower in (1, 5, 25)]
    thick, thin = flows[0].lattice_viscosity, flows[-1].lattice_viscosity
    case = f"Poiseuille, {cells} cells, lattice viscosity {thin:.2g} to {thick:.2g}"
    gaps = np.array([flow.wall_gap for flow in flows])
    yield Check(case, "Wall's distance from the first cell", gaps.mean(), _WALL_GAP, 0.8 / cells)
    yield Check(case, "Its spread, in cells", np.ptp(gaps), 0, 1e-3)


def mass(quick: bool) -> Iterator[Check]:
    cells, count = (64, 2) if quick else (128, 20)
    drawn = [random_obstacles(np.random.default_rng(seed)) for seed in range(count)]
    plate = [Geometry((Box(0, 0, 0.1, 1.4),))]
    for name, geometries in (f"{count} random geometries", drawn), ("Plate across 70%", plate):
        flows = [solve(geometry, cells, 20, STEADY_TOLERANCE) for geometry in geometries]
        leak = max(abs(float(flow.fields["u"][:, -1].mean()) - 1) for flow in flows)
        yield Check(f"{name}, {cells} cells, Re 20", "Mass lost or gained", leak, 0, 2e-4)


def shedding(quick: bool) -> Iterator[Check]:
    """Bisect for the Reynolds number from which the generator refuses a cylinder's flow."""
    low, high = 30.0, 60.0
    for _ in range(2 if quick else 5):
        middle = (low + high) / 2
        try:
            check_wake(Geometry((Circle(0, 0, REFERENCE_LENGTH / 2),)), middle)
            low = middle
        except NoSteadyFlow:
            high = middle
    case = f"Cylinder, to within {(high - low) / 2:.1g}"
    yield Check(case, "Re at the onset of shedding", (low + high) / 2, _ONSET, 0.15)


CASES = (cylinder, shedding_cylinder, poiseuille, wall_position, mass, duct, shedding)


def _channel(name: str, dim: int, cells: int) -> Iterator[Check]:
    coarse, fine = _straight_channel(cells // 2, dim), _straight_channel(cells, dim)
    case, limit = f"{name}, {cells} cells", (fine.spacing * dim) ** 2 / 2
    yield Check(case, "Velocity error (L2)", fine.velocity_error, 0, limit)
    yield Check(case, "Pressure gradient error", fine.gradient_error, 0, limit)
    order = math.log(coarse.velocity_error / fine.velocity_error, coarse.spacing / fine.spacing)
    yield Check(case, f"Order of convergence, from {cells // 2}", order, 2, 0.1)


def _straight_channel(cells: int, dim: int = 2, speed: float = SAFE_SPEED) -> _ChannelFlow:
    """Flow between two plates, or in 3-D along a square duct, of width 1 and at Re 5.

    The section is two widths from the inlet, so the solver has developed its profile.
    """
    h = 1 / (cells - 1 + 2 * _WALL_GAP)
    floor = (1.5 - _WALL_GAP) * h
    across = (np.indices((cells + 2,) * (dim - 1)) + 0.5) * h - floor
    profile, gradient = (parabola, 12.0) if dim == 2 else (_duct_profile, _duct_gradient())
    distance = np.minimum(across, 1 - across).min(axis=0)
    simulation = Simulation(
        np.repeat(distance[..., None], 4 * cells, axis=-1).astype(np.float32),
        Units.choose(h, _CHANNEL_VISCOSITY, speed),
        inflow=lambda *at: profile(*(along - floor for along in at)),
    )
    run_to_steady_state(simulation, STEADY_TOLERANCE)

    fields, fluid, middle = simulation.fields(), distance > 0, 2 * cells
    u, exact = fields[0, ..., middle][fluid], profile(*across[:, fluid])
    drop = (fields[-1, ..., middle - 2] - fields[-1, ..., middle + 2])[fluid].mean()
    wall = Polynomial.fit(across[-1][fluid], u, 2).roots().real.min()
    return _ChannelFlow(
        h,
        float(np.linalg.norm(u - exact) / np.linalg.norm(exact)),
        abs(float(drop) / (4 * h) / (gradient * _CHANNEL_VISCOSITY) - 1),
        _WALL_GAP - wall / h,
        simulation.units.viscosity,
    )


def _duct_gradient() -> float:
    """The pressure gradient, over the viscosity, that drives a unit mean flow."""
    n = _DUCT_TERMS
    return float(12 / (1 - 192 / math.pi**5 * np.sum(np.tanh(n * math.pi / 2) / n**5.0)))


def _duct_profile(y: Points, z: Points) -> Points:
    k = math.pi * _DUCT_TERMS
    decay = np.cosh(np.multiply.outer(np.clip(z, 0, 1) - 0.5, k)) / np.cosh(k / 2)
    series = 4 / k**3 * (1 - decay) * np.sin(np.multiply.outer(y, k))
    return np.asarray(_duct_gradient() * series.sum(axis=-1))
