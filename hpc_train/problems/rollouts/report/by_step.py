"""The error of each step of the rollouts, beside persistence and the time mean."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.run import HELD_OUT_FIRST, Run
from hpc_train.util.plotting import style
from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.plotting.style import COLOURS, GREY, counted, number

_TITLE = "Error by step"
# By the ends of their scores' names.
_FORECASTS = {"": "model", "_persistence": "persistence", "_time_mean": "time mean"}
_LOOKS: dict[str, dict[str, Any]] = {
    "": {"color": COLOURS[0], "zorder": 3},
    "_persistence": {"color": GREY, "lw": 1},
    "_time_mean": {"color": COLOURS[1], "ls": "--", "lw": 1.2},
}
_BLOWN_UP_LOOK: dict[str, Any] = {"color": COLOURS[3], "lw": 0.8, "markevery": [-1], "ms": 6}
_WINDOWS = ((1, 1), (6, 12), (13, 30))  # The last two are The Well's. Both ends count.
_MOST_POINTS, _MOST_BLOWN_UP = 500, 10
_BAND = (10, 90)  # Percentiles.


@dataclass(frozen=True)
class StepErrors:
    """One score of some rollouts. Long ones are averaged over bins of `width` steps."""

    steps: Array  # The bins' middles. The first step is 1.
    values: Array  # On (rollout, bin), and NaN where a rollout has no truth.
    width: int

    @classmethod
    def read(cls, rollouts: Rollouts, score: str, shots: Sequence[str]) -> "StepErrors":
        """Bins that no rollout reaches are left out."""
        length = max(map(rollouts.true_steps, shots), default=0)
        width = max(1, math.ceil(length / _MOST_POINTS))
        bins, rows = np.arange(length) // width, []
        with closing(rollouts.files) as files:
            for shot in shots:
                values = files.read(shot, f"{score}_by_step")[:length]
                known = np.isfinite(values)
                counts = np.bincount(bins, known)
                sums = np.bincount(bins, np.where(known, values, 0))
                rows.append(sums / np.where(counts, counts, np.nan))
        steps = np.bincount(bins, np.arange(1.0, length + 1)) / np.bincount(bins)
        table = np.reshape(rows, (len(shots), len(steps)))
        reached = np.isfinite(table).any(0)
        return cls(steps[reached], table[:, reached], width)

    @property
    def mean(self) -> Array:
        return np.asarray(np.nanmean(self.values, 0))


def by_step_section(rollouts: Rollouts) -> Section:
    ranked = rollouts.scored.ranked
    if not has_steps(rollouts):
        return Section(_TITLE, "These rollouts have no step with a truth, and so no errors.")
    text = (
        "Persistence holds the last given frame still. The time mean is that of the true frames, "
        "which no model knows beforehand."
    )
    lengths = [rollouts.true_steps(shot) for shot in ranked]
    if len(ranked) > 1:
        text += f" Lines are means over {counted(len(ranked), f'{rollouts.split} rollout')}."
        if min(lengths) < max(lengths):
            text += (
                f" Their truths have {min(lengths):,} to {max(lengths):,} steps, so later steps "
                "are means of fewer."
            )
    if rollouts.blown_up:
        text += f" Those that blew up are in no mean, and up to {_MOST_BLOWN_UP} are drawn alone."
    caption = "The Well's score: the RMS error over the true frame's standard deviation."
    plots = [
        Plot("by_step", f"{HEADLINE} by step", draw_by_step(rollouts, HEADLINE)),
        Plot("vrmse_by_step", "VRMSE by step", draw_by_step(rollouts, "vrmse"), caption),
    ]
    return Section(_TITLE, text, plots, [_windows(rollouts)] if ranked else [])


def has_steps(rollouts: Rollouts) -> bool:
    """Whether any predicted step has a truth."""
    return any(rollouts.steps(shot) and rollouts.true_steps(shot) for shot in rollouts.files.shots)


def draw_by_step(rollouts: Rollouts, score: str) -> Figure:
    ranked, axes = rollouts.scored.ranked, style.chart("step", score, whole_x=True)
    shown: list[float] = []
    for end, name in _FORECASTS.items() if ranked else ():
        errors = StepErrors.read(rollouts, score + end, ranked)
        is_single = len(errors.steps) < 2
        if end == "_time_mean" and is_single:  # The mean of one frame is that frame.
            continue
        marker = "o" if is_single else ""
        axes.plot(errors.steps, errors.mean, marker=marker, label=name, **_LOOKS[end])
        shown += errors.mean.tolist()
        if errors.width > 1:
            axes.set_xlabel(f"step, in means of {errors.width}")
        if not end and len(ranked) > 1:
            low, high = np.nanpercentile(errors.values, _BAND, 0)
            label = "{}% to {}% of the rollouts".format(*_BAND)
            axes.fill_between(errors.steps, low, high, fc=COLOURS[0], alpha=0.2, label=label)
    label = "blown up"
    for shot in list(rollouts.blown_up)[:_MOST_BLOWN_UP]:
        if len((own := StepErrors.read(rollouts, score, [shot])).steps):
            # A cross marks the end, unless that lies beyond the truth.
            end = "x" if rollouts.steps(shot) <= rollouts.true_steps(shot) else ""
            axes.plot(own.steps, own.mean, label=label, marker=end, **_BLOWN_UP_LOOK)
            shown, label = shown + own.mean.tolist(), ""
    style.value_axis(axes, "y", shown, score)
    return style.finish(axes)


def _windows(rollouts: Rollouts) -> Table:
    ranked = rollouts.scored.ranked
    longest = max(map(rollouts.true_steps, ranked))
    first_steps = slice(_WINDOWS[-1][1])
    with closing(rollouts.files) as files:
        errors = np.array(
            [
                [files.read(shot, f"vrmse{end}_by_step", first_steps) for end in _FORECASTS]
                for shot in ranked
            ]
        )
    rows = []
    for first, last in _WINDOWS:
        if own := [n for n, shot in enumerate(ranked) if rollouts.true_steps(shot) >= last]:
            means = errors[own, :, first - 1 : last].mean((0, 2))
            steps = f"{first} to {last}" if last > first else str(first)
            rows.append([steps, str(len(own)), *map(number, means)])
    means = [rollouts.scored.column(f"vrmse{end}").mean() for end in _FORECASTS]
    rows.append([f"all, up to {longest:,}", str(len(ranked)), *map(number, means)])
    note = "The Well's windows are steps 6 to 12 and 13 to 30. A rollout counts in those it fills."
    header = ["steps", "rollouts", *_FORECASTS.values()]
    return Table("vrmse_windows", "Mean VRMSE", header, rows, note=note)


def runs_by_step(runs: Sequence[Run]) -> Section:
    """For a comparison of runs. It is empty unless some have rollouts of their own data."""
    for split in HELD_OUT_FIRST:
        if own := [r for r in runs if r.has_rollouts and split in r.scored and r.is_usable(split)]:
            title = f"Mean {HEADLINE} of the {split} rollouts"
            caption = "Rollouts that blew up are left out."
            return Section(_TITLE, plots=[Plot("by_step", title, _draw_runs(own, split), caption)])
    return Section(_TITLE)


def _draw_runs(runs: Sequence[Run], split: str) -> Figure:
    """The axis counts stored frames, since the runs' steps may differ in length."""
    axes = style.chart("stored frames ahead", HEADLINE, 3.1 + 0.06 * len(runs), whole_x=True)
    lines = [(run, "", style.line_style(n), run.name) for n, run in enumerate(runs)]
    lines.append((runs[0], "_persistence", _LOOKS["_persistence"], "persistence"))
    shown: list[float] = []
    for run, end, look, name in lines:
        scored = run.scored[split]
        errors = StepErrors.read(Rollouts(scored), HEADLINE + end, scored.ranked)
        frames = errors.steps * scored.predictions.attributes["time_stride"]
        marker = "o" if len(frames) < 2 else ""
        axes.plot(frames, errors.mean, marker=marker, label=style.label_text(name, 18), **look)
        shown += errors.mean.tolist()
    style.value_axis(axes, "y", shown, HEADLINE)
    return style.finish(axes)
