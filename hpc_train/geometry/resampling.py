"""Carrying fields from one uniform grid to another of the same domain, with regard for the walls.

Every function takes NumPy arrays or torch tensors on `(..., *grid)`. Data sets are read without
torch, and a model needs gradients and must be exported, so the one code serves both.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from hpc_train.geometry.grids import Array, Grid, Periodic

Values = Any  # A NumPy array or a torch tensor.

_POINTS = 4  # Per axis, so the interpolation is cubic.
_LAYERS = 3  # How many cells deep a field is continued into the solids.
# These three are in cells of the source grid.
_WALL_WIDTH = 4.0  # The wall factor rises to 1 over about this distance.
_TRUSTED = 0.7  # Nearer to a wall, dividing by the factor would magnify a value's error.
_BAND = 2.0  # The speeds this near to a wall show whether the flow sticks to it.
# The speed at the wall, over that one cell away: the flow sticks below the first, and slips above
# the second.
_STICKS, _SLIPS = 0.4, 0.7
_SAME_PLACE = 0.05  # In cells.
_TINY = 1e-6


@dataclass(frozen=True)
class Resampling:
    """Along each axis, cell `n` of `target` lies at `starts + n * steps`, in cells of `source`."""

    source: Grid
    target: Grid
    starts: tuple[float, ...]
    steps: tuple[float, ...]
    periodic: Periodic = ()

    def reversed(self) -> "Resampling":
        starts = tuple(-start / step for start, step in zip(self.starts, self.steps, strict=True))
        steps = tuple(1 / step for step in self.steps)
        return Resampling(self.target, self.source, starts, steps, self.periodic)

    def then(self, second: "Resampling") -> "Resampling":
        """From this one's source straight to the target of `second`."""
        starts = np.add(self.starts, np.multiply(second.starts, self.steps)).tolist()
        steps = np.multiply(self.steps, second.steps).tolist()
        return Resampling(self.source, second.target, tuple(starts), tuple(steps), self.periodic)

    @property
    def changes_nothing(self) -> bool:
        drift = np.abs(self.starts) + np.abs(np.subtract(self.steps, 1)) * self.target
        return self.source == self.target and bool(drift.max() < _SAME_PLACE)

    def smooth(self, values: Values) -> Values:
        """For a field that has a value in every cell, such as the distance."""
        for axis, (cells, weights) in self._stencils.items():
            terms = (
                _take(values, own, axis) * _along(weight, axis, values)
                for own, weight in zip(cells, weights, strict=True)
            )
            values = sum(terms, next(terms))
        return values

    def one_sided(self, values: Values, is_known: Values) -> Values:
        """For a field such as the pressure. Cells that are not known have no effect."""
        return self.smooth(self._continued(values, _as_numbers(is_known, values)))

    def within_range(self, values: Values, fluid: tuple[Values, Values] | None) -> Values:
        """For an input, which may jump at the walls. `fluid` has the fluid cells of both grids."""
        xp, axes = _library(values), tuple(self._stencils)
        if fluid:
            old, new = fluid
            found = xp.where(new, self.one_sided(values, old), self.one_sided(values, ~old))
        else:
            found = self.smooth(values)
        low, high = (self._per_sample(end(values, axes)) for end in (xp.amin, xp.amax))
        return xp.minimum(xp.maximum(found, low), high)

    def velocity(
        self, components: Sequence[Values], distance: Values, new_distance: Values
    ) -> list[Values]:
        """For a flow that falls to 0 at the walls. Both distances count cells of `source`.

        The velocity over a factor that is 0 at the wall is smooth up to the wall. So that is what
        is interpolated, and the new grid's own factor then puts the zero on its own wall.
        """
        xp, slip = _library(distance), self._slip(components, distance)
        factor, new_factor = (
            slip + (1 - slip) * xp.tanh(own.clip(min=0) / _WALL_WIDTH)
            for own in (distance, new_distance)
        )
        trust = _as_numbers(distance > 0, distance) * (slip + distance / _TRUSTED).clip(0, 1) ** 2
        ratios = xp.stack(list(components)) / factor.clip(min=_TINY)
        return list(self.smooth(self._continued(ratios, trust)) * new_factor)

    def _slip(self, components: Sequence[Values], distance: Values) -> Values:
        """0 where a sample's speed falls to zero at the walls, and 1 where it clearly does not.

        It does not at a moving wall, in inviscid flow, or if the boundary layer is thinner than a
        cell. A line is fitted to the speeds near the walls, and its value at the wall decides.
        """
        xp, band = _library(distance), _as_numbers((distance > 0) & (distance < _BAND), distance)
        size = self._mean(sum(abs(own) for own in components), band)
        size = xp.where(size > 0, size, 1)
        speed = (sum((own / size) ** 2 for own in components) + _TINY**2) ** 0.5
        middle = self._mean(distance, band)
        spread = self._mean((distance - middle) ** 2, band)
        slope = self._mean((distance - middle) * speed, band) / (spread + _TINY)
        at_wall = self._mean(speed, band) - slope * middle
        share = at_wall / (at_wall + slope).clip(min=_TINY)
        return ((share - _STICKS) / (_SLIPS - _STICKS)).clip(0, 1)

    def _continued(self, values: Values, trust: Values) -> Values:
        """As far as a cell's `trust` is below 1, its value comes from its neighbours instead."""
        xp = _library(values)
        values = xp.where(trust > 0, values, self._mean(xp.where(trust > 0, values, 0), trust))
        for _ in range(_LAYERS):
            total, weights = xp.zeros_like(values), xp.zeros_like(trust)
            for axis, near, far in self._neighbours:
                first, weight = _take(values, near, axis), _take(trust, near, axis)
                slope = (first - _take(values, far, axis)) * _take(trust, far, axis)
                total, weights = total + weight * (first + slope), weights + weight
            gained = (1 - trust) * weights.clip(max=1)
            share = gained / (trust + gained).clip(min=_TINY)
            values = values + share * (total / weights.clip(min=_TINY) - values)
            trust = trust + gained
        return values

    def _mean(self, values: Values, weights: Values) -> Values:
        axes = tuple(self._stencils)
        return self._per_sample((values * weights).sum(axes) / weights.sum(axes).clip(min=_TINY))

    def _per_sample(self, values: Values) -> Values:
        return values.reshape(*values.shape, *[1] * len(self.source))

    def _wraps(self, axis: int) -> bool:
        return bool(self.periodic) and self.periodic[axis]

    @cached_property
    def _neighbours(self) -> list[tuple[int, Array, Array]]:
        """For each direction: its axis, and the next two cells that way from every cell."""
        found = []
        for axis in self._stencils:
            count = self.source[axis]
            for way in (-1, 1):
                cells = np.arange(count) + way * np.array([[1], [2]])
                near, far = cells % count if self._wraps(axis) else cells.clip(0, count - 1)
                found.append((axis, near, far))
        return found

    @cached_property
    def _stencils(self) -> dict[int, tuple[Array, Array]]:
        """By axis, counted from the end: Lagrange's cells and weights, on `(point, new cell)`."""
        found, points = {}, np.arange(_POINTS)
        for axis in range(-len(self.source), 0):
            places = self.starts[axis] + self.steps[axis] * np.arange(self.target[axis])
            first = np.floor(places).astype(int) - (_POINTS // 2 - 1)
            if not self._wraps(axis):
                first = first.clip(0, self.source[axis] - _POINTS)
            weights = [
                np.prod([(places - first - m) / (n - m) for m in points if m != n], axis=0)
                for n in points
            ]
            found[axis] = (first + points[:, None]) % self.source[axis], np.array(weights)
        return found


def _library(values: Values) -> ModuleType:
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def _take(values: Values, cells: Array, axis: int) -> Values:
    if isinstance(values, np.ndarray):
        return values.take(cells, axis)
    return values.index_select(axis, _library(values).tensor(cells.tolist(), device=values.device))


def _along(weights: Array, axis: int, like: Values) -> Values:
    weights = weights.reshape(-1, *[1] * (-1 - axis))
    is_array = isinstance(like, np.ndarray)
    return weights.astype(like.dtype) if is_array else like.new_tensor(weights.tolist())


def _as_numbers(mask: Values, like: Values) -> Values:
    return mask.astype(like.dtype) if isinstance(mask, np.ndarray) else mask.to(like.dtype)
