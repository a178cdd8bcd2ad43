"""The scores of a split's single samples, from its prediction files."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.headline import REL_L2, rel_l2_misleads
from hpc_train.runfiles.names import BLOWN_UP, HEADLINE, HEADLINE_BASELINE
from hpc_train.runfiles.predictions import Predictions
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.quantities import relative_errors, sizes

PICKS = ("best", "median", "worst")
# Samples are ranked by the first of these that they have. Of another score, higher may be better.
_ERRORS = (HEADLINE, REL_L2, "loss")
_Scores = dict[str, float]


class SampleScores:
    def __init__(self, split: str, predictions: Predictions) -> None:
        self.split = split
        self.predictions = predictions
        self.scores = predictions.scores()  # By shot, then by name.
        self.rescored: dict[str, float] = {}  # The split's mean scores that older files lack.
        targets = predictions.targets
        # Fields on a grid from before `rel_error` have `rel_l2`, over all targets and of each one.
        is_old = predictions.grid and self._has(REL_L2) and not self._has(HEADLINE)
        if is_old and rel_l2_misleads(targets) and self._has(f"{REL_L2}_{targets[0]}"):
            labelled = [shot for shot, own in self.scores.items() if not math.isnan(own[REL_L2])]
            errors, baselines = _rescore(predictions, labelled)
            self.scores = {shot: own | errors.get(shot, {}) for shot, own in self.scores.items()}
            self.rescored = _mean_scores(errors.values(), f"{HEADLINE}_{split}")
            self.rescored |= _mean_scores(baselines, f"{HEADLINE_BASELINE}_{split}")
        self.blown_up: dict[str, int] = {}  # By shot, the step in which it did. The first is 1.
        if predictions.times is not None:
            self._describe_rollouts()
        self.metric = next(filter(self._has, _ERRORS), HEADLINE)
        known = (shot for shot in self.scores if math.isfinite(self.error(shot)))
        self.ranked = sorted(known, key=lambda shot: (self.error(shot), shot))  # The best first.
        self.errors = self.column(self.metric)

    def _describe_rollouts(self) -> None:
        files = self.predictions
        for name in ("frequency", "frequency_hat", "strouhal", "strouhal_hat"):
            for shot, value in zip(files.shots, files.column(name).tolist(), strict=True):
                self.scores[shot][name] = value
        stopped = (
            (int(own["frame_count"]) + 1, shot)
            for shot, own in self.scores.items()
            if own[BLOWN_UP]
        )
        self.blown_up = {shot: step for step, shot in sorted(stopped)}

    def _has(self, name: str) -> bool:
        return any(name in own for own in self.scores.values())

    def error(self, shot: str) -> float:
        return self.scores[shot].get(self.metric, math.nan)

    def column(self, name: str) -> Array:
        """The values of one score, from the best sample to the worst."""
        return np.array([self.scores[shot].get(name, np.nan) for shot in self.ranked])

    def picks(self) -> dict[str, str]:
        """The shots that a report shows. One that is picked twice goes by the later of `PICKS`."""
        names = {self.shot(pick): pick for pick in PICKS}
        shown = (pick for pick in ("median", "worst", "best") if pick in names.values())
        return {pick: self.shot(pick) for pick in shown}

    def shot(self, pick: str) -> str:
        """`pick` is one of `PICKS`, or a shot's name."""
        places = dict(zip(PICKS, (0, len(self.ranked) // 2, -1), strict=True))
        if pick in places:
            return self.ranked[places[pick]]
        if pick not in self.scores:
            near = suggest(pick, [*PICKS, *self.scores])
            raise InputError(f"The {self.split} predictions have no shot '{pick}'.{near}")
        return pick


def _rescore(files: Predictions, shots: list[str]) -> tuple[dict[str, _Scores], list[_Scores]]:
    """Compute each shot's `rel_error`, and the mean field's, from the stored fields.

    The files lack the training samples, so the mean field and the typical sizes are these shots'.
    """
    targets = files.targets
    total, count = np.zeros((len(targets), *files.grid)), np.zeros(files.grid)
    nonzero: dict[str, list[float]] = {}
    for truth, fluid in _truths(files, shots):
        total, count = total + truth * fluid, count + fluid
        for name, size in sizes(targets, truth, fluid, {}).items():
            if size:
                nonzero.setdefault(name, []).append(size)
    files.typical = {name: float(np.median(own)) for name, own in nonzero.items()}
    mean_field, errors, baselines = total / count.clip(min=1), {}, []
    for shot, (truth, fluid) in zip(shots, _truths(files, shots), strict=True):
        predicted = np.array([files.read(shot, f"{name}_hat") for name in targets])
        errors[shot] = relative_errors(targets, predicted, truth, fluid, files.typical)
        baselines.append(relative_errors(targets, mean_field, truth, fluid, files.typical))
    return errors, baselines if len(shots) > 1 else []  # One shot would be its own mean field.


def _truths(files: Predictions, shots: list[str]) -> Iterator[tuple[Array, Array]]:
    """Each shot's targets, and its fluid cells."""
    with closing(files):
        for shot in shots:
            truth = np.array([files.read(shot, name) for name in files.targets], np.float64)
            fluid = files.read(shot, "SDF") > 0 if files.is_masked else np.ones(files.grid, bool)
            yield truth, fluid


def _mean_scores(samples: Iterable[_Scores], stem: str) -> _Scores:
    """The means over the samples, with `stem` in the place of `rel_error` in their names."""
    known: dict[str, list[float]] = {}
    for scores in samples:
        for name, value in scores.items():
            if not np.isnan(value):
                known.setdefault(name.replace(HEADLINE, stem, 1), []).append(value)
    return {name: float(np.mean(values)) for name, values in known.items()}
