"""Single samples of a prediction file: their fields, and profiles across their wakes."""

from contextlib import closing

import numpy as np
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.problems.steady.painter import (
    PredictedFlow,
    with_units,
)
from hpc_train.runfiles.predictions import Predictions
from hpc_train.util.plotting import style

MOST_TARGETS = 6


def read_flow(files: Predictions, shot: str) -> PredictedFlow:
    def read(suffix: str) -> dict[str, Array]:
        return {name: files.read(shot, name + suffix) for name in files.targets}

    with closing(files):
        distance = files.read(shot, "SDF") if files.is_masked else None
        deviation = read("_std") if files.has_spread else {}
        return PredictedFlow(files.frame, distance, read("_hat"), read(""), deviation)


def draw_profiles(flow: PredictedFlow) -> Figure:
    """The velocity along the main stream, or without a velocity the first target."""
    plane = flow.planes()[0]
    means = {a: flow.truth[n].mean() for a, n in flow.velocity.items() if a in ("x", "y")}
    along = max(means, key=lambda axis: abs(means[axis]), default="x")
    across = "y" if along == "x" else "x"
    name = flow.velocity.get(along, next(iter(flow.truth)))
    truth, predicted = (plane.fluid_values(own[name]) for own in (flow.truth, flow.predicted))
    solid = plane.cut(plane.solid)
    if along == "y":
        truth, predicted, solid = truth.T, predicted.T, solid.T
    axes = style.chart(with_units(flow.frame, name), with_units(flow.frame, across))
    axes.set_title(plane.title)
    columns = _profile_columns(solid, backwards=means.get(along, 0) < 0)
    for colour, at in zip(style.COLOURS, columns, strict=False):
        label = f"{along} = {plane.axes[along][at]:.3g}"
        axes.plot(truth[:, at], plane.axes[across], color=colour, lw=3, alpha=0.4, label=label)
        axes.plot(predicted[:, at], plane.axes[across], "--", color=colour, lw=1.2)
    return style.finish(axes)


def _profile_columns(solid: Array, backwards: bool) -> list[int]:
    """Columns behind the obstacles, or spread over the domain where there is no room behind."""
    blocked = solid.sum(0)[:: -1 if backwards else 1]
    body, last = np.flatnonzero(blocked > blocked.min()), len(blocked) - 1
    if len(body) and last - body[-1] >= 3:
        places = [body[-1] + 1 + round(share * (last - body[-1] - 1)) for share in (0.05, 0.3, 0.8)]
    else:
        places = [round(share * last) for share in (0.25, 0.5, 0.75)]
    return [int(last - place if backwards else place) for place in dict.fromkeys(places)]
