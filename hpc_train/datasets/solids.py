"""From a stored distance or mask, of either sign, to a distance that is positive in the fluid."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from hpc_train.geometry.distance import signed_distance
from hpc_train.geometry.grids import Array
from hpc_train.util.quantities import quantities

_MARKS = {"solid": -1, "obstacle": -1, "fluid": 1}
# By name, the side that is fluid; for a mask, +1 means where it is not zero.
MASK_NAMES = {
    "mask": 0,
    **{
        form.format(word): side
        for word, side in _MARKS.items()
        for form in ("{}", "is_{}", "is{}", "{}_mask", "{}mask", "mask_{}")
    },
    "body_mask": -1,
}
_PROBES = 256
_STILL = 0.1  # Immersed boundaries leave some speed in solids, but far less than this share.
_AT_REST = 0.02  # No cell of a fluid that a moving wall drags along is as slow as this share.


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


def side_by_name(name: str, mask: Array) -> int:
    """+1 if the name makes the higher value fluid, or 0. Fortran may store true as -1."""
    values = np.nan_to_num(mask)
    return MASK_NAMES.get(name.lower(), 0) * (-1 if values.min() < 0 and values.max() <= 0 else 1)


def velocity_names(names: Iterable[str]) -> list[str]:
    """Those that name a component of the velocity or the momentum."""
    return list(_velocity_names(tuple(names)))


@lru_cache(maxsize=16)  # Every shot asks.
def _velocity_names(names: tuple[str, ...]) -> tuple[str, ...]:
    moving = (q for q in quantities(names) if q.is_vector and q.name in ("velocity", "momentum"))
    return tuple(names[column] for quantity in moving for column in quantity.columns)


def side_with_flow(positive: Array, fields: Mapping[str, Array]) -> int:
    """+1 if the flow is where `positive` is true, -1 if it is on the other side, 0 if unclear.

    Solids are nearly at rest. Failing that, they are the side that one value or NaN fills wholly:
    a temperature may be level in most of the fluid.
    """
    cells = [np.flatnonzero(positive), np.flatnonzero(~positive)]
    if not cells[0].size or not cells[1].size:
        return 0
    velocity = velocity_names(fields)
    probes = [some[:: -(-some.size // _PROBES)] for some in cells]
    here, there = (_mean_speed([fields[n].ravel()[some] for n in velocity]) for some in probes)
    if by_speed := int(there < _STILL * here) - int(here < _STILL * there):
        return by_speed
    flat = [field.ravel() for field in fields.values()]
    return sum({_is_filled(field[cells[1]]) - _is_filled(field[cells[0]]) for field in flat})


def is_at_rest(side: Array, fields: Mapping[str, Array]) -> bool:
    """Whether the velocity leaves no doubt: it moves elsewhere, and in no cell of `side`."""
    velocity = [fields[name] for name in velocity_names(fields)]
    moving = [part[side] for part in velocity if not _is_filled(part[side])]
    fastest = sum(float(np.abs(np.nan_to_num(part)).max()) for part in moving)
    return fastest < _AT_REST * _mean_speed([part[~side] for part in velocity])


def has_negative_sign_only(distance: Array) -> bool:
    """Solids that are blanked or clipped to 0 leave the fluid's sign as the only one."""
    return bool(not (distance > 0).any() and 0 < np.count_nonzero(distance < 0) < distance.size)


def fluid_side(name: str, values: Array, fields: Mapping[str, Array]) -> int:
    """The sign of a distance in the fluid, or +1 where a mask marks it; 0 if nothing tells."""
    if values.dtype != bool and has_negative_sign_only(values):
        return -1
    return MASK_NAMES.get(name.lower()) or side_with_flow(values > 0, fields)


def _mean_speed(components: Sequence[Array]) -> float:
    """One value in most cells is a filling, and no speed."""
    moving = (part for part in components if _flat_share(part) <= 0.8)
    return sum(float(np.abs(np.nan_to_num(part)).mean(dtype=float)) for part in moving)


def _flat_share(values: Array) -> float:
    usual = np.partition(values, values.size // 2)[values.size // 2]
    return np.count_nonzero((values == usual) | np.isnan(values)) / values.size


def _is_filled(values: Array) -> bool:
    """With one value, or NaN."""
    return not np.fmin.reduce(values) < np.fmax.reduce(values)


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
