"""Where the training shots would have had a body of this shape and angle.

A network learns where the bodies were, such as turned about their quarter chord at the origin. A
hundredth of the chord away from there, its lift is already wrong by several percent.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from hpc_train.geometry.body_measures import ANGLE
from hpc_train.geometry.grids import Array

_FEWEST, _MOST_TERMS = 8, 3
_GAIN = 0.5  # A further term must leave at most this share of the error.
_EXACT, _LARGEST_ERROR = 3e-4, 0.01  # RMS errors, in lengths of the body.


def usual_shift(bodies: Sequence[Mapping[str, float]], body: Mapping[str, float]) -> Array | None:
    """The move in x and y, from `measure_body` of the training shots and of the new body.

    It is None unless the place followed from the angle and the shape in training.
    """
    if len(bodies) < _FEWEST or not all(ANGLE in own for own in (*bodies, body)):
        return None
    design, new = np.array([_terms(own) for own in bodies]), np.array(_terms(body))
    length, shift = float(np.median([own["length"] for own in bodies])), []
    for axis in "xy":
        places = np.array([own[axis] for own in bodies])
        error, place = math.inf, 0.0
        for count in range(_MOST_TERMS + 1):
            choices = ([0, *own] for own in combinations(range(1, len(new)), count))
            best = min(_fit(design[:, own], places, new[own]) for own in choices)
            if best[0] < _GAIN * error and error > _EXACT * length:
                error, place = best
        if error > _LARGEST_ERROR * length:
            return None
        shift.append(place - body[axis])
    return np.array(shift)


def _terms(body: Mapping[str, float]) -> list[float]:
    angle = math.radians(body[ANGLE])
    shares = [math.sin(angle), math.cos(angle), body["camber"], body["thickness"]]
    return [1.0, *shares, *(body["length"] * own for own in shares)]


def _fit(design: Array, values: Array, new: Array) -> tuple[float, float]:
    """The RMS error on shots that are left out, and the value for the `new` row."""
    weights, errors = fit_line(design, values)
    return float(np.sqrt(np.mean(errors**2))), float(new @ weights)


def fit_line(design: Array, values: Array) -> tuple[Array, Array]:
    """The weights of a least-squares fit, and each row's error if it were left out of it."""
    inverse = np.linalg.pinv(design, rcond=1e-7)
    weights, leverage = inverse @ values, np.einsum("ij,ji->i", design, inverse)
    return weights, np.abs(values - design @ weights) / np.maximum(1 - leverage, 1e-9)
