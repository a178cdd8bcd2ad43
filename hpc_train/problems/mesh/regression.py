"""A polynomial in the run's parameters, which the network must beat to be worth its cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.scaling import ParameterScaling

_HIGHEST_DEGREE, _MOST_TERMS, _MOST_SHOTS = 6, 300, 4000
_GAIN = 0.99  # A later and more complex fit must have at most this share of the error.


@dataclass(frozen=True)
class Regression:
    degrees: Array  # For each target.
    predictions: Array  # On (new shot, target).


def regress(
    scaling: ParameterScaling,
    known: Sequence[Sequence[float]],
    targets: Array,
    new: Sequence[Sequence[float]],
) -> Regression:
    """Fit `targets` on (shot, target) to the parameters `known`, and predict for those in `new`.

    Each target gets the fit with the least leave-one-out error. The candidates differ in their
    degree, and in whether they take logarithms of the parameters and of the target.
    """
    step = math.ceil(len(known) / _MOST_SHOTS)
    known, targets = known[::step], targets[::step]
    count, signs = len(known), np.sign(targets[0])
    keeps_sign = (targets * signs > 0).all(0)
    logarithms = np.log(np.where(keeps_sign, targets * signs, 1))
    least, degrees = np.full(len(signs), np.inf), np.zeros(len(signs), int)
    predictions = np.tile(targets.mean(0), (len(new), 1))
    for degree, terms in _candidates(scaling, [*known, *new], min(count - 1, _MOST_TERMS)):
        inverse = np.linalg.pinv(terms[:count], rcond=1e-10)
        leverages = np.einsum("st,ts->s", terms[:count], inverse)
        if leverages.max() > 1 - 1e-9:  # Some shot cannot be predicted from the others.
            continue
        for values in (targets, logarithms) if degree else (targets,):
            fitted = terms @ (inverse @ values)
            fitted[:count] = values - (values - fitted[:count]) / (1 - leverages[:, None])
            if values is logarithms:
                fitted = np.where(keeps_sign, signs * np.exp(fitted.clip(max=300)), np.nan)
            errors = np.abs(fitted[:count] - targets).mean(0)
            better = errors < _GAIN * least
            least[better], degrees[better] = errors[better], degree
            predictions[:, better] = fitted[count:, better]
    return Regression(degrees, predictions)


def _candidates(
    scaling: ParameterScaling, parameters: Sequence[Sequence[float]], most_terms: int
) -> Iterator[tuple[int, Array]]:
    """Each polynomial's degree, and its terms on (shot, term)."""
    codes, count = np.array([scaling.code(own) for own in parameters]), len(scaling.varied)
    variants = [codes[:, :count]]
    if scaling.logarithmic:
        variants.append(variants[0].copy())
        variants[1][:, [scaling.varied.index(n) for n in scaling.logarithmic]] = codes[:, count:]
    for degree in range(_HIGHEST_DEGREE + 1 if count else 1):
        if math.comb(count + degree, degree) > most_terms:
            return
        # The last column is 1, so that products of `degree` columns hold all lower degrees too.
        products = list(combinations_with_replacement(range(count + 1), degree))
        for variant in variants:
            columns = np.column_stack([variant, np.ones(len(codes))])
            yield degree, np.column_stack([columns[:, list(own)].prod(1) for own in products])
