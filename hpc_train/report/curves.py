"""Plots of a run's history."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.headline import meaning_of
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.run import ERROR, Run, label_of, of_split
from hpc_train.util.errors import InputError
from hpc_train.util.plotting import style
from hpc_train.util.plotting.style import GREY, SPLIT_COLOURS, chart, label_text

_MOST_MARKERS = 40
_MOST_LINES = 20  # More restarts than this would hide the curves, so they get ticks.


def draw_metric(run: Run, metric: str, label: str | None = None) -> Figure:
    if not run.history.epochs:
        raise InputError(f"{run.paths.root} has recorded no epoch yet.")
    figure, axes = chart("epoch", label or label_of(metric))
    if meaning := meaning_of(metric):
        axes.set_title(meaning)
    shown: list[float] = []
    for split in SPLITS:
        epochs, values = run.curve(of_split(metric, split))
        if len(epochs):
            axes.plot(epochs, values, _marks(epochs), color=SPLIT_COLOURS[split], label=split)
            shown += values.tolist()
    judged = run.verdict_split
    if judged and (baseline := _baseline(run, metric, judged)):
        axes.axhline(baseline, color=GREY, lw=1, label=f"mean field, {judged}")
        shown.append(baseline)
    best = run.best.get(of_split(metric, "validation"))
    if best is not None and run.best_epoch is not None:
        axes.plot(run.best_epoch, best, "o", ms=8, mfc="none", color="black", label="best weights")
    style.value_axis(axes, "y", shown, metric)
    _mark_events(run, axes)
    return figure


def _baseline(run: Run, metric: str, split: str) -> float | None:
    if metric.startswith(f"{ERROR}_"):
        return run.baseline(split, metric.removeprefix(f"{ERROR}_"))
    return run.baseline(split) if metric == run.headline else None


def draw_series(run: Run, name: str) -> Figure:
    """A variable that belongs to no split."""
    figure, axes = chart("epoch", name)
    epochs, values = run.curve(name)
    axes.plot(epochs, values, _marks(epochs), color=GREY)
    _mark_events(run, axes)
    return figure


def draw_steps(run: Run) -> Figure:
    figure, axes = chart("step", "loss of one batch")
    steps, losses = list(run.step_losses), list(run.step_losses.values())
    axes.plot(steps, losses, _marks(steps), color=SPLIT_COLOURS["train"], lw=1)
    style.value_axis(axes, "x", steps)
    style.value_axis(axes, "y", losses)
    return figure


def draw_runs(runs: Sequence[Run], metric: str, split: str, by_time: bool = False) -> Figure:
    lines: dict[str, tuple[Array, Array]] = {}
    for run in runs:
        epochs, values = run.curve(of_split(metric, split))
        lines[run.name] = (_elapsed(run, epochs) if by_time else epochs), values
    figure, axes = _draw_lines(lines, "seconds" if by_time else "epoch", metric, split)
    if not by_time:
        style.whole_numbers(axes.xaxis)
    return figure


def _draw_lines(
    lines: Mapping[str, tuple[Array, Array]], xlabel: str, metric: str, split: str
) -> tuple[Figure, Axes]:
    figure, axes = chart(xlabel, f"{label_of(metric)}, {split}", 3.1 + 0.06 * len(lines))
    for place, (name, (x, y)) in enumerate(lines.items()):
        marker = "." if len(x) <= _MOST_MARKERS else ""
        axes.plot(x, y, marker=marker, label=label_text(name, 18), **style.line_style(place))
    style.value_axis(axes, "y", np.concatenate([y for _, y in lines.values()]), metric)
    style.legend(axes)
    return figure, axes


def _elapsed(run: Run, epochs: Array) -> Array:
    """The time that the phases account for, up to the end of each of these epochs."""
    if not len(epochs):
        return epochs
    phases = [v for name, v in run.history.variables.items() if name.startswith("seconds_")]
    totals: Array = np.nansum(phases, 0).max(0).cumsum()
    return totals[np.searchsorted(run.history.epochs, epochs)]


def _marks(points: Sequence[int] | Array) -> str:
    return ".-" if len(points) <= _MOST_MARKERS else "-"


def _mark_events(run: Run, axes: Axes) -> None:
    """Each line stands before the first epoch of its segment or stage."""
    epochs, stages = run.curve("stage")
    events = {
        ("restart", ":", GREY): [int(header["epoch_start"]) for header in run.history.segments[1:]],
        ("new stage", "--", style.COLOURS[4]): epochs[1:][np.diff(stages) > 0].tolist(),
    }
    for (label, dashes, colour), starts in events.items():
        top = 1 if len(starts) <= _MOST_LINES else 0.04
        for place, epoch in enumerate(starts):
            own = None if place else label
            axes.axvline(epoch - 0.5, 0, top, color=colour, ls=dashes, lw=1, label=own)
    style.whole_numbers(axes.xaxis)
    style.legend(axes, 4 if len(axes.get_legend_handles_labels()[0]) != 5 else 3)
