"""Running a simulation until it converges to a steady flow, or turns out to be unsteady."""

import math

import numpy as np

from hpc_train.solvers.lbm.lattice import Field
from hpc_train.solvers.lbm.simulation import Simulation

_DEPTH, _MAX_BYTES = 24, 2**30  # The most states that are kept, and the most memory for them.
_RIDGE = 1e-5
TOLERANCE = 1e-4
# In physical time, in which the inflow takes 4 units to cross the domain.
CHECK_INTERVAL = 0.5
# A window outlasts a period of shedding, so its peak residual does not depend on the phase.
WINDOW_CHECKS = 16
# A flow is unsteady when that peak has fallen by less than this factor over two windows.
MIN_DECAY = 0.9


class AndersonMixer:
    """Near the steady state a time step is linear, so the change of a blend of states is the blend
    of their changes. The blend that changes least cancels the slow oscillations."""

    def __init__(self, state: Field, fields: Field) -> None:
        depth = int(np.clip(_MAX_BYTES // (state.nbytes + fields.nbytes), 1, _DEPTH))
        # Storing differences from the first state keeps float32 accurate under large weights.
        self._base = state.copy()
        self._states = np.empty((depth, state.size), np.float32)
        self._changes = np.empty((depth, fields.size), np.float32)
        self._products = np.zeros((depth, depth))
        self._count = 0

    def mix(self, state: Field, before: Field, after: Field) -> Field:
        """Improve `state`, which was reached as the fields went from `before` to `after`."""
        row, depth = self._count % len(self._states), len(self._states)
        self._count += 1
        known = min(self._count, depth)
        # As in the residual, velocity and pressure each count relative to their own size.
        change, speed = after - before, np.linalg.norm(after[:-1])
        change[:-1] /= speed
        change[-1] /= np.sqrt(np.square(after[-1]).sum() + 1e-3 * speed**2)
        self._states[row], self._changes[row] = (state - self._base).ravel(), change.ravel()
        newest = self._changes[:known] @ self._changes[row]
        self._products[row, :known] = self._products[:known, row] = newest
        products = self._products[:known, :known]
        weights = np.linalg.solve(products + _RIDGE * np.diag(products.diagonal()), np.ones(known))
        blend = (weights / weights.sum()).astype(np.float32) @ self._states[:known]
        return np.asarray(self._base + blend.reshape(state.shape))


class NoSteadyFlow(Exception):
    """The flow past this geometry does not become steady at this Reynolds number."""


class Diverged(NoSteadyFlow):
    """The populations grew without bound."""


def run_to_steady_state(
    simulation: Simulation, tolerance: float, damped: bool = True, mixed: bool = False
) -> float:
    """Advance until the flow is steady, and return the last residual.

    The residual is the relative change per unit time of the velocity or the pressure, whichever is
    larger. The loop always ends, since it goes on only while the residual falls geometrically.
    If `mixed`, Anderson acceleration follows each residual that is too large. The two small
    residuals that end the loop thus still come from plain time steps.
    """
    residuals: list[float] = []
    # Overflow is reported below, and is harmless inside solids.
    with np.errstate(over="ignore", invalid="ignore"):
        fields = simulation.fields()
        mixer = AndersonMixer(simulation.state, fields) if mixed else None
        # Ask for two small residuals in a row, since one may be the turning point of a swing.
        while len(residuals) < 2 or max(residuals[-2:]) >= tolerance:
            if is_unsteady(residuals):
                raise NoSteadyFlow(
                    f"The flow stayed unsteady: after {simulation.steps} steps it still changes by "
                    f"{residuals[-1]:.1e} per unit time and is not settling. It probably sheds "
                    "vortices; lower the Reynolds number or use smaller obstacles."
                )
            before, steps = fields, simulation.steps
            simulation.advance(CHECK_INTERVAL, damped)
            fields = simulation.fields()
            change = relative_difference(before, fields)
            if not math.isfinite(change):
                raise Diverged(
                    f"The flow diverged within {simulation.steps} steps on a grid of "
                    f"{len(simulation.fluid)} cells; lower the Reynolds number, use more cells "
                    "or leave more room around the obstacles."
                )
            residuals.append(change / ((simulation.steps - steps) * simulation.units.time_step))
            if mixer and residuals[-1] >= tolerance:
                simulation.state = mixer.mix(simulation.state, before, fields)
                fields = simulation.fields()
    return residuals[-1]


def is_unsteady(residuals: list[float]) -> bool:
    """Tell whether the residual has stopped falling, between the last window and the third last."""
    if len(residuals) < 3 * WINDOW_CHECKS:
        return False
    earlier = max(residuals[-3 * WINDOW_CHECKS : -2 * WINDOW_CHECKS])
    return max(residuals[-WINDOW_CHECKS:]) > MIN_DECAY * earlier


def relative_difference(fields: Field, reference: Field) -> float:
    """Return the relative L2 difference in velocity or in pressure, whichever is larger."""
    axes = tuple(range(1, fields.ndim))
    *velocity, p = np.square(fields - reference).sum(axis=axes).tolist()
    *sizes, size_p = np.square(reference).sum(axis=axes).tolist()
    speed = sum(sizes)
    # The floor keeps rounding noise from counting where there is next to no drag.
    return float(np.sqrt(np.maximum(sum(velocity) / speed, p / (size_p + 1e-3 * speed))))
