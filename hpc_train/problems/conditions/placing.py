"""Where the training shots would have had a body of this shape and angle.

A network learns where the bodies were, such as turned about their quarter chord at the origin. A
hundredth of the chord away from there, or longer, its lift is already wrong by several percent.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from hpc_train.geometry.body_measures import ANGLE
from hpc_train.geometry.grids import Array

_FEWEST, _MOST_TERMS = 8, 3
_UNSCALED = 5  # So many of `_terms` do not have the length in them.
_GAIN = 0.5  # A further term must leave at most this share of the error.
_EXACT, _LARGEST_ERROR = 3e-4, 0.01  # RMS errors, in lengths of the body.
_MARGIN = 0.003  # Also in lengths. Another family of shapes has a slightly different relation.


@dataclass(frozen=True)
class UsualPlace:
    """A body's middle and length, as linear functions of its other measures (`measure_body`)."""

    weights: Array  # On (axis, term), for x and y.
    tolerances: Array  # On each axis: how far from that place a familiar body may lie.
    length_fit: tuple[Array, float] | None  # The same two, if the length followed from the shape.

    @classmethod
    def of(cls, bodies: Sequence[Mapping[str, float]]) -> Self | None:
        """It is None unless the place followed from the angle and the shape in training."""
        if len(bodies) < _FEWEST or not all(ANGLE in own for own in bodies):
            return None
        design = np.array([_terms(own) for own in bodies])
        length = float(np.median(lengths := np.array([own["length"] for own in bodies])))
        fits = [_sparse_fit(design, np.array([own[a] for own in bodies]), length) for a in "xy"]
        weights, errors = map(np.array, zip(*fits, strict=True))
        if errors.max() > _LARGEST_ERROR * length:
            return None
        own, error = _sparse_fit(design[:, :_UNSCALED], lengths, length)
        length_fit = (own, _MARGIN + 3 * error / length) if error < _MARGIN * length else None
        return cls(weights, _MARGIN * length + 3 * errors, length_fit)

    def shift(self, body: Mapping[str, float]) -> Array | None:
        """The move to that place. A round body has none."""
        return self.weights @ _terms(body) - [body["x"], body["y"]] if ANGLE in body else None

    def scale(self, body: Mapping[str, float]) -> float:
        """The factor that gives it the usual length, or 1 if there is none."""
        if not self.length_fit or ANGLE not in body:
            return 1.0
        return float(self.length_fit[0] @ _terms(body)[:_UNSCALED]) / body["length"]

    def warning(self, body: Mapping[str, float]) -> str | None:
        risk = "or its forces may be off by more than their intervals."
        if self.length_fit and abs((scale := self.scale(body)) - 1) > self.length_fit[1]:
            return f"The training bodies all had one length. Scale this one by {scale:.3f}, {risk}"
        if (shift := self.shift(body)) is None or (np.abs(shift) <= self.tolerances).all():
            return None
        move = ", ".join(f"{own:.2g}" for own in shift * (np.abs(shift) > self.tolerances) + 0)
        cause = "In training, a body's place followed from its angle and shape."
        return f"{cause} Move this one by ({move}), {risk}"


def _terms(body: Mapping[str, float]) -> list[float]:
    angle = math.radians(body[ANGLE])
    shares = [math.sin(angle), math.cos(angle), body["camber"], body["thickness"]]
    return [1.0, *shares, *(body["length"] * own for own in shares)]


def _sparse_fit(design: Array, places: Array, length: float) -> tuple[Array, float]:
    """Weights of which most are 0, and the RMS error on shots that are left out."""

    def fit(terms: list[int]) -> tuple[Array, float]:
        weights = np.zeros(design.shape[1])
        weights[terms], errors = fit_line(design[:, terms], places)
        return weights, float(np.sqrt(np.mean(errors**2)))

    weights, error = fit([0])
    for count in range(1, _MOST_TERMS + 1):
        fits = (fit([0, *own]) for own in combinations(range(1, design.shape[1]), count))
        best = min(fits, key=lambda own: own[1])
        if best[1] < _GAIN * error and error > _EXACT * length:
            weights, error = best
    return weights, error


def fit_line(design: Array, values: Array) -> tuple[Array, Array]:
    """The weights of a least-squares fit, and each row's error if it were left out of it."""
    inverse = np.linalg.pinv(design, rcond=1e-7)
    weights, leverage = inverse @ values, np.einsum("ij,ji->i", design, inverse)
    return weights, np.abs(values - design @ weights) / np.maximum(1 - leverage, 1e-9)
