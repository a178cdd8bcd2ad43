"""Still pictures of a rollout: single frames, and its mean and RMS fields."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.problems.painter import MOST_TARGETS, ColourScale, Panel, PanelRow, paint, with_units
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.problems.rollouts.report.view import PREDICTED, TRUE, View

# A colour scale leaves out this share of the values at each end, in per cent. The vorticity at a
# wall would otherwise leave the wake blank.
CLIPPED = 0.2
_MOST_VALUES = 200_000  # A scale is found from about so many.


def colour_scales(
    truth: Array, predicted: Array, has_blown_up: bool = False
) -> tuple[ColourScale, ColourScale]:
    """For the values and for the error. The arrays are on `(frame, ...)`, and NaN in solids.

    The truth may have fewer frames, or none. The first frames stand in for it then.
    """
    usual = truth if len(truth) else predicted[: max(1, len(predicted) // 4)]
    scale = ColourScale.covering([ends := _ends(usual)])
    both = ColourScale.covering([ends, _ends(predicted)])
    if not (has_blown_up or both.flattens(ends)):
        scale = both
    errors = ColourScale.of_errors([_some(predicted[: len(truth)] - truth)])
    if has_blown_up and 0 < (span := scale.high - scale.low) < errors.high:
        errors = ColourScale(errors.colours, -span, span, "both")  # Show the growth's start.
    return ColourScale(scale.colours, scale.low, scale.high, "both"), errors


def _some(values: Array) -> Array:
    flat = values.ravel()
    if flat.size > _MOST_VALUES:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=_MOST_VALUES)]
    return np.asarray(flat[np.isfinite(flat)])


def _ends(values: Array) -> Array:
    if not len(some := _some(values)):
        return some
    ends = np.percentile(some, [CLIPPED, 100 - CLIPPED])
    return ends if ends[0] < ends[1] else np.array([some.min(), some.max()])


def draw_frames(rollouts: Rollouts, view: View, names: Sequence[str], count: int = 3) -> Figure:
    """Truth, prediction and error at `count` steps from the first to the last."""
    steps, known = rollouts.steps(view.shot), rollouts.true_steps(view.shot)
    frames = np.linspace(steps - 1, 0, count).round().astype(int).tolist()
    if count > 2 and 1 < known < steps:  # The last step that has a truth says the most.
        frames[1] = known - 1
    frames, rows = sorted(set(frames)), []
    for name in names:
        predicted = _stacked(view, [view.field(name, PREDICTED, frame) for frame in frames])
        truth = _stacked(view, [view.field(name, TRUE, n) for n in frames if n < known])
        scales = colour_scales(truth, predicted, view.shot in rollouts.blown_up)
        label = with_units(view.plane.frame, name)
        for n, frame in enumerate(frames):
            title = ", ".join(filter(None, (rollouts.moment(frame), view.plane.title)))
            panels = _panels(label, truth[n : n + 1], predicted[n], scales)
            rows.append(PanelRow(view.plane, panels, title))
    return paint(_side_by_side(rows))


def draw_statistic(rollouts: Rollouts, view: View, statistic: str) -> Figure:
    """The `mean` or the `rms` over time of each target, for a rollout that has not blown up."""
    kinds = [TRUE] if rollouts.true_steps(view.shot) else []
    rows: list[PanelRow] = []
    for name in view.targets[:MOST_TARGETS]:
        truth = _stacked(view, [view.image(f"{name}_{statistic}{kind}") for kind in kinds])
        predicted = _stacked(view, [view.image(f"{name}_{statistic}{PREDICTED}")])
        label = f"{'RMS' if statistic == 'rms' else statistic} {with_units(view.plane.frame, name)}"
        panels = _panels(label, truth, predicted[0], colour_scales(truth, predicted))
        rows.append(PanelRow(view.plane, panels, "" if rows else view.plane.title))
    return paint(_side_by_side(rows))


def _stacked(view: View, images: Sequence[Array]) -> Array:
    solid = view.plane.solid
    return np.where(solid, np.nan, np.reshape(images, (len(images), *solid.shape)))


def _panels(
    label: str, truth: Array, predicted: Array, scales: tuple[ColourScale, ColourScale]
) -> list[Panel]:
    """`truth` holds one picture, or none."""
    prediction = Panel(f"{label}: prediction", predicted, scales[0])
    if not len(truth):
        return [prediction]
    error = Panel("error", predicted - truth[0], scales[1])
    return [Panel(f"{label}: truth", truth[0], scales[0]), prediction, error]


def _side_by_side(rows: list[PanelRow]) -> list[PanelRow]:
    """Predictions without a truth fit into rows of three."""
    if any(len(row.panels) > 1 for row in rows):
        return rows
    groups = (rows[first : first + 3] for first in range(0, len(rows), 3))
    return [
        PanelRow(
            own[0].plane,
            [row.panels[0] for row in own],
            "; ".join(filter(None, (row.title for row in own))),
        )
        for own in groups
    ]
