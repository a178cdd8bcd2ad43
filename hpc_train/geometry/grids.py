"""Fields on uniform grids: their cells, patches and levels, and the distance to a mask's walls."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpc_train.util.errors import InputError

Array = NDArray[Any]
Grid = tuple[int, ...]  # The number of cells along (z,) y and x.
Periodic = tuple[bool, ...]  # Whether each of (z,) y and x wraps round. It is empty if none does.
Fields = Mapping[str, Array]  # By name.
AXES = ("z", "y", "x")


def axis_names(dim: int) -> tuple[str, ...]:
    return AXES[-dim:]


def periodic_axes(names: Sequence[str] | None, dim: int) -> Periodic:
    """From the value of the option `periodic`. An axis that the data lack is refused."""
    named, axes = set(names or ()) - {"none"}, axis_names(dim)
    if missing := named - set(axes):
        raise InputError(
            f"periodic names {min(missing)}, and the data have only the axes "
            f"{', '.join(reversed(axes))}. Correct it in the options or in dataset.yaml."
        )
    return tuple(axis in named for axis in axes) if named else ()


def periodic_names(periodic: Periodic) -> list[str]:
    """The inverse of `periodic_axes`, in the order x, y, z. It is empty if no axis wraps."""
    return [name for name, wraps in zip(AXES[::-1], periodic[::-1], strict=False) if wraps]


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


def signed_distance(
    solid: Array, spacing: float | Sequence[float] = 1.0, periodic: Periodic = ()
) -> Array:
    """Negative in solids, with the wall midway between a solid and a fluid cell.

    Without any wall, every cell is as far from one as the grid's diagonal is long.
    """
    from scipy.ndimage import distance_transform_edt  # Slow to import, and rarely needed.

    steps = np.broadcast_to(np.asarray(spacing, float), solid.ndim)
    if solid.all() or not solid.any():
        return np.where(solid, -1.0, 1.0) * float(np.linalg.norm(steps * solid.shape))
    if any(periodic):  # A wall's nearest image is at most half the domain away.
        margins = [cells // 2 * wraps for cells, wraps in zip(solid.shape, periodic, strict=True)]
        tiled = np.pad(solid, [(margin, margin) for margin in margins], mode="wrap")
        own = (slice(m, m + cells) for m, cells in zip(margins, solid.shape, strict=True))
        return signed_distance(tiled, spacing)[tuple(own)].copy()
    half = steps.min() / 2
    outside = distance_transform_edt(~solid, steps)
    inside = distance_transform_edt(solid, steps)
    return np.asarray(np.where(solid, half - inside, outside - half))
