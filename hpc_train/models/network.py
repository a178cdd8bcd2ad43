"""The interface between the flow task and any network."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from hpc_train.models.blocks import Architecture, LayerFactory, channels_last
from hpc_train.models.legacy import OLD_REVISIONS
from hpc_train.models.options import PaddingMode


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

    @property
    def architecture(self) -> Architecture:
        return OLD_REVISIONS.get(self.revision, Architecture())

    @property
    def make(self) -> LayerFactory:
        return LayerFactory(len(self.grid), self.padding_mode, self.architecture.residual)

    def cell(self, level: int) -> int:
        """The side of a level's cell, in cells of the finest grid."""
        return 1 << (self.levels - 1 - level)

    def level_grid(self, level: int) -> tuple[int, ...]:
        return tuple(math.ceil(side / self.cell(level)) for side in self.grid)

    def rounded(self, multiple: int, least: int = 0) -> tuple[int, ...]:
        """The grid, with each side rounded up to a `multiple` and to `least` cells or more."""
        return tuple(max(least, side + -side % multiple) for side in self.grid)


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


def padded(inputs: Tensor, grid: Sequence[int]) -> Tensor:
    """Pad the end of each axis up to `grid`, and convert to the channels-last layout."""
    extra = [n for have, want in zip(inputs.shape[2:], grid, strict=True) for n in (want - have, 0)]
    if any(extra):
        inputs = functional.pad(inputs, extra[::-1], mode="replicate")
    return inputs.contiguous(memory_format=channels_last(len(grid)))


def pooled(inputs: Tensor, cell: int) -> Tensor:
    pool = functional.avg_pool2d if inputs.dim() == 4 else functional.avg_pool3d
    return inputs if cell == 1 else pool(inputs, cell)


def parameters_of(*modules: nn.Module) -> list[nn.Parameter]:
    return [parameter for module in modules for parameter in module.parameters()]
