"""UNet, which runs on the whole finest grid, and Patched_UNet, which runs on separate patches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from torch import Tensor, nn

from hpc_train.models.amr_net import GlobalGenerator, trunk_stride
from hpc_train.models.blocks import crop, mark_output, start_at_zero
from hpc_train.models.network import Network, NetworkSpec, parameters_of, pooled
from hpc_train.models.padding import padded
from hpc_train.models.published import PublishedUNet

_STEM_STRIDE = 4


class CompactUNet(nn.Module):
    """A strided stem and a pixel-shuffle head keep nearly all arithmetic on a coarse grid."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        stride = trunk_stride(spec.grid, max(1, min(_STEM_STRIDE, min(spec.grid) // 8)))
        self._grid = spec.padded_grid(stride)
        self.trunk = GlobalGenerator(spec, stride)
        self.head = spec.make.pixel_shuffle(self.trunk.width, spec.outputs, stride)
        mark_output(start_at_zero(self.head))

    def forward(self, inputs: Tensor) -> Tensor:
        return self._grid.crop(self.head(self.trunk(self._grid.pad(inputs))))

    @property
    def bottom(self) -> nn.Module:
        return self.trunk.bottom

    def decoder(self) -> list[nn.Module]:
        return [self.trunk.up, self.trunk.decode, self.head]


class UNet(Network):
    def __init__(self, spec: NetworkSpec, *, published: bool) -> None:
        super().__init__()
        self.levels, self.bounded = [spec.levels - 1], published
        self.net = PublishedUNet(spec, width=8, depth=8) if published else CompactUNet(spec)

    def by_level(self, inputs: Tensor) -> Iterator[Tensor]:
        yield self.net(padded(inputs, inputs.shape[2:])).float().contiguous()

    def blocks(self) -> dict[str, list[nn.Parameter]]:
        decoder = parameters_of(*self.net.decoder())
        # The head trains with the encoder too, since it starts at zero and would block gradients.
        decoder_only = set(decoder) - set(self.net.head.parameters())
        encoder = [p for p in self.parameters() if p not in decoder_only]
        return {"encoder": encoder, "decoder": decoder}

    def bottleneck(self) -> nn.Module:
        return self.net.bottom


class PatchedUNet(Network):
    """One U-Net per level. No patch sees its neighbours or its parent, so seams show.

    Only level 0 wraps on a periodic axis, since its one patch is its own neighbour.
    """

    def __init__(self, spec: NetworkSpec, *, published: bool) -> None:
        super().__init__()
        self._spec, self.levels, self.bounded = spec, range(spec.levels), published
        patch = replace(spec, grid=tuple(max(2, side) for side in spec.level_grid(0)))
        self._grid = tuple(side * spec.cell(0) for side in patch.grid)
        patches = [patch, *[replace(patch, periodic=())] * (spec.levels - 1)]
        self.nets = nn.ModuleList(
            PublishedUNet(own, width=64, depth=6) if published else CompactUNet(own)
            for own in patches
        )

    def by_level(self, inputs: Tensor) -> Iterator[Tensor]:
        spec, inputs = self._spec, padded(inputs, self._grid)
        for level, net in enumerate(self.nets):
            patches = _as_patches(pooled(inputs, spec.cell(level)), 2**level)
            prediction = net(padded(patches, patches.shape[2:])).float()
            yield crop(_joined(prediction, 2**level), spec.level_grid(level))

    def blocks(self) -> dict[str, list[nn.Parameter]]:
        return {f"level{level}": parameters_of(net) for level, net in enumerate(self.nets)}

    def compilable(self) -> list[nn.Module]:
        return list(self.nets)

    def bottleneck(self) -> nn.Module:
        return cast(nn.Module, self.nets[0].bottom)  # Level 0's one patch is the whole domain.


def _as_patches(fields: Tensor, count: int) -> Tensor:
    """Cut the fields into `count` patches per side, and stack those along the batch axis."""
    batch, channels, *grid = fields.shape
    split = fields.reshape(batch, channels, *(n for side in grid for n in (count, side // count)))
    which, within = range(2, split.dim(), 2), range(3, split.dim(), 2)
    return split.permute(0, *which, 1, *within).flatten(0, len(grid))


def _joined(patches: Tensor, count: int) -> Tensor:
    _, channels, *patch = patches.shape
    dim = len(patch)
    split = patches.reshape(-1, *[count] * dim, channels, *patch)
    order = [axis for d in range(1, dim + 1) for axis in (d, dim + 1 + d)]
    return split.permute(0, dim + 1, *order).reshape(-1, channels, *(count * n for n in patch))
