"""The default strategy: the batch that is expected to remove the most error.

The squared error at a candidate is taken to be its variance, which says how poorly the solved cases
surround it, times the roughness of the answer there. Distance alone would miss a region in which
the answer changes fast. Each choice lowers the variance round it, so the batch is varied.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from hpc_train.design.selection.candidate import Candidate, as_rows
from hpc_train.design.selection.kriging import NUGGET, Kriging, nearness
from hpc_train.design.selection.roughness import roughness
from hpc_train.geometry.grids import Array

_EXPLORING = 6  # One choice in so many ignores the roughness, to find what no case has touched.
_MOST_CASES, _MOST_TARGETS = 2000, 1024  # These bound the time and the memory.


def choose_adaptively(
    pool: Sequence[Candidate],
    known: Sequence[Candidate],
    failed: Sequence[Candidate],
    count: int,
    random: np.random.Generator,
) -> list[int]:
    known, failed = _thinned(known, random), _thinned(failed, random)
    places, solved, failures = _coordinates(pool, known, failed)
    known = [case for case, point in zip(known, solved, strict=True) if np.isfinite(point).all()]
    solved, failures = (own[np.isfinite(own).all(1)] for own in (solved, failures))
    tried = np.vstack([solved, failures])
    if not len(tried):
        return list(range(count))
    success = np.ones(len(pool))  # How likely the solver is to work there.
    if len(solved):
        success = nearness(places, tried)[:, : len(solved)].sum(1) ** 2
    rough = roughness(pool, places, known, solved)

    # The error is summed over these. The first of a Sobol sequence are spread evenly.
    targets = slice(_MOST_TARGETS)
    process = Kriging(tried)
    variances, covariances = process.variance(places), process.covariance(places, places[targets])
    chosen: list[int] = []
    directions: list[Array] = []  # What each choice has taken from the covariance.
    first_to_explore = random.integers(_EXPLORING)
    for turn in range(count):
        explores = turn % _EXPLORING == first_to_explore
        worth = (success if explores else success * rough)[targets]
        gains = success * (covariances**2 @ worth) / variances
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        shared = process.covariance(places[[best]], places)[0]
        shared -= sum(own * own[best] for own in directions)
        directions.append(latest := shared / np.sqrt(variances[best]))
        covariances -= np.outer(latest, latest[targets])
        variances = (variances - latest**2).clip(NUGGET)
    return chosen


def _coordinates(*groups: Sequence[Candidate]) -> list[Array]:
    """Those of the pool and of each further group, on (case, axis). Unknown ones are NaN.

    They are the parameters. If some case lacks those, as an existing one may, they are the
    network's features, and a case without features takes those of the nearest candidate.
    """
    pool, cases = groups[0], [case for own in groups for case in own]
    points = as_rows([case.unit_point for case in cases])
    features = as_rows([case.assessment.features if case.assessment else None for case in cases])
    is_assessed = np.asarray(np.isfinite(features).all(1))
    donors = np.flatnonzero(is_assessed[: len(pool)])
    if np.isnan(points).any() and len(donors) and (spread := features[donors].var(0).sum()):
        absent = np.flatnonzero(~is_assessed & np.isfinite(points).all(1))
        features[absent] = features[donors[cdist(points[absent], points[donors]).argmin(1)]]
        points = features * np.sqrt(points[donors].var(0).sum() / spread)
    return np.split(points, np.cumsum([len(own) for own in groups[:-1]]))


def _thinned(cases: Sequence[Candidate], random: np.random.Generator) -> Sequence[Candidate]:
    """Of very many cases: those with the largest errors, and as many others at random."""
    if len(cases) <= _MOST_CASES:
        return cases
    order = np.argsort(-np.nan_to_num([case.error for case in cases]), kind="stable")
    half = _MOST_CASES // 2
    return [cases[n] for n in (*order[:half], *random.choice(order[half:], half, replace=False))]
