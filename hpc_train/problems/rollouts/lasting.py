"""What lasts in a long rollout after it has lost its phase: mean, RMS, spectrum and frequency."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
import scipy  # Its submodules are slow to import, and load only when they are used.

from hpc_train.geometry.grids import Array
from hpc_train.util.quantities import Quantity

_PROBES = 256  # Values of a state whose course in time gives the frequency.
_RECORDED_FRAMES = 8192  # Of a longer rollout, the frequency is that of the last ones.
_FEWEST_PERIODS = 2.5
_LEAST_AMPLITUDE = 1e-4  # In scaled units. A smaller oscillation may be only rounding.


class TimeStatistics:
    """Takes scaled states block by block, and needs no more memory for a longer rollout."""

    def __init__(self, live: Array, shape: tuple[int, ...]) -> None:
        self.frames = 0
        self._origin, self._sum, self._squares = np.zeros((3, *shape))
        places = np.flatnonzero(np.broadcast_to(live, shape))
        self._probes = np.random.RandomState(0).choice(places, _PROBES)
        self._signals: deque[Array] = deque(maxlen=_RECORDED_FRAMES)

    def add(self, states: Array) -> None:
        if not self.frames:  # Sums round the first frame keep the digits of a small fluctuation.
            self._origin = states[0].astype(float)
        departures = states - self._origin
        self._sum += departures.sum(0)
        self._squares += np.square(departures).sum(0)
        self._signals.extend(states.reshape(len(states), -1)[:, self._probes])
        self.frames += len(states)

    def mean(self) -> Array:
        return np.asarray(self._origin + self._sum / self.frames)

    def rms(self) -> Array:
        """Of the fluctuation round the mean."""
        variance = self._squares / self.frames - np.square(self._sum / self.frames)
        return np.asarray(np.sqrt(variance.clip(min=0)))

    def frequency(self) -> float:
        return dominant_frequency(np.array(self._signals, float))


def dominant_frequency(signals: Array) -> float:
    """In cycles per frame: where the summed power of signals on `(time, probe)` peaks.

    It is NaN if they hardly vary, or if too few periods fit into them.
    """
    frames = len(signals)
    if frames < 2 * _FEWEST_PERIODS + 1:
        return math.nan
    varying = scipy.signal.detrend(signals, axis=0)
    windowed = varying * np.hanning(frames + 2)[1:-1, None]
    peak = int(np.square(np.abs(np.fft.rfft(windowed, axis=0))).sum(1).argmax())

    def negative_power(periods: float) -> float:
        wave = np.exp(-2j * np.pi * periods * np.arange(frames) / frames)
        return -float(np.square(np.abs(wave @ windowed)).sum())

    bounds = (peak - 1, min(peak + 1, frames / 2))
    periods = float(
        scipy.optimize.minimize_scalar(negative_power, bounds=bounds, method="bounded").x
    )
    is_clear = periods >= _FEWEST_PERIODS and varying.std() > _LEAST_AMPLITUDE
    return periods / frames if is_clear else math.nan


def frequency_error(truth: float, prediction: float) -> float:
    """It is NaN if the truth does not oscillate, and 1 if only the prediction does not."""
    return abs((0 if math.isnan(prediction) else prediction) / truth - 1)


def relative_by_quantity(quantities: Sequence[Quantity], truth: Array, prediction: Array) -> float:
    """The mean of the quantities' relative errors. One whose truth is all 0 is left out."""
    pairs = (
        [np.linalg.norm(own[list(q.columns)]) for own in (prediction - truth, truth)]
        for q in quantities
    )
    errors = [error / size for error, size in pairs if size]
    return float(np.mean(errors)) if errors else math.nan
