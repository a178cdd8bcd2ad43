"""Telling whether a file's fields have two or three space dimensions."""

import math

import numpy as np

from hpc_train.datasets.axes import SAMPLE
from hpc_train.datasets.files import Variable
from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import MAX_CELLS, MIN_SIDE, ShotFile
from hpc_train.geometry.grids import Array

_ROUGH = 3.0  # Slices are separate samples if they differ this many times more than cells do.
_ALIKE = 0.8  # Two mean differences count as equal above this ratio.


def space_dimension(file: ShotFile, target: Variable, *, patched: bool) -> tuple[int | None, bool]:
    """The dimension, or None if the file cannot tell; and whether it was guessed from values."""
    roles = file.axes.long_axes(target)
    space = {axis: role for axis, role in roles.items() if role != SAMPLE}
    if patched:
        stored = len(target.shape) - (len(space) < len(roles))
        return (3 if stored >= 6 and len(space) >= 3 else 2), False
    if len(space) != 3:
        return (2 if len(space) < 3 else 3), False
    named = {role for role in space.values() if role}
    # A z after an unnamed first axis proves nothing: it may be many 2-D samples on (z, x).
    if len(space) < len(roles) or ("z" in named and next(iter(space.values()))):
        return 3, False
    axis = next((axis for axis, role in space.items() if role is None), next(iter(space)))
    length = target.shape[axis]
    depth = file.find("z")
    if depth and math.prod(depth.shape) in (length, math.prod(target.shape)):
        return 3, False
    if length < MIN_SIDE or math.prod(target.shape) > MAX_CELLS:  # It cannot be a 3-D grid.
        return 2, False
    return _dimension_by_values(file, target, axis, named=bool(named)), True


def _dimension_by_values(file: ShotFile, target: Variable, axis: int, *, named: bool) -> int | None:
    if file.find("w"):
        return 3
    if axis and not any(target.axis_names()) and named:  # z would come before y and x.
        return None
    walls = file.walls(None)
    if walls and walls.shape != target.shape:  # One geometry for all samples.
        return 2
    if (sdf := file.find(SDF)) and (found := _dimension_by_distance(_slices(sdf, axis))):
        return found
    slices = _slices(target, axis)
    between = _mean_abs(slices[1::2] - slices[::2])
    within = max(_mean_abs(np.diff(slices, axis=side)) for side in (1, 2))
    if between > _ROUGH * within:
        return 2
    is_cube = len(set(target.shape) - {1}) == 1
    return 2 if not is_cube and between > _ALIKE * within and _are_samples(target, axis) else None


def _are_samples(variable: Variable, axis: int) -> bool:
    """Slices through a 3-D field differ the more, the further apart they are. Samples do not."""
    runs = _slices(variable, axis, 4).reshape(4, 4, -1)
    changes = [_mean_abs(runs[:, apart:] - runs[:, :-apart]) for apart in (1, 2, 3)]
    return min(changes) > _ALIKE * max(changes)


def _dimension_by_distance(slices: Array) -> int | None:
    """A 2-D SDF has a slope of 1 nearly everywhere. A slice through a 3-D SDF does not."""
    steps = [np.abs(np.diff(slices, axis=side)) for side in (1, 2)]
    change = np.abs(slices[1::2] - slices[::2])
    if not np.isfinite(slices).all() or not change.any() or not all(s.any() for s in steps):
        return None
    if change.max() > _ROUGH * max(step.max() for step in steps):
        return 2
    slope = np.hypot(*(np.gradient(slices, axis=i + 1) / s.max() for i, s in enumerate(steps)))
    return 2 if np.quantile(slope, 0.2) > 0.9 else 3


def _slices(variable: Variable, axis: int, run: int = 2) -> Array:
    """Four evenly spaced groups of `run` neighbouring slices along `axis`, stacked."""
    variable.check_real()
    starts = np.linspace(0, variable.shape[axis] - run, 4).astype(int)
    positions = [int(start) + step for start in starts for step in range(run)]
    return np.stack([variable.values((axis, at), np.float64).squeeze() for at in positions])


def _mean_abs(values: Array) -> float:
    return float(np.abs(np.nan_to_num(values)).mean(dtype=float))
