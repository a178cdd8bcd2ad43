"""Fields on uniform grids: their cells, patches and levels, and the distance to a mask's walls."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Grid = tuple[int, ...]  # The number of cells along (z,) y and x.
Fields = Mapping[str, Array]  # By name.
AXES = ("z", "y", "x")


def axis_names(dim: int) -> tuple[str, ...]:
    return AXES[-dim:]


def cell_positions(origin: Sequence[float], spacing: Sequence[float], grid: Grid) -> list[Array]:
    """The cell centres along each axis. `origin` is the first cell's centre."""
    axes = zip(origin, spacing, grid, strict=True)
    return [first + step * np.arange(cells) for first, step, cells in axes]


def join_patches(patches: Array) -> Array:
    """`(patch_y, patch_x, y, x)` to `(y, x)`, and likewise in 3-D."""
    dim = patches.ndim // 2
    order = [axis for d in range(dim) for axis in (d, dim + d)]
    shape = [patches.shape[d] * patches.shape[dim + d] for d in range(dim)]
    return patches.transpose(order).reshape(shape)


def split_patches(field: Array, per_axis: int) -> Array:
    """The inverse of `join_patches`."""
    shape = [size for cells in field.shape for size in (per_axis, cells // per_axis)]
    order = [*range(0, 2 * field.ndim, 2), *range(1, 2 * field.ndim, 2)]
    return field.reshape(shape).transpose(order)


def halve(field: Array) -> Array:
    """The mean over blocks of two cells per side; an odd last cell is its own block."""
    if any(cells % 2 for cells in field.shape):
        field = np.pad(field, [(0, cells % 2) for cells in field.shape], mode="edge")
    for axis in range(field.ndim):
        lead = (slice(None),) * axis
        field = (field[(*lead, slice(0, None, 2))] + field[(*lead, slice(1, None, 2))]) / 2
    return field


def coarsen(fields: list[Array], sdf: Array) -> tuple[list[Array], Array]:
    """The next coarser level. Values are means over fluid cells, and zero in solids."""
    fluid = (sdf > 0).astype(np.float32)
    coarse_sdf = halve(sdf)
    weight = np.where(coarse_sdf > 0, 1 / np.maximum(halve(fluid), 1e-3), 0).astype(np.float32)
    return [halve(field * fluid) * weight for field in fields], coarse_sdf


def signed_distance(solid: Array, spacing: float | Sequence[float] = 1.0) -> Array:
    """Negative in solids, with the wall midway between a solid and a fluid cell.

    Without any wall, every cell is as far from one as the grid's diagonal is long.
    """
    from scipy.ndimage import distance_transform_edt  # Slow to import, and rarely needed.

    steps = np.broadcast_to(np.asarray(spacing, float), solid.ndim)
    if solid.all() or not solid.any():
        return np.where(solid, -1.0, 1.0) * float(np.linalg.norm(steps * solid.shape))
    half = steps.min() / 2
    outside = distance_transform_edt(~solid, steps)
    inside = distance_transform_edt(solid, steps)
    return np.asarray(np.where(solid, half - inside, outside - half))
