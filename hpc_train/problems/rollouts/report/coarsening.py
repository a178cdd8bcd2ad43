"""Pictures with fewer pixels."""

import math

import numpy as np

from hpc_train.geometry.grids import Array


class Coarsener:
    """Takes the mean of the fluid's values, in blocks of about `factor` pixels along each axis."""

    def __init__(self, solid: Array, factor: int) -> None:
        self.shape = tuple(math.ceil(side / factor) for side in solid.shape)
        self._fine_solid = solid
        sides = zip(self.shape, solid.shape, strict=True)
        self._edges = [np.arange(count + 1) * side // count for count, side in sides]
        counts = self._sums(~solid)
        self.solid = counts < self._sums(solid)  # The blocks that are mostly solid.
        self._counts = np.where(self.solid, np.nan, counts)

    def __call__(self, image: Array) -> Array:
        """It is NaN in `solid`."""
        return np.asarray(self._sums(np.where(self._fine_solid, 0, image)) / self._counts)

    def fluid_pixel(self, block: tuple[int, ...]) -> Array:
        """The indices of one in this block."""
        ends = [own[at : at + 2] for own, at in zip(self._edges, block, strict=True)]
        solid = self._fine_solid[tuple(slice(*own) for own in ends)]
        return np.asarray(np.array(ends)[:, 0] + np.unravel_index(solid.argmin(), solid.shape))

    def _sums(self, image: Array) -> Array:
        for axis in reversed(range(image.ndim)):
            image = np.add.reduceat(image, self._edges[axis][:-1], axis, float)
        return image
