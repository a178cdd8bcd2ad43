"""The scores of a split's single samples, from its prediction files."""

import math

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.headline import REL_L2, rel_l2_misleads
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.predictions import Predictions
from hpc_train.runfiles.rescoring import rescore, summary_row


class Scored:
    def __init__(self, split: str, predictions: Predictions) -> None:
        self.split = split
        self.predictions = predictions
        self.scores = predictions.scores()
        self.metric = HEADLINE  # What the samples are ranked by.
        self.rescored: dict[str, float] = {}  # The split's scores that older files lack.
        if not any(HEADLINE in own for own in self.scores.values()):
            if rel_l2_misleads(predictions.targets):
                self._rescore()
            else:
                self.metric = REL_L2
        errors = {shot: own.get(self.metric, math.nan) for shot, own in self.scores.items()}
        known = (shot for shot, error in errors.items() if math.isfinite(error))
        self.ranked = sorted(known, key=lambda shot: (errors[shot], shot))
        self.errors = self.column(self.metric)

    def _rescore(self) -> None:
        labelled = [shot for shot, own in self.scores.items() if not math.isnan(own[REL_L2])]
        errors, baselines = rescore(self.predictions, labelled)
        self.scores = {shot: own | errors.get(shot, {}) for shot, own in self.scores.items()}
        self.rescored = summary_row(self.split, errors, baselines)

    def column(self, name: str) -> Array:
        """From the best sample to the worst."""
        return np.array([self.scores[shot].get(name, np.nan) for shot in self.ranked])
