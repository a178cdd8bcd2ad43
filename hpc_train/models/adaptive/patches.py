"""Features that exist only in some cells of a grid, and the layers that work on them.

Every sample has the same number of such cells. So all shapes are fixed, the ranks have equal work,
and the network can be compiled and exported.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpc_train.models.blocks import start_at_zero

_CHUNK_VALUES = 2**21  # The most neighbours' values that are gathered at once while training.


class Cells(NamedTuple):
    """Each is on `(batch, cell, ...)`."""

    features: Tensor
    places: Tensor  # Whole-number coordinates on the level's grid.
    presence: Tensor  # From 0, for a cell that has no effect, to 1.
    detail: Tensor  # The size of what the level has added to the prediction in the cell.


def corners(side: int, dim: int, start: int = 0) -> Tensor:
    """The coordinates of a block's cells, on `(cell, axis)`."""
    return torch.tensor(list(itertools.product(range(start, start + side), repeat=dim)))


def flat_index(places: Tensor, grid: Sequence[int]) -> Tensor:
    index, *others = places.unbind(-1)
    for along, side in zip(others, grid[1:], strict=True):
        index = index * side + along
    return index


def rows(table: Tensor, index: Tensor) -> Tensor:
    """From `(batch, row, column)`, each sample's own rows by an index on `(batch, count)`."""
    picked = table.flatten(0, 1).index_select(0, _over_batch(index, table.shape[1]))
    return picked.view(-1, index.shape[1], table.shape[2])


def _over_batch(index: Tensor, count: int) -> Tensor:
    """The index into all samples' rows together, where each sample has `count`."""
    return (index + count * torch.arange(index.shape[0], device=index.device)[:, None]).flatten()


class Neighbours(nn.Module):
    """Finds each cell's neighbours among the cells that exist. A row of zeros stands for others."""

    offsets: Tensor
    sides: Tensor

    def __init__(self, grid: Sequence[int], periodic: Sequence[bool]) -> None:
        super().__init__()
        # An axis that does not wrap gets one empty layer, which lies beyond both of its ends.
        self._grid = [side + (not wraps) for side, wraps in zip(grid, periodic, strict=True)]
        self.register_buffer("offsets", corners(3, len(grid), -1), persistent=False)
        self.register_buffer("sides", torch.tensor(self._grid), persistent=False)

    def forward(self, places: Tensor) -> Tensor:
        batch, count, _ = places.shape
        numbers = torch.arange(count, device=places.device).expand(batch, -1)
        by_place = places.new_full((batch, math.prod(self._grid)), count)
        by_place = by_place.scatter(1, flat_index(places, self._grid), numbers)
        around = flat_index((places[:, :, None] + self.offsets) % self.sides, self._grid)
        return _over_batch(by_place.gather(1, around.flatten(1)), count + 1)


class SparseResidual(nn.Module):
    """A short `Residual` block on the cells that exist. It starts as the identity."""

    def __init__(self, width: int, dim: int) -> None:
        super().__init__()
        self.first = nn.Linear(3**dim * width, width)
        self.gate = nn.Linear(width, width)
        self.second = start_at_zero(nn.Linear(width, width))

    def forward(self, features: Tensor, presence: Tensor, neighbours: Tensor) -> Tensor:
        normed = functional.layer_norm(features, features.shape[-1:])
        present, first = normed * presence, self.first
        if self.training:
            mixed = _Convolution.apply(present, first.weight, neighbours) + first.bias  # type: ignore[no-untyped-call]
        else:
            gathered = _with_zero_rows(present).index_select(0, neighbours)
            mixed = first(gathered.view(-1, normed.shape[1], first.in_features))
        change: Tensor = self.second(mixed * functional.silu(self.gate(normed)))
        return features + change


def _with_zero_rows(features: Tensor) -> Tensor:
    return functional.pad(features, (0, 0, 0, 1)).flatten(0, 1)


class _Convolution(torch.autograd.Function):
    """Being neighbours is mutual, so the gradient is gathered as the features are.

    Autograd would keep all gathered values, and scatter the gradient in no fixed order on a GPU.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
        ctx.save_for_backward(features, weight, neighbours)
        table, columns = _with_zero_rows(features), weight.shape[1]
        parts = [
            table.index_select(0, some).view(-1, columns) @ weight.T
            for some in neighbours.split(_chunk(weight) * (columns // len(weight)))
        ]
        return _joined(parts).view_as(features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        features, weight, neighbours = ctx.saved_tensors
        width, columns = weight.shape
        table, chunk = _with_zero_rows(gradient), _chunk(weight)
        reversed_weight = _reversed(weight).to(gradient.dtype)
        by_features, by_reversed = [], torch.zeros_like(weight.T)
        for some, own in zip(
            neighbours.split(chunk * (columns // width)),
            features.flatten(0, 1).to(gradient.dtype).split(chunk),
            strict=True,
        ):
            gathered = table.index_select(0, some).view(-1, columns)
            by_features.append(gathered @ reversed_weight.T)
            by_reversed = by_reversed + gathered.T @ own
        return _joined(by_features).view_as(features), _reversed(by_reversed.T), None


def _chunk(weight: Tensor) -> int:
    return _CHUNK_VALUES // weight.shape[1]


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _reversed(weight: Tensor) -> Tensor:
    """The kernel turned round, with its inputs and outputs swapped."""
    width = len(weight)
    return weight.reshape(width, -1, width).flip(1).permute(2, 1, 0).reshape(width, -1)
