"""AMR-Net: a generator for the whole coarsest level, then patch-wise enhancers for each finer one.

After Asahi and others, IEEE Cluster 2021. The sizes and blocks are those of the `fast` preset.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

from torch import Tensor, nn

from hpc_train.geometry.grids import Periodic
from hpc_train.models.blocks import Attention, crop, mark_output, random_waves, start_at_zero
from hpc_train.models.network import CoarseToFine, NetworkSpec, run_patchwise
from hpc_train.models.wrapping import enlarged

_TRUNK_CELLS = 64**2  # The generator's stride doubles until its features have at most these cells.
_BOTTOM_SIDE = 4  # The generator halves its grid until the shortest side has about these cells.
_GENERATOR_WIDTHS = (32, 48, 64, 96)  # The last width repeats where more are needed.
_ENHANCER_WIDTHS = (32, 16)
# On a large grid the generator starts at half the resolution, and the enhancers make up for that.
_LARGE_GRID_WIDTHS, _LARGE_GRID_STRIDE = (48, 64), 4
# To estimate a pass's memory: it holds this many copies of the targets and of a level's features.
_LIVE_FIELDS, _LIVE_MAPS = 8, 12


class GlobalGenerator(nn.Module):
    """A U-Net over the whole domain. Its first layer coarsens the finest inputs by `stride`."""

    def __init__(
        self,
        spec: NetworkSpec,
        stride: int,
        widths: Sequence[int] = _GENERATOR_WIDTHS,
        *,
        deep: bool = False,
        short: bool = False,
        shifted: Periodic = (),
    ) -> None:
        """It has no position embedding along the `shifted` axes."""
        super().__init__()
        self.width = widths[0]
        make, inputs, dropout = spec.make, spec.inputs, spec.dropout
        grid = tuple(side // stride for side in spec.padded_grid(stride).sides)
        depth = max(1, math.ceil(math.log2(min(grid) / _BOTTOM_SIDE)))
        widths = (*widths, *[widths[-1]] * depth)[: depth + 1]
        steps = list(itertools.pairwise(widths))
        self.stem = make.block_conv(inputs, widths[0], stride)
        # A learnt position embedding: convolutions cannot tell where the inlet and the outlet are.
        known = tuple(1 if shifted and shifted[n] else side for n, side in enumerate(grid))
        self.position = nn.Parameter(random_waves(widths[0], known, spec.periodic))
        residual = partial(make.residual, short=short)
        self.entry = residual(widths[0]) if deep else nn.Identity()
        self.encode = nn.ModuleList(residual(width) for width, _ in steps)
        self.down = nn.ModuleList(make.conv(fine, coarse, stride=2) for fine, coarse in steps)
        self.bottom = nn.Sequential(
            residual(widths[-1], dropout),
            Attention(widths[-1]),
            residual(widths[-1], dropout),
        )
        self.up = nn.ModuleList(make.pixel_shuffle(coarse, fine, 2) for fine, coarse in steps)
        self.decode = nn.ModuleList(residual(width, dropout) for width, _ in steps)

    def forward(self, inputs: Tensor, added: Tensor | None = None) -> Tensor:
        """`added` are further features for those of the first layer."""
        features = self.stem(inputs) + self.position
        features = self.entry(features if added is None else features + added)
        skips: list[Tensor] = []
        for encode, down in zip(self.encode, self.down, strict=True):
            skips.append(encode(features))
            features = down(skips[-1])
        features = self.bottom(features)
        for up, decode in zip(self.up[::-1], self.decode[::-1], strict=True):
            skip = skips.pop()
            features = decode(skip + crop(up(features), skip.shape[2:]))
        return cast(Tensor, features)


class LocalEnhancer(nn.Module):
    """Refines a window of the parent level's features with the matching window of the inputs."""

    def __init__(
        self, spec: NetworkSpec, level: int, strides: list[int], widths: list[int], *, short: bool
    ) -> None:
        super().__init__()
        self.width, self.zoom = widths[level], strides[level - 1] // strides[level]
        self.stem = spec.make.block_conv(spec.inputs, self.width, strides[level])
        self.inherit = spec.make.pixel_shuffle(widths[level - 1], self.width, self.zoom)
        # Without a zoom, the parent enhancer has already mixed neighbours on this grid of features.
        pointwise = spec.architecture.pointwise_enhancers and level > 1 and self.zoom == 1
        residual = None if pointwise else spec.make.residual(self.width, short=short)
        self.block = residual or nn.SiLU()
        self.reach = residual.reach if residual else 0

    def forward(self, inputs: Tensor, parent: Tensor) -> Tensor:
        return cast(Tensor, self.block(self.stem(inputs) + self.inherit(parent)))


def trunk_stride(grid: tuple[int, ...], least: int) -> int:
    """By how much the generator's first layer coarsens the grid."""
    stride = least
    while math.prod(side / stride for side in grid) > _TRUNK_CELLS and min(grid) >= 16 * stride:
        stride *= 2
    return stride


def _is_large(spec: NetworkSpec) -> bool:
    return spec.levels > 1 and min(spec.grid) >= spec.architecture.large_side


def _sizes(spec: NetworkSpec, cells: list[int]) -> tuple[list[int], Sequence[int], list[int]]:
    """The stride of each level's features, the generator's widths, and each level's width."""
    stride = trunk_stride(spec.grid, cells[0])
    if _is_large(spec):
        strides = [max(stride, 2 * _LARGE_GRID_STRIDE)]
        for cell in cells[1:]:
            strides.append(max(cell, _LARGE_GRID_STRIDE, strides[-1] // 2))
        widths = [_LARGE_GRID_WIDTHS[0], *[_ENHANCER_WIDTHS[0]] * (len(cells) - 1)]
        return strides, _LARGE_GRID_WIDTHS, widths
    strides = [min(stride, 2 * cell * stride // cells[0]) for cell in cells]
    widths = [_GENERATOR_WIDTHS[0], *_ENHANCER_WIDTHS, *_ENHANCER_WIDTHS[-1:] * len(cells)]
    return strides, _GENERATOR_WIDTHS, widths[: len(cells)]


class AMRNet(CoarseToFine):
    """With an infinite `chunk_bytes`, each level runs on its whole grid, which gives Pix2PixHD."""

    generator: GlobalGenerator

    def __init__(self, spec: NetworkSpec, chunk_bytes: float) -> None:
        super().__init__()
        make, outputs, levels = spec.make, spec.outputs, spec.levels
        self.levels, self.chunk_bytes = range(levels), chunk_bytes
        # Each level's cell size and feature stride are both counted in cells of the finest grid.
        cells = [spec.cell(level) for level in self.levels]
        strides, generator_widths, widths = _sizes(spec, cells)
        self._spec, self._grid = spec, spec.padded_grid(strides[0])
        dim = len(spec.grid)
        features = sum(width / stride**dim for width, stride in zip(widths, strides, strict=True))
        values_per_cell = _LIVE_MAPS * features + _LIVE_FIELDS * outputs
        computed = self._grid.sides if any(self._grid.starts) else spec.grid
        self._sample_bytes = 4 * math.prod(computed) * values_per_cell

        # At equal cost, another generator block helps more than a wider reach in the enhancers.
        deep = spec.architecture.deep_generator and _is_large(spec)
        self.generator = GlobalGenerator(spec, strides[0], generator_widths, deep=deep)
        self.enhancers = nn.ModuleList(
            LocalEnhancer(spec, level, strides, widths, short=deep) for level in range(1, levels)
        )
        self.heads = nn.ModuleList(
            make.pixel_shuffle(width, outputs, own // cell)
            for width, own, cell in zip(widths, strides, cells, strict=True)
        )
        mark_output(start_at_zero(self.heads))

    def largest_pass(self) -> int | None:
        """Fewer samples per pass save memory at no cost, whereas chunks must be computed twice."""
        fitting = self.chunk_bytes / self._sample_bytes
        return max(1, int(fitting)) if math.isfinite(fitting) else None

    def bottleneck(self) -> nn.Module:
        return self.generator.bottom

    def by_level(self, inputs: Tensor) -> Iterator[Tensor]:
        spec, inputs = self._spec, self._grid.pad(inputs)
        features = self.generator(inputs)
        prediction = self.heads[0](features).float().contiguous()
        yield self._grid.crop(prediction, spec.cell(0))
        for level, enhancer in enumerate(self.enhancers, 1):
            features = run_patchwise(
                enhancer, inputs, features, 2**level, self.chunk_bytes, spec.periodic
            )
            # A finer level only corrects its parent's prediction.
            inherited = enlarged(prediction, [2 * n for n in prediction.shape[2:]], spec.periodic)
            prediction = inherited + self.heads[level](features).contiguous()
            yield self._grid.crop(prediction, spec.cell(level))
