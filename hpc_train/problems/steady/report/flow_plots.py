"""Pictures of one sample: its fields, and profiles across its wake."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpc_train.geometry.grids import Array
from hpc_train.problems.steady.report.samples import Sample, label_in
from hpc_train.runfiles.pictures import colour_scale
from hpc_train.util.plotting import style
from hpc_train.util.plotting.style import Picture, number, plain

MOST_TARGETS = 6
ERROR_PERCENTILE = 99.5  # A few cells at a wall would otherwise leave the rest blank.
_SOLID = "#70757d"
_PANEL = 2.9  # Inches, as are the margins below.


@dataclass(frozen=True)
class Scale:
    colours: str
    low: float
    high: float
    error: float


@dataclass(frozen=True)
class Plane:
    """A 2-D sample, or a slice of a 3-D one."""

    index: tuple[Any, ...]
    across: str  # The upright axis; the other is x.
    title: str = ""


def shared_scales(samples: Sequence[Sample]) -> dict[str, Scale]:
    scales = {}
    for name in list(samples[0].truth)[:MOST_TARGETS]:
        truth = np.concatenate([own.truth[name][~own.solid] for own in samples])
        predicted = np.concatenate([own.predicted[name][~own.solid] for own in samples])
        errors = np.abs(predicted - truth)
        errors = errors[np.isfinite(errors)]
        limit = float(np.percentile(errors, ERROR_PERCENTILE)) if len(errors) else 0
        scales[name] = Scale(*colour_scale(np.concatenate([truth, predicted])), limit or 1e-12)
    return scales


def planes(sample: Sample) -> list[Plane]:
    """In 3-D, the two slices along x that cut the most of the obstacle."""
    solid = sample.solid
    if solid.ndim == 2:
        return [Plane((...,), "y")]
    found = []
    for axis, (normal, across) in enumerate([("z", "y"), ("y", "z")]):
        cut = solid.mean(tuple({0, 1, 2} - {axis}))
        cut[cut == 1] = -1  # A wall.
        fullest = np.flatnonzero(cut == cut.max())
        at = int(fullest[len(fullest) // 2])
        title = f", {normal} = {sample.axes[normal][at]:.3g}"
        found.append(Plane((*[slice(None)] * axis, at), across, title))
    return found


def draw_sample(sample: Sample, scales: dict[str, Scale]) -> Figure:
    rows = [(plane, name) for plane in planes(sample) for name in scales]
    lefts = [0.65, 0.95 + _PANEL, 1.9 + 2 * _PANEL, 2.85 + 3 * _PANEL][: 3 + bool(sample.deviation)]
    heights = [_PANEL * min(1.6, max(0.15, _aspect(sample, plane))) for plane, _ in rows]
    width, height = lefts[-1] + _PANEL + 0.9, sum(heights) + 0.56 * len(rows) + 0.2
    figure = Picture(figsize=(width, height))  # A layout engine would take most of the time.
    top = height - 0.3
    for (plane, name), side in zip(rows, heights, strict=True):
        scale, solid = scales[name], sample.solid[plane.index]
        truth, predicted = sample.truth[name][plane.index], sample.predicted[name][plane.index]
        worst = float(np.abs(predicted - truth)[~solid].max(initial=0))
        field = {"cmap": scale.colours, "vmin": scale.low, "vmax": scale.high}
        panels: list[tuple[str, Array, dict[str, Any]]] = [
            (f"{label_in(sample.frame, name)}: truth{plane.title}", truth, field),
            ("prediction", predicted, field),
            (
                f"error, at most {number(worst)}",
                predicted - truth,
                {"cmap": "PuOr_r", "vmin": -scale.error, "vmax": scale.error},
            ),
        ]
        if sample.deviation:
            spread = {"cmap": "Purples", "vmin": 0, "vmax": scale.error}
            panels.append(("standard deviation", sample.deviation[name][plane.index], spread))
        for column, (left, (title, values, look)) in enumerate(zip(lefts, panels, strict=True)):
            bottom = (top - side) / height
            axes = figure.add_axes((left / width, bottom, _PANEL / width, side / height))
            image = _show(axes, sample, plane, np.ma.array(values, mask=solid), look)
            axes.set_title(plain(title), y=1)
            if column == 0:
                axes.set_ylabel(plain(label_in(sample.frame, plane.across)))
            else:
                axes.set_yticks([])
                box = ((left + _PANEL + 0.08) / width, bottom, 0.11 / width, side / height)
                extend = ("neither", "both", "max")[column - 1]
                ticks = MaxNLocator(5 if side > 1.2 else 2, symmetric=column == 2)
                figure.colorbar(image, figure.add_axes(box), extend=extend, ticks=ticks)
            if (plane, name) == rows[-1]:
                axes.set_xlabel(plain(label_in(sample.frame, "x")), labelpad=1)
            if column < 2 and name == next(iter(scales)):
                flow = sample.predicted if column else sample.truth
                _streamlines(axes, sample, plane, flow, scale)
        top -= side + 0.56
    return figure


def _edges(sample: Sample, axis: str) -> tuple[float, float]:
    centres = sample.axes[axis]
    half = sample.frame.spacing[list(sample.axes).index(axis)] / 2
    return centres[0] - half, centres[-1] + half


def _aspect(sample: Sample, plane: Plane) -> float:
    return float(np.ptp(_edges(sample, plane.across)) / np.ptp(_edges(sample, "x")))


def _show(axes: Axes, sample: Sample, plane: Plane, values: Array, look: dict[str, Any]) -> Any:
    extent = (*_edges(sample, "x"), *_edges(sample, plane.across))
    image = axes.imshow(values, origin="lower", extent=extent, interpolation="nearest", **look)
    axes.set(facecolor=_SOLID, autoscale_on=False)
    axes.spines[:].set_visible(True)
    axes.locator_params(nbins=4)
    axes.tick_params(labelsize=8)
    if sample.distance is not None and 0 < sample.solid[plane.index].mean() < 1:
        x, y = sample.axes["x"], sample.axes[plane.across]
        axes.contour(x, y, sample.distance[plane.index], [0], colors="black", linewidths=0.8)
    return image


def _streamlines(
    axes: Axes, sample: Sample, plane: Plane, flow: dict[str, Array], scale: Scale
) -> None:
    if not {"x", plane.across} <= set(sample.velocity):
        return
    both = ("x", plane.across)
    x, y = (sample.axes[axis] for axis in both)
    velocity = np.array([flow[sample.velocity[axis]] for axis in both], np.float64)
    u, v = (np.where(sample.solid, np.nan, part)[plane.index] for part in velocity)
    colour = "#ffffffb0" if scale.colours == "viridis" else "#00000080"
    density = (0.8, 0.8 * min(1, max(0.4, _aspect(sample, plane))))
    axes.streamplot(x, y, u, v, density=density, color=colour, linewidth=0.55, arrowsize=0.55)


def draw_profiles(sample: Sample) -> Figure:
    """The velocity along the main stream; without one, the first target, across x."""
    plane = planes(sample)[0]
    means = {a: sample.truth[n].mean() for a, n in sample.velocity.items() if a in ("x", "y")}
    along = max(means, key=lambda axis: abs(means[axis]), default="x")
    across = "y" if along == "x" else "x"
    name = sample.velocity.get(along, next(iter(sample.truth)))
    solid, truth, predicted = (
        field[plane.index] if along == "x" else field[plane.index].T
        for field in (sample.solid, sample.truth[name], sample.predicted[name])
    )
    labels = label_in(sample.frame, name) + plane.title, label_in(sample.frame, across)
    figure, axes = style.chart(*labels)
    stations = _stations(solid, backwards=means.get(along, 0) < 0)
    for colour, at in zip(style.COLOURS, stations, strict=False):
        own = [np.ma.array(field[:, at], mask=solid[:, at]) for field in (truth, predicted)]
        label = f"{along} = {sample.axes[along][at]:.3g}"
        axes.plot(own[0], sample.axes[across], color=colour, lw=3, alpha=0.4, label=label)
        axes.plot(own[1], sample.axes[across], "--", color=colour, lw=1.2)
    style.legend(axes)
    return figure


def _stations(solid: Array, backwards: bool) -> list[int]:
    """Columns behind the obstacles, or spread over the domain where there is no room behind."""
    blocked = solid.sum(0)[:: -1 if backwards else 1]
    body, last = np.flatnonzero(blocked > blocked.min()), len(blocked) - 1
    if len(body) and last - body[-1] >= 3:
        places = [body[-1] + 1 + round(share * (last - body[-1] - 1)) for share in (0.05, 0.3, 0.8)]
    else:
        places = [round(share * last) for share in (0.25, 0.5, 0.75)]
    return [int(last - place if backwards else place) for place in dict.fromkeys(places)]
