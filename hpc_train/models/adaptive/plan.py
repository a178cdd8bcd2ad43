"""The sizes of the adaptive network's levels, which follow from the grid alone."""

import math
from dataclasses import dataclass
from typing import Self

from hpc_train.models.network import NetworkSpec

_SMALLEST_SIDE, _FEWEST_CELLS = 32, 64**2  # A smaller grid has too few patches to choose from.
_USUAL_TRUNK, _LARGEST_TRUNK = 24**2, 40**2  # In cells of the generator's features.
_USUAL_STRIDE, _SHORTEST_TRUNK_SIDE = 8, 8


@dataclass(frozen=True)
class Plan:
    """Strides and cells are counted in cells of the finest grid.

    The generator sees the whole domain at `stride`, and predicts on cells of half that size. Each
    refiner then splits some of its parent's feature cells, the patches, and halves the cell again.
    """

    stride: int

    @classmethod
    def of(cls, spec: NetworkSpec) -> Self | None:
        """None for a grid that is too small to refine."""
        grid = spec.grid
        if min(grid) < _SMALLEST_SIDE or math.prod(grid) < _FEWEST_CELLS:
            return None
        stride = max(4, spec.cell(0))
        while min(grid) >= 2 * stride * _SHORTEST_TRUNK_SIDE:
            most = _USUAL_TRUNK if stride < _USUAL_STRIDE else _LARGEST_TRUNK
            if math.prod(side / stride for side in grid) <= most:
                break
            stride *= 2
        return cls(stride)

    @property
    def patch_sides(self) -> list[int]:
        """Of each refiner, from coarse to fine. The last one predicts on the finest cells."""
        return [self.stride >> depth for depth in range(self.stride.bit_length() - 2)]
