"""From a source's stored times to the evenly spaced frames of a trajectory."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.trajectories.times import Times, even_step, order_fault, tidy, unevenness
from hpc_train.geometry.grids import Array
from hpc_train.importers.sources import ImportedShot, SourceError

MAX_FRAMES = 10**6
_SAME_TIME = 1e-3  # Of a step: a stored time as near as this to a wanted one is taken as it is.
_WIDEST_GAP = 4  # In usual steps: across a wider one, interpolation would invent the flow.
_MOST_REFINEMENT = 100  # More new frames than this for each stored one are a slip of the unit.

ReadFrame = Callable[[int], Mapping[str, Array]]  # The fields of a stored step, by its index.


@dataclass(frozen=True)
class FramePlan:
    """Which stored steps make each frame."""

    times: Times
    parts: tuple[tuple[tuple[int, float], ...], ...]  # For each frame: indices with their weights.
    notes: tuple[str, ...] = ()  # For the user.

    @property
    def stored(self) -> list[int]:
        """The indices of the stored steps that are used."""
        return sorted({index for part in self.parts for index, _ in part})

    def frames(self, read: ReadFrame) -> Iterator[tuple[float, dict[str, Array]]]:
        """Each frame's time and fields. A stored step is read once, and at most two are held."""
        held: dict[int, Mapping[str, Array]] = {}
        for number, part in enumerate(self.parts):
            held = {index: held[index] for index, _ in part if index in held}
            held |= {index: read(index) for index, _ in part if index not in held}
            fields = dict(held[part[0][0]])
            if len(part) == 2:
                later, weight = held[part[1][0]], part[1][1]
                if odd := fields.keys() ^ later.keys():
                    raise SourceError(f"{min(odd)} is in only some of its time steps.")
                fields = {n: (1 - weight) * v + weight * later[n] for n, v in fields.items()}
            yield tidy(self.times.at(number)), fields


@dataclass(kw_only=True)
class ImportedTrajectory(ImportedShot):
    """Its `fields` are those that never change. `read` gives the targets, and numbers like Cd."""

    plan: FramePlan
    read: ReadFrame
    periodic: list[str] = field(default_factory=list)  # The axes that wrap round.
    # What a case states of itself, such as nu. Those that differ between cases become inputs.
    stated: dict[str, float] = field(default_factory=dict)
    evolving: list[str] = field(default_factory=list, init=False)  # What `read` gives.

    @classmethod
    def like(
        cls, shot: ImportedShot, plan: FramePlan, read: ReadFrame, **more: Any
    ) -> ImportedShot:
        """From the shot of one step. Those of its fields that `read` gives are replaced."""
        return cls(**vars(shot), plan=plan, read=read, **more)

    def show_first_frame(self) -> None:
        """Add it to `fields`, so that all can be checked like a steady shot."""
        _, frame = next(self.plan.frames(self.read))
        if changing := frame.keys() & {SDF, *self.inputs}:
            raise SourceError(f"{min(changing)} is both a constant and a changing field.")
        self.fields, self.evolving = self.fields | frame, list(frame)
        self.notes = [*self.notes, *self.plan.notes]


def plan_frames(
    stored: ArrayLike,
    time_range: tuple[float, float] | None = None,
    time_step: float | None = None,
    *,
    is_stated: bool = True,
    units: str = "",
) -> FramePlan:
    """The frames within `time_range`, which is in the source's time and includes both ends.

    Without `time_step`, the stored times there must be evenly spaced. For a source that states no
    times, pass the steps' numbers and `is_stated=False`.
    """
    times = np.asarray(stored, np.float64)
    if fault := order_fault(times):
        raise SourceError(f"{fault}. The times of a series must rise.")
    chosen = _within(times, time_range or (-math.inf, math.inf))
    own, notes = times[chosen], []
    if not is_stated:
        notes.append("It states no time for each step, so the steps are counted from 0.")
    if time_step is not None:
        parts = _resampled(own, time_step, int(chosen[0]))
        notes.append(
            f"Its frames are interpolated linearly in time, to a step of {time_step:g}."
            if any(len(part) > 1 for part in parts)
            else f"The stored steps that are {time_step:g} apart are kept."
        )
    elif (time_step := even_step(own)) is not None:
        parts = [((int(index), 1.0),) for index in chosen]
    else:
        raise SourceError(_uneven_text(own))
    found = Times(len(parts), tidy(own[0]), time_step, is_stated, units)
    return FramePlan(found, tuple(parts), tuple(notes))


def _within(times: Array, time_range: tuple[float, float]) -> Array:
    if len(times) < 2:
        raise SourceError(
            f"it has {'one' if len(times) else 'no'} time step, and a trajectory needs two or "
            "more. Leave --time out for a steady shot."
        )
    (low, high), slack = time_range, _SAME_TIME * np.diff(times).min()
    chosen = np.flatnonzero((times >= low - slack) & (times <= high + slack))
    if len(chosen) < 2:
        raise SourceError(
            f"--time keeps {len(chosen)} of its {len(times)} steps, and a trajectory needs two or "
            f"more. A range is in the source's own time, here {times[0]:.9g} to {times[-1]:.9g}."
        )
    return chosen


def _uneven_text(times: Array) -> str:
    usual = float(np.median(np.diff(times)))
    text = (
        f"its time steps are uneven: {unevenness(times)}. Pass --time_step DT, such as "
        f"--time_step {usual:.6g}, to interpolate frames at even steps"
    )
    if len(times) > 3 and even_step(times[1:]):  # As when a solver starts to write late.
        return f"{text}, or --time {times[1]:.9g}: to leave out the first."
    if len(times) > 3 and even_step(times[:-1]):
        return f"{text}, or --time :{times[-2]:.9g} to leave out the last."
    return f"{text}."


def _resampled(times: Array, step: float, offset: int) -> list[tuple[tuple[int, float], ...]]:
    if even := even_step(times):  # Their rounding must not turn stored steps into blends.
        times = times[0] + even * np.arange(len(times))
        every = round(step / even)
        if 0 < every < len(times) and math.isclose(step, every * even, rel_tol=_SAME_TIME):
            return [((offset + index, 1.0),) for index in range(0, len(times), every)]
    span = float(times[-1] - times[0])
    steps = span / step + _SAME_TIME
    most = min(MAX_FRAMES, _MOST_REFINEMENT * len(times))
    if not 1 <= steps < most:
        raise SourceError(
            f"--time_step {step:g} does not suit its {len(times)} steps, which span a time of "
            f"{span:.6g}. It must give from 2 to {most:,} frames."
        )
    gaps = np.diff(times)
    if gaps[at := int(gaps.argmax())] > _WIDEST_GAP * max(step, float(np.median(gaps))):
        raise SourceError(
            f"it has no step between the times {times[at]:.9g} and {times[at + 1]:.9g}, and that "
            f"gap is too wide to fill with frames {step:g} apart. Keep one side of it, with "
            f"--time :{times[at]:.9g} or --time {times[at + 1]:.9g}:, or give a longer --time_step."
        )
    wanted = times[0] + step * np.arange(int(steps) + 1)
    parts: list[tuple[tuple[int, float], ...]] = []
    for place in np.interp(wanted, times, np.arange(len(times))).tolist():
        index, weight = offset + int(place), place % 1
        if abs(place - round(place)) <= _SAME_TIME:
            parts.append(((offset + round(place), 1.0),))
        else:
            parts.append(((index, 1 - weight), (index + 1, weight)))
    return parts
