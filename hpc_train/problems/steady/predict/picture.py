"""A picture of one predicted flow."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.problems.steady.fields import velocity_columns
from hpc_train.problems.steady.predict.own_files import SOFTWARE
from hpc_train.util.atomic import atomic_path
from hpc_train.util.version import FORMAT_VERSION

Scale = tuple[str, float, float]


def draw_answer(
    path: Path,
    lines: Sequence[str],
    fields: Mapping[str, Array],
    layout: Layout,
    frame: Frame,
    reference: str,
) -> None:
    """A row for each target: the prediction, and any reference, error and uncertainty.

    Of a 3-D flow, it shows the slice in z that has the most solid.
    """
    where = frame.coordinates(layout.grid)
    solid = fields[SDF] <= 0 if SDF in fields else np.zeros(layout.grid, bool)
    cut: tuple[int, ...] = ()
    if layout.dim == 3:
        areas = solid.sum(axis=(1, 2))
        widest = np.flatnonzero(areas == areas.max())
        cut = (int(widest[len(widest) // 2]),)
        lines = [f"{lines[0]}; slice at z = {where['z'][cut[0]]:.3g}", *lines[1:]]
    shown = {k: np.ma.masked_invalid(np.ma.array(v, mask=solid)[cut]) for k, v in fields.items()}
    rows = [_panels(name, shown, reference) for name in layout.targets]
    x, y = where["x"], where["y"]
    dy, dx = frame.spacing[-2:]
    extent = (x[0] - dx / 2, x[-1] + dx / 2, y[0] - dy / 2, y[-1] + dy / 2)
    side = 3.2 * float(np.clip(len(y) * dy / (len(x) * dx), 0.3, 2))
    is_single = len(rows[0]) == 1
    shape = (1, len(rows)) if is_single else (len(rows), len(rows[0]))
    text = [part for line in lines for part in textwrap.wrap(line, 48 * shape[1])]
    size = (4.4 * shape[1], shape[0] * (side + 0.8) + 0.2 * len(text))
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle("\n".join(text), parse_math=False, fontsize=10)
    cells = figure.subplots(*shape, squeeze=False).reshape(len(rows), -1)
    velocity = [layout.targets[n] for n in velocity_columns(layout.targets, layout.dim) or ()]
    for name, panels, places in zip(layout.targets, rows, cells, strict=True):
        for (title, kind, field, scale), axes in zip(panels, places, strict=True):
            image = axes.imshow(
                field, scale[0], vmin=scale[1], vmax=scale[2], origin="lower", extent=extent
            )
            if velocity and name == velocity[-1] and kind is not None:
                _streamlines(axes, x, y, *(shown[part + kind] for part in velocity[:-3:-1]))
            axes.set_title(f"{name}: {title}", parse_math=False)
            axes.set_xlabel(_label("x", frame), parse_math=False)
            axes.set_ylabel(_label("y", frame), parse_math=False)
            axes.set(xlim=extent[:2], ylim=extent[2:], facecolor="0.45")
            bar = figure.colorbar(image, axes.inset_axes((1.03, 0, 0.05, 1)))
            bar.set_label(frame.units.get(name, ""), parse_math=False)
    with atomic_path(path) as temporary:
        metadata = {"format_version": str(FORMAT_VERSION), "Software": SOFTWARE}
        figure.savefig(temporary, format="png", dpi=110, metadata=metadata)


def _label(axis: str, frame: Frame) -> str:
    unit = frame.units.get(axis, "1")
    return axis if unit in ("1", "unknown") else f"{axis} [{unit}]"


def _panels(
    name: str, fields: Mapping[str, Array], reference: str
) -> list[tuple[str, str | None, Array, Scale]]:
    """Title, the suffix of the flow that it shows, values and colour scale."""
    predicted, truth = fields[f"{name}_hat"], fields.get(name)
    values = np.ma.concatenate([predicted] if truth is None else [predicted, truth]).compressed()
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    largest = max(-low, high)
    two_sided = min(-low, high) > largest / 3
    shared = ("RdBu_r", -largest, largest) if two_sided else ("viridis", low, high)
    panels: list[tuple[str, str | None, Array, Scale]] = [("prediction", "_hat", predicted, shared)]
    if truth is not None:
        worst = _largest(error := predicted - truth)
        panels += [
            (reference, "", truth, shared),
            ("error", None, error, ("PuOr_r", -worst, worst)),
        ]
    if (spread := fields.get(f"{name}_std")) is not None:
        panels.append(("standard deviation", None, spread, ("magma", 0.0, _largest(spread))))
    return panels


def _largest(field: Array) -> float:
    return float(np.abs(np.ma.compressed(field)).max(initial=0)) or 1.0


def _streamlines(axes: Axes, x: Array, y: Array, u: Array, v: Array) -> None:
    axes.streamplot(x, y, u, v, density=0.8, color="white", linewidth=0.5, arrowsize=0.6)
