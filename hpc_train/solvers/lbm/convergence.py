"""Running a simulation until it converges to a steady flow, or turns out to be unsteady."""

import math

import numpy as np

from hpc_train.solvers.lbm.acceleration import Accelerator
from hpc_train.solvers.lbm.lattice import Field
from hpc_train.solvers.lbm.simulation import Simulation

TOLERANCE = 1e-4
# In physical time, in which the inflow takes 4 units to cross the domain.
CHECK_INTERVAL = 0.5
# A window outlasts a period of shedding, so its peak residual does not depend on the phase.
WINDOW_CHECKS = 16
# A flow is unsteady when that peak has fallen by less than this factor over two windows.
MIN_DECAY = 0.9


class NoSteadyFlow(Exception):
    """The flow past this geometry does not become steady at this Reynolds number."""


class Diverged(NoSteadyFlow):
    """The populations grew without bound."""


def run_to_steady_state(
    simulation: Simulation, tolerance: float, damped: bool = True, accelerated: bool = False
) -> float:
    """Advance until the flow is steady, and return the last residual.

    The residual is the relative change per unit time of the velocity or the pressure, whichever is
    larger. The loop always ends, since it goes on only while the residual falls geometrically.
    If `accelerated`, a jump follows each residual that is too large, and `damped` has no effect.
    The two small residuals that end the loop thus still come from plain time steps.
    """
    residuals: list[float] = []
    # Overflow is reported below, and is harmless inside solids.
    with np.errstate(over="ignore", invalid="ignore"):
        fields = simulation.fields()
        accelerator = Accelerator(simulation) if accelerated else None
        # Ask for two small residuals in a row, since one may be the turning point of a swing.
        while len(residuals) < 2 or max(residuals[-2:]) >= tolerance:
            if is_unsteady(residuals):
                raise NoSteadyFlow(
                    f"The flow stayed unsteady: after {simulation.steps} steps it still changes by "
                    f"{residuals[-1]:.1e} per unit time and is not settling. It probably sheds "
                    "vortices; lower the Reynolds number or use smaller obstacles."
                )
            before, steps = fields, simulation.steps
            if accelerator:
                fields = accelerator.advance(CHECK_INTERVAL)
            else:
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
            if accelerator and residuals[-1] >= tolerance:
                fields = accelerator.jump(before, fields, residuals)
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
