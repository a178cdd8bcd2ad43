"""A split's predictions, read a sample at a time."""

import math
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.problems.steady.fields import component_axis
from hpc_train.runfiles.sample_scores import Scored
from hpc_train.util.errors import InputError, suggest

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


def shot_of(scored: Scored, pick: str) -> str:
    places = dict(zip(PICKS, (0, len(scored.ranked) // 2, -1), strict=True))
    return scored.ranked[places[pick]] if pick in places else pick


def read_sample(scored: Scored, pick: str) -> Sample:
    """`pick` is one of `PICKS`, or a shot's name."""
    if (shot := shot_of(scored, pick)) not in scored.scores:
        near = suggest(shot, [*PICKS, *scored.scores])
        raise InputError(f"The {scored.split} predictions have no shot '{shot}'.{near}")
    with closing(scored.predictions) as files:

        def read(suffix: str) -> dict[str, Array]:
            return {name: files.read(shot, name + suffix) for name in files.targets}

        return Sample(
            shot,
            scored.scores[shot].get(scored.metric, math.nan),
            read(""),
            read("_hat"),
            read("_std") if files.has_spread else {},
            files.read(shot, "SDF") if files.is_masked else None,
            files.frame,
        )
