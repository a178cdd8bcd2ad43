"""The interface between the flow task and any network, and running one patch by patch."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from hpc_train.geometry.grids import Periodic
from hpc_train.models.blocks import Architecture, LayerFactory
from hpc_train.models.legacy import OLD_REVISIONS
from hpc_train.models.options import PaddingMode
from hpc_train.models.padding import PaddedGrid
from hpc_train.models.wrapping import wrapped

_LIVE_TENSORS = 12  # Feature maps that an enhancer holds at once while it trains.


@dataclass(frozen=True)
class NetworkSpec:
    """The channel counts, grid and settings that a network is built from."""

    inputs: int
    outputs: int
    grid: tuple[int, ...]
    levels: int
    padding_mode: PaddingMode = "zeros"
    dropout: float = 0.0
    revision: int = 3
    periodic: Periodic = ()

    @property
    def architecture(self) -> Architecture:
        return OLD_REVISIONS.get(self.revision, Architecture())

    @property
    def make(self) -> LayerFactory:
        return LayerFactory(
            len(self.grid), self.padding_mode, self.architecture.residual, self.periodic
        )

    def cell(self, level: int) -> int:
        """The side of a level's cell, in cells of the finest grid."""
        return 1 << (self.levels - 1 - level)

    def level_grid(self, level: int) -> tuple[int, ...]:
        return tuple(math.ceil(side / self.cell(level)) for side in self.grid)

    def padded_grid(self, multiple: int, cell: int | None = None, least: int = 0) -> PaddedGrid:
        """For a network whose strides need a `multiple`. By default `cell` is as large."""
        return PaddedGrid.around(self.grid, self.periodic, multiple, cell or multiple, least)


class Network(nn.Module, ABC):
    levels: Sequence[int]  # The levels that it predicts, from coarse to the finest.
    bounded = False  # Whether its outputs lie in (-1, 1).

    @abstractmethod
    def by_level(self, inputs: Tensor) -> Iterator[Tensor]:
        """Each level's prediction, in float32. A level is computed when it is asked for."""

    @abstractmethod
    def blocks(self) -> dict[str, list[nn.Parameter]]:
        """The groups of weights that a stage can train or freeze, from input to output."""

    def compilable(self) -> list[nn.Module]:
        """The submodules that do most of the arithmetic, for `torch.compile`."""
        return list(self.children())

    def largest_pass(self) -> int | None:
        """How many samples fit the memory limit at once, where the network has one."""
        return None

    def bottleneck(self) -> nn.Module | None:
        """The module that gives the coarsest features of the whole domain, where that is known."""
        return None

    def layers(self) -> dict[str, nn.Module]:
        """All submodules, by their dotted names."""
        return {name: module for name, module in self.named_modules() if name}

    def forward(self, inputs: Tensor) -> Tensor:
        *_, finest = self.by_level(inputs)
        return finest


class CoarseToFine(Network):
    """A generator for level 0, an enhancer for each finer one, and a head for each."""

    generator: nn.Module
    enhancers: nn.ModuleList
    heads: nn.ModuleList
    chunk_bytes: float

    def blocks(self) -> dict[str, list[nn.Parameter]]:
        pairs = zip([self.generator, *self.enhancers], self.heads, strict=True)
        return {f"level{level}": parameters_of(*pair) for level, pair in enumerate(pairs)}

    def compilable(self) -> list[nn.Module]:
        return [self.generator, *self.enhancers]


def pooled(inputs: Tensor, cell: int) -> Tensor:
    pool = functional.avg_pool2d if inputs.dim() == 4 else functional.avg_pool3d
    return inputs if cell == 1 else pool(inputs, cell)


def parameters_of(*modules: nn.Module) -> list[nn.Parameter]:
    return [parameter for module in modules for parameter in module.parameters()]


def run_patchwise(
    enhancer: Any,
    inputs: Tensor,
    parent: Tensor,
    patches: int,
    chunk_bytes: float,
    periodic: Periodic,
) -> Tensor:
    """The enhancer's features for a level with `patches` patches per side.

    A chunk is a square of neighbouring patches with a halo as wide as the receptive field. So
    patches meet without seams, and the result does not depend on the chunk size. With several
    chunks, each is recomputed for the backward pass, and only one is in memory at a time.
    """
    batch, _, *grid = parent.shape
    dim, zoom = len(grid), enhancer.zoom
    needed = batch * math.prod(grid) * zoom**dim * enhancer.width * 4 * _LIVE_TENSORS
    chunks = 1
    while chunks < patches and needed > chunk_bytes * chunks**dim:
        chunks *= 2
    if chunks == 1:
        features: Tensor = enhancer(inputs, parent)
        return features

    stride = inputs.shape[-1] // grid[-1]
    halo = math.ceil(enhancer.reach / zoom)
    # The outer chunks take their halo from across the seam. What the enhancer then wraps round a
    # chunk spoils only that halo.
    inputs, parent = wrapped(inputs, periodic, halo * stride), wrapped(parent, periodic, halo)
    firsts = [(now - cells) // 2 for now, cells in zip(parent.shape[2:], grid, strict=True)]

    def run(spans: tuple[tuple[int, int], ...]) -> Tensor:
        windows = [(max(0, start - halo), stop + halo) for start, stop in spans]
        inner = [(a - first, b - first) for (a, b), (first, _) in zip(spans, windows, strict=True)]
        views = _window(inputs, windows, stride), _window(parent, windows, 1)
        if torch.is_grad_enabled():
            return _window(checkpoint(enhancer, *views, use_reentrant=False), inner, zoom)
        return _window(enhancer(*views), inner, zoom)

    def join(spans: tuple[tuple[int, int], ...]) -> Tensor:
        axis = len(spans)
        if axis == dim:
            return run(spans)
        edges = sorted({firsts[axis] + grid[axis] * n // chunks for n in range(chunks + 1)})
        return torch.cat([join((*spans, span)) for span in itertools.pairwise(edges)], 2 + axis)

    return join(())


def _window(field: Tensor, spans: list[tuple[int, int]], scale: int) -> Tensor:
    return field[:, :, *[slice(start * scale, stop * scale) for start, stop in spans]]
