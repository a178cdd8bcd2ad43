"""Conversion between physical and lattice units. The mean inflow has the physical speed 1."""

from dataclasses import dataclass

import numpy as np

from hpc_train.solvers.lbm.lattice import SOUND_SPEED, Field

# The steady state has no compressibility error, so only stability limits the inflow speed.
SAFE_SPEED = 0.125
# Beyond this, the populations take many steps to relax.
MAX_VISCOSITY = 0.5
# TRT's magic parameter, (tau_even - 1/2) (tau_odd - 1/2), at its most stable value. While it is
# fixed, the steady equations in the bulk do not depend on the time step.
MAGIC = 0.25


@dataclass(frozen=True)
class Units:
    """The physical size of a cell, and the inflow speed and viscosity in cells and steps."""

    spacing: float
    speed: float
    viscosity: float

    @classmethod
    def choose(cls, spacing: float, viscosity: float, speed: float = SAFE_SPEED) -> "Units":
        """Take the longest time step that keeps the inflow within `speed` cells per step."""
        cell_reynolds = spacing / viscosity
        speed = min(speed, MAX_VISCOSITY * cell_reynolds)
        return cls(spacing, speed, speed / cell_reynolds)

    @property
    def time_step(self) -> float:
        """The physical duration of a step."""
        return self.speed * self.spacing

    @property
    def relaxation_rates(self) -> tuple[np.float32, np.float32]:
        """The rates for the even and the odd parts of the populations."""
        even = self.viscosity / SOUND_SPEED**2
        return np.float32(1 / (even + 0.5)), np.float32(1 / (MAGIC / even + 0.5))

    def to_lattice(self, fields: Field) -> Field:
        """Convert a stack of (u, v[, w], p) to (u, v[, w], density)."""
        return fields * self._scales(fields.ndim - 1)

    def to_physical(self, state: Field) -> Field:
        return state / self._scales(state.ndim - 1)

    def _scales(self, dim: int) -> Field:
        scales = [self.speed] * dim + [(self.speed / SOUND_SPEED) ** 2]
        return np.array(scales, dtype=np.float32).reshape(-1, *[1] * dim)
