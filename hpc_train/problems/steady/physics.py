"""Residuals of steady incompressible flow, by central differences.

Fields are on `(batch, component, *grid)`, with vector components in the order of the grid's axes.
Each derivative drops one cell at every edge, except on a `periodic` axis, where it wraps round.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from hpc_train.geometry.grids import Periodic
from hpc_train.models.wrapping import continued, wrapped

Spacing = Sequence[float]


def inner(field: Tensor, axis: int = 0, shift: int = 0) -> Tensor:
    """Without the edge cells; each cell replaced by its neighbour `shift` along `axis`."""
    for dim in range(2, field.dim()):
        field = field.narrow(dim, 1 + shift if dim == 2 + axis else 1, field.shape[dim] - 2)
    return field


def slope(field: Tensor, axis: int, spacing: Spacing) -> Tensor:
    return (inner(field, axis, 1) - inner(field, axis, -1)) / (2 * spacing[axis])


def gradient(field: Tensor, spacing: Spacing, periodic: Periodic = ()) -> Tensor:
    field = wrapped(field, periodic)
    return torch.cat([slope(field, axis, spacing) for axis in range(len(spacing))], 1)


def divergence(velocity: Tensor, spacing: Spacing, periodic: Periodic = ()) -> Tensor:
    velocity = wrapped(velocity, periodic)
    parts = [slope(part, axis, spacing) for axis, part in enumerate(velocity.split(1, 1))]
    return sum(parts[1:], parts[0])


def momentum_reach(*, has_pressure: bool) -> int:
    """How many cells the stencil of `momentum_parts` reaches."""
    return 1 if has_pressure else 2


def momentum_parts(
    velocity: Tensor, pressure: Tensor | None, spacing: Spacing, periodic: Periodic = ()
) -> tuple[Tensor, Tensor, Tensor]:
    """Convection, pressure gradient and Laplacian: the first two equal viscosity times the third.

    Without a pressure, it gives the curl of each, since the curl of a gradient is 0.
    """
    velocity = wrapped(velocity, periodic, momentum_reach(has_pressure=pressure is not None))
    centre = inner(velocity)
    convection = diffusion = torch.zeros_like(centre)
    for axis, step in enumerate(spacing):
        ahead, behind = inner(velocity, axis, 1), inner(velocity, axis, -1)
        convection = convection + centre[:, axis : axis + 1] * (ahead - behind) / (2 * step)
        diffusion = diffusion + (ahead - 2 * centre + behind) / step**2
    if pressure is not None:
        return convection, gradient(pressure, spacing, periodic), diffusion
    convection = _curl(convection, spacing)
    return convection, torch.zeros_like(convection), _curl(diffusion, spacing)


def _curl(vector: Tensor, spacing: Spacing) -> Tensor:
    parts = vector.split(1, 1)
    pairs = itertools.combinations(range(len(spacing)), 2)
    return torch.cat(
        [slope(parts[a], b, spacing) - slope(parts[b], a, spacing) for a, b in pairs], 1
    )


def clear_of_walls(fluid: Tensor, periodic: Periodic, reach: int = 1) -> Tensor:
    """On the cells of a residual that reaches so many cells: 1 where its whole stencil is fluid."""
    pool = functional.max_pool2d if fluid.dim() == 4 else functional.max_pool3d
    return 1 - pool(1 - wrapped(fluid, periodic, reach), 1 + 2 * reach, 1)


def past_the_seam(field: Tensor, axis: int, periodic: Periodic, cells: int) -> Tensor:
    """If the tensor's `axis` is periodic, with its first `cells` again at its end."""
    return continued(field, axis, 0, cells) if periodic and periodic[axis - 2] else field


def wall_slip(velocity: Tensor, distance: Tensor, periodic: Periodic = ()) -> Tensor:
    """Per sample, the RMS velocity on the walls, extrapolated from the two nearest fluid cells."""
    squares = count = velocity.new_zeros(len(velocity))
    for axis, backwards in itertools.product(range(2, velocity.dim()), (False, True)):
        flow, walls = (past_the_seam(own, axis, periodic, 2) for own in (velocity, distance))
        length = flow.shape[axis] - 2
        starts = (2, 1, 0) if backwards else (0, 1, 2)
        solid, near, far = (walls.narrow(axis, start, length) for start in starts)
        first, second = (flow.narrow(axis, start, length) for start in starts[1:])
        at_wall = (solid <= 0) & (near > 0) & (far > 0)
        reach = torch.where(at_wall, near / (near - solid), 0)
        slip = (first + reach * (first - second)) * at_wall
        squares = squares + slip.square().flatten(1).sum(1)
        count = count + at_wall.flatten(1).sum(1)
    return _root(squares / count.clamp(min=1))


def rms(field: Tensor, where: Tensor) -> Tensor:
    """Per sample, of the vector's length. It is 0 where no cell is selected."""
    squares = (field.square() * where).flatten(1).sum(1)
    return _root(squares / where.flatten(1).sum(1).clamp(min=1))


def _root(values: Tensor) -> Tensor:
    return (values + 1e-30).sqrt()  # Keeps the gradient finite at 0.
