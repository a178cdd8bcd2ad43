"""What lasts of the loads in a rollout: the mean drag, and the lift's amplitude and frequency."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.lasting import dominant_frequency, frequency_error

_LEAST_SWING = 1e-3  # Of the force. A lift that varies less does not oscillate.


class LastingLoads(NamedTuple):
    frequency: float  # Of the lift, in cycles per frame. It is NaN if that does not oscillate.
    mean_drag: float
    lift_amplitude: float  # That of a sine wave with the lift's RMS fluctuation.


def score_names(drag: str, lift: str) -> tuple[str, ...]:
    return "strouhal_error", f"{drag}_mean_error", f"{lift}_amplitude_error"


def score_loads(
    truth: Sequence[Array], prediction: Sequence[Array], gross: float = 0.0
) -> tuple[float, ...]:
    """The relative errors of `score_names`, from the drag and the lift in each frame.

    `gross` is the size of the force's parts. In a closed domain they cancel, and leave only noise.
    """
    true, own = (lasting_loads(drag, lift, gross=gross) for drag, lift in (truth, prediction))
    has_drag = abs(true.mean_drag) > _LEAST_SWING * gross
    oscillates = not math.isnan(true.frequency)
    return (
        frequency_error(true.frequency, own.frequency),
        abs(own.mean_drag / true.mean_drag - 1) if has_drag else math.nan,
        abs(own.lift_amplitude / true.lift_amplitude - 1) if oscillates else math.nan,
    )


def lasting_loads(drag: Array, lift: Array, *, gross: float = 0.0) -> LastingLoads:
    """Of the later half, which leaves a start-up out; or of all frames, if too few periods fit."""
    late = _measured(drag[len(drag) // 2 :], lift[len(lift) // 2 :], gross)
    whole = _measured(drag, lift, gross)
    is_short = math.isnan(late.frequency) and whole.frequency * len(lift) < 6
    return whole if is_short and late.lift_amplitude > whole.lift_amplitude / 2 else late


def _measured(drag: Array, lift: Array, gross: float) -> LastingLoads:
    # With these weights, it hardly matters that the frames cover no whole number of periods.
    weights = np.hanning(len(lift) + 2)[1:-1]
    mean_drag, mean_lift = (float(np.average(own, weights=weights)) for own in (drag, lift))
    amplitude = math.sqrt(2 * np.average(np.square(lift - mean_lift), weights=weights))
    if not amplitude > _LEAST_SWING * max(gross, math.hypot(mean_drag, mean_lift)):
        return LastingLoads(math.nan, mean_drag, amplitude)
    return LastingLoads(dominant_frequency(lift[:, None] / amplitude), mean_drag, amplitude)
