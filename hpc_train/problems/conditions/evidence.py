"""What the training shots show of their inputs: which are angles, and which follow from the shape.

An input's name proves little, since `alpha` may be a diffusivity, an angle by which the body was
turned, or the inflow's direction. So each is held against the measured bodies and inflows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from hpc_train.geometry.body_measures import ANGLE
from hpc_train.geometry.grids import Array
from hpc_train.problems.conditions.names import may_state_angle
from hpc_train.problems.conditions.placing import fit_line

_FEWEST = 4  # Shots. With fewer, anything could be chance.
_FEWEST_UNNAMED = 8  # For an input whose name does not suggest an angle.
_SCATTER = 0.3  # The most that an angle may scatter about its input, as a share of its spread.
_LEAST_SPREAD = 0.2  # Degrees. Less is the noise of measuring.
_LARGEST_OFFSET = 4.0  # Degrees. A cambered section's long axis is not quite its chord.
_DEGREES_PER_UNIT = (1.0, -1.0, math.degrees(1), -math.degrees(1))
_SHAPE_SCATTER = 0.1  # As `_SCATTER`, for an input that follows from the shape.
_SHAPE_SLACK = 0.25  # Of the input's range, since another family of shapes has another relation.


@dataclass(frozen=True)
class SeenCase:
    """A training shot."""

    inputs: dict[str, float]  # Those of one number.
    body: dict[str, float]  # See `measure_body`.
    inflow: float | None = None  # Its direction, in degrees anticlockwise from x.


@dataclass(frozen=True)
class AngleInput:
    """One input that is an angle, or two that are a vector's components along x and y."""

    names: tuple[str, ...]
    degrees_per_unit: float = 1.0
    offset: float = 0.0  # In degrees: what was measured in training, less what the input states.
    scatter: float = 0.0  # The furthest that a training shot lay from that.

    def degrees(self, values: Mapping[str, float]) -> float:
        if len(self.names) == 2:
            return math.degrees(math.atan2(values[self.names[1]], values[self.names[0]]))
        return self.degrees_per_unit * values[self.names[0]]

    def text(self, values: Mapping[str, float]) -> str:
        given = " and ".join(f"{name} is {values[name]:.6g}" for name in self.names)
        is_plain = len(self.names) == 1 and self.degrees_per_unit == 1
        return given if is_plain else f"{given}, which means {self.degrees(values):.4g} degrees"

    def misses(self, values: Mapping[str, float], measured: float) -> bool:
        gap = (measured - self.offset - self.degrees(values) + 180) % 360 - 180
        return abs(gap) > 1 + 1.5 * self.scatter


def angle_inputs(
    seen: Sequence[SeenCase], angles: Sequence[float | None], *, vectors: bool
) -> list[AngleInput]:
    """The inputs that state these angles, of which each shot has one or None."""
    known = [(own.inputs, at) for own, at in zip(seen, angles, strict=True) if at is not None]
    measured = np.array([angle for _, angle in known])
    if len(known) < max(_FEWEST, len(seen) / 2) or measured.std() < _LEAST_SPREAD:
        return []
    names = list(seen[0].inputs)
    choices = [AngleInput((name,), unit) for name in names for unit in _DEGREES_PER_UNIT]
    choices += [AngleInput(pair) for pair in permutations(names, 2) if vectors]
    fits = []
    for choice in choices:
        gaps = measured - [choice.degrees(inputs) for inputs, _ in known]
        gaps = (gaps + 180) % 360 - 180
        offset = float(np.median(gaps))
        is_sure = len(known) >= _FEWEST_UNNAMED or any(map(may_state_angle, choice.names))
        if is_sure and gaps.std() < _SCATTER * measured.std() and abs(offset) < _LARGEST_OFFSET:
            scatter = float(np.abs(gaps - offset).max())
            fit = AngleInput(choice.names, choice.degrees_per_unit, offset, scatter)
            fits.append((float(gaps.std()), fit))
    # At a speed near 1, the inflow's y component is nearly the angle in radians, so a
    # vector comes first.
    found: list[AngleInput] = []
    for _, fit in sorted(fits, key=lambda own: (not _is_named_vector(own[1]), own[0])):
        if not any(set(fit.names) & set(other.names) for other in found):
            found.append(fit)
    return found


def _is_named_vector(fit: AngleInput) -> bool:
    first, last = fit.names[0].lower(), fit.names[-1].lower()
    return first != last and last in (first.replace("x", "y"), first.replace("u", "v", 1))


@dataclass(frozen=True)
class ShapeInput:
    """An input that was a linear function of one or two of the body's measures in training."""

    name: str
    measures: tuple[str, ...]
    weights: Array
    tolerance: float
    span: tuple[float, float]  # Of the input in training.

    def implied(self, body: Mapping[str, float]) -> float | None:
        if not body.keys() >= set(self.measures):
            return None
        return float(self.weights @ [1, *(body[name] for name in self.measures)])

    def misses(self, value: float, implied: float) -> bool:
        """Outside the training range, the line is trusted less and less."""
        beyond = max(0, self.span[0] - value, value - self.span[1])
        return abs(value - implied) > self.tolerance + 0.5 * beyond


def shape_inputs(seen: Sequence[SeenCase], names: Sequence[str]) -> list[ShapeInput]:
    if len(seen) < _FEWEST_UNNAMED:
        return []
    shared = sorted(set.intersection(*(set(own.body) for own in seen)) - {ANGLE})
    columns = {name: np.array([own.body[name] for own in seen]) for name in shared}
    found = []
    for name in names:
        values = np.array([own.inputs[name] for own in seen])
        for count in (1, 2) if len(set(values)) >= _FEWEST else ():
            fits = [_line(name, values, own, columns) for own in combinations(shared, count)]
            if fits and (best := min(fits, key=lambda fit: fit[0]))[0] < _SHAPE_SCATTER:
                found.append(best[1])
                break
    return found


def _line(
    name: str, values: Array, measures: tuple[str, ...], columns: Mapping[str, Array]
) -> tuple[float, ShapeInput]:
    """The fit, after its RMS error on shots that are left out, over the spread of the values."""
    design = np.column_stack([np.ones(len(values)), *(columns[own] for own in measures)])
    weights, errors = fit_line(design, values)
    tolerance = float(2 * errors.max() + _SHAPE_SLACK * np.ptp(values))
    fit = ShapeInput(name, measures, weights, tolerance, (values.min(), values.max()))
    return float(np.sqrt(np.mean(errors**2)) / values.std()), fit
