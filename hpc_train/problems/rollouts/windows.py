"""The samples of a split: windows of frames, with the first few given and the rest to predict."""

from collections.abc import Sequence

import numpy as np

from hpc_train.datasets.loader import Drawn
from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.space import LIVE, Case
from hpc_train.problems.rollouts.store import FrameStore
from hpc_train.problems.rollouts.trajectories import Pace, Trajectory

# The entries of a sample beside its case. A window that its trajectory cuts short has fewer `STEPS`
# than its truth has frames.
GIVEN, TRUTH, STEPS = "given", "truth", "steps"
ERROR_FACTOR = "error_factor"  # In a training sample, if `error_gain` is on.
ANCHOR = "anchor"  # In a training sample of an anchored model: the last given frame, or one before.
_DRIFT_STEPS = 12
_LONGEST_SCORED, _SHORTEST_SCORED = 50, 4  # Steps of a rollout that is scored during training.
_SCORED_VALUES = 2**24  # A scored window holds about so many at most.
_SCORED_WINDOWS = 8  # A split with fewer trajectories is scored on several windows of each.


class _Windows:
    def __init__(self, store: FrameStore, steps: int) -> None:
        self._store, self._pace = store, Pace.of(store.space.options)
        self.steps = steps

    def _read(self, own: Trajectory, start: int) -> tuple[Case, Array]:
        """`start` is the first predicted frame."""
        pace = self._pace
        count = pace.history + min(self.steps, pace.steps_from(start, own.frames))
        return self._store.window(own.shot, own.first + start - pace.earliest, count, pace.stride)

    def _sample(self, case: Case, frames: Array) -> dict[str, Array]:
        given, truth = frames[: self._pace.history], frames[self._pace.history :]
        steps = len(truth)
        if steps < self.steps:
            truth = truth[np.arange(self.steps).clip(max=steps - 1)]
        return case | {GIVEN: given, TRUTH: truth, STEPS: np.array(steps)}


class TrainingWindows(_Windows, Drawn):
    """Each frame that can be predicted starts one window.

    An anchored model's windows are longer by `drift_steps`, and none starts in so many last frames.
    A window's noise depends on the seed, the epoch and its number alone, and so not on the ranks.
    """

    scoring_cost = 1 / 3  # Of one step in validation, relative to training on a window.

    def __init__(self, store: FrameStore, trajectories: Sequence[Trajectory]) -> None:
        options, pace = store.space.options, Pace.of(store.space.options)
        lengths = [pace.steps_from(pace.earliest, own.frames) for own in trajectories]
        self.unroll, self.drift_steps = min(options.unroll or 1, max(lengths)), 0
        if store.space.is_anchored and self.unroll > 1:
            usual = int(np.median(lengths))
            self.drift_steps = max(0, min(_DRIFT_STEPS, usual // 3, usual - self.unroll))
        super().__init__(store, self.drift_steps + self.unroll)
        self._trajectories, self._seed = trajectories, options.seed
        counts = np.array([own.frames - pace.earliest for own in trajectories])
        left_out = self.drift_steps * pace.stride
        self._counts = np.where(counts > 2 * left_out, counts - left_out, counts)
        self._ends = np.cumsum(self._counts)
        self._noise = np.float32(options.input_noise) * np.array(store.scaling.changes, np.float32)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, index: int) -> dict[str, Array]:
        return self.draw(index, 0)

    def draw(self, index: int, epoch: int) -> dict[str, Array]:
        number, start = self._locate(index)
        random = np.random.default_rng([self._seed, epoch, index])
        own, space = self._trajectories[number], self._store.space
        case, frames = self._read(own, start)
        if space.is_anchored:
            # Any earlier frame may be the anchor, since a rollout may have run for any time.
            earlier = own.first + int(random.integers(start - self._pace.stride + 1))
            frames = np.concatenate([frames, self._store.window(own.shot, earlier, 1, 1)[1]])
        case, frames = space.training_sample(case, frames, self._store.scaling, random)
        if space.is_anchored:
            case, frames = case | {ANCHOR: frames[-1]}, frames[:-1]
        sample = self._sample(case, frames)
        if self._noise.any():
            # All given frames get the same noise, as a rollout's error changes little in a step.
            noise = random.standard_normal(sample[GIVEN].shape[1:], np.float32)
            sizes = self._noise.reshape(-1, *[1] * (noise.ndim - 1))
            sample[GIVEN] = sample[GIVEN] + noise * sizes * sample[LIVE]
        if gain := space.options.error_gain:
            sample[ERROR_FACTOR] = np.array(random.uniform(-gain, gain), np.float32)
        return sample

    def _locate(self, index: int) -> tuple[int, int]:
        """The number of a window's trajectory, and the first frame of it that is predicted."""
        number = int(np.searchsorted(self._ends, index, "right"))
        return number, self._pace.earliest + int(index - self._ends[number] + self._counts[number])


class ScoredWindows(_Windows):
    """Long windows, which are the same at every validation."""

    def __init__(self, store: FrameStore, trajectories: Sequence[Trajectory]) -> None:
        pace = Pace.of(store.space.options)
        largest = max(store.extents[own.shot].state_size for own in trajectories)
        lengths = [pace.steps_from(pace.earliest, own.frames) for own in trajectories]
        affordable = max(_SHORTEST_SCORED, _SCORED_VALUES // largest)
        super().__init__(store, min(_LONGEST_SCORED, affordable, max(1, *lengths)))
        self._starts = []
        for own, length in zip(trajectories, lengths, strict=True):
            count = max(1, min(length // self.steps, _SCORED_WINDOWS // len(trajectories)))
            offsets = np.linspace(0, max(0, length - self.steps), count).astype(int).tolist()
            self._starts += [(own, pace.earliest + pace.stride * offset) for offset in offsets]

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> dict[str, Array]:
        return self._sample(*self._read(*self._starts[index]))


class FirstSteps(_Windows):
    """For inference, which rolls out by itself: just enough to try the task before it starts."""

    def __init__(self, store: FrameStore, trajectories: Sequence[Trajectory]) -> None:
        super().__init__(store, 1)
        self._trajectories = trajectories

    def __len__(self) -> int:
        return len(self._trajectories)

    def __getitem__(self, index: int) -> dict[str, Array]:
        own = self._trajectories[index]
        case, frame = self._store.window(own.shot, own.first, 1, 1)
        return self._sample(case, frame.repeat(self._pace.history + 1, axis=0))
