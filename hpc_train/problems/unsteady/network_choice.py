"""The default network for a set of trajectories, and its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpc_train.datasets.trajectories.grids import TrajectoryReader
from hpc_train.problems.rollouts.trajectories import Trajectory

_MEASURED_TRAJECTORIES = 16
_LARGE_STRIDE = 8
# Large blocks suit a change whose typical wave is at least so many blocks long, on a grid of at
# least so many blocks per side, if a block has at most so many values.
_BLOCKS_PER_WAVE, _BLOCKS_PER_SIDE, _BLOCK_VALUES = 1.5, 8, 128


@dataclass(frozen=True)
class NetworkChoice:
    name: str
    spectral_arguments: dict[str, int]  # They also apply if the user names Spectral.
    reason: str


def choose_network(
    reader: TrajectoryReader, training: Sequence[Trajectory], time_stride: int
) -> NetworkChoice:
    layout = reader.layout
    if layout.masked:
        return NetworkChoice("Spectral", {}, "in small blocks, since the flow has walls")
    wavelength = _wavelength(reader, training, time_stride)
    values = len(layout.targets) * _LARGE_STRIDE**layout.dim
    wraps = zip(layout.grid, layout.periodic, strict=False)
    suits_large_blocks = (
        wavelength >= _BLOCKS_PER_WAVE * _LARGE_STRIDE
        and min(layout.grid) >= _BLOCKS_PER_SIDE * _LARGE_STRIDE
        and values <= _BLOCK_VALUES
        and not any(side % _LARGE_STRIDE for side, is_periodic in wraps if is_periodic)
    )
    reason = f"for a flow without walls that changes in waves of about {wavelength:.0f} cells"
    if suits_large_blocks:
        sizes = {"stride": _LARGE_STRIDE, "width": values * 3 // 2, "depth": 6}
        return NetworkChoice("Spectral", sizes, f"in large blocks, {reason}")
    return NetworkChoice("Spectral", {}, f"in small blocks, {reason}")


def _wavelength(reader: TrajectoryReader, training: Sequence[Trajectory], stride: int) -> float:
    """In cells: that of a wave which is as steep as the change of the roughest target."""
    squares, slopes = np.zeros((2, len(reader.layout.targets)))
    axes = tuple(range(1, 1 + reader.layout.dim))
    for own in training[:: math.ceil(len(training) / _MEASURED_TRAJECTORIES)]:
        before, after = reader.frames(own.shot, own.first + (own.frames - stride) // 2, 2, stride)
        change = after.astype(float) - before
        squares += np.square(change).mean(axes)
        slopes += sum(np.square(np.diff(change, axis=axis)).mean(axes) for axis in axes)
    steepest = np.sqrt(slopes / np.where(squares > 0, squares, 1)).max()
    return float(2 * np.pi / max(steepest, 1 / max(reader.layout.grid)))
