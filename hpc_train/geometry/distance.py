"""The signed distance to the walls of a mask."""

from collections.abc import Sequence

import numpy as np

from hpc_train.geometry.grids import Array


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
