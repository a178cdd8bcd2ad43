"""Pictures of fields on a grid. The report, the monitors, `predict` and `check` all paint here."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.runfiles.predictions import Predictions
from hpc_train.util.plotting.style import NotebookFigure, house_style, label_text, number
from hpc_train.util.quantities import component_axis

MOST_TARGETS = 6  # The picture of a sample shows no more than these.
ERROR_PERCENTILE = 99.5  # A few cells at a wall would otherwise leave the rest blank.
_LEAST_SPAN = 0.25  # A field that spans less of its colour scale than this looks flat.
_SOLID_COLOUR = "#8a8f97"
_MOST_HEADING_LINES = 24
# In inches. The panels are placed by hand, since a layout engine would take most of the time.
_PANEL, _TALLEST_PANEL, _COLUMN, _MARGIN, _LINE = 2.9, 4.6, 3.8, 0.7, 0.17


@dataclass(frozen=True)
class ColourScale:
    colours: str
    low: float
    high: float
    extend: str = "neither"  # The ends of the colour bar beyond which values may lie.

    @classmethod
    def covering(cls, fields: Iterable[Array]) -> "ColourScale":
        """A scale for all the finite values. It is centred on 0 where both signs matter."""
        values = _finite(fields)
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
        largest = max(-low, high)
        if min(-low, high) > largest / 3:
            return cls("RdBu_r", -largest, largest)
        return cls("viridis", low, high)

    @classmethod
    def of_errors(cls, errors: Iterable[Array]) -> "ColourScale":
        sizes = np.abs(_finite(errors))
        limit = float(np.percentile(sizes, ERROR_PERCENTILE) or sizes.max()) if sizes.size else 0
        return cls("PuOr_r", -(limit or 1e-12), limit or 1e-12, "both")

    def flattens(self, values: Array) -> bool:
        return bool(values.size and 0 < np.ptp(values) < _LEAST_SPAN * (self.high - self.low))


@dataclass(frozen=True)
class Plane:
    """The cells that a panel shows: a whole 2-D grid, or the slice `at` along the axis `normal`."""

    frame: Frame
    solid: Array
    distance: Array | None
    normal: int | None = None
    at: int = 0

    def cut(self, values: Array) -> Array:
        return values if self.normal is None else values.take(self.at, self.normal)

    def fluid_values(self, values: Array) -> Array:
        return np.ma.masked_invalid(np.where(self.cut(self.solid), np.nan, self.cut(values)))

    @property
    def axes(self) -> dict[str, Array]:
        """The cells' centres along the upright axis, and then along the horizontal one."""
        every = self.frame.coordinates(self.solid.shape).items()
        return dict(axis for place, axis in enumerate(every) if place != self.normal)

    @property
    def edges(self) -> Array:
        """The bottom and top, and then the left and right."""
        halves = [step / 2 for place, step in enumerate(self.frame.spacing) if place != self.normal]
        pairs = zip(self.axes.values(), halves, strict=True)
        return np.array([(centres[0] - half, centres[-1] + half) for centres, half in pairs])

    @property
    def aspect(self) -> float:
        """Height over width. A very long domain is stretched, or it would be a mere line."""
        height, width = np.ptp(self.edges, axis=1)
        return float(np.clip(height / width, 0.1, 10))

    @property
    def title(self) -> str:
        """Such as "plane z = 0.5". It is empty in 2-D."""
        if self.normal is None:
            return ""
        name, centres = list(self.frame.coordinates(self.solid.shape).items())[self.normal]
        return f"plane {name} = {centres[self.at]:.4g}"


@dataclass(frozen=True)
class Panel:
    title: str
    values: Array
    scale: ColourScale
    velocity: Mapping[str, Array] = field(default_factory=dict)  # By axis, for streamlines.


@dataclass(frozen=True)
class PanelRow:
    plane: Plane
    panels: list[Panel]
    title: str = ""


@dataclass(frozen=True)
class PredictedFlow:
    """One sample's fields, by target. `truth` and `deviation` are empty where there are none."""

    frame: Frame
    distance: Array | None
    predicted: Mapping[str, Array]
    truth: Mapping[str, Array]
    deviation: Mapping[str, Array] = field(default_factory=dict)  # Among an ensemble's members.

    @classmethod
    def read(cls, files: Predictions, shot: str) -> "PredictedFlow":
        def fields(suffix: str) -> dict[str, Array]:
            return {name: files.read(shot, name + suffix) for name in files.fields}

        with closing(files):
            distance = files.read(shot, "SDF") if files.is_masked else None
            deviation = fields("_std") if files.has_spread else {}
            return cls(files.frame, distance, fields("_hat"), fields(""), deviation)

    @property
    def solid(self) -> Array:
        if self.distance is None:
            return np.zeros(next(iter(self.predicted.values())).shape, bool)
        return self.distance <= 0

    @property
    def velocity(self) -> dict[str, str]:
        """The names of the targets that are its components, by axis."""
        return {axis: name for name in self.predicted if (axis := component_axis(name))}

    def values(self, name: str) -> list[Array]:
        """A target's finite values in the fluid: the true ones, if any, and the predicted ones."""
        known = (own[name] for own in (self.truth, self.predicted) if name in own)
        return [_finite([values[~self.solid]]) for values in known]

    def error(self, name: str) -> Array:
        return np.where(self.solid, np.nan, self.predicted[name] - self.truth.get(name, np.nan))

    def planes(self) -> list[Plane]:
        """In 3-D, the two slices along x that cut the most of the obstacle."""
        whole = Plane(self.frame, self.solid, self.distance)
        if whole.solid.ndim == 2:
            return [whole]
        slices = []
        for normal in (0, 1):
            share = whole.solid.mean(tuple({0, 1, 2} - {normal}))
            share[share == 1] = -1  # A slice that is all solid lies in a wall.
            fullest = np.flatnonzero(share == share.max())
            slices.append(replace(whole, normal=normal, at=int(fullest[len(fullest) // 2])))
        return slices


FlowScales = dict[str, tuple[ColourScale, ColourScale]]  # By target: of its values and its error.


def scales_of(flows: Sequence[PredictedFlow], targets: Iterable[str]) -> FlowScales:
    return {
        name: (
            ColourScale.covering(own for flow in flows for own in flow.values(name)),
            ColourScale.of_errors(flow.error(name) for flow in flows),
        )
        for name in targets
    }


def paint_flow(
    flow: PredictedFlow,
    scales: FlowScales | None = None,
    heading: Sequence[str] = (),
    *,
    reference: str = "truth",
    streamlines: bool = True,
) -> Figure:
    scales = scales or scales_of([flow], flow.predicted)
    return paint(flow_rows(flow, scales, reference, streamlines), heading)


def flow_rows(
    flow: PredictedFlow, scales: FlowScales, reference: str = "truth", streamlines: bool = True
) -> list[PanelRow]:
    """A row for each target in `scales`: the truth, the prediction, the error and the deviation."""
    by_target: list[list[Panel]] = []
    for name, (scale, error_scale) in scales.items():
        own_scales = _without_flattening(scale, flow.values(name))
        shown = [(reference, flow.truth), ("prediction", flow.predicted)][-len(own_scales) :]
        components = flow.velocity if streamlines and not by_target else {}
        panels = []
        for (kind, fields), own_scale in zip(shown, own_scales, strict=True):
            velocity = {axis: fields[part] for axis, part in components.items() if part in fields}
            title = f"{with_units(flow.frame, name)}: {kind}"
            if own_scale != own_scales[0]:
                title += ", on another scale"
            panels.append(Panel(title, fields[name], own_scale, velocity))
        if name in flow.truth:
            largest = np.abs(_finite([error := flow.error(name)])).max(initial=0)
            panels.append(Panel(f"error, at most {number(largest)}", error, error_scale))
        if (deviation := flow.deviation.get(name)) is not None:
            like = error_scale if flow.truth else ColourScale.of_errors([deviation])
            purples = ColourScale("Purples", 0, like.high, "max")
            panels.append(Panel("standard deviation", deviation, purples))
        by_target.append(panels)
    if all(len(panels) == 1 for panels in by_target):  # Predictions alone fit side by side.
        by_target = [[panels[0] for panels in by_target]]
    return [
        PanelRow(plane, panels, plane.title if panels is by_target[0] else "")
        for plane in flow.planes()
        for panels in by_target
    ]


def _without_flattening(shared: ColourScale, values: list[Array]) -> list[ColourScale]:
    """A scale for each of a sample's `values`: a shared one, unless the first looks flat on it.

    A pressure's level may differ between samples, or between the truth and the prediction, by far
    more than the pressure varies within each.
    """
    for scale in (shared, ColourScale.covering(values)):
        if not scale.flattens(values[0]):
            return [scale] * len(values)
    return [ColourScale.covering([own]) for own in values]


def with_units(frame: Frame, name: str) -> str:
    units = frame.attributes(name)["units"]
    return name if units in ("1", "unknown") else f"{name} [{units}]"


@house_style()
def paint(rows: Sequence[PanelRow], heading: Sequence[str] = ()) -> Figure:
    """Solids are grey, and their walls black."""
    width = _MARGIN + _COLUMN * max(len(row.panels) for row in rows)
    width = max(width, 8.0) if heading else width
    lines = [part for line in heading for part in textwrap.wrap(line, int(13 * width))]
    if lines[_MOST_HEADING_LINES:]:
        lines[_MOST_HEADING_LINES:] = ["The command's output has the rest."]
    heights = [min(_TALLEST_PANEL, _PANEL * row.plane.aspect) for row in rows]
    above = [0.55 if row.title else 0.3 for row in rows]
    height = _LINE * (len(lines) + 1) + sum(heights) + sum(above) + 0.4 * len(rows)
    figure = NotebookFigure(figsize=(width, height))

    def write(top: float, text: str, weight: str = "normal") -> None:
        figure.text(0.1 / width, top / height, text, va="top", weight=weight, parse_math=False)

    write(height - 0.1, "\n".join(lines))
    top = height - _LINE * (len(lines) + 0.5)
    for row, tall, space in zip(rows, heights, above, strict=True):
        write(top - 0.05, row.title, "bold")
        left, bottom, wide = _MARGIN, top - space - tall, tall / row.plane.aspect
        upright, horizontal = (label_text(with_units(row.plane.frame, a)) for a in row.plane.axes)
        for panel in row.panels:
            axes = figure.add_axes((left / width, bottom / height, wide / width, tall / height))
            _paint_panel(axes, row.plane, panel)
            axes.set_xlabel(horizontal, labelpad=0)
            if panel is row.panels[0]:
                axes.set_ylabel(upright)
            else:
                axes.set_yticks([])
            if panel.scale.low < panel.scale.high:
                box = ((left + wide + 0.08) / width, bottom / height, 0.11 / width, tall / height)
                _colour_bar(figure.add_axes(box), axes, panel.scale, 5 if tall > 1.2 else 2)
            left += _COLUMN
        top = bottom - 0.4
    return figure


def _paint_panel(axes: Axes, plane: Plane, panel: Panel) -> None:
    scale, title = panel.scale, panel.title
    values, solid = plane.fluid_values(panel.values), plane.cut(plane.solid)
    (upright, y), (horizontal, x) = plane.axes.items()
    (bottom, top), (left, right) = plane.edges
    axes.imshow(
        values,
        scale.colours,
        vmin=scale.low,
        vmax=scale.high,
        origin="lower",
        extent=(left, right, bottom, top),
        aspect="auto",
        interpolation="nearest",
    )
    axes.set(facecolor=_SOLID_COLOUR, autoscale_on=False)
    axes.spines[:].set_visible(True)
    axes.locator_params(nbins=4)
    axes.tick_params(labelsize=8)
    if np.ma.count(values) == 0:
        title += ": all solid" if solid.all() else ": no flow"
    elif scale.low == scale.high:
        title += f" = {scale.low:.9g}"
    axes.set_title(label_text(title), loc="left", y=1)
    if min(solid.shape) < 2:  # Lines need two cells along each axis.
        return
    if plane.distance is not None and 0 < solid.mean() < 1:
        axes.contour(x, y, plane.cut(plane.distance), [0], colors="black", linewidths=0.8)
    if {horizontal, upright} <= set(panel.velocity):
        u, v = (plane.fluid_values(panel.velocity[a]).astype(float) for a in (horizontal, upright))
        colour = "#ffffffb0" if scale.colours == "viridis" else "#00000080"
        density = (0.8, 0.8 * min(1, max(0.4, plane.aspect)))
        axes.streamplot(x, y, u, v, density=density, color=colour, linewidth=0.55, arrowsize=0.55)


def _colour_bar(bar: Axes, panel: Axes, scale: ColourScale, ticks: int) -> None:
    locator = MaxNLocator(ticks, symmetric=scale.low == -scale.high)
    bar.figure.colorbar(panel.images[0], bar, extend=scale.extend, ticks=locator)
    bar.ticklabel_format(axis="y", scilimits=(-3, 4))  # Longer labels would reach the next panel.
    bar.tick_params(labelsize=8)
    bar.yaxis.get_offset_text().set(fontsize=8, horizontalalignment="center")


def _finite(fields: Iterable[Array]) -> Array:
    values = np.concatenate([np.ma.compressed(own) for own in fields])
    return np.asarray(values[np.isfinite(values)])
