"""A time-accurate simulation, and running it until its wake sheds vortices regularly."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from hpc_train.geometry.domain import Points
from hpc_train.solvers.lbm.lattice import Field, Units
from hpc_train.solvers.lbm.oscillation import Cycles, find_cycles
from hpc_train.solvers.lbm.simulation import Simulation, uniform_inflow

# With the steady solver's 1/4, walls leak and the drag falls once the viscosity is low.
_MAGIC = 0.03
_CROSS_FLOW = 0.5  # The peak speed of the push that starts the shedding.
# The abrupt start is loud, so sound is damped for this long. It has left the domain by the second
# time, in which the inflow crosses the domain twice.
_DAMPED_TIME, _SHORTEST_START_UP = 4.0, 18.0
# In units of the time that the inflow takes to pass the frontal size. A period is about 5.
_LONGEST_START_UP, _RECENT = 150.0, 40.0
_LEAST_SWING = 0.01  # Of the lift coefficient. With less, the wake counts as steady.
_KEPT_LIFTS = 4096  # Enough for about 170 periods, by which the frequency is known well.


class NoShedding(Exception):
    """The flow past this geometry gives no trajectory: it is steady, or cannot be solved."""


class UnsteadySimulation(Simulation):
    """Advances in ticks of a given physical duration."""

    def __init__(
        self,
        sdf: Field,
        spacing: float,
        viscosity: float,
        speed: float,
        tick: float,
        start: Field | None = None,
        inflow: Callable[..., Points] = uniform_inflow,
    ) -> None:
        """`speed` limits the inflow, in cells per step, and so the Mach number."""
        # A block ends on the mean of its last two steps, which is half a step before the last.
        steps = math.ceil(tick / Units.choose(spacing, viscosity, speed).time_step + 0.5)
        speed = tick / (steps - 0.5) / spacing
        units = Units(spacing, speed, speed * viscosity / spacing, _MAGIC)
        super().__init__(sdf, units, start, inflow, steps)
        self._edges = self._edges._replace(is_unsteady=True)
        self.tick, self.time = tick, 0.0

    def step(self) -> None:
        """Advance by one tick."""
        self.advance(self.tick, damped=self.time < _DAMPED_TIME)
        self.time += self.tick

    def _exchanged(self, outgoing: Field, extra: Field) -> Field:
        """Count the correction of each body's mass too, which matters at a low viscosity."""
        exchanged, bounds = super()._exchanged(outgoing, extra), self._walls.bounds
        for body in map(slice, bounds[:-1], bounds[1:]):
            shares = np.abs(extra[body])
            exchanged[body] -= shares * (extra[body].sum() / (shares.sum() + 1e-30))
        return exchanged


class Wake:
    """Follows the forces on the `bodies` of a simulation, whose frontal size is `size`."""

    def __init__(
        self, simulation: UnsteadySimulation, size: float, bodies: slice = slice(None)
    ) -> None:
        self.simulation, self._size, self._bodies = simulation, size, bodies
        self.force = np.zeros(2)
        self._lifts: deque[float] = deque(maxlen=_KEPT_LIFTS)

    @property
    def coefficients(self) -> Points:
        """The drag and lift coefficients."""
        return 2 * self.force / self._size

    def step(self) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            self.simulation.step()
            self.force = self.simulation.forces()[self._bodies].sum(axis=0)
        if not np.isfinite(self.force).all():
            raise NoShedding(
                f"The flow diverged at the time {self.simulation.time:.3g}; lower the Reynolds "
                "number, use more cells or leave more room around the obstacles."
            )
        self._lifts.append(self.coefficients[1])

    def develop(self) -> bool:
        """Run until the shedding repeats itself and return True, or give up waiting for that.

        Raises NoShedding if the lift's oscillation dies away.
        """
        simulation, size = self.simulation, self._size
        recent = min(_KEPT_LIFTS, round(_RECENT * size / simulation.tick))
        while True:
            until = max(simulation.time + size, _SHORTEST_START_UP)
            while simulation.time < until:
                self.step()
            lifts = np.array(self._lifts)[-recent:]
            cycles = find_cycles(lifts, simulation.tick)
            is_late = simulation.time > _SHORTEST_START_UP + _LONGEST_START_UP * size
            if np.ptp(lifts[len(lifts) // 2 :]) < _LEAST_SWING or (is_late and cycles.is_dying):
                raise NoShedding(
                    f"Behind obstacles {size:.2g} across, the wake becomes steady; raise the "
                    "Reynolds number or use a blunter shape."
                )
            if cycles.is_regular or is_late:
                # Forget the start-up, but for enough of its end to measure a period.
                three_periods = round(3 * cycles.last(3).period / simulation.tick)
                kept = three_periods if cycles.is_regular else recent
                self._lifts = deque(lifts[-kept:], maxlen=_KEPT_LIFTS)
                return cycles.is_regular

    def cycles(self) -> Cycles:
        """The cycles of the lift since the shedding developed."""
        return find_cycles(np.array(self._lifts), self.simulation.tick)

    def strouhal(self) -> float:
        return self._size / self.cycles().period


def pushed_flow(sdf: Field, x: Points, size: float) -> Field:
    """A uniform flow, with a cross-flow behind the obstacles. It is free of divergence."""
    rear = x[np.nonzero(sdf <= 0)[-1].max()]
    start = np.zeros((sdf.ndim + 1, *sdf.shape), np.float32)
    start[0] = 1
    start[1:-1] = _CROSS_FLOW * np.exp(-np.square(2 * (x - rear) / size - 2))
    return start
