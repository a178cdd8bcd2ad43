"""Where each rollout of `predict` starts, how far it goes, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import h5py

from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.times import Times
from hpc_train.geometry.grids import Array
from hpc_train.problems.predictor import PredictRequest
from hpc_train.problems.rollouts.history import TrajectoryHistory
from hpc_train.problems.rollouts.space import Space
from hpc_train.problems.rollouts.trajectories import Pace, Trajectory
from hpc_train.util.errors import InputError, suggest

END = "end"  # As a start: after the last stored frame.
_REYNOLDS = ("re", "reynolds")

FrameWriter = Callable[[Path, Mapping[str, Array]], None]  # Writes one frame's values by name.


class Sources(ABC):
    """The trajectories in the file or folder that `predict` is given."""

    space: Space  # Its encoding is the run's.
    shots: Sequence[Shot]
    paths: list[Path]  # All that is read.
    refusals: list[str]  # Of files that give no shot.
    frame_suffix: str  # Of the files of a .pvd series.

    @abstractmethod
    def check(self, shot: Shot) -> Iterable[str]:
        """Refuse a shot that does not fit, and say how it differs from those in training."""

    @abstractmethod
    def frame_writer(self, shot: Shot) -> FrameWriter: ...

    def close(self) -> None:
        self.space.close()


@dataclass(frozen=True)
class Start:
    shot: Shot
    frame: int  # The first that is predicted, counted like the stored ones.
    steps: int
    stored: Times
    time_step: float  # Between two predicted frames.
    time: float  # Of the first of them.

    def given(self, space: Space) -> Array:
        """The only frames that are read, in physical units."""
        pace = Pace.of(space.options)
        return space.frames(self.shot, self.frame - pace.earliest, pace.history, pace.stride)

    def time_at(self, step: int) -> float:
        """Without the last digits, which are only rounding. Steps count from 0."""
        return float(f"{self.time + step * self.time_step:.15g}")


def require_first_frames(
    shot: Shot | Path, times: Times, pace: Pace, history: TrajectoryHistory
) -> None:
    history.require_step(times, shot)
    if times.frames < (needed := pace.earliest - pace.stride + 1):
        raise InputError(
            f"{shot} has {times.frames} of the {needed} frames that a rollout starts from, with "
            f"history {pace.history} and time_stride {pace.stride}."
        )


def start_of(
    shot: Shot, times: Times, request: PredictRequest, pace: Pace, history: TrajectoryHistory
) -> Start:
    """As for `infer`. With no stored frame to predict, it goes as far as the training data do."""
    require_first_frames(shot, times, pace, history)
    frame = pace.earliest if request.start is None else request.start
    frame = times.frames - 1 + pace.stride if frame == END else int(frame)
    longest = max(frames for _, _, frames in history.parts["train"])
    usual = pace.steps_from(frame, times.frames) or pace.steps_from(pace.earliest, longest)
    steps = request.steps or usual
    pace.require_start(Trajectory(shot, 0, times.frames), times, frame, steps)
    step = history.time_step if history.is_time_stated or times.frames < 2 else times.step
    last = frame - pace.stride
    last_time = times.at(last) if times.is_stated else last * step
    step *= pace.stride
    return Start(shot, frame, steps, times, step, last_time + step)


def describe_start(start: Start, pace: Pace) -> str:
    first, last = start.frame - pace.earliest, start.frame - pace.stride
    given = f"the frames {first} to {last}" if first < last else f"frame {last}"
    if first < last and pace.stride > 1:
        given += f" in steps of {pace.stride}"
    if start.steps == 1:
        return f"{start.shot.name}: 1 step from {given}, for the time {start.time:g}."
    span = f"{start.time:g} to {start.time_at(start.steps - 1):g}"
    return f"{start.shot.name}: {start.steps:,} steps, given {given}, for the times {span}."


def describe_defaults(
    starts: Sequence[Start], request: PredictRequest, pace: Pace
) -> Iterator[str]:
    if request.start is None and any(own.stored.frames > own.frame for own in starts):
        yield (
            f"No stored frame after frame {pace.earliest - pace.stride} is used. To go on from the "
            f"last ones, pass --start {END}."
        )
    if request.steps is None and any(own.stored.frames <= own.frame for own in starts):
        yield "Without --steps, a rollout past the stored frames is as long as those in training."


def parameter_values(request: PredictRequest, names: Sequence[str]) -> dict[str, float]:
    """Those of --set and --reynolds, by the run's own `names`."""
    given = [*request.values.items(), *([("Re", request.reynolds)] if request.reynolds else [])]
    found = {}
    for name, value in given:
        spellings = _REYNOLDS if name.lower() in _REYNOLDS else (name.lower(),)
        alike = (own for own in names if own.lower() in spellings)
        if (own := name if name in names else next(alike, None)) is None:
            has = f"its parameters are {', '.join(names)}" if names else "it has no parameters"
            raise InputError(f"The run has no input {name} to set; {has}.{suggest(name, names)}")
        if own in found:
            raise InputError(f"{own} is set twice. Give it once.")
        if spellings == _REYNOLDS and value <= 0:
            raise InputError(f"The Reynolds number must be above 0, and is {value:g}.")
        found[own] = value
    return found


def is_rollout_file(path: Path) -> bool:
    """Whether `predict` or `infer` wrote it. In a folder, it is not taken for an input."""
    with suppress(OSError), h5py.File(path, "r") as file:
        return "history_frames" in file.attrs
    return False
