"""Trajectories between the training cases, for flows that oscillate.

A network that has seen a few limit cycles learns each by heart, and at a new parameter falls onto
the nearest. So training also blends the coefficients of neighbouring cases, at the same phase and
brought to one frequency, and pushes a window's start toward or away from that neighbour.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial import KDTree

from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.scaling import ParameterScaling
from hpc_train.problems.mesh.unsteady.measuring import fit_logarithm

_BLENDED_SHARE = 0.75  # Of the windows. The others keep their own frames.
_CANDIDATES, _MOST_NEIGHBOURS = 8, 4
_SEARCHED_FRAMES = 256
_LEAST_SIZE = 0.02  # Of an oscillation, where the first mode has the size 1.
# Frames are alike below this share of the oscillation's size. Unrelated ones are 1.4 apart.
_ALIKE = 0.9
_CASES_TO_JUDGE = 8
_SAME_FREQUENCY = 1.05


class Course:
    """One trajectory's coefficients, on `(frame, mode)`, and how its later half oscillates."""

    def __init__(
        self,
        coefficients: Array,
        code: Array,
        parameters: Sequence[float],
        margins: tuple[int, int],
    ) -> None:
        """`margins` are how many frames a window reaches back and ahead."""
        self.coefficients, self.code, self.parameters = (
            coefficients,
            code,
            np.array(parameters, float),
        )
        self.last = len(coefficients) - 1
        late = coefficients[len(coefficients) // 2 :].astype(float)
        self.centre = late.mean(0)
        self.size = float(np.sqrt(late.var(0).sum()))
        # In radians per frame, or 0.
        self.frequency = _frequency(late - self.centre) if self.size > _LEAST_SIZE else 0.0
        if self.frequency:
            # Unlike the mean, the centre of a fitted wave needs no whole number of periods.
            angles = self.frequency * np.arange(len(late))
            waves = np.stack([np.ones(len(late)), np.cos(angles), np.sin(angles)], 1)
            self.centre = np.linalg.lstsq(waves, late, rcond=None)[0][0]
            self.at = CubicSpline(np.arange(len(coefficients)), coefficients)
            # The first and the last frames are left out, since a window must fit round the frame.
            inner = np.arange(margins[0], max(margins[0] + 1, self.last - margins[1]))
            self._frames = np.random.default_rng(0).permutation(inner)[:_SEARCHED_FRAMES]
            self._swings = (self.at(self._frames) - self.centre).astype(np.float32)
            self._slopes = self.at(self._frames, 1)
            self._squares = np.square(self._swings).sum(1)

    def has(self, times: Array) -> Array:
        """For each row of rising times: whether they lie in the trajectory, but for rounding."""
        return np.asarray((times[:, 0] > -0.01) & (times[:, -1] < self.last + 0.01))

    def most_alike(self, swings: Array) -> Array:
        """The times at which the departure from the centre is nearest to each of `swings`."""
        best = np.argmin(self._squares - 2 * swings @ self._swings.T, axis=1)
        slopes = self._slopes[best]
        along = ((swings - self._swings[best]) * slopes).sum(1)
        return np.asarray(self._frames[best] + along / (np.square(slopes).sum(1) + 1e-30))


def _frequency(swings: Array) -> float:
    """Of the strongest pattern. For any sine wave, x[t - 1] + x[t + 1] is 2 cos(w) x[t]."""
    if len(swings) < 5:
        return 0.0
    wave = np.diff(swings @ np.linalg.eigh(swings.T @ swings)[1][:, -1])
    cosine = (wave[:-2] + wave[2:]) @ wave[1:-1] / (2 * wave[1:-1] @ wave[1:-1] + 1e-30)
    frequency = math.acos(cosine) if 0 < cosine < 1 else 0.0
    return frequency if frequency * len(swings) > math.pi else 0.0


class Windows(NamedTuple):
    coefficients: Array  # On `(window, frame, mode)`.
    codes: Array
    to_neighbour: Array  # From the case's own coefficients to the neighbour's, or 0.


class Blends:
    def __init__(
        self, courses: Sequence[Course], parameters: ParameterScaling, *, enabled: bool
    ) -> None:
        self.courses, self._parameters = courses, parameters
        self.oscillating = [own for own in courses if own.frequency]
        self._neighbours = _neighbours(self.oscillating)
        if not enabled or not _follow_their_codes(self._neighbours):
            self._neighbours = {}
        if self._neighbours:
            codes, frequencies = zip(
                *((c.code, c.frequency) for c in self.oscillating), strict=True
            )
            self._trend = fit_logarithm(np.array(codes, float), np.array(frequencies))

    def __len__(self) -> int:
        """The number of trajectories that are blended."""
        return len(self._neighbours)

    def has_twins(self) -> bool:
        """Whether cases with one code differ in their frequency."""
        by_code: dict[bytes, list[float]] = {}
        for own in self.oscillating:
            by_code.setdefault((own.code.round(3) + 0).tobytes(), []).append(own.frequency)
        return any(max(own) > _SAME_FREQUENCY * min(own) for own in by_code.values())

    def draw(
        self, own: Course, frames: Array, offsets: Array, random: np.random.Generator
    ) -> Windows:
        """A window at `offsets` from each of `frames`. It is blended if a neighbour is alike."""
        plain = own.coefficients[frames[:, None] + offsets]
        if not (neighbours := self._neighbours.get(own)):
            return Windows(plain, np.tile(own.code, (len(frames), 1)), np.zeros_like(plain))
        other = neighbours[random.integers(len(neighbours))]
        shares = 0.5 * (1 - random.random((len(frames), 1)) / _BLENDED_SHARE).clip(0)
        codes = self._codes(own, other, shares)
        # The frequency follows the trend of all cases, and departs from it as these two do.
        misses = [math.log(c.frequency) - c.code @ self._trend for c in (own, other)]
        logs = codes @ self._trend[:, None] + misses[0] + shares * (misses[1] - misses[0])
        angles = offsets * np.exp(logs)
        alike = other.most_alike((own.coefficients[frames] - own.centre).astype(np.float32))
        own_times = frames[:, None] + angles / own.frequency
        times = alike[:, None] + angles / other.frequency
        first = own.at(own_times)
        difference = other.at(times) - first
        apart = np.linalg.norm(difference[:, 0] - other.centre + own.centre, axis=1)
        fits = (apart < _ALIKE * max(own.size, other.size)) & own.has(own_times) & other.has(times)
        return Windows(
            np.where(fits[:, None, None], first + shares[..., None] * difference, plain),
            np.where(fits[:, None], codes, own.code),
            difference * fits[:, None, None],
        )

    def _codes(self, own: Course, other: Course, shares: Array) -> Array:
        """Parameters of one sign mix by their logarithms, so that a law like Re = 1 / nu holds."""
        first, second = own.parameters, other.parameters
        has_one_sign = first * second > 0
        ratios = np.divide(second, first, out=np.ones_like(first), where=has_one_sign)
        values = np.where(has_one_sign, first * ratios**shares, first + shares * (second - first))
        codes = own.code + shares * (other.code - own.code)
        of_parameters = self._parameters.code(values)
        codes[:, : of_parameters.shape[1]] = of_parameters
        return np.asarray(codes)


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
