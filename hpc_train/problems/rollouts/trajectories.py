"""The trajectories of a set: their lengths, their time step, and the parts that each split has."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from hpc_train.datasets.resplit import Splits, divided
from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.times import Times, step_text
from hpc_train.problems.rollouts.options import RolloutOptions
from hpc_train.problems.rollouts.space import Space
from hpc_train.util.errors import InputError

_GAP_SHARE = 0.02  # Of a trajectory that is split in time: the least gap between two of its parts.
_FEWEST_HELD_OUT_STEPS = 4
_BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class Extent:
    """The size of one shot."""

    times: Times
    state_shape: tuple[int, ...]

    @property
    def state_size(self) -> int:
        return math.prod(self.state_shape)

    @property
    def frames_per_block(self) -> int:
        """How many frames are read or written at once."""
        return max(1, _BLOCK_VALUES // self.state_size)


@dataclass(frozen=True)
class Trajectory:
    """A shot's frames, or those of them that belong to one split."""

    shot: Shot
    first: int
    frames: int


@dataclass(frozen=True)
class Pace:
    """How a model moves through the stored frames."""

    history: int
    stride: int

    @classmethod
    def of(cls, options: RolloutOptions) -> "Pace":
        assert options.history and options.time_stride
        return cls(options.history, options.time_stride)

    @property
    def earliest(self) -> int:
        """The first frame that can be predicted."""
        return self.history * self.stride

    def steps_from(self, start: int, frames: int) -> int:
        """How many steps have a truth, if the first of them predicts the frame `start`."""
        return len(range(start, frames, self.stride))

    def require(self, shot: Shot, frames: int) -> None:
        if frames <= self.earliest:
            raise InputError(
                f"{shot} has {frames} frames, and one step needs {self.earliest + 1} with history "
                f"{self.history} and time_stride {self.stride}. Lower those, or leave it out."
            )

    def require_start(
        self, own: Trajectory, times: Times, start: int | None, steps: int | None
    ) -> None:
        """Refuse a rollout that lacks its first frames, or that would have no step."""
        first, name = self.earliest if start is None else start, str(own.shot)
        if own.frames < times.frames:
            name = f"The part of {name} from frame {own.first} on"
        if first < self.earliest:
            raise InputError(
                f"start is {first}, and must be at least {self.earliest}, since the model sees "
                f"{self.history} frames before it with time_stride {self.stride}."
            )
        if first - self.stride >= own.frames:
            raise InputError(
                f"{name} has {own.frames} frames, and a rollout from frame {first} needs the "
                f"frames {first - self.earliest} to {first - self.stride}, counted from 0."
            )
        if first >= own.frames and not steps:
            raise InputError(
                f"{name} has {own.frames} frames, so a rollout from frame {first} starts after "
                "its end. Say how far to go with --steps."
            )


Extents = Mapping[Shot, Extent]
Parts = dict[str, list[Trajectory]]  # By split.


def extent_of(space: Space, shot: Shot) -> Extent:
    return Extent(space.times(shot), (len(space.targets), *space.live(shot).shape[1:]))


def held_bytes(extents: Extents) -> int:
    return 4 * sum(own.times.frames * own.state_size for own in extents.values())


def read_extents(space: Space, reading: ShotReading) -> dict[Shot, Extent]:
    shots = [shot for own in space.splits.values() for shot in own]
    return dict(
        zip(shots, reading.gathered("Listing", shots, partial(extent_of, space)), strict=True)
    )


def common_step(extents: Extents) -> Times:
    """The times of the longest trajectory. All others must have its step."""
    longest = max(extents, key=lambda shot: extents[shot].times.frames)
    times = extents[longest].times
    for shot, own in extents.items():
        if not own.times.has_step(times.step, times.units):
            steps = [step_text(t.step, t.units) for t in (own.times, times)]
            raise InputError(
                f"The frames of {shot} are {steps[0]} apart, and those of {longest} "
                f"{steps[1]}. A model learns one time step. Resample them, as `hpc-train "
                "import --time all --time_step DT` does."
            )
    return times


def whole(shots: Sequence[Shot], extents: Extents) -> list[Trajectory]:
    return [Trajectory(shot, 0, extents[shot].times.frames) for shot in shots]


def is_lone(splits: Splits) -> bool:
    """Whether the set is one trajectory in a train folder."""
    return {split: len(own) for split, own in splits.items()} == {"train": 1}


def divide(space: Space, extents: Extents) -> Parts:
    """By trajectory. Where that would leave none to train on, each is split in time."""
    options, pace = space.options, Pace.of(space.options)
    ratios = {"validation": options.validation_ratio, "test": options.test_ratio}
    ratios = {split: ratio for split, ratio in ratios.items() if ratio}
    if "" in space.splits and len(extents) <= len(ratios):
        if options.folds or options.split_seed is not None:
            raise InputError(
                f"folds and split_seed draw whole trajectories, and {options.data_dir} has only "
                f"{len(extents)}. Leave them out."
            )
        each = [_in_time(own, ratios, options) for own in whole(space.splits[""], extents)]
        return {split: [own[split] for own in each] for split in each[0]}
    if is_lone(space.splits):
        with suppress(InputError):  # Then all its frames are for training, as its folder says.
            lone = _in_time(whole(space.splits["train"], extents)[0], ratios, options)
            return {split: [own] for split, own in lone.items()}
    parts = {s: whole(own, extents) for s, own in divided(space.splits, set(), options).items()}
    if "train" not in parts:
        raise InputError(
            f"{options.data_dir} has no training trajectories. Put some in its train folder or, in "
            "a set without split folders, lower validation_ratio and test_ratio."
        )
    for trajectory in (trajectory for own in parts.values() for trajectory in own):
        pace.require(trajectory.shot, trajectory.frames)
    return parts


def _in_time(
    trajectory: Trajectory, ratios: Mapping[str, float], options: RolloutOptions
) -> dict[str, Trajectory]:
    """Training comes first, then validation, then the test, with unused frames between them."""
    pace, frames = Pace.of(options), trajectory.frames
    gap = max(pace.earliest + pace.stride, math.ceil(_GAP_SHARE * frames))
    fewest = pace.earliest + _FEWEST_HELD_OUT_STEPS * pace.stride
    counts = {split: max(fewest, round(ratio * frames)) for split, ratio in ratios.items()}
    left = frames - sum(counts.values()) - gap * len(counts)
    if left < fewest:
        raise InputError(
            f"{trajectory.shot} has {frames} frames, too few to split in time: that leaves "
            f"{max(0, left)} to train on. Add trajectories or frames, or set --validation_ratio or "
            "--test_ratio to 0."
        )
    parts, first = {}, 0
    for split, count in ({"train": left} | counts).items():
        parts[split] = Trajectory(trajectory.shot, first, count)
        first += count + gap
    return parts


def describe_parts(parts: Parts, extents: Extents) -> str:
    """Such as "160 train, 12 validation trajectories of 48 frames, 0.25 apart"."""
    every = [trajectory for own in parts.values() for trajectory in own]
    times = extents[max(every, key=lambda own: own.frames).shot].times
    apart = f", {step_text(times.step, times.units)} apart" if times.is_stated else ""
    if any(own.frames < extents[own.shot].times.frames for own in every):
        spans = (
            f"{split} has the frames "
            + " and ".join(f"{own.first} to {own.first + own.frames - 1}" for own in members)
            for split, members in parts.items()
        )
        why = "too few trajectories to hold one out, so they are split in time, with gaps"
        return f"{why}: {', '.join(spans)}{apart}"
    counts = ", ".join(f"{len(own)} {split}" for split, own in parts.items())
    lengths = sorted({min(own.frames for own in every), max(own.frames for own in every)})
    noun = "trajectory" if len(every) == 1 else "trajectories"
    return f"{counts} {noun} of {' to '.join(map(str, lengths))} frames{apart}"
