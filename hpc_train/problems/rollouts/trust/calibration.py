"""Rolling validation trajectories out, to calibrate a run's error estimate."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import numpy as np
import torch

from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.errors import Errors
from hpc_train.problems.rollouts.history import TrajectoryHistory
from hpc_train.problems.rollouts.model import StepModel
from hpc_train.problems.rollouts.rollout import Rollout
from hpc_train.problems.rollouts.space import LIVE
from hpc_train.problems.rollouts.store import FrameStore
from hpc_train.problems.rollouts.trajectories import Pace, Parts, Trajectory
from hpc_train.problems.rollouts.windows import ScoredWindows
from hpc_train.problems.trust.traits import SlowCase, SolvedCase, evenly
from hpc_train.runfiles.headline import BLOWN_UP_ERROR

_MOST_TRAINED, _HELD_OUT = 256, (8, 32)
# All rollouts together get at most so many steps and predicted values, and with a time budget
# below so many seconds a share of them. But each goes at least as far as it does in validation.
_STEPS, _VALUES, _FULL_BUDGET = 2000, 2**26, 300
_TINY = 1e-12


def calibration_cases(
    store: FrameStore, parts: Parts, history: TrajectoryHistory, model: StepModel
) -> list[Callable[[], SolvedCase]]:
    options, pace = store.space.options, Pace.of(store.space.options)

    def is_seen(own: Trajectory) -> bool:
        return own.first + pace.earliest < history.trained.get(store.checked[own.shot].opening, 0)

    trained = evenly([own for own in parts.get("train", ()) if is_seen(own)], _MOST_TRAINED)
    cases: list[Callable[[], SolvedCase]] = [
        partial(_trained_case, store, model, own, number) for number, own in enumerate(trained)
    ]
    if held_out := [own for own in parts.get("validation", ()) if not is_seen(own)]:
        size = max(store.extents[own.shot].state_size for own in held_out)
        share = min(1, (getattr(options, "time_budget", None) or _FULL_BUDGET) / _FULL_BUDGET)
        total = int(share * min(_STEPS, _VALUES / size))
        least = ScoredWindows(store, held_out).steps
        held_out = evenly(held_out, int(np.clip(total // least, *_HELD_OUT)))
        for own in held_out:
            steps = max(least, total // len(held_out))
            steps = min(steps, pace.steps_from(pace.earliest, own.frames))
            cases.append(SlowCase(partial(_held_out_case, store, model, own), steps))
    return cases


def _trained_case(store: FrameStore, model: StepModel, own: Trajectory, number: int) -> SolvedCase:
    """It shows what is familiar, and is not rolled out."""
    with closing(store.space):
        case, frame = store.window(own.shot, own.first, 1, 1)
    # The network knows any mirror images as well as the trajectories themselves.
    case, _ = store.space.training_sample(case, frame, store.scaling, np.random.default_rng(number))
    return SolvedCase(own.shot.name, False, model.traits(case), 0.0)


def _held_out_case(store: FrameStore, model: StepModel, own: Trajectory, steps: int) -> SolvedCase:
    pace = Pace.of(store.space.options)
    by_step: list[float] = []
    squares: dict[str, float] = {}
    with closing(store.space):
        case, given = store.window(own.shot, own.first, pace.history, pace.stride)
        for errors, misses in _compared(store, own, Rollout(model, case, given), steps):
            by_step += errors.tolist()
            for name, each in misses.items():
                squares[name] = squares.get(name, 0.0) + np.square(each / errors.clip(_TINY)).sum()
    done = len(by_step)
    by_step += [BLOWN_UP_ERROR] * (steps - done)
    error = float(np.mean(by_step))
    whole = {name: error * np.sqrt(total / done) for name, total in squares.items()}
    return SolvedCase(own.shot.name, True, model.traits(case), error, whole, by_step)


def _compared(
    store: FrameStore, own: Trajectory, rollout: Rollout, steps: int
) -> Iterator[tuple[Array, dict[str, Array]]]:
    """For each block of steps: their `rel_error`, and the loads' misses over their scales."""
    space, shot, pace = store.space, own.shot, Pace.of(store.space.options)
    contents = space.contents()
    for step, states in rollout.blocks(steps, store.extents[shot].frames_per_block):
        first = own.first + pace.earliest + step * pace.stride
        case, truth = store.window(shot, first, len(states), pace.stride)
        flat = (
            torch.from_numpy(a.astype(float)).flatten(2) for a in (case[LIVE][None], states, truth)
        )
        live, predicted, true = flat
        errors, counts = Errors(space.quantities, store.scaling, live), live.sum(2)
        squares = errors.mean_square(predicted - true, counts)
        relative = errors.relative(squares, errors.moments(true, live, counts)).mean(1).numpy()
        misses = {}
        if contents.series_names:
            states, truth = (store.scaling.restored(a, case[LIVE]) for a in (states, truth))
            loads, true_loads = contents.series(shot, states), contents.series(shot, truth)
            scales = space.miss_scales(shot, contents.by_target(shot, states) | loads)
            misses = {n: (loads[n] - true_loads[n]) / a.clip(_TINY) for n, a in scales.items()}
        yield relative, misses
