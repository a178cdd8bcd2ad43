"""Predicted against true, for what is one number per sample: a force, or a target such as Nu."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.ensemble import NOMINAL, normal_width
from hpc_train.runfiles.names import HEADLINE
from hpc_train.util.plotting.sections import Plot
from hpc_train.util.plotting.style import COLOURS, GREY, NotebookFigure, label_text, number

_MOST_PANELS, _COLUMNS = 12, 3


@dataclass(frozen=True)
class Numbers:
    """One number per sample, for the samples whose truth is known."""

    name: str
    truth: Array
    predicted: Array
    spread: Array | None
    regressed: Array | None = None  # These three are of meshes, if all training shots have it.
    degree: int | None = None
    training_mean: float | None = None

    @property
    def is_relative(self) -> bool:
        """Drag's error is a share of the drag. Other numbers may pass through 0."""
        return self.name.startswith("Cd") and bool(self.truth.all())

    def error(self, values: Array | float | None) -> float:
        if values is None:
            return math.nan
        return float(np.abs((values - self.truth) / (self.truth if self.is_relative else 1)).mean())

    def shown(self, values: Array | float | None) -> str:
        return number(self.error(values), HEADLINE if self.is_relative else "")

    def rank_correlation(self, values: Array | None) -> float:
        """Spearman's."""
        if values is None or len(values) < 3 or not (np.ptp(values) and np.ptp(self.truth)):
            return math.nan
        from scipy.stats import spearmanr  # Slow to import.

        return float(spearmanr(values, self.truth).statistic)

    def shown_correlation(self, values: Array | None) -> str:
        found = self.rank_correlation(values)
        return f"{found:.3f}" if math.isfinite(found) else number(None)


def numbers_plot(name: str, split: str, figure: Figure) -> Plot:
    caption = "Points on the diagonal are exact. A rank correlation of 1 orders all cases rightly."
    return Plot(name, f"Predicted against true, on the {split} samples", figure, caption)


def draw_numbers(every: Sequence[Numbers], with_regression: bool = False) -> Figure:
    shown = every[:_MOST_PANELS]
    rows = math.ceil(len(shown) / _COLUMNS)
    figure = NotebookFigure(figsize=(12, 0.4 + 3.3 * rows), layout="constrained")
    for place, own in enumerate(shown, 1):
        axes = figure.add_subplot(rows, _COLUMNS, place)
        label = "network" if own.spread is None else f"ensemble, with its {NOMINAL:.0%} interval"
        half = None if own.spread is None else normal_width(NOMINAL) * own.spread
        axes.errorbar(own.truth, own.predicted, half, fmt="o", c=COLOURS[0], lw=0.8, label=label)
        if with_regression and own.regressed is not None:
            axes.plot(own.truth, own.regressed, "x", c=COLOURS[1], label="regression", zorder=1.5)
        ends = [own.truth.min(), own.truth.max()]
        axes.plot(ends, ends, color=GREY, lw=1, zorder=1)
        name = label_text(own.name, 24)
        axes.set(xlabel=f"true {name}", ylabel=f"predicted {name}")
        correlation = own.shown_correlation(own.predicted)
        title = f"{name}: off by {own.shown(own.predicted)}, rank correlation {correlation}"
        axes.set_title(title, loc="left")
        axes.locator_params(nbins=5)
        axes.grid()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
