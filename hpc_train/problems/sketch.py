"""A short vector that stands for a whole field, so that fields on unlike meshes can be compared."""

from itertools import product

import numpy as np

from hpc_train.geometry.grids import Array

_WAVES = {1: 32, 2: 8, 3: 4}  # Along each axis, by the number of axes.
_MOST_ROWS = 16384


def sketch(positions: Array, values: Array) -> Array:
    """The lowest cosine modes of `values` on (row, target), at `positions` on (row, axis).

    Give the values in the run's scaled units. The distance between two sketches is then about the
    RMS difference of the smooth parts of the two fields, as a share of their size. The length
    depends only on the numbers of axes and targets.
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
    # Between two strong flows, only the relative difference counts.
    size = np.linalg.norm(amplitudes)
    return np.asarray(amplitudes * (np.arcsinh(size) / size if size else 1))


def _in_unit_box(positions: Array) -> Array:
    """A mesh's far field is drawn in, so that the modes resolve the part where most rows are."""
    centred = positions - positions.mean(0)
    radius = np.median(np.linalg.norm(centred, axis=1)) or 1.0
    warped = np.arcsinh(centred / radius)
    # A flat wall's rounding errors must not be stretched to the whole box.
    extent = np.ptp(warped, axis=0).clip(min=0.1)
    return np.asarray((warped - warped.min(0)) / extent)
