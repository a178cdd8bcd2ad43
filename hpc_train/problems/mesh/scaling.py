"""How a run scales its parameters and targets, and what each error is relative to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.layout import MeshLayout
from hpc_train.problems.mesh.summary import ShotSummary, force_names, load_part
from hpc_train.util.errors import InputError
from hpc_train.util.quantities import NEAR_REST

_RIDGE = 0.01
_NEAR_ZERO = 3  # A mean within so many standard deviations of 0 is no offset.
_LEAST_FORCE = 0.05  # Of the gross force. In a closed cavity, the net force may vanish.
_LEAST_SHARE = 0.1  # Of the force, for a component such as a symmetric body's lift.
# Of the gross force. Drawn faces give a component only roughly, and were its error scaled up any
# further, that noise would keep the network from learning the wall's fields at all.
_LEAST_OF_GROSS = 0.1
_COEFFICIENTS = ("Cd", "Cl", "Cm")


def differ(first: float, second: float) -> bool:
    """By more than rounding to float32. Scaled up to a code, rounding would swamp the network."""
    return not math.isclose(first, second, rel_tol=1e-6)


@dataclass(frozen=True)
class ParameterScaling:
    low: list[float]  # Of each parameter in the training shots.
    high: list[float]
    wide: float = 2.0  # A positive parameter that spans this factor is also given as its logarithm.
    linear: list[int] = field(default_factory=list)  # Never so given, as later cases may reach 0.

    @classmethod
    def of(cls, training: Sequence[ShotSummary]) -> Self:
        values = np.array([own.parameters for own in training])
        return cls(values.min(0).tolist(), values.max(0).tolist())

    @property
    def varied(self) -> list[int]:
        return [n for n, high in enumerate(self.high) if differ(high, self.low[n])]

    @property
    def logarithmic(self) -> list[int]:
        wide = (n for n, high in enumerate(self.high) if 0 < self.wide * self.low[n] < high)
        return [n for n in wide if n not in self.linear]

    def code(self, parameters: Sequence[float] | Array) -> Array:
        """Over the training range, each entry runs from -1.7 to 1.7, for a variance near 1.

        `parameters` may have a row for each of several cases.
        """
        varied, logarithmic = self.varied, self.logarithmic
        own, low, high = (
            np.concatenate([rows[..., varied], np.log(rows[..., logarithmic])], -1)
            for rows in (np.array(each, float) for each in (parameters, self.low, self.high))
        )
        return np.asarray(1.7 * (2 * own - low - high) / (high - low))

    def require_fit(self, parameters: Sequence[float], names: Sequence[str], source: str) -> None:
        for n in self.logarithmic:
            if parameters[n] <= 0:
                raise InputError(
                    f"{source}: {names[n]} is {parameters[n]:g}. The run needs a value above 0, "
                    f"since it was trained on {self.low[n]:g} to {self.high[n]:g}."
                )


@dataclass(frozen=True)
class TargetScaling:
    """A target is its offset plus its scale times what the model gives."""

    offsets: list[float]
    scales: list[float]  # A vector's components share one.
    typical: list[float]  # Each quantity's size in the training shots.
    # On (parameter code, target): how the logarithm of a field's size follows the parameters.
    growth: list[list[float]]
    loads: list[str]  # Those that are scored: the force's components, then any coefficients.
    force_shares: list[float]  # Each component's usual share of the force.

    @classmethod
    def of(cls, layout: MeshLayout, training: Sequence[ShotSummary], codes: Array) -> Self:
        means = np.array([own.means for own in training])
        spreads = np.array([own.deviations for own in training])
        sizes = np.array([_own_sizes(layout, own) for own in training])
        offsets, scales, typical = np.zeros(means.shape[1]), np.ones(means.shape[1]), []
        growth = np.zeros((codes.shape[1], means.shape[1]))
        for quantity, size in zip(layout.quantities, sizes.T, strict=True):
            own, moving = list(quantity.columns), size > 0
            if not moving.any():  # A target of one number, or a uniform field.
                offsets[own] = means[:, own].mean()
                typical.append(float(means[:, own].std()) if np.ptp(means[:, own]) else 0.0)
                scales[own] = typical[-1]
                continue
            if not quantity.is_vector:  # The value round which the weakest flows vary.
                weights = (spreads[moving, own[0]] / size.max()) ** -2
                level = np.average(means[moving, own[0]], weights=weights)
                # A field such as a gauge pressure must keep its 0, to vanish as the flow does.
                offsets[own] = level if abs(level) > _NEAR_ZERO * size[moving].min() else 0.0
            logs, centred = np.log(size[moving]), codes[moving] - codes[moving].mean(0)
            gram = centred.T @ centred + _RIDGE * len(logs) * np.eye(codes.shape[1])
            slopes = np.linalg.solve(gram, centred.T @ logs)
            growth[:, own] = slopes[:, None]
            scales[own] = np.exp(np.mean(logs - codes[moving] @ slopes))
            typical.append(float(np.exp(logs.mean())))
        first = training[0].loads
        forces = force_names(first, layout.dim)
        shares = [
            [own.loads[name] / _force_size(own, forces) for name in forces] for own in training
        ]
        gross = np.mean([own.gross_force / _force_size(own, forces) for own in training])
        least_share = max(_LEAST_SHARE, _LEAST_OF_GROSS * gross)
        coefficients = [f"{name}{load_part(first)}" for name in _COEFFICIENTS]
        return cls(
            offsets.tolist(),
            scales.tolist(),
            typical,
            growth.tolist(),
            forces + [name for name in coefficients if any(name in own.loads for own in training)],
            np.sqrt(np.square(shares).mean(0)).clip(least_share).tolist(),
        )

    def scaled(self, values: Array, start: int) -> Array:
        """`values` are on (row, target), for the targets from number `start` on."""
        own = slice(start, start + values.shape[-1])
        scales = [scale or 1.0 for scale in self.scales[own]]
        return np.asarray((values - np.array(self.offsets[own])) / scales, np.float32)

    def sizes(self, layout: MeshLayout, shot: ShotSummary) -> Array:
        """What each quantity's error is relative to, in scaled units. It is 0 for a constant."""
        own = _own_sizes(layout, shot)
        scales = [self.scales[quantity.columns[0]] or 1.0 for quantity in layout.quantities]
        return np.asarray(np.maximum(own, self.typical - own / NEAR_REST) / scales, np.float32)

    def load_units(self, shot: ShotSummary) -> Array:
        """What each load's error is relative to. It is NaN for a coefficient that is unknown."""
        forces = self.loads[: len(self.force_shares)]
        units = [_force_size(shot, forces)] * len(forces)
        for name in self.loads[len(forces) :]:
            value = shot.loads.get(name, np.nan)
            units.append(abs(value) or np.nan if name.startswith("Cd") else 1 + 0 * value)
        return np.array(units)


def _own_sizes(layout: MeshLayout, shot: ShotSummary) -> Array:
    """A vector's RMS length, or a scalar's standard deviation."""
    means, deviations = np.array(shot.means), np.array(shot.deviations)
    return np.array(
        [
            np.linalg.norm([deviations[[*q.columns]], means[[*q.columns]] * q.is_vector])
            for q in layout.quantities
        ]
    )


def _force_size(shot: ShotSummary, forces: Sequence[str]) -> float:
    length = float(np.linalg.norm([shot.loads[name] for name in forces]))
    return max(length, _LEAST_FORCE * shot.gross_force) or 1.0
