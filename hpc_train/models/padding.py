"""Enlarging a grid to one that a network's strides divide, and cutting its predictions back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn import functional

from hpc_train.geometry.grids import Periodic
from hpc_train.models.blocks import channels_last, crop
from hpc_train.models.wrapping import continued

_MARGIN = 2  # In cells of the coarsest features that must agree on both sides of the seam.


@dataclass(frozen=True)
class PaddedGrid:
    """An ordinary axis repeats its last cell. A periodic one is continued at both of its ends.

    The network wraps round the padded grid, whose ends are no true neighbours. The margins keep
    that false seam away from the cells that are kept, and give those their true neighbours.
    """

    grid: tuple[int, ...]
    sides: tuple[int, ...]  # With the padding.
    starts: tuple[int, ...]  # Of `grid` within `sides`. Only a continued axis starts above 0.

    @classmethod
    def around(
        cls, grid: tuple[int, ...], periodic: Periodic, multiple: int, cell: int, least: int = 0
    ) -> Self:
        """Each side becomes a `multiple`, and `least` or more. Margins keep blocks of `cell`."""

        def rounded(side: int) -> int:
            return max(least, side + -side % multiple)

        axes = zip(grid, periodic or [False] * len(grid), strict=True)
        starts = [_MARGIN * cell if wraps and rounded(side) > side else 0 for side, wraps in axes]
        sides = [rounded(side + 2 * start) for side, start in zip(grid, starts, strict=True)]
        return cls(grid, tuple(sides), tuple(starts))

    def pad(self, inputs: Tensor) -> Tensor:
        for axis, (side, start) in enumerate(zip(self.sides, self.starts, strict=True), 2):
            if start:
                inputs = continued(inputs, axis, start, side - start - inputs.shape[axis])
        return padded(inputs, self.sides)

    def crop(self, field: Tensor, cell: int = 1) -> Tensor:
        """The true cells of a field whose cells are `cell` times as large as the finest."""
        if any(self.starts):
            field = field[:, :, *[slice(start // cell, None) for start in self.starts]]
        return crop(field, tuple(math.ceil(side / cell) for side in self.grid))


def padded(inputs: Tensor, grid: Sequence[int]) -> Tensor:
    """Pad the end of each axis up to `grid`, and convert to the channels-last layout."""
    extra = [n for have, want in zip(inputs.shape[2:], grid, strict=True) for n in (want - have, 0)]
    if any(extra):
        inputs = functional.pad(inputs, extra[::-1], mode="replicate")
    return inputs.contiguous(memory_format=channels_last(len(grid)))
