"""From a stored distance or mask, of either sign, to a distance that is positive in the fluid."""

import re
from collections.abc import Mapping

import numpy as np

from hpc_train.data.distance import signed_distance
from hpc_train.data.grids import Array

# By name, the side that is fluid; for a mask, +1 means where it is not zero.
MASK_NAMES = {
    "mask": 0,
    **dict.fromkeys(("solid", "is_solid", "solid_mask", "obstacle", "obstacle_mask"), -1),
    **dict.fromkeys(("fluid", "is_fluid", "fluid_mask"), 1),
}
_VELOCITY = re.compile(r"[uvw]|(u|v|vel|velocity)_?[xyz]")
_PROBES = 256
_STILL = 0.1  # Immersed boundaries leave some speed in solids, but far less than this share.


def is_mask(values: Array) -> bool:
    """Two values, one of them zero or missing; or the fractions of cells that are filled."""
    few = np.sort(values.ravel()[:: max(1, values.size // _PROBES) | 1])
    if np.count_nonzero(few[1:] > few[:-1]) > few.size // 8:
        return False
    kinds = np.unique(np.nan_to_num(values))
    filled = np.mean((values == 0) | (values == 1))
    return bool(kinds.size == 2 or (kinds[0] == 0 and kinds[-1] == 1 and filled > 0.8))


def marked(mask: Array) -> Array:
    values = np.nan_to_num(mask)
    return np.asarray(values > 0.5 if values.min() >= 0 and values.max() <= 1 else values > 0)


def side_with_flow(positive: Array, targets: Mapping[str, Array]) -> int:
    """+1 if the flow is where `positive` is true, -1 if it is on the other side, 0 if unclear.

    Solids are filled with one value, or NaN, or are nearly at rest.
    """
    cells = [np.flatnonzero(positive), np.flatnonzero(~positive)]
    cells = [some[:: -(-some.size // _PROBES) or 1] for some in cells]
    if not cells[0].size or not cells[1].size:
        return 0
    reversed_, speeds = False, np.zeros(2)
    for name, field in targets.items():
        sides = [field.ravel()[some] for some in cells]
        inside, outside = map(_flat_share, sides)
        if abs(inside - outside) > 0.4 and max(inside, outside) > 0.8:
            if outside > inside:  # The usual case needs no second opinion.
                return 1
            reversed_ = True
        if _VELOCITY.fullmatch(name.lower()):
            speeds += [np.abs(side[~np.isnan(side)]).sum(dtype=float) / side.size for side in sides]
    if reversed_:
        return -1
    return int(speeds[1] < _STILL * speeds[0]) - int(speeds[0] < _STILL * speeds[1])


def _flat_share(values: Array) -> float:
    usual = np.sort(values)[values.size // 2]
    return np.count_nonzero((values == usual) | np.isnan(values)) / values.size


def fill_solids(sdf: Array) -> Array:
    """A distance that was blanked inside solids gets values there. Other gaps stay NaN."""
    from scipy.ndimage import binary_dilation

    gaps = np.isnan(sdf)
    steps = np.abs(np.concatenate([np.diff(sdf, axis=axis).ravel() for axis in range(sdf.ndim)]))
    if np.isnan(steps).all():
        return sdf
    rim = sdf[binary_dilation(gaps) & ~gaps]
    if rim.max() > 1.5 * np.nanmax(steps):  # So the gap does not end at a wall.
        return sdf
    depth = signed_distance(gaps, float(np.nanquantile(steps, 0.9)))
    return np.where(gaps, depth, sdf).astype(np.float32)
