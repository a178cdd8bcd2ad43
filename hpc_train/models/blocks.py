"""Layers that work alike in two and three dimensions."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpc_train.geometry.grids import Periodic
from hpc_train.models.options import PaddingMode
from hpc_train.models.wrapping import WrappingConv2d, WrappingConv3d


@dataclass(frozen=True)
class LayerFactory:
    """A factory for the layers of one network, in its dimension and with its padding."""

    dim: int
    padding_mode: PaddingMode
    residual_kind: "type[Residual]"
    periodic: Periodic = ()

    def conv(self, inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Module:
        if any(self.periodic):
            wrapping = WrappingConv2d if self.dim == 2 else WrappingConv3d
            return wrapping(inputs, outputs, size, stride, self.padding_mode, self.periodic)
        kind = nn.Conv2d if self.dim == 2 else nn.Conv3d
        return kind(inputs, outputs, size, stride, size // 2, padding_mode=self.padding_mode)

    def norm(self, width: int) -> nn.Module:
        return (nn.BatchNorm2d if self.dim == 2 else nn.BatchNorm3d)(width)

    def block_conv(self, inputs: int, outputs: int, factor: int = 1) -> nn.Conv2d | nn.Conv3d:
        """Maps each block of `factor` cells per side to one cell. By default it is pointwise."""
        return (nn.Conv2d if self.dim == 2 else nn.Conv3d)(inputs, outputs, factor, factor)

    def residual(self, width: int, dropout: float = 0.0, *, short: bool = False) -> "Residual":
        return self.residual_kind(self, width, dropout, short=short)

    def pixel_shuffle(self, inputs: int, outputs: int, factor: int) -> "PixelShuffle":
        return PixelShuffle(self.block_conv(inputs, outputs * factor**self.dim), factor)


class PixelShuffle(nn.Module):
    """A pixel shuffle in 2-D or 3-D: each cell becomes a block of `factor` cells per side."""

    def __init__(self, mix: nn.Conv2d | nn.Conv3d, factor: int) -> None:
        super().__init__()
        self.mix = mix
        self.factor = factor
        # All cells of a block start with the same weights, which avoids checkerboard artefacts.
        copies = factor ** (mix.weight.dim() - 2)
        with torch.no_grad():
            for parameter in mix.parameters():
                blocks = parameter.unflatten(0, (copies, -1))
                blocks[1:] = blocks[0]

    def forward(self, features: Tensor) -> Tensor:
        mixed: Tensor = self.mix(features)
        if self.factor == 1:
            return mixed
        batch, _, *grid = mixed.shape
        dim = len(grid)
        # In the channels-last layout, this takes a single copy of contiguous memory.
        blocks: Tensor = mixed.movedim(1, -1).unflatten(-1, (*[self.factor] * dim, -1))
        order = [axis for d in range(1, dim + 1) for axis in (d, dim + d)]
        fine = [cells * self.factor for cells in grid]
        return blocks.permute(0, *order, -1).reshape(batch, *fine, -1).movedim(-1, 1)


class Residual(nn.Module):
    """A gated residual block of two convolutions. It starts as the identity.

    If it is `short`, the second convolution has the kernel size 1.
    """

    def __init__(self, make: LayerFactory, width: int, dropout: float, *, short: bool) -> None:
        super().__init__()
        self.reach = 1 if short else 2  # The radius of the receptive field, in cells.
        self.first = make.conv(width, width)
        self.gate = make.block_conv(width, width)
        self.second = start_at_zero((make.block_conv if short else make.conv)(width, width))
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.second(self.dropout(self._hidden(features)))
        return features + change

    def _hidden(self, features: Tensor) -> Tensor:
        # Products of unbounded features diverge. Each cell is normed alone, so patches agree.
        cells = features.movedim(1, -1)
        normed = functional.layer_norm(cells, cells.shape[-1:]).movedim(-1, 1)
        # An activation after `first` would die, since Muon's steps push its inputs below zero.
        hidden: Tensor = self.first(normed) * functional.silu(self.gate(normed))
        return hidden


@dataclass(frozen=True)
class Architecture:
    """The design choices of the `fast` networks."""

    residual: type[Residual] = Residual
    large_side: float = 128  # A grid counts as large from this many cells per side.
    deep_generator: bool = True  # On large grids: one more generator block, and short enhancers.
    pointwise_enhancers: bool = True  # Whether an enhancer that adds no resolution has no block.


class Attention(nn.Module):
    """Self-attention, which couples all cells as the pressure does. It starts as the identity."""

    _HEADS = 4

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.merge = start_at_zero(nn.Linear(width, width))

    def forward(self, features: Tensor) -> Tensor:
        cells = features.movedim(1, -1)
        heads = self.project(self.norm(cells.flatten(1, -2))).unflatten(-1, (3, self._HEADS, -1))
        seen = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
        change: Tensor = self.merge(seen.transpose(1, 2).flatten(2))
        return features + change.view_as(cells).movedim(-1, 1)


def random_waves(channels: int, grid: tuple[int, ...], periodic: Periodic = ()) -> Tensor:
    """One smooth plane wave per channel, to initialise a learnt position embedding."""
    axes = torch.meshgrid(*(torch.linspace(-1, 1, cells) for cells in grid), indexing="ij")
    numbers = 2 * torch.randn(len(grid), channels)
    for axis, wraps in enumerate(periodic):
        if wraps:  # A whole number of waves must fit, or they would jump at the seam.
            lowest = torch.pi * (grid[axis] - 1) / grid[axis]
            numbers[axis] = lowest * (numbers[axis] / torch.pi).round()
    phase = torch.stack(axes, -1) @ numbers
    return 0.5 * torch.sin(phase + 2 * torch.pi * torch.rand(channels)).movedim(-1, 0)[None]


def child_blocks(model: nn.Module) -> dict[str, list[nn.Parameter]]:
    """A module's children that have weights; each entry of a list counts as a child."""
    blocks = {"own": list(model.parameters(recurse=False))}
    for name, child in model.named_children():
        if isinstance(child, nn.ModuleList):
            blocks |= {f"{name}.{n}": list(entry.parameters()) for n, entry in enumerate(child)}
        else:
            blocks[name] = list(child.parameters())
    return {name: parameters for name, parameters in blocks.items() if parameters}


def start_at_zero(module: nn.Module) -> nn.Module:
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


def mark_output(module: nn.Module) -> nn.Module:
    """Keep Muon off an output layer, whose steps must follow the size of its gradient."""
    for parameter in module.parameters():
        parameter.is_output = True  # type: ignore[attr-defined]
    return module


def is_output(parameter: Tensor) -> bool:
    return getattr(parameter, "is_output", False)


def crop(field: Tensor, grid: tuple[int, ...]) -> Tensor:
    """The first `grid` cells of the trailing axes."""
    if field.shape[2:] == grid:
        return field
    return field[:, :, *[slice(cells) for cells in grid]]


def channels_last(dim: int) -> torch.memory_format:
    return torch.channels_last if dim == 2 else torch.channels_last_3d
