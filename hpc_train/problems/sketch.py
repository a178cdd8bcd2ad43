"""Short vectors that stand for a whole field, so that fields on unlike meshes can be compared.

Give the values in the run's scaled units. The distance between two vectors is then about the
relative RMS difference of what they see. Their lengths depend only on the axes and the targets.
"""

from itertools import product

import numpy as np

from hpc_train.geometry.grids import Array

_WAVES = {1: 32, 2: 8, 3: 4}  # Along each axis, by the number of axes.
_MOST_ROWS = 16384
_QUANTILES = 16
_LEAST_SIZE = 0.05  # So that the noise in a field at rest is not scaled up.


def distribution(values: Array) -> Array:
    """The size of `values` on (row, target), and each target's quantiles as shares of that size.

    It does not change when a body moves and takes its flow along.
    """
    if not values.size:
        return np.zeros(1 + _QUANTILES * values.shape[1])
    size, count = _size(values), len(values)
    # Means between quantiles, so that a peak counts however few rows it has.
    sums = np.vstack([np.zeros(values.shape[1]), np.sort(values, 0).cumsum(0, float) / count])
    edges = np.linspace(0, count, _QUANTILES + 1)
    means = _QUANTILES * np.diff([np.interp(edges, np.arange(count + 1), own) for own in sums.T])
    return np.append(means / (size * np.sqrt(means.size)), np.log(size))


def sketch(positions: Array, values: Array) -> Array:
    """The lowest cosine modes of `values` at `positions` on (row, axis), as shares of their size.

    It shows where things are, such as a front, but it also changes fast when a body moves.
    """
    axes, waves = positions.shape[1], _WAVES[positions.shape[1]]
    if not values.size:
        return np.zeros(waves**axes * values.shape[1])
    if len(positions) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(len(positions), _MOST_ROWS, replace=False)
        positions, values = positions[rows], values[rows]
    orders = np.arange(waves)
    angles = np.pi * _in_unit_box(positions)[:, :, None] * orders
    along = np.cos(angles) * np.where(orders, np.sqrt(2), 1)  # On (row, axis, order).
    modes = np.array(list(product(orders, repeat=axes)))
    basis = np.prod([along[:, axis, modes[:, axis]] for axis in range(axes)], 0)
    amplitudes = (basis.T @ values).ravel() / (len(values) * np.sqrt(values.shape[1]))
    return np.asarray(amplitudes / _size(values))


def _size(values: Array) -> float:
    return float(np.sqrt(np.square(values, dtype=float).mean() + _LEAST_SIZE**2))


def _in_unit_box(positions: Array) -> Array:
    """A mesh's far field is drawn in, so that the modes resolve the part where most rows are."""
    centred = positions - positions.mean(0)
    radius = np.median(np.linalg.norm(centred, axis=1)) or 1.0
    warped = np.arcsinh(centred / radius)
    # A flat wall's rounding errors must not be stretched to the whole box.
    extent = np.ptp(warped, axis=0).clip(min=0.1)
    return np.asarray((warped - warped.min(0)) / extent)
