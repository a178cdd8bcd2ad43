"""The time loop on one grid."""

import numpy as np
from scipy import ndimage

from hpc_train.lbm.edges import periodic_sides, pressure_outlet, velocity_inlet
from hpc_train.lbm.kernel import stream_collide
from hpc_train.lbm.lattice import SOUND_SPEED, WEIGHTS, Field, equilibrium, moments
from hpc_train.lbm.units import Units
from hpc_train.lbm.walls import bounce_back, open_fluid, wall_links

# Sound crosses the domain in 1.7 steps a cell, so this samples its slowest waves 7 times a period.
DAMPING_STEPS_PER_CELL = 0.25
# The share of the density's departure from its running mean that each damping removes.
DAMPING = 0.7
# The weight of the newest density in that mean.
MEAN_WEIGHT = 0.5


class Simulation:
    """Populations that march towards a steady state. The path there is not time-accurate."""

    def __init__(self, sdf: Field, units: Units, start: Field) -> None:
        """Start from `start`, a stack of (u, v, p) in physical units."""
        self.units = units
        self.steps = 0
        self.fluid = open_fluid(sdf)
        self._pockets = (sdf > 0) & ~self.fluid
        self._links, self._shares = wall_links(sdf, self.fluid)
        state = units.to_lattice(start)
        state[:2] *= self.fluid
        state = np.pad(state, ((0, 0), (1, 1), (1, 1)), mode="edge")
        self._f = equilibrium(state)
        self._previous = self._f.copy()
        self._mean_density = state[2]

    def advance(self, duration: float) -> None:
        """Run for about `duration` in physical time."""
        burst = round(DAMPING_STEPS_PER_CELL * self.units.cells)
        for _ in range(max(1, round(duration / self.units.time_step / burst))):
            self._run(burst)
            self._damp()

    def fields(self) -> Field:
        """Return the stack of (u, v, p) in physical units, with zeros outside the open fluid."""
        fields = self.units.to_physical(moments(self._f)[:, 1:-1, 1:-1])
        fields[2] -= 1.5 * fields[2, :, -1].mean() - 0.5 * fields[2, :, -2].mean()
        return np.where(self.fluid, fields, np.float32(0))

    def filled_fields(self) -> Field:
        """Return `fields`, with solids and pockets at the pressure of the nearest open fluid."""
        fields = self.fields()
        y, x = ndimage.distance_transform_edt(
            ~self.fluid, return_distances=False, return_indices=True
        )
        nearest = fields[2, y, x]
        # Fluid at rest has one pressure, so a pocket takes the mean of its cells' values.
        labels, count = ndimage.label(self._pockets)
        means = ndimage.mean(nearest, labels, np.arange(count + 1))
        fields[2] = np.where(self._pockets, means[labels], nearest)
        return fields

    def _run(self, steps: int) -> None:
        speed, (even, odd) = self.units.speed, self.units.relaxation_rates
        for _ in range(steps):
            pressure_outlet(self._f, speed, SOUND_SPEED)
            periodic_sides(self._f)
            velocity_inlet(self._f, speed)
            bounce_back(self._f, self._links, self._shares)
            stream_collide(self._f, self._previous, even, odd)
            self._f, self._previous = self._previous, self._f
        self.steps += steps

    def _damp(self) -> None:
        """Damp what viscosity is slow to remove. A steady state passes through unchanged."""
        # The lattice conserves a checkerboard of momentum that flips sign at every step.
        self._f += self._previous
        self._f *= 0.5
        # Sound that runs between the periodic sides never meets the outlet.
        sound = self._f.sum(axis=0) - self._mean_density
        self._mean_density += MEAN_WEIGHT * sound
        for population, weight in zip(self._f, WEIGHTS, strict=True):
            population -= (DAMPING * weight) * sound
