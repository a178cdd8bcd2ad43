"""A geometry that is known by its signed distance on a grid."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import KDTree

from hpc_train.geometry.domain import WIDTH, Points

# A true distance has the slope 1. On a grid, nearly all cells are within this tolerance of that.
_SLOPE_TOLERANCE = 0.15
# Beyond this many cells from a wall, the distance to its crossing points is accurate enough.
_NEAR_CELLS = 2


class SampledGeometry:
    """The solid where `sdf <= 0`, with walls where its cubic interpolation crosses zero.

    `sdf` is on ([z,] y, x), in any unit of length. `coordinates` are its cell centres, evenly
    spaced and rising, in the same axis order. Without them the array is centred on the domain and
    its longest side spans it. Beyond the array there is fluid.
    """

    def __init__(self, sdf: ArrayLike, coordinates: Sequence[Points] | None = None) -> None:
        values = np.asarray(sdf, dtype=np.float64)
        if values.ndim not in (2, 3) or min(values.shape) < 3 or not np.isfinite(values).all():
            raise ValueError("A signed distance must be a 2-D or 3-D array of finite numbers.")
        if (values > 0).all() or (values <= 0).all():
            raise ValueError("A signed distance must be positive in fluid and negative in solids.")
        if coordinates is None:
            step = WIDTH / max(values.shape)
            coordinates = [(np.arange(cells) - (cells - 1) / 2) * step for cells in values.shape]
        self.dim = values.ndim
        self._origin = np.array([axis[0] for axis in coordinates], np.float64)
        self._steps = np.array([(axis[-1] - axis[0]) / (len(axis) - 1) for axis in coordinates])
        # Rows of ([z,] y, x), where the wall crosses the lines between cell centres.
        self.wall = self._origin + self._steps * _crossings(values)
        slope = np.linalg.norm(np.gradient(values, *self._steps), axis=0)
        fluid = values > 0
        unit = np.median(slope[fluid & ndimage.binary_dilation(~fluid)]) or 1.0
        far = np.median(slope[fluid])
        self._is_distance = np.mean(np.abs(slope[fluid] - far) < _SLOPE_TOLERANCE * far) > 0.9
        if self._is_distance:
            unit = 1.0 if abs(far - 1) < 0.02 else far
        self._values = values / unit

    def signed_distance(self, *point: ArrayLike) -> Points:
        """Interpolate, or measure to the wall where the array is clipped or does not reach."""
        axes = np.broadcast_arrays(*point[::-1])
        rows = np.stack(axes, axis=-1).reshape(-1, self.dim)
        index = (rows - self._origin) / self._steps
        # Linear interpolation would shrink every convex body. Rounding keeps a given 0 solid.
        distance = ndimage.map_coordinates(self._values, index.T, mode="nearest").round(12)
        outside = ((index < -1e-3) | (index > np.array(self._values.shape) - 1 + 1e-3)).any(axis=1)
        unsure = outside
        if not self._is_distance:
            fluid = self._values > 0
            band = ndimage.binary_dilation(fluid, iterations=_NEAR_CELLS)
            band &= ndimage.binary_dilation(~fluid, iterations=_NEAR_CELLS)
            is_near = ndimage.map_coordinates(band, index.T, order=0, mode="nearest")
            unsure = outside | ~is_near
        sign = np.where(outside | (distance > 0), 1, -1)
        distance[unsure] = sign[unsure] * KDTree(self.wall).query(rows[unsure])[0]
        return np.asarray(distance.reshape(axes[0].shape))


def _crossings(values: Points) -> Points:
    found = []
    for axis, step in enumerate(np.eye(values.ndim, dtype=int)):
        cells = np.argwhere(np.diff(values > 0, axis=axis))
        here, there = values[tuple(cells.T)], values[tuple((cells + step).T)]
        found.append(cells + np.outer(here / (here - there), step))
    return np.concatenate(found)
