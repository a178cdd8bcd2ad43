"""What a run has measured on the inputs of its training trajectories."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.grids import TrajectoryReader
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.trajectories import Trajectory
from hpc_train.problems.unsteady.network_choice import NetworkChoice, choose_network

ENCODING = "unsteady_encoding"  # The entry of a checkpoint.
INPUTS = "inputs"  # In a case: `GridEncoding.centred` of the fields in `layout.given`.
_ROUNDING = 1e-6  # An input that varies by less than this share of its mean is a constant.


@dataclass(frozen=True)
class GridEncoding:
    """Lists are by input, in the order of `layout.given`."""

    layout: Layout
    frame: Frame
    means: list[float]
    deviations: list[float]  # It is 0 for a constant, which the network does not see.
    lows: list[float]
    highs: list[float]
    parameters: list[str]  # The inputs that are one number in every trajectory.
    cell: float  # By how much the SDF grows per cell, if there is one.
    network: NetworkChoice

    def centred(self, given: Array) -> Array:
        """The inputs less their means, so that float32 keeps their variation. The SDF stays."""
        return np.asarray(given - np.reshape(self.centres, (-1, *[1] * self.layout.dim)), "f4")

    @property
    def centres(self) -> list[float]:
        pairs = zip(self.layout.given, self.means, strict=True)
        return [0.0 if name == SDF else mean for name, mean in pairs]


def measure_encoding(
    reader: TrajectoryReader,
    trajectories: Sequence[Trajectory],
    time_stride: int,
    reading: ShotReading,
) -> GridEncoding:
    layout, training = reader.layout, [own.shot for own in trajectories]

    def summary(shot: Shot) -> tuple[Array, float]:
        given, fluid = reader.constants(shot)
        own = given[:, fluid]
        cell = 0.0
        if SDF in layout.given:
            slopes = np.gradient(given[layout.given.index(SDF)])
            cell = float(np.median(np.linalg.norm(slopes, axis=0)[fluid]))
        return np.array([own.mean(1), own.var(1), own.min(1), own.max(1)]), cell

    moments, cells = zip(*reading.gathered("Measuring", training, summary), strict=True)
    means, variances, lows, highs = np.stack(moments, 1)
    deviations = np.sqrt(variances.mean(0) + means.var(0))
    is_uniform = (lows == highs).all(0)
    return GridEncoding(
        layout,
        reading.comm.on_root(lambda: reader.frame_of(training[0])),
        means.mean(0).tolist(),
        (deviations * (deviations > _ROUNDING * np.abs(means.mean(0)))).tolist(),
        lows.min(0).tolist(),
        highs.max(0).tolist(),
        [name for name, own in zip(layout.given, is_uniform, strict=True) if own and name != SDF],
        float(np.median(cells)) or 1.0,
        reading.comm.on_root(lambda: choose_network(reader, trajectories, time_stride)),
    )
