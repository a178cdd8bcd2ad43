"""Flow along x through one grid, of any shape and in 2-D or 3-D."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hpc_train.geometry.domain import Points
from hpc_train.solvers.lbm.boundaries import edge_links, open_fluid, wall_links, with_ghosts
from hpc_train.solvers.lbm.kernel import damp_sound, march, new_tape
from hpc_train.solvers.lbm.lattice import LATTICES, Field, Units

# Sound takes 1.7 steps per cell. This samples its slowest waves 3.5 times per period.
DAMPING_STEPS_PER_CELL = 0.5


def uniform_inflow(*across: Points) -> Points:
    return np.ones_like(across[0])


class Simulation:
    """The lattice populations of one grid, advanced in time towards a steady state."""

    def __init__(
        self,
        sdf: Field,
        units: Units,
        start: Field | None = None,
        inflow: Callable[..., Points] = uniform_inflow,
        block_steps: int | None = None,
    ) -> None:
        """`start` is a stack of (u, v[, w], p) in physical units; by default, the inflow.

        `inflow` gives the speed at (y[, z]), in physical units from the grid's corner. The kernel
        takes `block_steps` steps at a time.
        """
        self.sdf, self.units = sdf, units
        self.steps = 0
        self.fluid = open_fluid(sdf)
        self._lattice = lattice = LATTICES[sdf.ndim]
        self._solid = np.flatnonzero(~self.fluid)
        self._pockets = (sdf > 0) & ~self.fluid
        self._walls = wall_links(lattice, sdf, self.fluid)
        self._edges = edge_links(
            lattice, self.fluid, lambda *at: units.speed * inflow(*np.multiply(at, units.spacing))
        )
        if start is None:
            start = np.zeros((sdf.ndim + 1, *sdf.shape), np.float32)
            start[0] = inflow(*(np.indices(sdf.shape[:-1])[::-1] + 0.5) * units.spacing)[..., None]
        state = units.to_lattice(start)
        state[:-1] *= self.fluid
        state = np.stack([with_ghosts(field) for field in state])
        self._shape = state.shape[1:]
        self._f = lattice.equilibrium(state).reshape(len(lattice.weights), -1)
        self._mean_density = state[-1].flatten()
        self._block_steps = block_steps or max(4, round(DAMPING_STEPS_PER_CELL * len(sdf)))
        self._shifts = lattice.shifts(self._shape)
        self._tape = new_tape(self._f.shape[1], self._shifts, self._block_steps)

    def advance(self, duration: float, damped: bool = True) -> None:
        """Run for about `duration` in physical time. If `damped`, it is not time-accurate."""
        rates, links = self.units.relaxation_rates, (self._edges, self._walls)
        for _ in range(max(1, round(duration / self.units.time_step / self._block_steps))):
            march(self._f, *self._tape, self._shifts, self._block_steps, rates, *links)
            if damped:
                self.damp()
            self.steps += self._block_steps

    def damp(self) -> None:
        damp_sound(self._f, self._edges.weights, self._mean_density)

    @property
    def populations(self) -> Field:
        """They are on (direction, cell), and may be changed in place."""
        return self._f

    def restart(self, populations: Field) -> None:
        self._f[:] = populations
        self._f.sum(axis=0, out=self._mean_density)

    def moments(self) -> Field:
        """Return (u, v[, w], density) in lattice units, on the grid with its ghost cells.

        They are 0 outside the open fluid.
        """
        found = self._lattice.to_moments @ self._f
        found[:, self._dry] = 0
        return found.reshape(-1, *self._shape)

    def add_moments(self, change: Field) -> None:
        """Change the `moments`, and leave the stresses as they are."""
        change = change.reshape(len(change), -1)
        self._f += self._lattice.from_moments @ change
        self._mean_density += change[-1]

    @cached_property
    def _dry(self) -> NDArray[np.intp]:
        return np.flatnonzero(~np.pad(self.fluid, 1))

    def fields(self, moments: Field | None = None) -> Field:
        """Return the stack of (u, v[, w], p) in physical units, zero outside the open fluid.

        It is quicker to give the `moments`, where they are at hand.
        """
        state = self._lattice.moments(self._f) if moments is None else moments
        state = state.reshape(-1, *self._shape)
        fields = self.units.to_physical(state[:, *[slice(1, -1)] * len(self._shape)])
        p, wet = fields[-1], self.fluid[..., -1]
        p -= (1.5 * p[..., -1] - 0.5 * p[..., -2])[wet].mean()
        fields.reshape(len(fields), -1)[:, self._solid] = 0
        return fields

    def filled_fields(self) -> Field:
        """Return `fields`, with solids and pockets at the pressure of the nearest open fluid."""
        fields = self.fields()
        nearest = fields[-1][nearest_cells(self.fluid)]
        if self._pockets.any():
            # Fluid at rest has one pressure, so a pocket takes the mean of its cells' values.
            labels, count = ndimage.label(self._pockets)
            means = ndimage.mean(nearest, labels, np.arange(count + 1))
            nearest = np.where(self._pockets, means[labels], nearest)
        fields[-1] = nearest
        return fields

    def forces(self) -> Points:
        """Return the force on each connected solid, on (body, axis), in physical units.

        This is the momentum exchange method, so it is complete only for a body that the fluid
        surrounds. Bodies are in the order of their first cells.
        """
        f, walls = self._f, self._walls
        out, back, cell, _, behind = walls.links.T
        exchanged = self._exchanged(f[out, cell], walls.slopes * (f[out, behind] - f[back, cell]))
        along = exchanged[:, None] * np.array(self._lattice.velocities, np.float64)[out]
        running = np.vstack([np.zeros(self._lattice.dim), along.cumsum(axis=0)])
        scale = self.units.spacing ** (self._lattice.dim - 1) / self.units.speed**2
        return np.asarray(np.diff(running[walls.bounds], axis=0) * scale)

    def _exchanged(self, outgoing: Field, extra: Field) -> Field:
        """Return each link's momentum, from what hits the wall and what interpolation adds."""
        return 2 * outgoing + extra


def nearest_cells(wanted: NDArray[np.bool_]) -> tuple[NDArray[np.intp], ...]:
    """Return, as an index, the nearest cell to each that `wanted` marks."""
    return tuple(
        ndimage.distance_transform_edt(~wanted, return_distances=False, return_indices=True)
    )
