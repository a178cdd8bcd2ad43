"""The look that all plots share, and numbers as text."""

import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hpc_train.util.atomic import atomic_path

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"),
    *("#56b4e9", "#222222", "#999933", "#882255", "#999999"),
)
SPLIT_COLOURS = dict(zip(("train", "validation", "test"), COLOURS, strict=False))
GREY = "#667080"
# Scores whose names start like this are shown in per cent.
_SHARES: tuple[str, ...] = (
    "rel_error",
    "rel_l2",
    "coverage",
    "near_wall_error",
    "wake_error",
    "max_error",
    "time_mean_error",
    "rms_error",
    "spectrum_error",
    "frequency_error",
    "strouhal_error",
    "blown_up",
)
_SHARES += tuple(
    f"{load}{part}_error" for load in ("force", "Cd") for part in ("", "_pressure", "_friction")
)
_OF_LASTING_LOADS = re.compile(r"(?:force_[xyz]|Cd|Cl)\w*_(?:mean|amplitude)_error")
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ee",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
}


class NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows it even if pyplot was never imported."""
        self.savefig(content := io.BytesIO(), format="png")
        return content.getvalue()


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]):
        yield


def save_figure(
    figure: Figure, path: Path, dpi: int = 90, metadata: Mapping[str, str] | None = None
) -> None:
    """Write the figure atomically, in the format that the file's suffix names."""
    with atomic_path(path) as temporary, house_style():
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=dpi, metadata=metadata)


def chart(xlabel: str, ylabel: str, height: float = 3.2, *, whole_x: bool = False) -> Axes:
    """The axes of a new figure. `whole_x` is for things that are counted, such as epochs."""
    figure = NotebookFigure(figsize=(4.8, height), layout="constrained")
    axes = figure.add_subplot(xlabel=label_text(xlabel), ylabel=label_text(ylabel))
    axes.grid()
    if whole_x:
        axes.locator_params("x", nbins=8, integer=True, min_n_ticks=1)
    return axes


def finish(axes: Axes, columns: int = 3) -> Figure:
    """The chart's figure, with any legend above the plot, where it hides nothing."""
    figure = cast(Figure, axes.figure)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper center", ncols=columns, columnspacing=1.2)
    return figure


def line_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % 10], "linestyle": ("-", "--", ":", "-.")[number // 10 % 4]}


def label_text(text: object, most: int = 60) -> str:
    """Text that Matplotlib neither reads as a formula nor hides from a legend."""
    shown = "".join(c if c.isprintable() else "?" for c in str(text))
    if len(shown) > most:
        shown = f"{shown[: most // 3]}…{shown[-(2 * most // 3) :]}"
    shown = shown.replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def value_axis(axes: Axes, which: str, values: Any, metric: str = "") -> None:
    """Format an axis. It is logarithmic if the values are positive and span a factor of 4."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    axis = axes.xaxis if which == "x" else axes.yaxis
    if len(values) and values.min() > 0 and (span := values.max() / values.min()) > 4:
        axes.set(**{f"{which}scale": "log"})
        if span < 300:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_minor_formatter(NullFormatter())
    elif which == "x":  # More labels than these would run into each other.
        axes.locator_params("x", nbins=6)
    factor, sign = (100, "%") if is_share(metric) else (1, "")
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{factor * value:.6g}{sign}"))


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label the bars of a horizontal bar chart, from the top down."""
    axes.set_yticks(range(len(names)), [label_text(name, 24) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False, axis="y")


def rows_height(rows: int) -> float:
    return max(2.2, 1.3 + 0.22 * rows)


def is_share(metric: str) -> bool:
    return metric.startswith(_SHARES) or bool(_OF_LASTING_LOADS.match(metric))


def number(value: float | None, metric: str = "", digits: int = 3) -> str:
    """With so many significant `digits`; a relative error in per cent."""
    if value is None or not math.isfinite(value):
        return "\N{EN DASH}"
    value, sign = (100 * value, "%") if is_share(metric) else (value, "")
    is_whole = 10 ** (digits - 1) - 0.05 <= abs(value) < 1e7
    return (f"{value:,.0f}" if is_whole else f"{value:#.{digits}g}") + sign


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return number(None)
    if seconds < 1:
        return f"{number(1000 * seconds)} ms" if seconds >= 1e-6 else "0 s"
    size, unit = (1, "s") if seconds < 600 else (60, "min") if seconds < 7200 else (3600, "h")
    return f"{number(seconds / size)} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
