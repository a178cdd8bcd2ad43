"""The velocity that a force causes in a uniform stream, by Oseen's equations in a plane.

Lengths are in cells, the stream's speed is 1, and axes and components are in the order y, x.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpc_train.util.portable import is_portable

# The kernel is computed in a periodic box. It is this many domains long, so that the wake has died
# before it comes round, and this many wide where the sides are open.
_LENGTH, _OPEN_WIDTH = 16, 3
_GRID_BLUR, _POINT_BLUR = 0.3, 0.4  # The widths of a force's Gaussian.
_TABLE_STEPS = 2  # Per cell.


def _kernel(
    grid: tuple[int, int], axis: int, sign: int, viscosity: float, wraps: bool, *, fine: bool
) -> Tensor:
    """On `(velocity, force, y, x)`, by the separation from the force, modulo the box."""
    steps, blur = (_TABLE_STEPS, _POINT_BLUR) if fine else (1, _GRID_BLUR)
    box = [steps * side * (1 if wraps else _OPEN_WIDTH) for side in grid]
    box[axis] = steps * _LENGTH * min(grid[axis], max(grid[1 - axis], grid[axis] // 4))
    by_y = 2 * math.pi * steps * torch.fft.fftfreq(box[0])[:, None]
    by_x = 2 * math.pi * steps * torch.fft.rfftfreq(box[1])[None]
    squares = by_y**2 + by_x**2
    squares[0, 0] = 1
    response = torch.exp(-squares * blur**2 / 2) * steps**2 / squares
    response = response / (1j * sign * (by_y, by_x)[axis] + viscosity * squares)
    rows, columns = (
        torch.arange(-steps * side, steps * side + 1) % period
        for side, period in zip(grid, box, strict=True)
    )

    def entry(projection: Tensor) -> Tensor:
        """The `projection` takes out the part of the force that the pressure balances."""
        whole: Tensor = torch.fft.irfft2(response * projection, box)
        upstream = whole.select(axis, -sign * (box[axis] // 4)).mean()  # There nothing is felt.
        return whole[:, columns][rows] - upstream

    across = entry(-by_y * by_x)
    return torch.stack([entry(by_x**2), across, across, entry(by_y**2)]).view(2, 2, *across.shape)


class PointResponse(nn.Module):
    """Between any two points, interpolated in a table."""

    table: Tensor
    scale: Tensor

    def __init__(
        self, grid: tuple[int, int], axis: int, sign: int, viscosity: float, wraps: bool
    ) -> None:
        super().__init__()
        values = _kernel(grid, axis, sign, viscosity, wraps, fine=True).flatten(0, 1)
        middle = [_TABLE_STEPS * side for side in grid]
        self.own = float(values[3 * axis, middle[0], middle[1]])  # At the force, along the stream.
        self.register_buffer("table", values[None, [0, 1, 3]].contiguous(), persistent=False)
        self.register_buffer("scale", 1 / torch.tensor(grid), persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        """From `(batch, point, axis)` to a matrix for each sample, by component and then point."""
        count = points.shape[1]
        by_y, by_x = (points * self.scale).unbind(2)
        apart = torch.stack([own[:, :, None] - own[:, None] for own in (by_x, by_y)], 3)
        found = functional.grid_sample(self.table, apart.view(1, -1, count, 2), align_corners=True)
        along_y, across, along_x = found.view(3, -1, count, count).unbind(0)
        return torch.cat([torch.cat([along_y, across], 2), torch.cat([across, along_x], 2)], 1)


class GridResponse(nn.Module):
    """Of forces on the whole grid. For other runtimes, its Fourier transforms are matrices."""

    modes: Tensor
    into_x: Tensor
    into_y: Tensor
    spectrum: Tensor
    from_x: Tensor

    def __init__(
        self, grid: tuple[int, int], axis: int, sign: int, viscosity: float, wraps: bool
    ) -> None:
        super().__init__()
        kernel = _kernel(grid, axis, sign, viscosity, wraps, fine=False)
        # Twice the side holds all separations, and a periodic side needs only itself.
        box = [side if wraps and n != axis else 2 * side for n, side in enumerate(grid)]
        kernel = kernel[:, :, :-1, :-1].roll(grid, (2, 3))[:, :, : box[0], : box[1]]
        modes, self._box = torch.fft.rfft2(kernel), box
        self.register_buffer("modes", torch.view_as_real(modes).clone(), persistent=False)
        modes = modes / math.prod(box)
        modes[..., 1 : (box[1] + 1) // 2] *= 2  # These stand for their conjugates too.
        # On (velocity, its real or imaginary part, force and its part, mode).
        parts = [
            torch.stack(own, 2) for own in ((modes.real, -modes.imag), (modes.imag, modes.real))
        ]
        spectrum = torch.stack(parts, 1).reshape(2, 2, 4, -1).flatten(0, 1)
        cos_y, sin_y = _waves(box[0], box[0], grid[0])
        cos_x, sin_x = _waves(box[1], modes.shape[-1], grid[1])
        into_y = torch.cat(
            [torch.stack(own, 2).flatten(1) for own in ((cos_y, sin_y), (-sin_y, cos_y))]
        )
        into_x = torch.cat([cos_x, -sin_x])
        buffers = {"into_x": into_x.T, "into_y": into_y, "spectrum": spectrum, "from_x": into_x}
        for name, values in buffers.items():
            self.register_buffer(name, values.contiguous(), persistent=False)

    def forward(self, forces: Tensor) -> Tensor:
        if not is_portable():
            by_y, by_x = torch.fft.rfft2(forces, self._box)[:, None].unbind(2)
            kernel = torch.view_as_complex(self.modes)
            found: Tensor = torch.fft.irfft2(kernel[:, 0] * by_y + kernel[:, 1] * by_x, self._box)
            return found[:, :, : forces.shape[2], : forces.shape[3]]
        side, count = forces.shape[2], len(self.from_x) // 2
        modes = self.into_y @ (forces @ self.into_x).view(-1, 2, 2 * side, count)
        modes = (modes.view(-1, 1, *self.spectrum.shape[1:]) * self.spectrum).sum(2)
        by_row = self.into_y.T @ modes.view(-1, 2, len(self.into_y), count)
        return by_row.view(-1, 2, side, 2 * count) @ self.from_x


def _waves(period: int, modes: int, cells: int) -> tuple[Tensor, Tensor]:
    """The cosines and sines, on `(mode, cell)`."""
    angles = (torch.arange(modes)[:, None] * torch.arange(cells) % period) * (2 * math.pi / period)
    return angles.cos(), angles.sin()
