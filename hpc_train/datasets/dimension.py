"""Whether a file's fields are 2-D or 3-D, which three unnamed axes leave open."""

import math

import numpy as np

from hpc_train.datasets.axes import SAMPLE
from hpc_train.datasets.files import Fault, Variable
from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import MAX_CELLS, MIN_SIDE, ShotFile
from hpc_train.geometry.grids import Array

_ROUGH = 3.0  # Neighbours in space differ by less than this many times the steps within a slice.
_ALIKE = 0.8  # Two mean differences count as equal above this ratio.


def dimension_of(file: ShotFile, target: Variable, *, patched: bool) -> tuple[int | None, bool]:
    """The dimension, or None if the file cannot tell; and whether it was judged from values."""
    roles = file.axes.long_axes(target)
    space = {axis: role for axis, role in roles.items() if role != SAMPLE}
    if patched:
        stored = len(target.shape) - (len(space) < len(roles))
        return (3 if stored >= 6 and len(space) >= 3 else 2), False
    if len(space) != 3:
        return (2 if len(space) < 3 else 3), False
    named = {role for role in space.values() if role}
    # A z behind an unnamed leading axis may be that of many slices on (z, x).
    if len(space) < len(roles) or ("z" in named and next(iter(space.values()))):
        return 3, False
    axis = next((axis for axis, role in space.items() if role is None), next(iter(space)))
    length = target.shape[axis]
    depth = file.find("z")
    if depth and math.prod(depth.shape) in (length, math.prod(target.shape)):
        return 3, False
    if length < MIN_SIDE or math.prod(target.shape) > MAX_CELLS:  # No grid can be so.
        return 2, False
    return _judge(file, target, axis, named=bool(named)), True


def _judge(file: ShotFile, target: Variable, axis: int, *, named: bool) -> int | None:
    if file.find("w"):
        return 3
    if axis and not any(target.axis_names()) and named:  # z would come before y and x.
        return None
    walls = file.walls(None, or_mask=True)
    if walls and walls.shape != target.shape:  # One geometry for all samples.
        return 2
    if walls and walls is file.find(SDF) and (found := _by_distance(_slices(walls, axis))):
        return found
    slices = _slices(target, axis)
    between = _mean_size(slices[1::2] - slices[::2])
    within = max(_mean_size(np.diff(slices, axis=side)) for side in (1, 2))
    if between > _ROUGH * within:
        return 2
    is_cube = len(set(target.shape) - {1}) == 1
    return 2 if not is_cube and between > _ALIKE * within and _unrelated(target, axis) else None


def _unrelated(variable: Variable, axis: int) -> bool:
    """Slices through a 3-D field differ the more, the further apart they are. Samples do not."""
    runs = _slices(variable, axis, 4).reshape(4, 4, -1)
    changes = [_mean_size(runs[:, apart:] - runs[:, :-apart]) for apart in (1, 2, 3)]
    return min(changes) > _ALIKE * max(changes)


def _by_distance(slices: Array) -> int | None:
    """In 2-D a distance has a slope of 1 nearly everywhere; in a slice through 3-D it has not."""
    steps = [np.abs(np.diff(slices, axis=side)) for side in (1, 2)]
    change = np.abs(slices[1::2] - slices[::2])
    if not np.isfinite(slices).all() or not change.any() or not all(s.any() for s in steps):
        return None
    if change.max() > _ROUGH * max(step.max() for step in steps):
        return 2
    slope = np.hypot(*(np.gradient(slices, axis=i + 1) / s.max() for i, s in enumerate(steps)))
    return 2 if np.quantile(slope, 0.2) > 0.9 else 3


def _slices(variable: Variable, axis: int, run: int = 2) -> Array:
    """Four runs of neighbouring slices."""
    if variable.dtype.kind not in "fiub":
        raise Fault(f"{variable.name} does not hold real numbers")
    starts = np.linspace(0, variable.shape[axis] - run, 4).astype(int)
    positions = [int(start) + step for start in starts for step in range(run)]
    return np.stack([variable.values((axis, at), np.float64).squeeze() for at in positions])


def _mean_size(values: Array) -> float:
    return float(np.abs(np.nan_to_num(values)).mean(dtype=float))
