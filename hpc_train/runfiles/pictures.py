"""Pictures of fields and of training curves."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from hpc_train.runfiles.paths import SPLITS
from hpc_train.util.atomic import atomic_path

Field = NDArray[Any]


def colour_scale(values: Field) -> tuple[str, float, float]:
    """A colour map and limits that hold all values; centred on 0 where both signs matter."""
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    largest = max(-low, high)
    return (
        ("RdBu_r", -largest, largest) if min(-low, high) > largest / 3 else ("viridis", low, high)
    )


def draw_fields(
    path: Path, title: str, fields: Mapping[str, tuple[Field, Field]], solid: Field
) -> None:
    """A row of truth, prediction and error for each field. Of a 3-D one, the middle slice."""
    middle = (len(solid) // 2,) * (solid.ndim == 3)
    side = 3.0 * min(2.0, max(0.3, solid.shape[-2] / solid.shape[-1]))
    width, height = 11.4, 0.5 + (side + 0.45) * len(fields)
    figure = Figure(figsize=(width, height))  # A layout engine would take most of the time.
    figure.suptitle(
        title + ", middle slice in z" * bool(middle), y=1 - 0.1 / height, parse_math=False
    )
    for row, (name, pair) in enumerate(fields.items(), 1):
        bottom = (height - 0.4 - row * (side + 0.45)) / height
        truth, predicted = (np.ma.masked_invalid(np.ma.array(f, mask=solid))[middle] for f in pair)
        error, both = predicted - truth, np.ma.concatenate([truth, predicted]).compressed()
        shared, worst = colour_scale(both), np.abs(error.compressed()).max(initial=0)
        panels = {
            "truth": (truth, shared),
            "prediction": (predicted, shared),
            "error": (error, ("PuOr_r", -worst, worst)),
        }
        for left, (kind, (field, scale)) in zip((0.15, 3.25, 7.25), panels.items(), strict=True):
            axes = figure.add_axes((left / width, bottom, 3 / width, side / height))
            image = axes.imshow(field, scale[0], vmin=scale[1], vmax=scale[2], origin="lower")
            axes.set_title(f"{name}: {kind}", y=1, parse_math=False)
            axes.set(xticks=[], yticks=[], facecolor="0.45")
            if kind != "truth":
                bar = figure.add_axes(((left + 3.1) / width, bottom, 0.13 / width, side / height))
                figure.colorbar(image, bar)
                bar.ticklabel_format(axis="y", scilimits=(-2, 4))  # Long labels would be hidden.
    _save(figure, path)


def draw_curves(path: Path, events: Iterable[Mapping[str, Any]], metric: str) -> None:
    """The loss of single steps, and `metric` (a name with `{split}`) as the run has recorded it."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    events = list(events)
    curves = {(left, "loss", "0.3"): "loss"} | {
        (right, split, f"C{n}"): metric.replace("{split}", split) for n, split in enumerate(SPLITS)
    }
    for (axes, label, colour), name in curves.items():
        points = {e["step"]: e[name] for e in events if e.get(name) is not None}
        if points:
            axes.plot(points.keys(), points.values(), ".-", color=colour, label=label, ms=3, lw=1)
    left.set(title="loss of single steps", xscale="log")
    right.set_title(metric.replace("_{split}", ""), parse_math=False)
    for axes in (left, right):
        positive = all(min(np.asarray(line.get_ydata())) > 0 for line in axes.lines)
        axes.set(xlabel="step", yscale="log" if axes.lines and positive else "linear")
        axes.grid(alpha=0.3, which="both")
        for step in (event["step"] for event in events if event["event"] == "stage"):
            axes.axvline(step, color="0.5", ls=":")
    if right.get_legend_handles_labels()[0]:
        right.legend()
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format="png", dpi=90)
