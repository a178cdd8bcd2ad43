"""Warnings of held-out frames that the model has trained on, or whose neighbours it has."""

from collections.abc import Mapping, Sequence

from hpc_train.distributed.console import say
from hpc_train.problems.rollouts.store import FrameStore
from hpc_train.problems.rollouts.trajectories import Parts, Trajectory

_NAMES_SHOWN = 3


def trained_frames(
    store: FrameStore, training: Sequence[Trajectory], earlier: Sequence[Mapping[str, int]]
) -> dict[str, int]:
    """By `Checked.opening`: the frame at which training ends, in this run or in `earlier` ones."""
    ends = [pair for own in earlier for pair in own.items()]
    ends += [(store.checked[own.shot].opening, own.first + own.frames) for own in training]
    return dict(sorted(ends))  # Of several ends, the latest stays.


def warn_of_trained(store: FrameStore, parts: Parts, ends: Mapping[str, int], start: int) -> None:
    """`start` is the first predicted frame of each trajectory."""
    for split in (split for split in parts if split != "train"):
        seen = [t for t in parts[split] if t.first + start < ends.get(_opening(store, t), 0)]
        if seen:
            say(
                f"Warning: the model has trained on {len(seen)} of the {split} trajectories "
                f"({_names(seen)}), or on their first frames, so that split's score is too good."
            )


def warn_of_pieces(store: FrameStore, parts: Parts) -> None:
    """Of one simulation that was saved in several files, as after restarts."""

    def meeting_points(own: Trajectory, reach: int) -> set[tuple[str, int, bool]]:
        """With `reach` 0: its ends. With 1: where the ends of a neighbouring piece would be."""
        times, inputs = store.extents[own.shot].times, store.checked[own.shot].inputs
        first = round(times.first / times.step)
        last, is_end = first + times.frames - 1, not reach
        starts = {(inputs, first - gap, not is_end) for gap in range(reach + 1)}
        ends = {(inputs, last + gap, is_end) for gap in range(reach + 1)}
        return starts | ends if times.is_stated else set()

    trained = {point for own in parts["train"] for point in meeting_points(own, 0)}
    held_out = (own for split in parts if split != "train" for own in parts[split])
    if pieces := [own for own in held_out if meeting_points(own, 1) & trained]:
        say(
            f"Warning: {len(pieces)} held-out trajectories ({_names(pieces)}) begin or end where a "
            "training trajectory with the same inputs ends or begins. If they are pieces of one "
            "simulation, the scores are too good: join them along time, as xarray.concat does."
        )


def _opening(store: FrameStore, own: Trajectory) -> str:
    return store.checked[own.shot].opening


def _names(trajectories: Sequence[Trajectory]) -> str:
    names = ", ".join(own.shot.name for own in trajectories[:_NAMES_SHOWN])
    return names + (", ..." if len(trajectories) > _NAMES_SHOWN else "")
