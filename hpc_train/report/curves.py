"""Plots of a run's history."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.headline import PERSISTENCE, meaning_of
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.run import ERROR, Run, label_of, of_split
from hpc_train.util.plotting import style
from hpc_train.util.plotting.style import GREY, SPLIT_COLOURS, chart, label_text

_MOST_MARKERS = 40
_MOST_LINES = 20  # More restarts than this would hide the curves, so they get ticks.


def draw_metric(run: Run, metric: str, label: str | None = None) -> Figure:
    axes = chart("epoch", label or label_of(metric), whole_x=True)
    if meaning := meaning_of(metric):
        axes.set_title(meaning)
    shown: list[float] = []
    for split in SPLITS:
        epochs, values = run.curve(of_split(metric, split))
        if len(epochs):
            _draw_line(axes, epochs, values, color=SPLIT_COLOURS[split], label=split)
            shown += values.tolist()
    judged = "validation" if run.has_rollouts else run.verdict_split
    if judged and (baseline := _baseline(run, metric, judged)):
        axes.axhline(baseline, color=GREY, lw=1, label=f"{run.baseline_name}, {judged}")
        shown.append(baseline)
    best = run.best.get(of_split(metric, "validation"))
    if best is not None and run.best_epoch is not None:
        axes.plot(run.best_epoch, best, "o", ms=8, mfc="none", color="black", label="best weights")
    style.value_axis(axes, "y", shown, metric)
    return _with_events(run, axes)


def _baseline(run: Run, metric: str, split: str) -> float | None:
    if run.has_rollouts:  # The curves are of training's rollouts, and not of inference's.
        return run.best.get(f"{PERSISTENCE}_{split}") if metric == ERROR else None
    if metric.startswith(f"{ERROR}_"):
        return run.baseline(split, metric.removeprefix(f"{ERROR}_"))
    return run.baseline(split) if metric == run.headline else None


def draw_series(run: Run, name: str) -> Figure:
    """A variable that belongs to no split."""
    axes = chart("epoch", name, whole_x=True)
    _draw_line(axes, *run.curve(name), color=GREY)
    return _with_events(run, axes)


def draw_steps(run: Run) -> Figure:
    axes = chart("step", "loss of one batch")
    steps, losses = list(run.step_losses), list(run.step_losses.values())
    _draw_line(axes, steps, losses, color=SPLIT_COLOURS["train"], lw=1)
    style.value_axis(axes, "x", steps)
    style.value_axis(axes, "y", losses)
    return style.finish(axes)


def draw_runs(runs: Sequence[Run], metric: str, split: str, by_time: bool = False) -> Figure:
    labels = "seconds" if by_time else "epoch", f"{label_of(metric)}, {split}"
    axes = chart(*labels, 3.1 + 0.06 * len(runs), whole_x=not by_time)
    curves = [run.curve(of_split(metric, split)) for run in runs]
    for place, (run, (epochs, values)) in enumerate(zip(runs, curves, strict=True)):
        look = style.line_style(place) | {"label": label_text(run.name, 18)}
        _draw_line(axes, _elapsed(run, epochs) if by_time else epochs, values, **look)
    style.value_axis(axes, "y", np.concatenate([values for _, values in curves]), metric)
    return style.finish(axes)


def _elapsed(run: Run, epochs: Array) -> Array:
    """The time that the phases account for, up to the end of each of these epochs."""
    if not len(epochs):
        return epochs
    phases = [v for name, v in run.history.variables.items() if name.startswith("seconds_")]
    totals: Array = np.nansum(phases, 0).max(0).cumsum()
    return totals[np.searchsorted(run.history.epochs, epochs)]


def _draw_line(axes: Axes, x: Any, y: Any, **look: Any) -> None:
    axes.plot(x, y, marker="." if len(x) <= _MOST_MARKERS else "", **look)


def _with_events(run: Run, axes: Axes) -> Figure:
    """Finish a chart with a line before the first epoch of each restart and each stage."""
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
    return style.finish(axes, 4 if len(axes.get_legend_handles_labels()[0]) != 5 else 3)
