"""What the error estimate sees of a case on a grid.

All of it follows from the inputs and the prediction, so it works for any network.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch.nn import functional

from hpc_train.datasets.layout import SDF
from hpc_train.geometry.body_measures import ANGLE
from hpc_train.geometry.grids import Array
from hpc_train.problems.fields import pressure_column, velocity_columns
from hpc_train.problems.steady.model import WALL_WIDTHS
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.problems.steady.trust.residuals import continuity_residual, momentum_residual
from hpc_train.problems.steady.trust.signals import CONTINUITY, DEPARTURE, MOMENTUM
from hpc_train.problems.trust.traits import Traits
from hpc_train.util.quantities import relative_errors

_INPUT_BLOCKS, _TARGET_BLOCKS = {2: 8, 3: 4}, {2: 6, 3: 3}  # Per side, by the dimension.
SHAPE_MEASURES = (ANGLE, "length", "thickness", "camber")
Named = Mapping[str, Array]  # In physical units. A target of one number has no axes.


def traits_of(
    training: TrainingRange, given: Named, predicted: Named, *, with_signals: bool = True
) -> Traits:
    embedding = torch.cat(
        [
            _block_means(_scaled_inputs(training, given), _INPUT_BLOCKS[training.layout.dim]),
            _block_means(
                scaled_targets(training, given, predicted), _TARGET_BLOCKS[training.layout.dim]
            ),
        ]
    )
    signals = _signals(training, given, predicted) if with_signals else {}
    return Traits(embedding, _measures(training, given), signals)


def fluid_of(training: TrainingRange, given: Named) -> Array:
    return given[SDF] > 0 if SDF in given else np.ones(training.layout.grid, bool)


def stacked(training: TrainingRange, values: Named) -> Array:
    """On (target, *grid). To be scored with the fields, a target of one number fills the grid."""
    layout = training.layout
    return np.array([np.broadcast_to(values[name], layout.grid) for name in layout.targets], float)


def scaled_targets(training: TrainingRange, given: Named, predicted: Named) -> list[Array]:
    """In standard deviations from the training mean. In solids a vector is at rest."""
    layout, fluid, found = training.layout, fluid_of(training, given), []
    for name in layout.targets:
        known = training.statistics.fields[name]
        values = predicted[name]
        if name in layout.fields and layout.offset(name):
            values = np.where(fluid, values, known["mean"])
        found.append((values - known["mean"]) / (known["std"] or 1.0))
    return found


def _scaled_inputs(training: TrainingRange, given: Named) -> list[Array]:
    """Each over half its range in training, and the smoothed walls, as the networks get them."""
    statistics, fluid, found = training.statistics, fluid_of(training, given), []
    for name in training.layout.inputs:
        middle, half = statistics.scaling(name, "normalization", 2)
        values = given[name]
        if name in training.parameters:
            values = np.asarray(values.flat[0])
        elif training.layout.offset(name):
            values = np.where(fluid, values, middle)
        found.append((values - middle) / half)
    if SDF in given:
        found += [np.tanh(given[SDF] / (width * statistics.cell)) for width in WALL_WIDTHS]
    return found


def _block_means(values: list[Array], blocks: int) -> torch.Tensor:
    """One number counts as much as a field that has it in every block."""
    dim = max(map(np.ndim, values)) or 2
    pool = functional.adaptive_avg_pool2d if dim == 2 else functional.adaptive_avg_pool3d
    parts = []
    for own in (torch.from_numpy(np.asarray(own, float)) for own in values):
        parts.append(
            pool(own[None], blocks).flatten() if own.dim() else own[None] * blocks ** (dim / 2)
        )
    return torch.cat(parts)


def _measures(training: TrainingRange, given: Named) -> dict[str, float]:
    body, fluid = training.body(given), fluid_of(training, given)
    found = {name: body[name] for name in SHAPE_MEASURES} if ANGLE in body else {}
    found = {f"body's {name}": value for name, value in found.items()}
    for name in training.layout.inputs:
        if name in training.parameters:
            found[name] = float(given[name].flat[0])
        elif name != SDF and fluid.any() and name not in (training.statistics.field_rules or ()):
            found[f"mean {name}"] = float(given[name][fluid].mean(dtype=float))
    return found


def _compact(values: Array) -> Array:
    """The residuals depend on no unit, and on a large grid their arrays set a run's peak memory."""
    return np.asarray(values / (np.abs(values).max() or 1), np.float32)


def _signals(training: TrainingRange, given: Named, predicted: Named) -> dict[str, float]:
    layout, statistics, fluid = training.layout, training.statistics, fluid_of(training, given)
    found, values = {}, stacked(training, predicted)
    if not (layout.fields and fluid.any() and np.isfinite(values).all()):
        return {}
    if statistics.fluid_mean is not None:
        means = zip(layout.fields, statistics.fluid_mean.numpy(), strict=False)
        usual = np.array([layout.restored(name, own) for name, own in means])
        typical, count = statistics.typical(layout.targets), len(layout.fields)
        errors = relative_errors(layout.fields, usual, values[:count], fluid, typical)
        found[DEPARTURE] = errors["rel_error"]
    if columns := velocity_columns(layout.fields, layout.dim):
        velocity, column = _compact(values[columns]), pressure_column(layout.fields)
        pressure = None
        if column is not None:
            pressure = _compact((values[column] - values[column][fluid].mean()) * fluid)
        del values
        grid = (fluid, training.frame.spacing, layout.periodic)
        found[CONTINUITY] = continuity_residual(velocity, *grid)
        found[MOMENTUM] = momentum_residual(velocity, pressure, *grid)
    return {name: own for name, own in found.items() if 0 < own < math.inf}
