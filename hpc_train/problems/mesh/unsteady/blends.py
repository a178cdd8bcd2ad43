"""Trajectories between the training cases, for flows that oscillate.

A network that has seen a few limit cycles learns each by heart, and at a new parameter falls onto
the nearest. So training also blends the coefficients of neighbouring cases, at the same phase and
brought to one frequency, and pushes a window's start toward or away from that neighbour.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial import KDTree

from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.scaling import ParameterScaling
from hpc_train.problems.mesh.unsteady.measuring import fit_logarithm

_BLENDED_SHARE = 0.75  # Of the windows. The others keep their own frames.
_CANDIDATES, _MOST_NEIGHBOURS = 8, 4
_SEARCHED_FRAMES = 512
_LEAST_SIZE = 0.02  # Of an oscillation, where the first mode has the size 1.
# Frames are alike below this share of the oscillation's size. Unrelated ones are 1.4 apart.
_ALIKE = 0.9
_CASES_TO_JUDGE = 8


class Course:
    """One trajectory's coefficients, on `(frame, mode)`, and how its later half oscillates."""

    def __init__(self, coefficients: Array, code: Array, parameters: Sequence[float]) -> None:
        self.coefficients, self.code, self.parameters = coefficients, code, np.array(parameters)
        self.last = len(coefficients) - 1
        late = coefficients[len(coefficients) // 2 :].astype(float)
        self.centre = late.mean(0)
        self.size = float(np.sqrt(late.var(0).sum()))
        # In radians per frame, or 0.
        self.frequency = _frequency(late - self.centre) if self.size > _LEAST_SIZE else 0.0
        if self.frequency:
            self.at = CubicSpline(np.arange(len(coefficients)), coefficients)
            self._frames = np.sort(
                np.random.default_rng(0).permutation(self.last)[:_SEARCHED_FRAMES]
            )
            self._swings = coefficients[self._frames] - self.centre
            self._squares = np.square(self._swings).sum(1)

    def most_alike(self, swing: Array, earliest: float, latest: float) -> float | None:
        """The time in that range at which the departure from the centre is nearest to `swing`."""
        own = slice(*np.searchsorted(self._frames, (earliest + 1, latest - 1)))
        if own.start >= own.stop:
            return None
        best = own.start + np.argmin(self._squares[own] - 2 * self._swings[own] @ swing)
        frame = self._frames[best]
        slope = (self.coefficients[frame + 1] - self.coefficients[frame - 1]) / 2
        shift = (swing - self._swings[best]) @ slope / (slope @ slope + 1e-30)
        return float(frame + min(1, max(-1, shift)))


def _frequency(swings: Array) -> float:
    """Of the strongest pattern. For any sine wave, x[t - 1] + x[t + 1] is 2 cos(w) x[t]."""
    if len(swings) < 5:
        return 0.0
    wave = np.diff(swings @ np.linalg.eigh(swings.T @ swings)[1][:, -1])
    cosine = (wave[:-2] + wave[2:]) @ wave[1:-1] / (2 * wave[1:-1] @ wave[1:-1] + 1e-30)
    frequency = math.acos(cosine) if 0 < cosine < 1 else 0.0
    return frequency if frequency * len(swings) > math.pi else 0.0


@dataclass(frozen=True)
class Blend:
    coefficients: Array  # On `(frame, mode)`.
    code: Array
    to_neighbour: Array  # From the case's own coefficients to the neighbour's, in each frame.


class Blends:
    def __init__(self, courses: Sequence[Course], parameters: ParameterScaling) -> None:
        self.courses, self._parameters = courses, parameters
        self.oscillating = [own for own in courses if own.frequency]
        self._neighbours = _neighbours(self.oscillating)
        if not _follow_their_codes(self._neighbours):
            self._neighbours = {}
        if self._neighbours:
            codes, frequencies = zip(
                *((c.code, c.frequency) for c in self.oscillating), strict=True
            )
            self._trend = fit_logarithm(np.array(codes, float), np.array(frequencies))

    def __len__(self) -> int:
        """The number of trajectories that are blended."""
        return len(self._neighbours)

    def draw(
        self, own: Course, frame: int, offsets: Array, random: np.random.Generator
    ) -> Blend | None:
        """The frames at `offsets` from `frame`, or None if no neighbour has any like them."""
        if not (neighbours := self._neighbours.get(own)):
            return None
        other = neighbours[random.integers(len(neighbours))]
        share = 0.5 * max(0.0, 1 - random.random() / _BLENDED_SHARE)
        code = self._code(own, other, share)
        misses = [math.log(c.frequency) - c.code @ self._trend for c in (own, other)]
        frequency = math.exp(code @ self._trend + (1 - share) * misses[0] + share * misses[1])
        own_times = frame + offsets * (frequency / own.frequency if share else 1)
        offsets = offsets * frequency / other.frequency
        swing = own.coefficients[frame] - own.centre
        time = other.most_alike(swing, -offsets[0], other.last - offsets[-1])
        if time is None or own_times[0] < 0 or own_times[-1] > own.last:
            return None
        first, second = own.at(own_times), other.at(time + offsets)
        apart = np.linalg.norm(second[0] - other.centre - first[0] + own.centre)
        if apart > _ALIKE * max(own.size, other.size):
            return None
        return Blend(first + share * (second - first), code, second - first)

    def _code(self, own: Course, other: Course, share: float) -> Array:
        """Positive parameters mix by their logarithms, so that a law such as Re = 1 / nu holds."""
        values = [
            a * (b / a) ** share if a * b > 0 else a + share * (b - a)
            for a, b in zip(own.parameters, other.parameters, strict=True)
        ]
        code, of_parameters = (
            own.code + share * (other.code - own.code),
            self._parameters.code(values),
        )
        code[: len(of_parameters)] = of_parameters
        return np.asarray(code)


def _neighbours(courses: Sequence[Course]) -> dict[Course, list[Course]]:
    """Those with the nearest other codes, unless a third lies between the two."""
    if len(courses) < 2:
        return {}
    codes, found = np.array([own.code for own in courses], float), {}
    distances, nearest = KDTree(codes).query(codes, min(1 + _CANDIDATES, len(courses)))
    for own, code, apart, near in zip(courses, codes, distances, nearest, strict=True):
        near = near[apart > 1e-3]
        chosen = [
            n for n in near if ((codes[near] - code) * (codes[near] - codes[n])).sum(1).min() >= 0
        ]
        if chosen:
            found[own] = [courses[n] for n in chosen[:_MOST_NEIGHBOURS]]
    return found


def _follow_their_codes(neighbours: dict[Course, list[Course]]) -> bool:
    """False where the amplitude stems from each start, as that of a free wave does.

    Neighbours then differ in it as much as any two cases, and a blend would teach a wrong one.
    """
    if len(neighbours) < _CASES_TO_JUDGE:
        return True
    near = np.mean([abs(math.log(own.size / others[0].size)) for own, others in neighbours.items()])
    some = [own.size for own in neighbours][:100]
    usual = np.mean([abs(math.log(a / b)) for a, b in combinations(some, 2)])
    return bool(near < max(0.1, 0.7 * usual))
