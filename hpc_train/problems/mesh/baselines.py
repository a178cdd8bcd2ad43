"""What a model on meshes is compared with. All of it follows from the shots' summaries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.layout import MeshLayout
from hpc_train.problems.mesh.regression import regress
from hpc_train.problems.mesh.scaling import ParameterScaling, TargetScaling
from hpc_train.problems.mesh.summary import ShotSummary
from hpc_train.runfiles.names import HEADLINE_BASELINE


@dataclass(frozen=True)
class RegressionNotes:
    """How the `_regression` values of a prediction file were made."""

    parameters: list[str]  # Those that vary among the training shots.
    shots: int
    degrees: dict[str, int]  # These two are by load, or by target of one number.
    means: dict[str, float]  # Over the training shots.


def quantity_sizes(layout: MeshLayout, scaling: TargetScaling, shot: ShotSummary) -> Array:
    """What each quantity's error is relative to, in its own units. It is NaN for a constant."""
    scales = [scaling.scales[quantity.columns[0]] or 1.0 for quantity in layout.quantities]
    sizes = scaling.sizes(layout, shot) * np.array(scales)
    return np.where(sizes > 0, sizes, np.nan)


def mean_field_errors(
    layout: MeshLayout,
    scaling: TargetScaling,
    training: Sequence[ShotSummary],
    shots: Sequence[ShotSummary],
    split: str,
) -> dict[str, float]:
    """Meshes share no cells to average over, so each target's mean field is one number."""
    level = np.mean([own.means for own in training], axis=0)
    squares = np.array([np.square(s.deviations) + np.square(s.means - level) for s in shots])
    errors = np.sqrt([squares[:, list(own.columns)].sum(1) for own in layout.quantities]).T
    shares = np.ma.masked_invalid(errors / [quantity_sizes(layout, scaling, s) for s in shots])
    stem = f"{HEADLINE_BASELINE}_{split}"
    names = [stem, *(f"{stem}_{own.name}" for own in layout.quantities)]
    means = np.ma.column_stack([shares.mean(1), shares]).mean(0).filled(np.nan)
    return dict(zip(names, means.tolist(), strict=True))


def regressed_numbers(
    layout: MeshLayout,
    scaling: ParameterScaling,
    training: Sequence[ShotSummary],
    shots: Sequence[ShotSummary],
) -> tuple[RegressionNotes, dict[str, Array]]:
    """The regression's value of each load and of each target of one number, for all `shots`."""
    scalars = layout.targets.scalars
    rows = [own.loads | dict(zip(scalars[::-1], own.means[::-1], strict=False)) for own in training]
    names = [name for name in rows[0] if all(name in row for row in rows)]
    table = np.array([[row[name] for name in names] for row in rows])
    known, new = ([own.parameters for own in group] for group in (training, shots))
    found = regress(scaling, known, table, new)
    notes = RegressionNotes(
        [layout.inputs.scalars[n] for n in scaling.varied],
        len(training),
        dict(zip(names, found.degrees.tolist(), strict=True)),
        dict(zip(names, table.mean(0).tolist(), strict=True)),
    )
    return notes, dict(zip(names, found.predictions.T, strict=True))
