"""A split's predictions, read a sample at a time."""

import math
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpc_train.geometry.coordinates import Frame
from hpc_train.problems.steady.fields import component_axis
from hpc_train.problems.steady.report.rescoring import rescore, summary_row
from hpc_train.runfiles.headline import REL_L2, rel_l2_misleads
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.predictions import Predictions
from hpc_train.util.errors import InputError, suggest

Array = NDArray[Any]
PICKS = ("best", "median", "worst")


@dataclass(frozen=True)
class Sample:
    shot: str
    error: float
    truth: dict[str, Array]
    predicted: dict[str, Array]
    deviation: dict[str, Array]  # An ensemble's.
    distance: Array | None
    frame: Frame

    @property
    def solid(self) -> Array:
        if self.distance is None:
            return np.zeros(next(iter(self.truth.values())).shape, bool)
        return self.distance <= 0

    @property
    def axes(self) -> dict[str, Array]:
        return self.frame.coordinates(self.solid.shape)

    @property
    def velocity(self) -> dict[str, str]:
        """The targets that are its components, by axis."""
        return {axis: name for name in self.truth if (axis := component_axis(name))}


def label_in(frame: Frame, name: str) -> str:
    units = frame.attributes(name)["units"]
    return name if units in ("1", "unknown") else f"{name} [{units}]"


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

    def shot_of(self, pick: str) -> str:
        places = dict(zip(PICKS, (0, len(self.ranked) // 2, -1), strict=True))
        return self.ranked[places[pick]] if pick in places else pick

    def sample(self, pick: str) -> Sample:
        """One of `PICKS`, or a shot."""
        if (shot := self.shot_of(pick)) not in self.scores:
            near = suggest(shot, [*PICKS, *self.scores])
            raise InputError(f"The {self.split} predictions have no shot '{shot}'.{near}")
        with closing(self.predictions) as files:

            def read(kind: str) -> dict[str, Array]:
                return {name: files.read(shot, name + kind) for name in files.targets}

            return Sample(
                shot,
                self.scores[shot].get(self.metric, math.nan),
                read(""),
                read("_hat"),
                read("_std") if files.has_spread else {},
                files.read(shot, "SDF") if files.is_masked else None,
                files.frame,
            )
