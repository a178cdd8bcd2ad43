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

    A window's noise depends on the seed, the epoch and its number alone, and so not on the ranks.
    """

    scoring_cost = 1 / 3  # Of one step in validation, relative to training on a window.

    def __init__(self, store: FrameStore, trajectories: Sequence[Trajectory]) -> None:
        options, pace = store.space.options, Pace.of(store.space.options)
        longest = pace.steps_from(pace.earliest, max(own.frames for own in trajectories))
        super().__init__(store, min(options.unroll or 1, longest))
        self._trajectories, self._seed = trajectories, options.seed
        self._ends = np.cumsum([own.frames - pace.earliest for own in trajectories])
        self._noise = np.float32(options.input_noise) * np.array(store.scaling.changes, np.float32)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, index: int) -> dict[str, Array]:
        return self.draw(index, 0)

    def draw(self, index: int, epoch: int) -> dict[str, Array]:
        number, start = self._locate(index)
        random = np.random.default_rng([self._seed, epoch, index])
        case, frames = self._read(self._trajectories[number], start)
        space, scaling = self._store.space, self._store.scaling
        sample = self._sample(*space.training_sample(case, frames, scaling, random))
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
        return number, self._trajectories[number].frames - int(self._ends[number] - index)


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
