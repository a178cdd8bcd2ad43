"""The cycles of an oscillating signal, such as the lift on a body that sheds vortices."""

from dataclasses import dataclass

import numpy as np
import scipy  # Loads `interpolate` and `signal` on first use, which spares steady flows 0.3 s.

from hpc_train.geometry.domain import Points

_REFINEMENT = 16  # Interpolated values per sample.
# A peak that stands out by less than this share of the signal's latest range is a ripple.
_PROMINENCE = 0.3
# A signal is regular when this many cycles in a row differ by less than these shares.
_REGULAR_CYCLES, _SWING_TOLERANCE, _PERIOD_TOLERANCE = 3, 0.01, 0.005


@dataclass(frozen=True)
class Cycles:
    """Each cycle is a rise from a trough to a peak."""

    times: Points  # When each rise is halfway up.
    swings: Points  # How high it is.

    def last(self, count: int) -> "Cycles":
        return Cycles(self.times[-count:], self.swings[-count:])

    @property
    def period(self) -> float:
        return float(np.diff(self.times).mean())

    @property
    def is_regular(self) -> bool:
        last = self.last(_REGULAR_CYCLES)
        return bool(
            len(last.times) == _REGULAR_CYCLES
            and np.ptp(last.swings) < _SWING_TOLERANCE * last.swings.mean()
            and np.ptp(np.diff(last.times)) < _PERIOD_TOLERANCE * last.period
        )

    @property
    def is_dying(self) -> bool:
        """Whether every swing is smaller than the one before, or there are too few to tell."""
        return len(self.swings) < _REGULAR_CYCLES or bool((np.diff(self.swings) < 0).all())


def refined(samples: Points) -> Points:
    """Interpolate between the samples, so that no peak is missed."""
    places = np.arange((len(samples) - 1) * _REFINEMENT + 1) / _REFINEMENT
    return np.asarray(scipy.interpolate.CubicSpline(np.arange(len(samples)), samples)(places))


def find_cycles(samples: Points, interval: float) -> Cycles:
    """`samples` are `interval` apart, and need about 8 to a period. The first is at the time 0."""
    signal = refined(samples)
    prominence = _PROMINENCE * np.ptp(signal[len(signal) // 2 :])
    peaks, _ = scipy.signal.find_peaks(signal, prominence=prominence)
    troughs, _ = scipy.signal.find_peaks(-signal, prominence=prominence)
    times, swings = [], []
    for peak, before in zip(peaks, np.searchsorted(troughs, peaks), strict=True):
        if before:
            trough = troughs[before - 1]
            rise = np.maximum.accumulate(signal[trough : peak + 1])
            times.append(trough + np.interp((rise[0] + rise[-1]) / 2, rise, np.arange(len(rise))))
            swings.append(rise[-1] - rise[0])
    return Cycles(np.array(times) * interval / _REFINEMENT, np.array(swings))
