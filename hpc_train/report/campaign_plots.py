"""Plots of a campaign: its error against the solver's runs, and where its cases lie."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from hpc_train.runfiles.campaign import Campaign, CaseEntry
from hpc_train.runfiles.names import HEADLINE
from hpc_train.util.plotting import style
from hpc_train.util.plotting.style import COLOURS, GREY, label_text

MOST_PAIRED, MOST_PANELS = 6, 24  # Parameters that are drawn against each other, and at all.
WORST = f"worst_{HEADLINE}"
# How each kind of case is marked. The first two take their round's colour.
_MARKS: dict[str, dict[str, Any]] = {
    "training": {"marker": "o", "edgecolors": "white", "linewidths": 0.4},
    "not solved yet": {"marker": "o", "facecolors": "none", "linewidths": 1},
    "existing": {"marker": ".", "color": "#a9b0ba"},
    "validation": {"marker": "s", "facecolors": "none", "edgecolors": "black", "linewidths": 0.9},
    "failed": {"marker": "x", "color": COLOURS[3], "linewidths": 1.6},
}


@dataclass(frozen=True)
class _Point:
    case: CaseEntry
    round: int  # It is -1 for a case that the campaign started from.

    @property
    def kind(self) -> str:
        if self.case.state == "failed":
            return "failed"
        if self.case.split == "validation":
            return "validation"
        if self.round < 0:
            return "existing"
        return "training" if self.case.state == "solved" else "not solved yet"


_Place = Callable[[_Point], float | None]


def draw_progress(campaign: Campaign, names: Sequence[str]) -> Figure:
    axes = style.chart("solver runs", "validation error", whole_x=True)
    for name, colour in zip(names, COLOURS, strict=False):
        label = {HEADLINE: f"mean {HEADLINE}", WORST: f"worst {HEADLINE}"}.get(name, name)
        axes.plot(*_curve(campaign, name), "o-", color=colour, label=label_text(label))
    if target := campaign.settings.get("target_error"):
        label = label_text(f"target for {campaign.settings.get('target_metric', HEADLINE)}")
        axes.axhline(target, color=GREY, ls="--", lw=1, label=label)
    return _finish_progress(axes)


def draw_progress_of_several(campaigns: Mapping[str, Campaign], metric: str) -> Figure:
    axes = style.chart(
        "solver runs", f"validation {metric.replace('worst_', 'worst ')}", whole_x=True
    )
    for place, (name, campaign) in enumerate(campaigns.items()):
        look = style.line_style(place)
        axes.plot(*_curve(campaign, metric), marker="o", label=label_text(name, 24), **look)
    return _finish_progress(axes)


def _curve(campaign: Campaign, name: str) -> tuple[list[int], list[float]]:
    rounds = [own for own in campaign.trained_rounds() if name in own.errors]
    return [own.solver_runs for own in rounds], [own.errors[name] for own in rounds]


def _finish_progress(axes: Axes) -> Figure:
    style.value_axis(axes, "y", np.concatenate([own.get_ydata() for own in axes.lines]), HEADLINE)
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    return style.finish(axes, 2 if len(axes.lines) == 4 else 3)


def varied(campaign: Campaign) -> list[str]:
    return [name for name, own in campaign.ranges.items() if len(set(_ends(own))) > 1]


def draw_pairs(campaign: Campaign, names: Sequence[str]) -> Figure:
    """Each parameter against each other one."""
    size = len(names) - 1
    shape = (4.8, 4.0) if size == 1 else (10.5, min(1.2 + 2.2 * size, 9.5))
    figure = style.NotebookFigure(figsize=shape, layout="constrained")
    panels = figure.subplots(size, size, squeeze=False)
    cases = _Cases(campaign)
    for (row, column), axes in np.ndenumerate(panels):
        if column > row:
            axes.remove()
            continue
        x, y = names[column], names[row + 1]
        cases.draw(axes, _value(x), _value(y))
        _parameter_axis(axes, "x", x, campaign)
        _parameter_axis(axes, "y", y, campaign)
        axes.label_outer()
    return cases.explain(figure)


def draw_by_round(campaign: Campaign, names: Sequence[str]) -> Figure:
    cases = _Cases(campaign)

    def row(point: _Point) -> float:
        return point.round - (0.3 if point.kind == "validation" else 0)

    figure, panels = _panels(campaign, names)
    for axes, name in zip(panels, names, strict=True):
        cases.draw(axes, _value(name), row)
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}" if value >= 0 else "before")
        axes.set_ylim(min(own.round for own in cases.points) - 0.6, len(campaign.rounds) - 0.5)
    figure.supylabel("round", fontsize="medium")
    return cases.explain(figure, with_colours=False)


def draw_errors(campaign: Campaign, names: Sequence[str]) -> Figure:
    """Each case's error against each of its parameters."""
    cases = _Cases(campaign)
    figure, panels = _panels(campaign, names)
    errors = [own.case.error for own in cases.points if own.case.error is not None]
    for axes, name in zip(panels, names, strict=True):
        cases.draw(axes, _value(name), lambda point: point.case.error)
        style.value_axis(axes, "y", errors, HEADLINE)
    figure.supylabel(HEADLINE, fontsize="medium")
    return cases.explain(figure)


def _panels(campaign: Campaign, names: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """One for each parameter, which is on its x axis."""
    rows = math.ceil(len(names) / 4)
    columns = math.ceil(len(names) / rows)
    shape = (4.8, 4.0) if len(names) < 3 else (10.5, 0.7 + 2.1 * rows)
    figure = style.NotebookFigure(figsize=shape, layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for axes, name in zip(panels, names, strict=False):
        _parameter_axis(axes, "x", name, campaign)
    for axes in panels[len(names) :]:
        axes.remove()
    return figure, panels[: len(names)]


class _Cases:
    def __init__(self, campaign: Campaign) -> None:
        self.points = [_Point(case, -1) for case in campaign.existing]
        self.points += [_Point(case, own.number) for own in campaign.rounds for case in own.cases]
        count = max(1, len(campaign.rounds))
        self._colours = ListedColormap(matplotlib.colormaps["viridis"](np.linspace(0, 0.85, count)))
        self._drawn: dict[str, None] = {}
        self._size = 30 if len(self.points) < 200 else 10

    def draw(self, axes: Axes, x: _Place, y: _Place) -> None:
        axes.grid(True)
        for kind, mark in _MARKS.items():
            own = [p for p in self.points if p.kind == kind and None not in (x(p), y(p))]
            if not own:
                continue
            self._drawn[kind] = None
            colours = self._colours([point.round for point in own])
            coloured = {"training": "facecolors", "not solved yet": "edgecolors"}.get(kind)
            look: dict[str, Any] = {coloured: colours} if coloured else {}
            across, up = np.array([[x(point), y(point)] for point in own], float).T
            axes.scatter(across, up, s=self._size, **mark, **look)

    def explain(self, figure: Figure, *, with_colours: bool = True) -> Figure:
        handles = []
        for kind in (kind for kind in _MARKS if kind in self._drawn):
            mark = _MARKS[kind]
            colour = mark.get("color", "black" if kind == "validation" else GREY)
            face = mark.get("facecolors", colour)
            handles.append(Line2D([], [], ls="", marker=mark["marker"], ms=6, mec=colour, mfc=face))
            handles[-1].set_label(kind)
        if handles:
            columns = 5 if figure.get_figwidth() > 8 or len(handles) == 4 else 3
            figure.legend(
                handles=handles, loc="outside upper center", ncols=columns, columnspacing=1
            )
        if (count := self._colours.N) > 1 and with_colours:
            rounds = ScalarMappable(BoundaryNorm(np.arange(count + 1) - 0.5, count), self._colours)
            ticks = MaxNLocator(8, integer=True)
            size: dict[str, Any] = {"shrink": min(1, 2.6 / figure.get_figheight()), "pad": 0.02}
            bar = figure.colorbar(rounds, ax=figure.axes, ticks=ticks, label="round", **size)
            bar.minorticks_off()
        return figure


def _value(name: str) -> _Place:
    return lambda point: point.case.values.get(name)


def _ends(own: Mapping[str, Any]) -> list[float]:
    return list(own["choices"]) if "choices" in own else [own["low"], own["high"]]


def _parameter_axis(axes: Axes, which: str, name: str, campaign: Campaign) -> None:
    """It spans the parameter's range, and any case that lies outside that."""
    own, axis = campaign.ranges[name], axes.xaxis if which == "x" else axes.yaxis
    cases = (*campaign.existing, *campaign.cases())
    values = np.array([*_ends(own), *(case.values[name] for case in cases if name in case.values)])
    if is_log := bool(own.get("log") and values.min() > 0):
        axes.set(**{f"{which}scale": "log"})
        values = np.log10(values)
    limits = np.array([values.min(), values.max()]) + np.array([-0.05, 0.05]) * np.ptp(values)
    axes.set(**{f"{which}lim": 10**limits if is_log else limits})
    if "choices" in own and len(own["choices"]) <= 6:
        axis.set_ticks(own["choices"])
    elif is_log and np.ptp(values) > 0.6:
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if np.ptp(values) < 2 else (1,), numticks=5)
        )
    else:
        axis.set_major_locator(MaxNLocator(4, integer=isinstance(own.get("low"), int)))
    axis.set_major_formatter("{x:.4g}")
    axis.set_minor_formatter(NullFormatter())
    axis.set_label_text(label_text(name, 24))
