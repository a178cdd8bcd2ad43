"""The widths of 90% intervals, from a few validation cases and many training cases.

A quantile of 6 to 16 misses would vary far too much. So a load's miss is taken as the product of
two factors, each of which is better known:

- The case's error, over its estimate. An error is a mean over a whole field, so it scatters little,
  and a few validation cases fix it.
- The load's miss, over the case's error. That is nearly the same for training cases, which are
  many. The validation cases correct it, and overrule it where they clearly disagree.

What stays unknown about either factor widens the interval.
"""

import numpy as np
from scipy.special import erf, stdtrit

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.ensemble import NOMINAL

# The scatter of log(error / estimate) that is assumed, and as how many cases that counts.
_SCATTER, _SCATTER_CASES = 0.3, 3
# The gap is the logarithm of how much larger the second factor is on new cases than on training
# cases. It is near 0 for a network that does not overfit. Its centre and its scale grow with the
# logarithm of the overfit, since a network fits the loads best of all, and its tails are long.
_GAP, _GAP_SCALE, _GAP_FREEDOM = 0.05, 0.04, 2
_GAP_GROWTH, _SCALE_GROWTH, _GROWTH_POWER = 0.5, 0.35, 1.5
_LOGS = np.arange(-8, 8, 0.05)
_QUANTILES = (np.arange(100) + 0.5) / 100
_TINY = 1e-12


class Widths:
    """`ratios` are the validation cases' errors over their estimates, and `overfit` is their mean
    error over that of the training cases."""

    def __init__(self, ratios: Array, overfit: float) -> None:
        excess = np.log(max(1.0, overfit)) ** _GROWTH_POWER
        self._gap = _GAP + _GAP_GROWTH * excess
        self._gap_scale = _GAP_SCALE + _SCALE_GROWTH * excess
        logs, count = np.log(ratios), len(ratios)
        freedom = count - 1 + _SCATTER_CASES
        variance = (count * logs.var() + _SCATTER_CASES * _SCATTER**2) / freedom
        # A new case's ratio has Student's distribution.
        spread = np.sqrt(variance * (1 + 1 / count))
        self._ratios = np.exp(logs.mean() + spread * stdtrit(freedom, _QUANTILES))
        # The chance that a normal number times that ratio lies within each exp(_LOGS).
        self._within = erf(np.exp(_LOGS)[:, None] / self._ratios / np.sqrt(2)).mean(1)

    def half_width(self, trained: Array, held_out: Array) -> float:
        """As a multiple of a case's estimated error. Both hold misses over their cases' errors."""
        size = np.sqrt(np.mean(held_out**2))
        if size < _TINY:  # Such as the lift of a body that is held symmetric.
            return 0.0
        scales = np.log(size) + _LOGS
        chances = -len(held_out) * (_LOGS + np.exp(-2 * _LOGS) / 2)
        if len(trained) and (known := np.sqrt(np.mean(trained**2))) > _TINY:
            gaps = (scales - np.log(known) - self._gap) ** 2
            gaps /= self._gap_scale**2 + 0.5 / len(trained)
            chances -= (_GAP_FREEDOM + 1) / 2 * np.log1p(gaps / _GAP_FREEDOM)
        weights = np.exp(chances - chances.max())
        covered = np.interp(_LOGS[:, None] - _LOGS, _LOGS, self._within) @ weights / weights.sum()
        return float(size * np.exp(np.interp(NOMINAL, covered, _LOGS)))
