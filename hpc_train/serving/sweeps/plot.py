"""The plot of a polar: each result against the swept value, and lift against drag."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from hpc_train.geometry.grids import Array
from hpc_train.problems.conditions.names import coefficient
from hpc_train.problems.conditions.rows import SOFTWARE
from hpc_train.util.plotting.style import GREY, house_style, label_text, line_style, save_figure
from hpc_train.util.version import FORMAT_VERSION

_MOST_CURVES, _MOST_MARKERS, _PANELS_ACROSS = 24, 40, 3
_WIDE_RANGE = 20  # Positive values that span this factor get a logarithmic axis.
_ANGLES = ("angle", "angle_degrees")
_LABELS = dict.fromkeys(_ANGLES, "angle (degrees)") | {"estimated_error": "estimated error"}
_WARNED: dict[str, Any] = {
    "linestyle": "none",
    "marker": "x",
    "markersize": 6,
    "markeredgewidth": 1.2,
    "color": "black",
}
Cells = Mapping[str, Any]


@dataclass(frozen=True)
class _Curve:
    label: str
    rows: Sequence[Cells]  # In the order of the swept value.
    style: dict[str, Any]

    def column(self, name: str) -> Array:
        return np.array([row.get(name) for row in self.rows], float)


def save_polar(
    path: Path, rows: Sequence[Cells], swept: Sequence[str], results: Sequence[str]
) -> None:
    with house_style():
        figure = polar_figure(rows, swept, results)
    save_figure(figure, path, 130, {"format_version": str(FORMAT_VERSION), "Software": SOFTWARE})


def polar_figure(rows: Sequence[Cells], swept: Sequence[str], results: Sequence[str]) -> Figure:
    """The horizontal axis is the angle if that varies, and otherwise what takes most values."""
    counts = {name: len({row[name] for row in rows}) for name in swept}
    along = max(swept, key=lambda name: (name in _ANGLES and counts[name] > 2, counts[name]))
    curves, remark = _curves(rows, along, [n for n in swept if n != along and counts[n] > 1])
    panels = [(along, name) for name in results]
    lift, drag = (coefficient(usual, results) for usual in ("Cl", "Cd"))
    if lift and drag:
        panels.insert(min(3, len(panels)), (drag, lift))
    across = 2 if len(panels) == 4 else min(len(panels), _PANELS_ACROSS)
    down, legend_rows = math.ceil(len(panels) / across), math.ceil((len(curves) + 2) / (across + 1))
    size = (max(3.7 * across, 5.5), 2.9 * down + 0.22 * legend_rows)
    figure = Figure(figsize=size, layout="constrained")
    for number, (x, y) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        _draw(axes, curves, x, y, is_swept=x == along)
    handles: list[Any] = [Line2D([], [], label=own.label, **own.style) for own in curves]
    if any(math.isfinite(row.get(f"{y}_low", math.nan)) for row in rows for y in results):
        handles.append(Patch(color=GREY, alpha=0.25, linewidth=0, label="90% interval"))
    if any(row["warnings"] for row in rows):
        handles.append(Line2D([], [], label="unfamiliar, or with another warning", **_WARNED))
    figure.legend(handles=handles, loc="outside upper center", ncols=across + 1, title=remark)
    return figure


def _curves(rows: Sequence[Cells], along: str, others: Sequence[str]) -> tuple[list[_Curve], str]:
    """One for each shape and other condition, and a remark if they are drawn in another way."""

    def grouped(names: Sequence[str]) -> dict[tuple[Any, ...], list[Cells]]:
        groups: dict[tuple[Any, ...], list[Cells]] = {}
        for row in rows:
            groups.setdefault(tuple(row[name] for name in ("case", *names)), []).append(row)
        return groups

    remark, groups = "", grouped(others)
    # In a table of scattered conditions, no two rows lie on one curve.
    if is_scattered := bool(others) and len(groups) > len(rows) / 2:
        remark = label_text(f"The points also differ in {', '.join(others)}.")
        groups, others = grouped([]), []
    if len(groups) > _MOST_CURVES:
        remark = f"The first {_MOST_CURVES} of {len(groups):,} curves. The table has all."
    curves, is_one_shape = [], len({row["case"] for row in rows}) == 1
    for number, ((case, *values), own) in enumerate(list(groups.items())[:_MOST_CURVES]):
        parts = [f"{name} {value:g}" for name, value in zip(others, values, strict=True)]
        label = label_text(", ".join(parts if parts and is_one_shape else [case, *parts]), 40)
        style = line_style(number) | ({"linestyle": "none"} if is_scattered else {})
        style["marker"] = "o" if is_scattered or len(own) <= _MOST_MARKERS else ""
        curves.append(_Curve(label, sorted(own, key=lambda row: row[along]), style))
    return curves, remark


def _draw(axes: Axes, curves: Sequence[_Curve], x: str, y: str, *, is_swept: bool) -> None:
    axes.set(xlabel=_LABELS.get(x, label_text(x)), ylabel=_LABELS.get(y, label_text(y)))
    axes.grid()
    for curve in curves:
        along, values = curve.column(x), curve.column(y)
        axes.plot(along, values, markersize=3, **curve.style)
        warned = np.array([bool(row["warnings"]) for row in curve.rows])
        axes.plot(along[warned], values[warned], **_WARNED)
        band = {"color": curve.style["color"], "alpha": 0.2}
        low, high = (curve.column(f"{y if is_swept else x}_{end}") for end in ("low", "high"))
        if not np.isfinite(low).any():
            continue
        if curve.style["linestyle"] == "none" or len(along) == 1:
            draw, at = (axes.vlines, along) if is_swept else (axes.hlines, values)
            draw(at, low, high, linewidth=3, **band)
        elif is_swept:
            axes.fill_between(along, low, high, linewidth=0, **band)
        else:
            axes.fill_betweenx(values, low, high, linewidth=0, **band)
    every = np.concatenate([curve.column(x) for curve in curves])
    if is_swept and x not in _ANGLES and 0 < _WIDE_RANGE * every.min() <= every.max():
        axes.set_xscale("log")
    else:
        axes.locator_params("x", nbins=7)
    if y == "estimated_error":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(bottom=0)
