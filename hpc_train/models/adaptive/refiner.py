"""One level of refinement: choosing the patches, and correcting the prediction in them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hpc_train.models.adaptive.patches import (
    Cells,
    Neighbours,
    SparseResidual,
    corners,
    flat_index,
    rows,
)
from hpc_train.models.blocks import mark_output, start_at_zero
from hpc_train.models.network import NetworkSpec

_WALL_PRIORITY = 8.0  # Of a patch on a wall, where a patch with the mean detail has 1.
_FADE = 0.25  # A patch counts in full once its priority is this share above the best one left out.
_TINY = 1e-6
_BLOCK_SIDE = 4  # A feature cell reads up to this many input cells per side.


class Refiner(nn.Module):
    """Splits the `count` most pressing patches into 2 feature cells per side.

    A patch fades out as its priority falls to that of the best patch left out. So the prediction
    has no seam, and it changes continuously with the geometry, even where priorities are equal.
    """

    halves: Tensor
    block: Tensor

    def __init__(
        self,
        spec: NetworkSpec,
        sides: Sequence[int],
        patch_side: int,
        count: int,
        widths: tuple[int, int],
    ) -> None:
        """`sides` are those of the padded grid, and `widths` the parent's and its own."""
        super().__init__()
        dim, (parent_width, width) = len(sides), widths
        self.patch_side, self.count, self.width = patch_side, count, width
        self._block_side = min(_BLOCK_SIDE, patch_side // 2)
        self.input_cell = patch_side // 2 // self._block_side
        self._patches = [side // patch_side for side in sides]
        self.register_buffer("halves", corners(2, dim), persistent=False)
        self.register_buffer("block", corners(self._block_side, dim), persistent=False)
        self.neighbours = Neighbours([2 * n for n in self._patches], spec.periodic or [False] * dim)
        self.stem = nn.Linear(spec.inputs * len(self.block) + spec.outputs * 2**dim, width)
        self.inherit = nn.Linear(parent_width, 2**dim * width)
        with torch.no_grad():  # The halves start alike, which avoids checkerboard artefacts.
            for parameter in self.inherit.parameters():
                parameter.unflatten(0, (2**dim, -1))[1:] = parameter[:width]
        self.residual = SparseResidual(width, dim)
        self.head = mark_output(start_at_zero(nn.Linear(width, 2**dim * spec.outputs)))

    def forward(
        self, parent: Cells, inputs: Tensor, distance: Tensor | None, field: Tensor
    ) -> tuple[Cells, Tensor]:
        """Its cells, and `field` with their corrections.

        `inputs` have cells of `input_cell`, and `field` of a quarter of a patch. `distance` is from
        each patch of the domain to the wall, in cells of the finest grid.
        """
        chosen, presence = self._choose(parent, distance)
        places = (2 * rows(parent.places, chosen)[:, :, None] + self.halves).flatten(1, 2)
        presence = presence[:, :, None].expand(-1, -1, len(self.halves)).flatten(1)[:, :, None]
        count = places.shape[1]

        own = rows(
            inputs.movedim(1, -1).flatten(1, -2),
            self._within(places, self._block_side, self.block, inputs),
        )
        flat, outputs = field.flatten(2), field.shape[1]
        covered = self._within(places, 2, self.halves, field)[:, None].expand(-1, outputs, -1)
        so_far = flat.gather(2, covered).transpose(1, 2)
        read = torch.cat([part.unflatten(1, (count, -1)).flatten(2) for part in (own, so_far)], 2)
        inherited = self.inherit(rows(parent.features, chosen)).view(-1, count, self.width)
        features = self.residual(self.stem(read) + inherited, presence, self.neighbours(places))

        change = self.head(features).float() * presence
        by_output = change.view(-1, count * len(self.halves), outputs).transpose(1, 2)
        corrected = flat.scatter_add(2, covered, by_output).view_as(field)
        return Cells(features, places, presence[:, :, 0], size_of(change, 2)), corrected

    def _choose(self, parent: Cells, distance: Tensor | None) -> tuple[Tensor, Tensor]:
        """The chosen among the parent's cells, and their presence.

        Where a level had much detail to add, the next finer one most likely has some too.
        """
        detail, presence = parent.detail, parent.presence
        if self.count == detail.shape[1]:
            every = torch.arange(self.count, device=detail.device)
            return every.expand_as(detail), presence
        priority = detail / detail.mean(1, keepdim=True)
        if distance is not None:
            gap = distance.flatten(1).gather(1, flat_index(parent.places, self._patches))
            gap = torch.maximum(gap, -2 * gap) / self.patch_side  # No flow is deep in a solid.
            priority = priority + _WALL_PRIORITY / (1 + gap * gap)
        best, chosen = (priority * presence).topk(self.count + 1)
        left_out, chosen = best[:, -1:], chosen[:, :-1]
        fade = ((best[:, :-1] - left_out) / (_FADE * left_out + _TINY)).clamp(max=1)
        return chosen, fade * presence.gather(1, chosen)

    @staticmethod
    def _within(places: Tensor, side: int, block: Tensor, field: Tensor) -> Tensor:
        """The flat index of the field's cells in each place, which has `side` of them per side."""
        grid = field.shape[2:]
        return (side * flat_index(places, grid)[:, :, None] + flat_index(block, grid)).flatten(1)


def size_of(values: Tensor, axis: int) -> Tensor:
    """The root mean square along an axis. It is never 0, so its gradient is finite."""
    return ((values * values).mean(axis) + _TINY**2).sqrt()
