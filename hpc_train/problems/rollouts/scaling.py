"""How a run scales its states, measured on a sample of the training frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.space import Space
from hpc_train.problems.rollouts.trajectories import Pace, Trajectory
from hpc_train.util.errors import InputError

SCALING = "rollout_scaling"  # The entry of a checkpoint.
_MEASURED_STEPS = 256
_ROUNDING = 1e-12  # A spread below this share of the mean comes from rounding alone.
_LEAST_CHANGE = 1e-3  # Of a quantity's spread. A smaller change would magnify rounding errors.


@dataclass(frozen=True)
class StateScaling:
    """A target is its offset plus its scale times the state's channel. Lists are by channel."""

    offsets: list[float]
    scales: list[float]  # A vector's components share one.
    changes: list[float]  # The RMS change of the scaled state in one step.
    typical: list[float]  # By quantity: its usual size in a frame, in scaled units.
    peaks: list[float]  # The largest scaled magnitude in all training frames.

    def scaled(self, frames: Array, live: Array) -> Array:
        """From physical units, on `(..., channel, *places)`. It is 0 where they are not live."""
        offsets, scales = self._columns(live, frames.dtype)
        return np.asarray((frames - offsets) / scales * live, np.float32)

    def restored(self, states: Array, live: Array) -> Array:
        """In physical units, as float64."""
        offsets, scales = self._columns(live, np.dtype(float))
        return np.where(live, states * scales + offsets, 0.0)

    def needs_double(self) -> list[bool]:
        """Whether float32 would lose a target's variation, as that of an absolute pressure."""
        return [
            abs(own) > 100 * scale for own, scale in zip(self.offsets, self.scales, strict=True)
        ]

    def _columns(self, live: Array, kind: np.dtype) -> Array:
        return np.array([self.offsets, self.scales], kind).reshape(2, -1, *[1] * (live.ndim - 1))


def measure_scaling(
    space: Space, training: Sequence[Trajectory], reading: ShotReading
) -> StateScaling:
    """From steps that are spread evenly over the trajectories. `peaks` is left empty."""
    stride = Pace.of(space.options).stride
    ends = np.cumsum([own.frames - stride for own in training])
    # The golden ratio's multiples fall in step with no length of trajectory and no period.
    shares = np.arange(min(_MEASURED_STEPS, ends[-1])) * (5**0.5 - 1) / 2 % 1
    places = np.sort(shares * ends[-1]).astype(int).tolist()

    def moments(place: int) -> Array:
        number = int(np.searchsorted(ends, place, "right"))
        own = training[number]
        first = own.first + own.frames - stride - int(ends[number] - place)
        pair = space.frames(own.shot, first, 2, stride).astype(float)
        live = np.broadcast_to(space.live(own.shot), pair.shape[1:])
        values = [pair[:, channel][:, where] for channel, where in enumerate(live)]
        return np.array([(a.mean(), a.var(), np.square(b - a).mean()) for a, b in values]).T

    means, variances, changes = np.stack(reading.gathered("Measuring", places, moments), 1)
    offsets, spreads = means.mean(0), variances.mean(0) + means.var(0)
    scales, steps, typical = np.ones(len(offsets)), np.ones(len(offsets)), []
    for quantity in space.quantities:
        own = list(quantity.columns)
        scales[own] = scale = float(np.sqrt(spreads[own].mean()))
        if scale <= _ROUNDING * np.abs(offsets[own]).max():
            others = [name for n, name in enumerate(space.targets) if n not in own]
            raise InputError(
                f"{quantity.name} has one value in all the training frames, so its error has no "
                f"scale. Name what evolves, as in --targets {','.join(others) or 'u,v'}."
            )
        steps[own] = max(np.sqrt(changes[:, own].mean()) / scale, _LEAST_CHANGE)
        sizes = np.sqrt((variances + means**2 * quantity.is_vector)[:, own].sum(1)) / scale
        typical.append(float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0)
    if not changes.any():
        raise InputError(
            f"{', '.join(space.targets)} never change in the training frames, so there is nothing "
            "to learn. Name the fields that evolve with --targets, or import one time step."
        )
    return StateScaling(offsets.tolist(), scales.tolist(), steps.tolist(), typical, [])
