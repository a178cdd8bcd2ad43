"""The times of a trajectory's frames, which must be evenly spaced."""

import math
from dataclasses import dataclass

import numpy as np

from hpc_train.datasets.files import Fault, File, Variable
from hpc_train.geometry.grids import Array

STEP_TOLERANCE = 0.01  # Two trajectories have the same time step if it differs by less.
_JITTER = 0.02  # Of a step: how far a time may always lie from its even place.
# Of a step: the most that rounding may explain, in times of many digits and of few.
_ROUNDED_LONG, _ROUNDED_SHORT, _MANY_DIGITS = 0.3, 0.1, 5
_SECONDS = {
    name: seconds
    for short, word, seconds in (
        ("ns", "nanosecond", 1e-9),
        ("us", "microsecond", 1e-6),
        ("ms", "millisecond", 1e-3),
        ("s", "second", 1.0),
        ("min", "minute", 60.0),
        ("h", "hour", 3600.0),
        ("d", "day", 86400.0),
    )
    for name in (short, word, f"{word}s")
}


@dataclass(frozen=True)
class Times:
    frames: int
    first: float = 0.0
    step: float = 1.0
    is_stated: bool = False  # False where the file has no time coordinate, and frames are counted.
    units: str = ""

    def at(self, frame: int) -> float:
        return self.first + frame * self.step

    def has_step(self, step: float, units: str = "") -> bool:
        """Whether its step is this one, as far as rounded times tell. One frame fits any step."""
        own, other = (_SECONDS.get(step_unit(text).lower()) for text in (self.units, units))
        in_own_units = step * other / own if own and other else step
        return self.frames < 2 or math.isclose(self.step, in_own_units, rel_tol=STEP_TOLERANCE)


def step_unit(units: str) -> str:
    """Such as "hours", of "hours since 2020-01-01"."""
    return units.partition(" since ")[0].strip()


def step_text(step: float, units: str) -> str:
    return f"{step:g} {step_unit(units)}".strip()


def read_times(
    file: File,
    frames: int,
    axis_name: str,
    *,
    sample: tuple[int, int] = (0, 1),
    length: int | None = None,
) -> Times:
    """The times along an axis of `frames` entries. Uneven, repeated or falling times are refused.

    `sample` is the trajectory's position and the count, in a file of many. Only its first `length`
    frames count, and none of those at the end whose time is missing.
    """
    length = frames if length is None else length
    found = []
    for name in dict.fromkeys(("time", "Time", "times", "t", axis_name, "iteration")):
        clock = file.variable(name) if name else None
        if clock and (values := _line(clock, frames, axis_name, sample)) is not None:
            found.append((clock, values[:length]))
    if not found:
        return Times(length)
    # A coordinate of 0, 1, 2 may only number the frames, beside another that has their times.
    found = [one for one in found if one[0].name != "iteration"] or found
    clock, values = min(found, key=lambda one: np.array_equal(one[1], np.arange(length)))
    known = np.flatnonzero(~np.isnan(values))
    values = values[: known[-1] + 1] if known.size else values
    if fault := order_fault(values):
        raise Fault(f"in its coordinate {clock.name}, {fault}. Correct it, or remove such frames")
    if (step := even_step(values)) is None:
        raise Fault(
            f"the frames are not evenly spaced in {clock.name}: {unevenness(values)}. Resample "
            "them, as `hpc-train import --time all --time_step DT` and xarray's `interp` do"
        )
    units = str(clock.attribute("units") or "")
    return Times(len(values), tidy(values[0]), step, len(values) > 1 or bool(known.size), units)


def _line(clock: Variable, frames: int, axis_name: str, sample: tuple[int, int]) -> Array | None:
    """One trajectory's times, or None if the variable does not hold a time for each frame."""
    names, (position, count) = clock.axis_names(), sample
    sides = sorted(side for side in clock.shape if side != 1)
    fitting = [sorted(n for n in own if n != 1) for own in ([frames], [frames, count])]
    is_elsewhere = frames > 1 and axis_name and all(names) and axis_name not in names
    if clock.dtype.kind not in "fiu" or sides not in fitting or is_elsewhere:
        return None
    if sides == fitting[0]:
        return clock.values(dtype=np.float64).ravel()
    others = (a for a, side in enumerate(clock.shape) if side == count)
    axis = min(others, key=lambda a: bool(axis_name) and names[a] == axis_name)
    if frames == count and clock.attribute("MATLAB_class"):  # It stores its first index last.
        axis = len(clock.shape) - 1
    return clock.values((axis, position), np.float64).ravel()


def order_fault(times: Array) -> str | None:
    """What is wrong with times that do not rise from frame to frame."""
    if (missing := np.flatnonzero(~np.isfinite(times))).size:
        return f"the time of frame {missing[0]} is missing"
    if not (wrong := np.flatnonzero(np.diff(times) <= 0)).size:
        return None
    before, after = times[wrong[0]], times[wrong[0] + 1]
    change = f"repeats {before:.9g}" if before == after else f"falls from {before:g} to {after:g}"
    return f"the time {change} at frame {wrong[0] + 1}"


def even_step(times: Array) -> float | None:
    """The step of rising times, or None if they are less even than their rounding explains."""
    if len(times) < 2:
        return 1.0
    step = float(times[-1] - times[0]) / (len(times) - 1)
    error = np.abs(times - times[0] - step * np.arange(len(times))).max()
    if error > _JITTER * step:
        digits, last_place = _printed_digits(times)
        most = _ROUNDED_LONG if digits >= _MANY_DIGITS else _ROUNDED_SHORT
        if error > min(last_place, most * step):
            return None
    return tidy(step, 7 if _is_single(times) and step % 1 else 12)


def unevenness(times: Array) -> str:
    """For a message: the range of the steps, and where the oddest one is."""
    steps = np.diff(times)
    odd = int(np.abs(steps - np.median(steps)).argmax())
    return (
        f"the steps range from {steps.min():.6g} to {steps.max():.6g}, as between the times "
        f"{times[odd]:.9g} and {times[odd + 1]:.9g}"
    )


def tidy(value: float, digits: int = 15) -> float:
    """Without the last digits, which are only a sum's rounding."""
    return float(f"{value:.{digits}g}")


def _is_single(times: Array) -> bool:
    with np.errstate(over="ignore"):
        return bool((times.astype(np.float32) == times).all())


def _printed_digits(times: Array) -> tuple[int, float]:
    """How many significant digits the times have, and the worth of the largest time's last one."""
    largest = float(np.abs(times).max())
    noise = float(np.finfo(np.float32 if _is_single(times) else np.float64).eps)
    sizes = 10 ** np.floor(np.log10(np.abs(times), where=times != 0, out=np.zeros(len(times))))
    for digits in range(1, 16):
        shifted = times / sizes * 10 ** (digits - 1)
        if (np.abs(shifted - shifted.round()) <= 2 * noise * np.abs(shifted)).all():
            break
    return digits, max(float(sizes.max()) / 10 ** (digits - 1), noise * largest)
