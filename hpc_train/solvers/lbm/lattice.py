"""The D2Q9 and D3Q19 lattices, with the incompressible equilibrium of He and Luo.

Populations are indexed (direction, [z,] y, x). They are stored as departures from the fluid at
rest, which keeps float32's digits for the flow, so `density` is a departure from 1 too.
In physical units, the mean inflow has the speed 1.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Field = NDArray[np.float32]

SOUND_SPEED: float = 3**-0.5
# The steady state has no compressibility error, so only stability limits the inflow speed.
SAFE_SPEED = 0.125
# Beyond this, the populations take many steps to relax.
MAX_VISCOSITY = 0.5
# TRT's magic parameter, (tau_even - 1/2) (tau_odd - 1/2), at its most stable value. While it is
# fixed, the steady equations in the bulk do not depend on the time step.
MAGIC = 0.25


def field_names(dim: int) -> tuple[str, ...]:
    return (*"uvw"[:dim], "p")


@dataclass(frozen=True)
class Lattice:
    """Direction 0 is rest. Each odd direction is followed by its opposite."""

    velocities: tuple[tuple[int, ...], ...]  # In the order (x, y[, z]).
    weights: tuple[float, ...]

    @classmethod
    def of(cls, dim: int, weight_by_squared_length: tuple[float, float, float]) -> "Lattice":
        velocities = [(0,) * dim]
        for c in itertools.product((1, 0, -1), repeat=dim):
            if c > velocities[0] and np.count_nonzero(c) <= 2:
                velocities += [c, tuple(-part for part in c)]
        weights = (weight_by_squared_length[np.count_nonzero(c)] for c in velocities)
        return cls(tuple(velocities), tuple(weights))

    @property
    def dim(self) -> int:
        return len(self.velocities[0])

    def opposite(self, direction: int) -> int:
        return self.velocities.index(tuple(-part for part in self.velocities[direction]))

    def shifts(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return how far each direction moves in the flattened grid."""
        strides = np.cumprod([1, *shape[:0:-1]])
        return tuple(int(np.dot(c, strides)) for c in self.velocities)

    @cached_property
    def to_moments(self) -> Field:
        """The matrix that takes populations to (u, v[, w], density)."""
        return np.array([(*c, 1) for c in self.velocities], np.float32).T.copy()

    @cached_property
    def from_moments(self) -> Field:
        """The matrix that takes those to the linear part of their equilibrium."""
        factors = np.outer(self.weights, [3] * self.dim + [1])
        return np.asarray(factors * self.to_moments.T, np.float32)

    def equilibrium(self, state: Field) -> Field:
        """Return the populations for a stack of (u, v[, w], density)."""
        velocity, density = state[:-1], state[-1]
        isotropic = density - 1.5 * np.square(velocity).sum(axis=0)
        f = np.empty((len(self.weights), *density.shape), dtype=np.float32)
        for i, (c, weight) in enumerate(zip(self.velocities, self.weights, strict=True)):
            along = sum(part * speed for part, speed in zip(c, velocity, strict=True) if part)
            f[i] = weight * (isotropic + along * (3 + 4.5 * along))
        return f

    def moments(self, f: Field) -> Field:
        """Return the stack of (u, v[, w], density)."""
        state = np.zeros((self.dim + 1, *f.shape[1:]), dtype=np.float32)
        f.sum(axis=0, out=state[-1])
        for i in range(1, len(f), 2):
            net = f[i] - f[i + 1]
            for axis, part in enumerate(self.velocities[i]):
                if part:
                    (np.add if part > 0 else np.subtract)(state[axis], net, out=state[axis])
        return state


LATTICES = {2: Lattice.of(2, (4 / 9, 1 / 9, 1 / 36)), 3: Lattice.of(3, (1 / 3, 1 / 18, 1 / 36))}


@dataclass(frozen=True)
class Units:
    """The physical size of a cell, and the inflow speed and viscosity in cells and steps."""

    spacing: float
    speed: float
    viscosity: float
    magic: float = MAGIC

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
        return np.float32(1 / (even + 0.5)), np.float32(1 / (self.magic / even + 0.5))

    def to_lattice(self, fields: Field) -> Field:
        """Convert a stack of (u, v[, w], p) to (u, v[, w], density)."""
        return fields * self._scales(fields.ndim - 1)

    def to_physical(self, state: Field) -> Field:
        return state / self._scales(state.ndim - 1)

    def _scales(self, dim: int) -> Field:
        scales = [self.speed] * dim + [(self.speed / SOUND_SPEED) ** 2]
        return np.array(scales, dtype=np.float32).reshape(-1, *[1] * dim)
