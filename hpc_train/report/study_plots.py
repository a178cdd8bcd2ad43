"""Plots of a study."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from hpc_train.report.sample_errors import error_label
from hpc_train.runfiles.ensemble import COVERAGES
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.sample_scores import SampleScores
from hpc_train.studies.summary import Row, Summary
from hpc_train.util.plotting import style
from hpc_train.util.plotting.style import COLOURS, GREY, SPLIT_COLOURS, chart, label_text


def _points(rows: Sequence[Row], score: str) -> dict[int, float]:
    return {n: value for n, row in enumerate(rows) if isinstance(value := row[score], float)}


def draw_members(summary: Summary, label: str) -> Figure:
    """A panel for each split, as the splits often differ by more than the members do."""
    rows = [r if r["state"] == "finished" else dict.fromkeys(r) for r in summary.rows]
    pairs = zip(SPLITS, summary.scores, strict=True)
    scores = {split: score for split, score in pairs if score in summary.statistics}
    figure = style.NotebookFigure(figsize=(4.8, 1.2 + 1.1 * len(scores)), layout="constrained")
    panels = figure.subplots(len(scores), sharex=True, squeeze=False)[:, 0]
    for axes, (split, score) in zip(panels, scores.items(), strict=True):
        colour, own = SPLIT_COLOURS[split], summary.statistics[score]
        points = _points(rows[: summary.study.size], score)
        axes.plot(list(points), list(points.values()), "o", ms=6, color=colour)
        axes.axhline(own["mean"], color=colour, lw=1)
        if own["count"] > 1:
            axes.axhspan(own["ci95_low"], own["ci95_high"], color=colour, alpha=0.15, lw=0)
        if summary.ensemble and (joint := summary.ensemble.scores.get(score)):
            axes.axhline(joint, color=colour, ls="--")
            axes.update_datalim([(0, joint)], updatex=False)
        axes.margins(y=0.15)
        axes.set_ylabel(split)
        axes.grid()
        style.value_axis(axes, "y", [], label)
    figure.supylabel(label_text(label), fontsize="medium")
    panels[-1].set_xlabel(summary.study.prefix)
    panels[-1].locator_params("x", nbins=8, integer=True, min_n_ticks=1)
    return figure


def draw_calibration(coverages: Mapping[str, Sequence[float]]) -> Figure:
    axes = chart("nominal interval", "share of values within it")
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1, label="calibrated")
    for split, shares in coverages.items():
        axes.plot(COVERAGES, shares, "o-", color=SPLIT_COLOURS[split], label=split)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    return style.finish(axes)


def draw_spread(splits: Mapping[str, SampleScores]) -> Figure:
    metric = next(iter(splits.values())).metric
    axes = chart("spread of the members", error_label(metric))
    for split, own in splits.items():
        colour = SPLIT_COLOURS[split]
        axes.plot(own.column("spread"), own.errors, "o", color=colour, label=split, alpha=0.7)
    spreads = np.concatenate([own.column("spread") for own in splits.values()])
    style.value_axis(axes, "x", spreads, metric)
    style.value_axis(axes, "y", np.concatenate([own.errors for own in splits.values()]), metric)
    return style.finish(axes)


def draw_search(summary: Summary, label: str, sign: int, option: str | None = None) -> Figure:
    """The trials' validation scores against an option, or else in their order."""
    axes = chart(option or "trial", f"{label}, validation", whole_x=not option)
    rows, points = summary.rows, _points(summary.rows, summary.scores[1])
    values = {n: rows[n][option] if option else n for n in points}
    if all(isinstance(value, int | float) for value in values.values()):
        places = {n: float(value or 0) for n, value in values.items()}
    else:
        choices = sorted({str(value) for value in values.values()})
        places = {n: choices.index(str(value)) for n, value in values.items()}
        labels = [label_text(choice, 50 // len(choices) + 4) for choice in choices]
        axes.set_xticks(range(len(choices)), labels)
        axes.set_xlim(-0.5, len(choices) - 0.5)
    finished = [n for n in points if rows[n]["state"] == "finished"]
    groups = (
        ("finished", finished, "o", COLOURS[0]),
        ("pruned or unfinished", [n for n in points if n not in finished], "x", GREY),
        ("best", [n for n in points if rows[n]["member"] == summary.best], "*", COLOURS[3]),
    )
    for name, own, marker, colour in groups:
        if own:
            x, y = [places[n] for n in own], [points[n] for n in own]
            axes.plot(x, y, marker, color=colour, ms=12 if marker == "*" else 5, label=name)
    if option is None:
        so_far = sign * np.minimum.accumulate([sign * points[n] for n in finished])
        axes.step(finished, so_far, where="post", color=COLOURS[0], lw=1, label="best so far")
    elif summary.study.space[option].get("log"):
        style.value_axis(axes, "x", list(places.values()))
    style.value_axis(axes, "y", list(points.values()), label)
    return style.finish(axes, 4)


def draw_importance(shares: Mapping[str, float]) -> Figure:
    axes = chart("importance", "", max(3.2, style.rows_height(len(shares))))
    names = sorted(shares, key=lambda name: -shares[name])
    bars = axes.barh(range(len(names)), [shares[name] for name in names], 0.6, color=COLOURS[0])
    axes.bar_label(bars, fmt="{:.0%}", padding=3)
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.margins(x=0.12)
    style.name_rows(axes, names)
    return style.finish(axes)
