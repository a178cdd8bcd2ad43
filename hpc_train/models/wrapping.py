"""Continuing fields past the ends of their periodic axes, and the layers that need it."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpc_train.geometry.grids import Periodic
from hpc_train.models.options import PaddingMode


def continued(field: Tensor, axis: int, before: int, after: int) -> Tensor:
    """With that many more cells at the two ends of `axis`, taken from the opposite end."""
    cells = field.shape[axis]
    if not (before or after):
        return field
    if before + after > cells:
        return field.index_select(
            axis, torch.arange(-before, cells + after, device=field.device) % cells
        )
    # This keeps channels last. With slices or torch's circular padding, the backward pass would
    # fill a whole field for each piece, which doubles the time of a small convolution.
    sizes = [size for size in (after, cells - before - after, before) if size]
    parts = list(field.split(sizes, axis))
    return torch.cat([*parts[-1:] * bool(before), *parts, *parts[:1] * bool(after)], axis)


def wrapped(field: Tensor, periodic: Periodic, cells: int = 1) -> Tensor:
    """With `cells` more at both ends of each periodic axis. The grid's axes are the last ones."""
    for axis, wraps in enumerate(periodic, -len(periodic)):
        if wraps:
            field = continued(field, field.dim() + axis, cells, cells)
    return field


def enlarged(field: Tensor, grid: Sequence[int], periodic: Periodic) -> Tensor:
    """Interpolate linearly to `grid`. A periodic axis stays, or doubles and is cut to its side."""
    smooth = "bilinear" if field.dim() == 4 else "trilinear"
    doubled = [
        axis
        for axis, wraps in enumerate(periodic, 2)
        if wraps and grid[axis - 2] > field.shape[axis]
    ]
    sides = list(grid)
    for axis in doubled:
        field = continued(field, axis, 1, 1)
        sides[axis - 2] = 2 * field.shape[axis]
    field = functional.interpolate(field, sides, mode=smooth)
    for axis in doubled:
        field = field.narrow(axis, 2, grid[axis - 2])
    return field


class _WrappingConv(nn.Module):
    """A convolution that wraps on the periodic axes, and pads the others by `padding_mode`."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int,
        mode: PaddingMode,
        periodic: Periodic,
    ) -> None:
        margins = [0 if wraps else size // 2 for wraps in periodic]
        mode = mode if any(margins) else "zeros"  # Any other mode copies the field.
        super().__init__(inputs, outputs, size, stride, tuple(margins), padding_mode=mode)
        self._periodic, self._reach = periodic, size // 2

    def forward(self, features: Tensor) -> Tensor:
        return cast(Tensor, super().forward(wrapped(features, self._periodic, self._reach)))


class WrappingConv2d(_WrappingConv, nn.Conv2d):
    pass


class WrappingConv3d(_WrappingConv, nn.Conv3d):
    pass
