"""The scores of a split's single samples, from its prediction files."""

import math

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.headline import REL_L2, rel_l2_misleads
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.predictions import Predictions
from hpc_train.runfiles.rescoring import rescore, summary_row
from hpc_train.util.errors import InputError, suggest

PICKS = ("best", "median", "worst")
# Samples are ranked by the first of these that they have. Of another score, higher may be better.
_ERRORS = (HEADLINE, REL_L2, "loss")


class SampleScores:
    def __init__(self, split: str, predictions: Predictions) -> None:
        self.split = split
        self.predictions = predictions
        self.scores = predictions.scores()  # By shot, then by name.
        self.rescored: dict[str, float] = {}  # The split's mean scores that older files lack.
        if self._has(REL_L2) and not self._has(HEADLINE) and self._can_rescore():
            labelled = [shot for shot, own in self.scores.items() if not math.isnan(own[REL_L2])]
            errors, baselines = rescore(predictions, labelled)
            self.scores = {shot: own | errors.get(shot, {}) for shot, own in self.scores.items()}
            self.rescored = summary_row(split, errors, baselines)
        self.metric = next(filter(self._has, _ERRORS), HEADLINE)
        known = (shot for shot in self.scores if math.isfinite(self.error(shot)))
        self.ranked = sorted(known, key=lambda shot: (self.error(shot), shot))  # The best first.
        self.errors = self.column(self.metric)

    def _has(self, name: str) -> bool:
        return any(name in own for own in self.scores.values())

    def _can_rescore(self) -> bool:
        """Files from before `rel_error` also have each target's `rel_l2`."""
        targets = self.predictions.targets
        return rel_l2_misleads(targets) and self._has(f"{REL_L2}_{targets[0]}")

    def error(self, shot: str) -> float:
        return self.scores[shot].get(self.metric, math.nan)

    def column(self, name: str) -> Array:
        """From the best sample to the worst."""
        return np.array([self.scores[shot].get(name, np.nan) for shot in self.ranked])

    def shot(self, pick: str) -> str:
        """`pick` is one of `PICKS`, or a shot's name."""
        places = dict(zip(PICKS, (0, len(self.ranked) // 2, -1), strict=True))
        if pick in places:
            return self.ranked[places[pick]]
        if pick not in self.scores:
            near = suggest(pick, [*PICKS, *self.scores])
            raise InputError(f"The {self.split} predictions have no shot '{pick}'.{near}")
        return pick
