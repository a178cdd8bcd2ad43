"""A cheap first guess of a plane, laminar flow round bodies, whose error the network learns.

Forces on points of the wall hold the fluid at rest there, as in the method of regularised
Stokeslets, with the kernel of Oseen's linearised equations. Two more passes add the nonlinear
inertia as a force on a coarse grid. Lengths are in cells of that grid, and the stream's speed is 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hpc_train.models.adaptive.oseen import GridResponse, PointResponse
from hpc_train.models.adaptive.patches import rows
from hpc_train.models.adaptive.solving import solver

_PASSES = 2
_INSET = 0.35  # The points lie this far inside the wall, since each force is smoothed.
_SLIP = 0.1  # Of a point's response to its own force. It keeps the equations well conditioned.
_SPREAD = 0.5  # The width of the Gaussian that carries a point's force to the grid.
_FASTEST = 3.0  # Bounds the inertia where the passes would diverge, as in a narrow gap.


@dataclass(frozen=True)
class GuessSettings:
    """As fitted to the training flows. Axes are in the order y, x."""

    axis: int  # Along which the stream runs.
    sign: int
    viscosity: float
    wraps: bool  # Whether the sides are periodic, which also suits slip walls, or open.
    points: int


class FirstGuess(nn.Module):
    stream: Tensor
    centres: Tensor

    def __init__(self, settings: GuessSettings, grid: tuple[int, int]) -> None:
        super().__init__()
        self._settings, self._grid = settings, grid
        along = [settings.sign * (axis == settings.axis) for axis in range(2)]
        kernel = grid, settings.axis, settings.sign, settings.viscosity, settings.wraps
        self.on_grid, self.between = GridResponse(*kernel), PointResponse(*kernel)
        cells = torch.meshgrid(*(torch.arange(side).float() for side in grid), indexing="ij")
        self.register_buffer("centres", torch.stack(cells, -1).flatten(0, 1), persistent=False)
        self.register_buffer("stream", torch.tensor([along]).float(), persistent=False)

    def forward(
        self,
        distance: Tensor,
        stream: Tensor | None = None,
        correction: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """The velocity less the `stream`, on `(batch, axis, y, x)`.

        `distance` is on `(batch, 1, y, x)`. `stream` is each sample's
        direction, on `(batch, axis)`, where that varies. `correction` gives
        `WallCorrection`'s gains for the cells of the wall points.
        """
        with torch.autocast(distance.device.type, enabled=False):
            stream = (self.stream if stream is None else stream)[:, :, None, None]
            cells, points, weights = self._wall_points(distance[:, 0] + _INSET)
            cancelling = self._cancelling(points, weights)
            by_y, by_x = (self._spreading(points, axis) for axis in range(2))

            def at_wall(field: Tensor) -> Tensor:
                return ((by_y @ field) * by_x).sum(3, keepdim=True)

            def held(slip: Tensor) -> tuple[Tensor, Tensor]:
                forces = cancelling(slip.flatten(1)[:, :, None]).view_as(slip)
                return forces, self.on_grid(by_y.transpose(2, 3) @ (forces * by_x))

            uniform = stream.expand(points.shape[0], -1, points.shape[1], -1)
            forces, flow = held(uniform)
            gains = correction(cells.long()) if correction else None
            for _ in range(_PASSES):
                driven = self.on_grid(self._inertia(flow, stream))
                slip = uniform + at_wall(driven)
                if gains is not None:
                    shear = torch.cat([forces * self.between.own, uniform + at_wall(flow)], 1)
                    slip = slip + (gains * shear[:, None]).sum(2)
                forces, flow = held(slip)
                flow = flow + driven
            return flow.clamp(-_FASTEST, _FASTEST)

    def _wall_points(self, distance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The cells nearest to the wall, their points on it, and weights that fade the last out."""
        slopes = [_slope(distance, axis) for axis in (1, 2)]
        gaps, cells = distance.flatten(1).abs().topk(self._settings.points + 1, largest=False)
        cells, shares = cells[:, :-1], gaps[:, :-1] / gaps[:, -1:].clamp(1e-6, 1.0)
        near = rows(torch.stack([distance, *slopes], -1).flatten(1, 2), cells)
        normals = near[:, :, 1:]
        lengths = (normals * normals).sum(2, keepdim=True).clamp(min=0.25).sqrt()
        centres = self.centres.index_select(0, cells.flatten()).view_as(normals)
        points = centres - near[:, :, :1] * normals / lengths
        return centres, points, (1 - shares * shares).clamp(min=0)

    def _cancelling(self, points: Tensor, weights: Tensor) -> Callable[[Tensor], Tensor]:
        """The function from the velocity at the points to the forces that cancel it."""
        weights = torch.cat([weights, weights], 1)[:, :, None]
        pairs = weights * weights.transpose(1, 2)
        slip = _SLIP * self.between.own * torch.eye(weights.shape[1], device=weights.device)
        solve = solver(torch.addcmul(slip, pairs, self.between(points)))
        return lambda velocity: solve(velocity * weights) * -weights

    def _spreading(self, points: Tensor, axis: int) -> Tensor:
        """Each point's share of the cells along an axis, on `(batch, 1, point, cell)`."""
        gaps = torch.arange(self._grid[axis], device=points.device) - points[:, None, :, axis, None]
        # The bound keeps denormal numbers out, which would slow the products down.
        shares = (gaps * gaps * (-0.5 / _SPREAD**2)).clamp(min=-20).exp()
        return shares / shares.sum(3, keepdim=True)

    def _inertia(self, flow: Tensor, stream: Tensor) -> Tensor:
        """The part of the advection that Oseen's equations leave out, as a force."""
        flow = flow.clamp(-_FASTEST, _FASTEST)
        against = (self.stream[:, :, None, None] - stream) - flow
        return against[:, :1] * _slope(flow, 2) + against[:, 1:] * _slope(flow, 3)


def _slope(field: Tensor, axis: int) -> Tensor:
    """Central differences per cell. The two ends take their neighbours' value."""
    side = field.shape[axis]
    inner = (field.narrow(axis, 2, side - 2) - field.narrow(axis, 0, side - 2)) / 2
    return torch.cat([inner.narrow(axis, 0, 1), inner, inner.narrow(axis, side - 3, 1)], axis)
