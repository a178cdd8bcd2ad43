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
    """Whether it has just two values, of which one may be NaN."""
    few = np.sort(values.ravel()[:: max(1, values.size // _PROBES) | 1])
    if np.count_nonzero(few[1:] > few[:-1]) > 1:
        return False
    return np.unique(np.nan_to_num(values)).size == 2


def marked(mask: Array) -> Array:
    """The higher of two values; the cells that a fraction fills by half; or else all above 0."""
    values = np.nan_to_num(mask)
    low, high = values.min(), values.max()
    if is_mask(values):
        return np.asarray(values == high)
    return np.asarray(values > 0.5 if low >= 0 and high <= 1 else values > 0)


def side_with_flow(positive: Array, targets: Mapping[str, Array]) -> int:
    """+1 if the flow is where `positive` is true, -1 if it is on the other side, 0 if unclear.

    Solids are filled with one value, or NaN, or are nearly at rest.
    """
    cells = [np.flatnonzero(positive), np.flatnonzero(~positive)]
    cells = [some[:: -(-some.size // _PROBES) or 1] for some in cells]
    if not cells[0].size or not cells[1].size:
        return 0
    votes, speeds = set(), np.zeros(2)
    for name, field in targets.items():
        sides = [field.ravel()[some] for some in cells]
        flat = [_flat_share(side) for side in sides]
        if flat[1] > 0.8 and flat[0] < 0.4 and _VELOCITY.fullmatch(name.lower()):
            return 1  # The usual case needs no second opinion.
        if abs(flat[0] - flat[1]) > 0.4 and max(flat) > 0.8:
            votes.add(1 if flat[1] > flat[0] else -1)
        if _VELOCITY.fullmatch(name.lower()):  # One repeated value is a filling, and no speed.
            means = [np.abs(np.nan_to_num(side)).mean(dtype=float) for side in sides]
            speeds += np.where(np.array(flat) > 0.8, 0, means)
    by_speed = int(speeds[1] < _STILL * speeds[0]) - int(speeds[0] < _STILL * speeds[1])
    return by_speed or sum(votes)


def fluid_side(name: str, values: Array, targets: Mapping[str, Array]) -> int:
    """The sign of a distance in the fluid, or +1 where a mask marks it; 0 if nothing tells."""
    positive = values > 0
    if values.dtype != bool and (positive.all() or not positive.any()):
        # Solids that are blanked or clipped to 0 leave the fluid's sign as the only one.
        return -1 if (values < 0).any() and not (values < 0).all() else 0
    return side_with_flow(positive, targets) or MASK_NAMES.get(name.lower(), 0)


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
