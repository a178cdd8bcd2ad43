"""Interpolating a field to cells of half the size."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hpc_train.geometry.grids import Periodic
from hpc_train.models.wrapping import enlarged

_LONGEST_CUBIC_SIDE = 128


class Doubling(nn.Module):
    """Cubic, since most of a flow is never refined.

    On a fine grid it is linear, which is as accurate there, and needs no large matrices.
    """

    def __init__(self, grid: Sequence[int], periodic: Periodic) -> None:
        super().__init__()
        self._grid, self._periodic = grid, periodic
        self._is_cubic = max(grid) <= _LONGEST_CUBIC_SIDE
        if self._is_cubic:
            for axis, side in enumerate(grid):
                matrix = _cubic(side, bool(periodic and periodic[axis]))
                self.register_buffer(f"along{axis}", matrix, persistent=False)

    def forward(self, field: Tensor) -> Tensor:
        if not self._is_cubic:
            return enlarged(field, [2 * side for side in self._grid], self._periodic)
        *others, last = self.buffers()
        with torch.autocast(field.device.type, enabled=False):
            field = field @ last.T
            for axis, matrix in reversed(list(enumerate(others, 2))):
                field = (matrix @ field.flatten(axis + 1)).unflatten(-1, field.shape[axis + 1 :])
        return field


def _cubic(side: int, wraps: bool) -> Tensor:
    """Lagrange's weights through the four nearest cell centres, on `(new cell, old cell)`."""
    weights = [[0.0] * side for _ in range(2 * side)]
    points = 4 if wraps else min(4, side)
    for cell, row in enumerate(weights):
        centre = cell / 2 - 0.25
        first = math.floor(centre) - 1
        first = first if wraps else min(max(first, 0), side - points)
        near = range(first, first + points)
        for own in near:
            row[own % side] += math.prod((centre - n) / (own - n) for n in near if n != own)
    return torch.tensor(weights)
