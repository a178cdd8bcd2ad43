"""The report's section on how well a run estimates its own errors. It needs no torch."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.calibration import BOUNDS, ESTIMATED_ERROR
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.predictions import Predictions
from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.plotting.style import counted

_FACTOR = 2
_FEWEST_RANKED = 5
_CAVEATS = {
    "train": " The estimate is meant for new cases, and the model has seen these.",
    "validation": " These cases calibrated the estimate, so only a test split can check it.",
}


def estimates_section(files: Predictions, split: str) -> Section:
    """It is empty if the prediction files hold no estimates."""
    section = Section("Error estimates")
    estimated, true = files.column(ESTIMATED_ERROR), files.column(HEADLINE)
    if not (known := (estimated > 0) & (true > 0) & np.isfinite(estimated + true)).any():
        return section
    estimated, true = estimated[known], true[known]
    near = np.count_nonzero(np.abs(np.log(true / estimated)) <= np.log(_FACTOR))
    section.text = (
        f"Each prediction comes with an estimate of its {HEADLINE}. It is within a factor of "
        f"{_FACTOR} of the true error for {near} of {counted(len(true), f'{split} sample')}."
    )
    if len(true) >= _FEWEST_RANKED and np.ptp(estimated) and np.ptp(true):
        ranks = np.argsort(np.argsort([estimated, true]))
        correlation = np.asarray(np.corrcoef(ranks))[0, 1]
        section.text += f" The rank correlation of the two is {correlation:.2f}."
    section.text += _CAVEATS.get(split, "")
    title = f"True and estimated errors of the {split} samples"
    section.plots = [Plot("estimated_errors", title, _draw(estimated, true))]
    if rows := _coverages(files):
        header = ["", "mean half width", "true values within"]
        section.tables = [Table("intervals", f"90% intervals on the {split} samples", header, rows)]
    return section


def _coverages(files: Predictions) -> list[list[str]]:
    rows = []
    for name in (own for own in files.targets if own not in files.ragged):
        low, high, truth = (files.column(name + ending) for ending in (*BOUNDS, ""))
        if (known := np.isfinite(low + high + truth)).any():
            inside = np.count_nonzero((low <= truth) & (truth <= high))
            half = (high - low)[known].mean() / 2
            rows.append([name, f"{half:.2g}", f"{inside} of {known.sum()}"])
    return rows


def _draw(estimated: Array, true: Array) -> Figure:
    figure = Figure(figsize=(4.6, 4.2), layout="constrained")
    axes = figure.subplots()
    ends = np.array([np.min([estimated, true]) / _FACTOR, np.max([estimated, true]) * _FACTOR])
    band = f"within a factor of {_FACTOR}"
    axes.fill_between(ends, ends / _FACTOR, ends * _FACTOR, color="0.92", label=band)
    axes.plot(ends, ends, color="0.5", linewidth=1)
    axes.scatter(estimated, true, s=16, zorder=3)
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axes.set(xlabel="estimated error", ylabel=f"true {HEADLINE}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if ends[1] < 200 * ends[0] else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
        axis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper left", frameon=False)
    return figure
