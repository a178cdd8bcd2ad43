"""The benchmarks of Schäfer and Turek (1996): a cylinder in a channel, steady and shedding."""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial import Polynomial

from hpc_train.geometry.domain import REFERENCE_LENGTH, Points
from hpc_train.solvers.lbm.check import STEADY_TOLERANCE, Check
from hpc_train.solvers.lbm.convergence import run_to_steady_state
from hpc_train.solvers.lbm.lattice import Units
from hpc_train.solvers.lbm.oscillation import refined
from hpc_train.solvers.lbm.simulation import Simulation
from hpc_train.solvers.lbm.unsteady import UnsteadySimulation, Wake, pushed_flow

_DIAMETER = REFERENCE_LENGTH
_RADIUS, _HEIGHT = _DIAMETER / 2, 4.1 * _DIAMETER
_CYLINDER = slice(1, 2)  # The solids are the floor, the cylinder and the ceiling.
# The mean inflow, in cells per step. Twice this raises the lift by a few percent.
_SPEED = 0.025
# A period lasts 1.7. The forces are taken over the last two, after five more to settle.
_TICK, _SETTLING_TICKS, _MEASURED_TICKS = 0.1, 85, 35


class _Channel:
    """A layer of solid cells lines each wall. The coordinates count from the cylinder's centre."""

    def __init__(self, cells: int) -> None:
        """`cells` are per diameter. A multiple of 10 fits the channel's height."""
        self.spacing = h = _DIAMETER / cells
        self.x = (np.arange(22 * cells) + 0.5) * h - 2 * _DIAMETER
        self.y = (np.arange(round(_HEIGHT / h) + 2) - 0.5) * h - 2 * _DIAMETER
        floor = (self.y + 2 * _DIAMETER)[:, None]
        self.to_cylinder = (np.hypot(self.x, self.y[:, None]) - _RADIUS).astype(np.float32)
        to_walls = np.minimum(floor, _HEIGHT - floor).astype(np.float32)
        self.sdf = np.minimum(self.to_cylinder, to_walls)

    def inflow(self, across: Points) -> Points:
        return parabola((across - self.spacing) / _HEIGHT)


def parabola(y: Points) -> Points:
    return 6 * y * (1 - y)


def cylinder(quick: bool) -> Iterator[Check]:
    """Case 2D-1, at Re 20."""
    cells = 20 if quick else 40
    channel = _Channel(cells)
    x, y, units = channel.x, channel.y, Units.choose(channel.spacing, _DIAMETER / 20)
    simulation = Simulation(channel.sdf, units, inflow=channel.inflow)
    run_to_steady_state(simulation, STEADY_TOLERANCE)
    _, cylinder, _ = simulation.forces()
    drag, lift = 2 * cylinder / _DIAMETER

    # The centre line lies between two rows, and the cylinder's surface between two columns.
    above = np.searchsorted(y, 0)
    u, _, p = simulation.fields()[:, above - 1 : above + 1].mean(axis=1)
    front, rear = np.flatnonzero(x < -_RADIUS)[-3:], np.flatnonzero(x > _RADIUS)[:3]
    ahead, behind = (Polynomial.fit(x[near], p[near], 2) for near in (front, rear))
    drop = ahead(-_RADIUS) - behind(_RADIUS)
    end = np.flatnonzero(u < 0).max()
    length = np.interp(0, u[end : end + 2], x[end : end + 2]) - _RADIUS
    case = f"Schaefer-Turek 2D-1, {cells} cells per diameter"
    yield Check(case, "Drag coefficient", drag, 5.5795, 0.01)
    yield Check(case, "Lift coefficient", lift, 0.010619, 0.15)
    # Their cylinder is 0.1 across, in a mean flow of 0.2.
    yield Check(case, "Pressure drop", drop * 0.2**2, 0.11752, 0.02)
    # The middle of the published range, 0.0842 to 0.0852.
    yield Check(case, "Recirculation length", float(length) * 0.1 / _DIAMETER, 0.0847, 0.03)


def shedding_cylinder(quick: bool) -> Iterator[Check]:
    """Case 2D-2, at Re 100."""
    cells = 20 if quick else 40
    channel = _Channel(cells)
    start = pushed_flow(channel.to_cylinder, channel.x, _DIAMETER)
    start *= channel.inflow(channel.y - channel.y[0] + channel.spacing / 2)[:, None]
    viscosity, speed = _DIAMETER / 100, 2 * _SPEED if quick else _SPEED
    simulation = UnsteadySimulation(
        channel.sdf, channel.spacing, viscosity, speed, _TICK, start, channel.inflow
    )
    wake = Wake(simulation, _DIAMETER, _CYLINDER)
    wake.develop()
    coefficients = []
    for _ in range(_MEASURED_TICKS + (0 if quick else _SETTLING_TICKS)):
        wake.step()
        coefficients.append(wake.coefficients)
    drag, lift = refined(np.array(coefficients[-_MEASURED_TICKS:])).max(axis=0)
    case, tolerance = f"Schaefer-Turek 2D-2, {cells} cells per diameter", 0.03 if quick else 0.02
    yield Check(case, "Strouhal number", wake.strouhal(), (0.295, 0.305), tolerance)
    yield Check(case, "Largest drag coefficient", drag, (3.22, 3.24), tolerance)
    yield Check(case, "Largest lift coefficient", lift, (0.99, 1.01), tolerance)
