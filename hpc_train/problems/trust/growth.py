"""How the estimated error of a rollout, and its intervals, change from step to step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.problems.trust.widths import Widths
from hpc_train.runfiles.calibration import BOUNDS, ESTIMATED_ERROR, MeasuredCase

_FITTED_STEPS = 32  # The widths are fitted at so many steps, and interpolated between them.
_LEAST_ERROR = 1e-9


class Growth:
    """Fitted to validation rollouts, of which `estimates` are the estimated errors as a whole.

    It covers the steps that at least `fewest` of them reach. Nothing is known of later ones.
    """

    def __init__(self, cases: Sequence[MeasuredCase], estimates: Array, fewest: int) -> None:
        self.steps = sorted(len(case.by_step) for case in cases)[-fewest]
        ratios = np.full((self.steps, len(cases)), np.nan)
        for column, case, estimate in zip(ratios.T, cases, estimates, strict=True):
            errors = np.clip(case.by_step[: self.steps], _LEAST_ERROR, None)
            column[: len(errors)] = errors / estimate
        # It never falls, since a new rollout may meet the hard part of a flow at a later step.
        self._factors = np.append(np.maximum.accumulate(np.nanmean(ratios, 1)), np.nan)
        self._half_widths: dict[str, Array] = {}
        shares = {}
        for name in dict.fromkeys(name for case in cases for name in case.misses):
            own = [case.misses[name] / case.error for case in cases if name in case.misses]
            if len(own) >= fewest:
                shares[name] = np.array(own)
        if shares:
            self._fit_widths(ratios / self._factors[:-1, None], shares)
        self.names = [ESTIMATED_ERROR, *(name + end for name in shares for end in BOUNDS)]

    def _fit_widths(self, ratios: Array, shares: Mapping[str, Array]) -> None:
        """Rollouts differ more at some steps than at others, as when one of them blows up."""
        fitted = np.unique(np.geomspace(1, self.steps, _FITTED_STEPS).round().astype(int)) - 1
        widths = [Widths(own[np.isfinite(own)], 1.0) for own in ratios[fitted]]
        # A width is proportional to the shares' RMS, so one fit serves all loads of a count.
        by_count = {
            count: [own.half_width(np.zeros(0), np.ones(count)) for own in widths]
            for count in {len(own) for own in shares.values()}
        }
        for name, own in shares.items():
            each = np.interp(np.arange(self.steps + 1), fitted, by_count[len(own)])
            self._half_widths[name] = each * np.sqrt(np.mean(own**2))

    def at(
        self, steps: Any, estimate: Any, values: Mapping[str, Any], scales: Mapping[str, Any]
    ) -> dict[str, Array]:
        """Each of `names`, for `steps` that count from 0. All the arguments broadcast.

        `values` are the predicted loads. For their `scales`, see `SolvedCase.misses`.
        """
        steps = np.minimum(steps, self.steps)
        found = {ESTIMATED_ERROR: estimate * self._factors[steps]}
        for name, widths in self._half_widths.items():
            half = widths[steps] * scales.get(name, np.nan) * found[ESTIMATED_ERROR]
            value = values.get(name, np.nan)
            found |= {name + BOUNDS[0]: value - half, name + BOUNDS[1]: value + half}
        return found
