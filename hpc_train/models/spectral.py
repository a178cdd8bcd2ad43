"""Spectral, a neural operator that couples all cells by filters in Fourier space.

Each channel's filter is a product of one filter per axis. On a coarse grid of features, such a
filter is quicker as a small matrix than as an FFT, suits axes that do not wrap, and exports.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpc_train.models.blocks import crop, mark_output, start_at_zero
from hpc_train.models.network import Network, NetworkSpec, parameters_of
from hpc_train.models.wrapping import continued
from hpc_train.util.errors import InputError

_NEAR_CELLS = 2  # On each side.
# A filter's weights count so many times, so that they learn as fast as the matrices do.
_WAVE_GAIN, _NEAR_GAIN = 8.0, 3.0
_WAVE_SPREAD, _NEAR_SPREAD = 0.2, 0.3  # Of a new filter's weights.
_MOST_STRIDE = 32
_WIDTHS = (48, 128)  # The least and the most, by default.


class Spectral(Network):
    """Blocks of `stride` cells per side become features, and the head turns those back into blocks.

    Features are on `(channel, first axis, sample, other axes)`. Each layer is then one matrix
    product, without a copy.
    """

    waves: Tensor

    def __init__(
        self,
        spec: NetworkSpec,
        *,
        width: int | None = None,
        depth: int = 4,
        stride: int | None = None,
        modes: int = 16,
    ) -> None:
        super().__init__()
        for name, value in {
            "width": width,
            "depth": depth,
            "stride": stride,
            "modes": modes,
        }.items():
            if value is not None and (type(value) is not int or value < 1):
                raise InputError(f"model_args: {name} must be a whole number, 1 or more.")
        if (stride or 1) > _MOST_STRIDE:
            raise InputError(f"model_args: stride must be at most {_MOST_STRIDE}.")
        dim = len(spec.grid)
        stride = stride or (4 if dim == 2 and min(spec.grid) >= 32 else 2)
        block = stride**dim
        width = width or min(max(_WIDTHS[0], 2 * spec.outputs * block), _WIDTHS[1])
        self.levels, self._spec, self._stride = [spec.levels - 1], spec, stride
        self._periodic = spec.periodic or (False,) * dim
        self._sides = [math.ceil(side / stride) for side in spec.grid]
        # An axis that does not wrap counts as half of a period, so that its ends do not meet.
        axes = zip(spec.grid, self._periodic, strict=True)
        periods = [side / stride * (1 if wraps else 2) for side, wraps in axes]
        self.register_buffer("waves", _position_waves(self._sides, periods), persistent=False)
        self.stem = nn.Linear(spec.inputs * block, width, bias=False)
        self.position = nn.Linear(len(self.waves), width)
        self.trunk = nn.ModuleList(
            _Block(width, self._sides, periods, modes, spec.dropout) for _ in range(depth)
        )
        self.features = nn.Identity()  # `embed` reads its output.
        self.head = nn.Linear(width, spec.outputs * block)
        mark_output(start_at_zero(self.head))

    def by_level(self, inputs: Tensor) -> Iterator[Tensor]:
        first, *others = self._sides
        dim, stride = len(self._sides), self._stride
        # From (sample, field, y, row, x, column) to (field, row, column, y, sample, x).
        order = [1, *range(3, 2 * dim + 2, 2), 2, 0, *range(4, 2 * dim + 2, 2)]
        split = [n for side in self._sides for n in (side, stride)]
        blocks = self._padded(inputs).reshape(-1, self._spec.inputs, *split).permute(order)
        features = self.stem.weight @ blocks.reshape(self.stem.in_features, -1)
        position = _mixed(self.position, self.waves).view(-1, first, 1, *others)
        features = (features.view(len(features), first, -1, *others) + position).flatten(1)
        for layer in self.trunk:
            features = layer(features)
        self.features(features.view(len(features), first, -1, *others).movedim(2, 0))
        blocks = _mixed(self.head, features).view(
            self._spec.outputs, *[stride] * dim, first, -1, *others
        )
        blocks = blocks.permute([order.index(axis) for axis in range(len(order))])
        whole = blocks.reshape(-1, self._spec.outputs, *(stride * side for side in self._sides))
        yield crop(whole, self._spec.grid).float()

    @contextmanager
    def keeping_filters(self) -> Iterator[None]:
        """The filters' matrices are built only once, so the weights must not change meanwhile."""
        blocks = [block for block in self.trunk if isinstance(block, _Block)]
        try:
            for block in blocks:
                block.kept = [own() for own in block.filters]
            yield
        finally:
            for block in blocks:
                block.kept = None

    def _padded(self, inputs: Tensor) -> Tensor:
        for axis, (side, wraps) in enumerate(zip(self._spec.grid, self._periodic, strict=True), 2):
            if (extra := -side % self._stride) and wraps:
                inputs = continued(inputs, axis, 0, extra)
            elif extra:
                inputs = torch.cat([inputs, *[inputs.narrow(axis, side - 1, 1)] * extra], axis)
        return inputs

    def blocks(self) -> dict[str, list[nn.Parameter]]:
        half = len(self.trunk) // 2
        # The head trains with the encoder too, since it starts at zero and would block gradients.
        return {
            "encoder": parameters_of(self.stem, self.position, *self.trunk[:half], self.head),
            "decoder": parameters_of(*self.trunk[half:], self.head),
        }

    def compilable(self) -> list[nn.Module]:
        return list(self.trunk)

    def bottleneck(self) -> nn.Module:
        return self.features

    def layers(self) -> dict[str, nn.Module]:
        return {"features": self.features}


class _Block(nn.Module):
    """The filters, and then a gated layer on each cell. It starts as the identity."""

    def __init__(
        self, width: int, sides: Sequence[int], periods: Sequence[float], modes: int, dropout: float
    ) -> None:
        super().__init__()
        self._sides = sides
        self.kept: list[Tensor] | None = None  # The filters' matrices.
        self.filters = nn.ModuleList(
            _Filter(width, side, period, modes) for side, period in zip(sides, periods, strict=True)
        )
        self.gate, self.value = nn.Linear(width, width), nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()
        self.out = nn.Linear(width, width, bias=False)
        start_at_zero(self.out)

    def forward(self, features: Tensor) -> Tensor:
        """On `(channel, cell)`."""
        width, sides = len(features), self._sides
        first, *middle, last = self.kept or (own() for own in self.filters)
        filtered = torch.bmm(features.view(width, -1, sides[-1]), last)
        for matrices in middle:
            filtered = matrices[:, None] @ filtered.view(width, -1, *sides[1:])
        filtered = torch.bmm(first, filtered.view(width, sides[0], -1)).view(width, -1)
        hidden = functional.silu(_mixed(self.gate, filtered)) * _mixed(self.value, filtered)
        return torch.addmm(features, self.out.weight, self.dropout(hidden))


class _Filter(nn.Module):
    """Along one axis, each channel has a complex gain for each of the lowest `modes` waves, and a
    weight for each near cell. Those weights filter the shorter waves."""

    kernels: Tensor
    identity: Tensor

    def __init__(self, width: int, side: int, period: float, modes: int) -> None:
        super().__init__()
        self._width, self._side = width, side
        offsets = torch.arange(1.0 - side, side)  # From one cell to another.
        numbers = torch.arange(min(round(modes * period / side), int(period / 2)) + 1.0)[:, None]
        phases = 2 * math.pi / period * numbers * offsets
        # The constant and the shortest wave have no opposite wave that would double them.
        sizes = torch.where(2 * numbers % period == 0, 1, 2) / period
        waves = torch.cat([sizes * phases.cos(), (sizes * phases.sin())[1:]])
        shifts = offsets - torch.arange(-_NEAR_CELLS, _NEAR_CELLS + 1)[:, None]
        near = (1 - ((shifts + period / 2) % period - period / 2).abs()).clamp(min=0)
        kernels = torch.cat([_WAVE_GAIN * waves, _NEAR_GAIN * near])
        self.register_buffer("kernels", kernels, persistent=False)
        self.register_buffer("identity", (offsets == 0).float(), persistent=False)
        spreads = [_WAVE_SPREAD / _WAVE_GAIN] * len(waves) + [_NEAR_SPREAD / _NEAR_GAIN] * len(near)
        # It is flat, since Muon would treat a matrix as a map between channels.
        self.gains = nn.Parameter(
            (torch.randn(width, len(kernels)) * torch.tensor(spreads)).flatten()
        )

    def forward(self) -> Tensor:
        """Each channel's filter as a matrix, whose entries depend on the offset alone."""
        kernel = torch.addmm(self.identity, self.gains.view(self._width, -1), self.kernels)
        return kernel.unfold(1, self._side, 1).flip(1).contiguous()


def _mixed(layer: nn.Linear, features: Tensor) -> Tensor:
    """A linear layer on the leading axis."""
    return torch.addmm(layer.bias[:, None], layer.weight, features)


def _position_waves(sides: Sequence[int], periods: Sequence[float]) -> Tensor:
    """On `(wave, cell)`: each axis's longest sine and cosine, which tell where a cell is."""
    phases = [2 * math.pi * torch.arange(n) / own for n, own in zip(sides, periods, strict=True)]
    cells = torch.stack(torch.meshgrid(*phases, indexing="ij")).flatten(1)
    return torch.cat([cells.sin(), cells.cos()])
