"""From a 2-D geometry to the frames of its vortex street."""

import math
from collections.abc import Iterator

import numpy as np

from hpc_train.geometry.bluff_bodies import frontal_span
from hpc_train.geometry.domain import MIN_CELLS, WIDTH, Obstacles, cell_centres
from hpc_train.solvers.lbm.lattice import Field, field_names
from hpc_train.solvers.lbm.simulation import nearest_cells
from hpc_train.solvers.lbm.unsteady import NoShedding, UnsteadySimulation, Wake, pushed_flow

LENGTH = 2  # The stored domain's length, in widths.
# The outlet's even pressure distorts the vortices near it, so it lies this many widths further on.
_BUFFER = 1 / 8
# The mean speed beside the obstacles, in cells per step. The inflow's Mach number is about 0.17.
_PASSING_SPEED = 0.12
_LONGEST_TICK = 0.125  # The lift is sampled at least this often.
# The solved grid has at least so many cells across the obstacles, and at most this Reynolds number
# on one cell.
_CELLS_ACROSS, _CELL_REYNOLDS = 16, 11.0
_MAX_CELLS = 1024
_REYNOLDS = (40.0, 400.0)
# Each frame is a mean of two steps. More often than this, that would add to the viscosity.
_TIME_STEPS = (0.05, 10.0)


def check_settings(cells: int, reynolds: float, time_step: float) -> None:
    """Raise ValueError if the solver cannot work with these settings."""
    if not MIN_CELLS <= cells <= _MAX_CELLS:
        raise ValueError(f"The grid is {cells} cells wide; use {MIN_CELLS} to {_MAX_CELLS}.")
    if not _REYNOLDS[0] <= reynolds <= _REYNOLDS[1]:
        raise ValueError(
            f"The Reynolds number is {reynolds:g}; use {_REYNOLDS[0]:g} to {_REYNOLDS[1]:g}. "
            "Slower flows shed no vortices, and faster ones need too fine a grid."
        )
    if not _TIME_STEPS[0] <= time_step <= _TIME_STEPS[1]:
        raise ValueError(
            f"The time step is {time_step:g}; use {_TIME_STEPS[0]:g} to {_TIME_STEPS[1]:g}. "
            "A period of shedding lasts about 3."
        )


class Shedding:
    """A developed vortex street, on a grid that is `cells` wide. Raises NoShedding if none forms.

    The Reynolds number, the Strouhal number and the coefficients refer to the frontal `size`.
    """

    def __init__(self, geometry: Obstacles, cells: int, reynolds: float, time_step: float) -> None:
        check_settings(cells, reynolds, time_step)
        self.size = size = frontal_span(geometry)
        needed = max(_CELLS_ACROSS, reynolds / _CELL_REYNOLDS) * WIDTH / size
        if needed > _MAX_CELLS:
            raise NoShedding(
                f"Obstacles {size:.2g} across need a grid {needed:.0f} cells wide, and the limit "
                f"is {_MAX_CELLS}; make them larger."
            )
        self._factor = math.ceil(needed / cells)
        self.solved_cells = solved = cells * self._factor
        self.x, self.y = cell_centres(cells, LENGTH * cells), cell_centres(cells)
        # The sides wrap round, so the nearest wall may be that of the obstacles' next image.
        grids = (np.meshgrid(self.x, self.y + shift) for shift in (-WIDTH, 0, WIDTH))
        self.sdf = np.min([geometry.signed_distance(*g) for g in grids], axis=0).astype(np.float32)

        x = cell_centres(solved, round((LENGTH + _BUFFER) * solved))
        sdf = geometry.signed_distance(*np.meshgrid(x, cell_centres(solved))).astype(np.float32)
        if (sdf > 0).all():
            raise NoShedding("The obstacles are thinner than a cell; use more cells.")
        self._ticks = math.ceil(time_step / _LONGEST_TICK)
        self._simulation = simulation = UnsteadySimulation(
            sdf,
            spacing=WIDTH / solved,
            viscosity=size / reynolds,
            speed=_PASSING_SPEED * (1 - size / WIDTH),
            tick=time_step / self._ticks,
            start=pushed_flow(sdf, x, size),
        )
        self._nearest_fluid = np.ravel_multi_index(nearest_cells(simulation.fluid), sdf.shape)
        self._wake = Wake(simulation, size)
        self.is_regular = self._wake.develop()
        self.start_up = simulation.time

    def frames(self, count: int) -> Iterator[dict[str, Field | float]]:
        """Yield the fields, which are 0 where `sdf <= 0`, and the forces of the next frames."""
        for _ in range(count):
            for _ in range(self._ticks):
                self._wake.step()
            loads = (*self._wake.coefficients, *self._wake.force)
            yield {
                **dict(zip(field_names(2), self._fields(), strict=True)),
                **dict(zip(("Cd", "Cl", "force_x", "force_y"), loads, strict=True)),
            }

    def strouhal(self) -> float:
        """The lift's mean frequency from three periods before the first frame to the latest."""
        return self._wake.strouhal()

    def _fields(self) -> Field:
        """Return the means over the stored cells. The pressure averages 0 at the quiet inlet."""
        fields, factor = self._simulation.fields(), self._factor
        if not np.isfinite(fields).all():
            raise NoShedding("The flow diverged; lower the Reynolds number or use more cells.")
        # A stored cell at a wall covers solid cells too, which must not dilute its pressure.
        fields[-1] = fields[-1].take(self._nearest_fluid) - fields[-1, :, 0].mean()
        stored = fields[..., : len(self.x) * factor]
        total = sum(stored[:, j::factor, i::factor] for j, i in np.ndindex(factor, factor))
        return np.where(self.sdf > 0, total / factor**2, 0).astype(np.float32)
