"""The networks of the `paper` preset, with batch normalisation and ReLU.

The sizes are those of Asahi and others, IEEE Cluster 2021.
"""

import itertools
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpc_train.models.blocks import LayerFactory, mark_output
from hpc_train.models.network import CoarseToFine, NetworkSpec, pooled, run_patchwise
from hpc_train.models.wrapping import enlarged

_GENERATOR_WIDTH, _NARROWEST = 64, 16
_HALVINGS = 3


def _conv_block(
    make: LayerFactory, inputs: int, outputs: int, size: int = 3, stride: int = 1
) -> nn.Module:
    return nn.Sequential(make.conv(inputs, outputs, stride, size), make.norm(outputs), nn.ReLU())


def _upsample(make: LayerFactory, inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2), _conv_block(make, inputs, outputs))


def _head(make: LayerFactory, width: int, outputs: int, size: int) -> nn.Module:
    return mark_output(nn.Sequential(make.conv(width, outputs, size=size), nn.Tanh()))


class _Residual(nn.Module):
    def __init__(self, make: LayerFactory, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        first, second = _conv_block(make, width, width), make.conv(width, width)
        self.change = nn.Sequential(first, nn.Dropout(dropout), second, make.norm(width))

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.change(features))


class _Enhancer(nn.Module):
    zoom = 2
    reach = 18  # The receptive field's radius in cells: 4 in `down`, and 12 + 2 in `up`.

    def __init__(self, make: LayerFactory, inputs: int, parent: int, width: int) -> None:
        super().__init__()
        self.width = width
        stem = _conv_block(make, inputs, width, size=7)
        self.down = nn.Sequential(stem, _conv_block(make, width, parent, stride=2))
        blocks = (_Residual(make, parent) for _ in range(3))
        self.up = nn.Sequential(*blocks, _upsample(make, parent, width))

    def forward(self, inputs: Tensor, parent: Tensor) -> Tensor:
        return cast(Tensor, self.up(self.down(inputs) + parent))


class PublishedCoarseToFine(CoarseToFine):
    """Pix2PixHD, or AMR-Net where `chunk_bytes` is finite."""

    bounded = True
    generator: nn.Sequential

    def __init__(self, spec: NetworkSpec, chunk_bytes: float) -> None:
        super().__init__()
        make, self._spec, self.chunk_bytes = spec.make, spec, chunk_bytes
        self.levels = range(spec.levels)
        bottom_cell = spec.cell(0) << _HALVINGS
        # Reflection needs 2 cells at the bottom.
        self._grid = spec.padded_grid(bottom_cell, 2 * spec.cell(0), least=2 * bottom_cell)
        steps = list(itertools.pairwise(_GENERATOR_WIDTH << n for n in range(_HALVINGS + 1)))
        self.generator = nn.Sequential(
            _conv_block(make, spec.inputs, _GENERATOR_WIDTH, 7),
            *(_conv_block(make, fine, coarse, stride=2) for fine, coarse in steps),
            *(_Residual(make, steps[-1][1], spec.dropout) for _ in range(9)),
            *(_upsample(make, coarse, fine) for fine, coarse in reversed(steps)),
        )
        widths = [max(_NARROWEST, _GENERATOR_WIDTH >> level) for level in self.levels]
        self.enhancers = nn.ModuleList(
            _Enhancer(make, spec.inputs, *pair) for pair in itertools.pairwise(widths)
        )
        self.heads = nn.ModuleList(_head(make, width, spec.outputs, 7) for width in widths)

    def bottleneck(self) -> nn.Module:
        return self.generator[-1 - _HALVINGS]  # The last residual block.

    def by_level(self, inputs: Tensor) -> Iterator[Tensor]:
        spec, inputs = self._spec, self._grid.pad(inputs)
        features = self.generator(pooled(inputs, spec.cell(0)))
        for level, head in enumerate(self.heads):
            if level:
                own, enhancer = pooled(inputs, spec.cell(level)), self.enhancers[level - 1]
                features = run_patchwise(
                    enhancer, own, features, 2**level, self.chunk_bytes, spec.periodic
                )
            yield self._grid.crop(head(features).float(), spec.cell(level))


class PublishedUNet(nn.Module):
    """A U-Net that keeps its depth on a small grid, but stops halving at 2 cells per side."""

    def __init__(self, spec: NetworkSpec, width: int, depth: int) -> None:
        super().__init__()
        make, self._periodic = spec.make, spec.periodic

        def pair(inputs: int, outputs: int) -> nn.Module:
            first = _conv_block(make, inputs, outputs)
            return nn.Sequential(first, _conv_block(make, outputs, outputs))

        widths = [width << level for level in range(depth - 1)]
        rising = list(itertools.pairwise([spec.inputs, *widths]))
        self.encode = nn.ModuleList(pair(*step) for step in rising)
        self.bottom = nn.Sequential(pair(widths[-1], widths[-1]), nn.Dropout(spec.dropout))
        self.decode = nn.ModuleList(pair(2 * own, max(width, own // 2)) for own in widths)
        self.head = _head(make, width, spec.outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        pool = functional.max_pool2d if features.dim() == 4 else functional.max_pool3d
        skips = []
        for encode in self.encode:
            skips.append(encode(features))
            factors = [2 if side >= 4 else 1 for side in skips[-1].shape[2:]]
            features = pool(skips[-1], factors, ceil_mode=True)
        features = self.bottom(features)
        for decode, skip in zip(self.decode[::-1], skips[::-1], strict=True):
            upsampled = enlarged(features, skip.shape[2:], self._periodic)
            features = decode(torch.cat([skip, upsampled], 1))
        return cast(Tensor, self.head(features))

    def decoder(self) -> list[nn.Module]:
        return [self.decode, self.head]
