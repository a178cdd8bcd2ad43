"""Checking the solver against published and exact values, for `validate-solver`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpc_train.geometry.domain import REFERENCE_LENGTH
from hpc_train.geometry.random_shapes import random_obstacles
from hpc_train.geometry.shapes import Box, Circle, Geometry
from hpc_train.solvers.lbm import channels
from hpc_train.solvers.lbm.convergence import NoSteadyFlow
from hpc_train.solvers.lbm.solver import solve
from hpc_train.solvers.lbm.units import SAFE_SPEED
from hpc_train.solvers.lbm.wake import check_wake

# In open flow, a cylinder's wake starts to shed at this Reynolds number.
_ONSET = 47.0


@dataclass(frozen=True)
class Check:
    case: str
    quantity: str
    value: float
    reference: float
    tolerance: float  # The largest error that passes. It is relative unless the reference is 0.

    @property
    def error(self) -> float:
        return abs(self.value - self.reference) / (abs(self.reference) or 1)

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


def cylinder(quick: bool) -> Iterator[Check]:
    cells = 20 if quick else 40
    flow = channels.cylinder_in_channel(cells)
    case = f"Schaefer-Turek 2D-1, {cells} cells per diameter"
    yield Check(case, "Drag coefficient", flow.drag, 5.5795, 0.01)
    yield Check(case, "Lift coefficient", flow.lift, 0.010619, 0.15)
    yield Check(case, "Pressure drop", flow.pressure_drop, 0.11752, 0.02)
    # The middle of the published range, 0.0842 to 0.0852.
    yield Check(case, "Recirculation length", flow.recirculation, 0.0847, 0.03)


def poiseuille(quick: bool) -> Iterator[Check]:
    yield from _channel("Poiseuille", 2, 16 if quick else 64)


def duct(quick: bool) -> Iterator[Check]:
    yield from _channel("Square duct (3-D)", 3, 12 if quick else 32)


def wall_position(quick: bool) -> Iterator[Check]:
    cells = 8 if quick else 16
    flows = [channels.straight_channel(cells, speed=SAFE_SPEED / slower) for slower in (1, 5, 25)]
    thick, thin = flows[0].lattice_viscosity, flows[-1].lattice_viscosity
    case = f"Poiseuille, {cells} cells, lattice viscosity {thin:.2g} to {thick:.2g}"
    gaps, exact = np.array([flow.wall_gap for flow in flows]), channels.WALL_GAP
    yield Check(case, "Wall's distance from the first cell", gaps.mean(), exact, 0.8 / cells)
    yield Check(case, "Its spread, in cells", np.ptp(gaps), 0, 1e-3)


def mass(quick: bool) -> Iterator[Check]:
    cells, count = (64, 2) if quick else (128, 20)
    drawn = [random_obstacles(np.random.default_rng(seed)) for seed in range(count)]
    plate = [Geometry((Box(0, 0, 0.1, 1.4),))]
    for name, geometries in (f"{count} random geometries", drawn), ("Plate across 70%", plate):
        flows = [solve(geometry, cells, 20, channels.TOLERANCE) for geometry in geometries]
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


CASES = (cylinder, poiseuille, wall_position, mass, duct, shedding)


def _channel(name: str, dim: int, cells: int) -> Iterator[Check]:
    coarse, fine = channels.straight_channel(cells // 2, dim), channels.straight_channel(cells, dim)
    case, limit = f"{name}, {cells} cells", (fine.spacing * dim) ** 2 / 2
    yield Check(case, "Velocity error (L2)", fine.velocity_error, 0, limit)
    yield Check(case, "Pressure gradient error", fine.gradient_error, 0, limit)
    order = math.log(coarse.velocity_error / fine.velocity_error, coarse.spacing / fine.spacing)
    yield Check(case, f"Order of convergence, from {cells // 2}", order, 2, 0.1)
