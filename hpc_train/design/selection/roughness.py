"""How fast the answer changes at each candidate, as the squared error per kriging variance.

There are three signs of it:

- A training case nearby is interpolated badly from the others.
- The network fits that case badly. A narrow feature that one case has hit may show only here.
- The network's answer for the candidate is far from that interpolated from the training cases.
"""

from collections.abc import Sequence

import numpy as np

from hpc_train.design.selection.candidate import Candidate, as_rows
from hpc_train.design.selection.kriging import Kriging, nearness
from hpc_train.geometry.grids import Array

_LARGEST_ERROR = 1.0  # A worse one says no more about a case's surroundings.
# A case is closely surrounded if its variance is below this share of the candidates' median.
_SURROUNDED = 0.5
_ALONE = 0.01  # Without an outlier, its neighbours are at most this share as rough as it is.
_MOST_OUTLIERS = 4
_SKETCH_LIMIT = 2.0  # The sketch fades once it is so many times as rough as the other signs.


def roughness(
    pool: Sequence[Candidate], places: Array, known: Sequence[Candidate], solved: Array
) -> Array:
    """`places` and `solved` are the coordinates of `pool` and `known`. With no sign, all are 1."""
    assessments = [case.assessment for case in (*known, *pool)]
    sketches = as_rows([own.sketch if own else None for own in assessments])
    distributions = as_rows([own.distribution if own else None for own in assessments])
    usable = np.flatnonzero(np.isfinite(np.hstack([sketches, distributions])[: len(known)]).all(1))
    if len(usable) < 2:
        return np.ones(len(pool))
    misfits = np.nan_to_num([case.error for case in known])[usable].clip(0, _LARGEST_ERROR)
    solved = solved[usable]
    process = Kriging(solved)
    sketches, distributions = (own - own[usable].mean(0) for own in (sketches, distributions))
    if distributions.size:
        # Where a body moves, the sketch changes fast everywhere. A network that reads the geometry
        # follows that easily, so the sketch must not drown the other signs.
        miss, other = (np.median(process.left_out(a[usable])[0]) for a in (sketches, distributions))
        limit = _SKETCH_LIMIT * np.hypot(other, np.median(misfits))
        sketches *= (limit / miss) ** 2 if miss > limit else 1
    both = np.hstack([sketches, distributions])
    answers, predicted, gaps = both[usable], both[len(known) :], process.variance(places)
    kept, of_cases = _without_outliers(solved, answers, misfits, _SURROUNDED * np.median(gaps))
    rough = nearness(places, solved[kept]) @ of_cases
    if len(kept) == len(solved):  # Both would bend far round an outlier, each in its own way.
        disagreement = np.linalg.norm(predicted - process.weights(places) @ answers, axis=1)
        rough += np.nan_to_num(disagreement).clip(0, _LARGEST_ERROR) ** 2 / gaps
    return np.asarray(rough) if rough.any() else np.ones(len(pool))


def _without_outliers(
    points: Array, answers: Array, misfits: Array, close: float
) -> tuple[Array, Array]:
    """The indices of the cases that are no outliers, and the roughness at each.

    One odd case may be the first sign of a hard region, so it draws others. It is an outlier once
    those have brought its variance below `close`, and show nothing.
    """

    def measured(rows: Array) -> tuple[Array, Array]:
        misses, variances = Kriging(points[rows]).left_out(answers[rows])
        # A solver's noise does not vanish as cases crowd together, and would draw ever more.
        return (misses**2 + misfits[rows] ** 2) / variances.clip(close), variances

    kept = np.arange(len(points))
    rough, variances = measured(kept)
    for _ in range(min(_MOST_OUTLIERS, len(points) // 8)):
        worst = int(rough.argmax())
        if variances[worst] > close:
            break
        others = np.delete(kept, worst)
        rest, rest_variances = measured(others)
        distances = np.linalg.norm(points[others] - points[kept[worst]], axis=1)
        if rest[distances.argsort()[: 2 * points.shape[1]]].max() > _ALONE * rough[worst]:
            break
        kept, rough, variances = others, rest, rest_variances
    return kept, rough
