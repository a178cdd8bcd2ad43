"""Pictures of fields and of training curves."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from hpc_train.atomic import atomic_path
from hpc_train.paths import SPLITS

Field = NDArray[Any]


def draw_fields(
    path: Path, title: str, fields: Mapping[str, tuple[Field, Field]], solid: Field
) -> None:
    """A row of truth, prediction and error for each field. Of a 3-D one, the middle slice."""
    middle = (len(solid) // 2,) * (solid.ndim == 3)
    height = 3.0 * min(2.0, max(0.3, solid.shape[-2] / solid.shape[-1]))
    figure = Figure(figsize=(11, 0.4 + (height + 0.1) * len(fields)), layout="constrained")
    figure.suptitle(title + ", middle slice in z" * bool(middle), parse_math=False)
    rows = figure.subplots(len(fields), 3, squeeze=False)
    for row, (name, pair) in zip(rows, fields.items(), strict=True):
        truth, predicted = (np.ma.masked_invalid(np.ma.array(f, mask=solid))[middle] for f in pair)
        error, both = predicted - truth, np.ma.concatenate([truth, predicted]).compressed()
        low, high = both.min(initial=np.inf), both.max(initial=-np.inf)
        largest, worst = max(-low, high), np.abs(error.compressed()).max(initial=0)
        two_sided = min(-low, high) > largest / 2
        shared = ("RdBu_r", -largest, largest) if two_sided else ("viridis", low, high)
        panels = {
            "truth": (truth, shared),
            "prediction": (predicted, shared),
            "error": (error, ("PuOr_r", -worst, worst)),
        }
        for axes, (kind, (field, (colours, lowest, highest))) in zip(
            row, panels.items(), strict=True
        ):
            image = axes.imshow(field, colours, vmin=lowest, vmax=highest, origin="lower")
            axes.set_title(f"{name}: {kind}", parse_math=False)
            axes.set(xticks=[], yticks=[], facecolor="0.45")
            if kind != "truth":
                figure.colorbar(image, ax=axes, shrink=0.9)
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
