"""A picture of a few shots of a data set, as training sees them."""

import textwrap
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpc_train.datasets.description import reading_lines
from hpc_train.datasets.detect_layout import Survey
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.read_coordinates import placement
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.coordinates import Frame, unlocated
from hpc_train.geometry.grids import Array, axis_names
from hpc_train.runfiles.pictures import colour_scale
from hpc_train.util.atomic import atomic_path
from hpc_train.util.errors import InputError

_SHOTS = {2: 4, 3: 2}  # By dimension.
_MOST_FIELDS, _MOST_LINES = 8, 24
_SOLID, _WALL = "0.6", "red"


@dataclass(frozen=True)
class _Shown:
    title: str
    fields: dict[str, Array]  # NaN where training takes no value.
    fluid: Array
    frame: Frame


def draw_set(
    path: Path, found: Survey, notes: Sequence[str] = (), first: Sequence[Shot] = ()
) -> None:
    """A row for each shot, or for each of its mid-planes. The shots `first` are always drawn."""
    layout, shots = found.layout, _read_some(found, first)
    if not shots:
        raise InputError(f"No shot in {found.options.data_dir} can be read, so none is drawn.")
    names = _columns(shots, layout)
    warnings = [f"Warning: {warning}" for warning in found.warnings]
    lines = [*reading_lines(found), *warnings, *notes]
    if layout.masked:
        lines.append("Solids are grey, and their walls red.")
    if names[_MOST_FIELDS:]:
        lines.append(f"Not drawn: {', '.join(names[_MOST_FIELDS:])}.")
        names = names[:_MOST_FIELDS]
    rows = [(shot, cut) for shot in shots for cut in ((None,) if layout.dim == 2 else range(3))]
    width = max(9.0, 3.9 * len(names))
    text = [part for line in lines for part in textwrap.wrap(line, int(13 * width))]
    if text[_MOST_LINES:]:
        text[_MOST_LINES:] = ["The command's output has the rest."]
    sides = np.multiply(layout.grid, shots[0].frame.spacing)
    planes = (sides if cut is None else np.delete(sides, cut) for _, cut in rows)
    heights = [
        0.1 + 0.16 * len(text),
        *(1 + 2.5 * np.clip(up / right, 0.3, 1.5) for up, right in planes),
    ]
    figure = Figure(figsize=(width, sum(heights)), layout="constrained")
    head, *parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    head.text(0.01, 0.95, "\n".join(text), va="top", fontsize=9, parse_math=False)
    for (shot, cut), part in zip(rows, parts, strict=True):
        title = _title(shot, layout, names, cut)
        part.suptitle(title, x=0.01, ha="left", fontsize=10, weight="bold", parse_math=False)
        for name, axes in zip(names, part.subplots(1, len(names), squeeze=False)[0], strict=True):
            _draw_panel(axes, shot, name, cut)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format="png", dpi=90)


def _read_some(found: Survey, first: Sequence[Shot]) -> list[_Shown]:
    """The first shot of each split, and then others from all over the set."""
    layout, every = found.layout, found.all_shots
    count = _SHOTS[layout.dim]
    splits = {shot: split for split, shots in found.shots.items() for shot in shots}
    spread = every[:: max(1, len(every) // count)]
    shown: list[_Shown] = []
    with closing(Reader(layout)) as reader:
        for shot in dict.fromkeys([*first, *(s[0] for s in found.shots.values()), *spread, *every]):
            with suppress(InputError):  # `check` names the shots that cannot be read.
                shown.append(_read(reader, shot, f"{splits[shot]}: {shot.name}"))
            if len(shown) == count:
                break
    return shown


def _read(reader: Reader, shot: Shot, title: str) -> _Shown:
    layout, finest = reader.layout, reader.layout.levels - 1
    with reader.opened(shot) as file:
        sample, place = reader.sample(file, shot), placement(file, layout)
    fluid = sample[f"fluid{finest}"][0].view(bool)
    targets = np.where(fluid & reader.has_flow, sample[f"targets{finest}"], np.nan)
    values = np.concatenate([sample["given"], targets], dtype=np.float64)
    fields = {
        n: layout.restored(n, v) for n, v in zip(layout.given + layout.targets, values, strict=True)
    }
    frame = Frame(*place, is_located=True) if place else unlocated((1.0,) * layout.dim)
    return _Shown(title, fields, fluid, frame)


def _columns(shots: list[_Shown], layout: Layout) -> list[str]:
    """An input that is one number in each shot goes into the titles instead."""
    inputs = [n for n in layout.given if n != SDF and any(np.ptp(s.fields[n]) for s in shots)]
    return [*([SDF] if SDF in layout.given else []), *inputs, *layout.targets]


def _title(shot: _Shown, layout: Layout, drawn: list[str], cut: int | None) -> str:
    parts = [shot.title]
    if cut is not None:
        axis = axis_names(3)[cut]
        middle = shot.frame.coordinates(layout.grid)[axis][layout.grid[cut] // 2]
        parts.append(f"plane {axis} = {middle:.4g}")
    parts.append(f"{1 - shot.fluid.mean():.1%} of the shot's cells are solid")
    numbers = [n for n in layout.inputs if n not in drawn and not np.ptp(shot.fields[n])]
    return "; ".join(parts + [f"{name} = {shot.fields[name].flat[0]:.6g}" for name in numbers])


def _draw_panel(axes: Axes, shot: _Shown, name: str, cut: int | None) -> None:
    def plane(values: Array) -> Array:
        return values if cut is None else values.take(values.shape[cut] // 2, cut)

    lines = list(shot.frame.coordinates(shot.fluid.shape).items())
    (up, y), (right, x) = (line for axis, line in enumerate(lines) if axis != cut)
    half_x, half_y = (x[1] - x[0]) / 2, (y[1] - y[0]) / 2
    extent = (x[0] - half_x, x[-1] + half_x, y[0] - half_y, y[-1] + half_y)
    fluid = plane(shot.fluid)
    values = np.where(fluid, plane(shot.fields[name]), np.nan)
    colours, low, high = colour_scale(values)
    image = axes.imshow(
        values, colours, vmin=low, vmax=high, origin="lower", extent=extent, interpolation="nearest"
    )
    if fluid.any() and not fluid.all():
        axes.contour(x, y, plane(shot.fields[SDF]), [0], colors=_WALL, linewidths=1)
    if not 0.1 < np.ptp(y) / np.ptp(x) < 10:  # A long channel would be a mere line.
        axes.set_aspect("auto")
    unit = "" if shot.frame.is_located else " in cells"
    axes.set(xlabel=right + unit, ylabel=up + unit, facecolor=_SOLID)
    axes.tick_params(labelsize=8)
    if not np.isfinite(values).any():
        name += ": no flow" if fluid.any() else ": all solid"
    elif low == high:
        name += f" = {low:.9g}"
    else:
        bar = axes.figure.colorbar(image, axes.inset_axes((1.03, 0, 0.05, 1)))
        bar.ax.tick_params(labelsize=8)
        bar.ax.yaxis.get_offset_text().set(fontsize=8, horizontalalignment="right")
    axes.set_title(name, loc="left", fontsize=10, parse_math=False)
