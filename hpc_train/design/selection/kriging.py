"""A Gaussian process over the cases' coordinates. It says how well the solved ones cover them."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from hpc_train.geometry.grids import Array

# The kernel reaches across the unit box, so the process acts as a spline, which has no scale of its
# own. Nothing is fitted, since a few dozen cases would not settle it.
_LENGTH = 2.0
_MEAN_VARIANCE = 10.0
NUGGET = 1e-6  # Cases within about 1% of the ranges count as one.
_LOCALITY = 6  # A case's say about a place falls with this power of their distance.


def kernel(first: Array, second: Array) -> Array:
    """Matérn 3/2, plus an unknown mean."""
    distances = np.sqrt(3) * cdist(first, second) / _LENGTH
    return np.asarray(_MEAN_VARIANCE + (1 + distances) * np.exp(-distances))


def nearness(places: Array, points: Array) -> Array:
    """On (place, point): positive weights that add up to 1, and that favour the nearest points."""
    weights = (cdist(places, points) + 1e-6) ** -_LOCALITY
    return np.asarray(weights / weights.sum(1, keepdims=True))


class Kriging:
    """Points are on (case, axis), and values on (case, entry). All entries share the kernel."""

    def __init__(self, points: Array) -> None:
        self._points, identity = points, np.eye(len(points))
        self._factor = cho_factor(kernel(points, points) + NUGGET * identity)

    def weights(self, places: Array) -> Array:
        """On (place, case). Times the cases' values, they interpolate those."""
        return np.asarray(cho_solve(self._factor, kernel(self._points, places)).T)

    def variance(self, places: Array) -> Array:
        explained = (self.weights(places) * kernel(places, self._points)).sum(1)
        return np.asarray(1 + _MEAN_VARIANCE + NUGGET - explained).clip(NUGGET)

    def covariance(self, first: Array, second: Array) -> Array:
        return np.asarray(
            kernel(first, second) - self.weights(first) @ kernel(self._points, second)
        )

    def left_out(self, values: Array) -> tuple[Array, Array]:
        """For each case, given the others: the length of its values' error, and its variance."""
        inverse = cho_solve(self._factor, np.eye(len(self._points)))
        variances = 1 / inverse.diagonal()
        return np.linalg.norm(inverse @ values, axis=1) * variances, variances
