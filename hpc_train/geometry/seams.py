"""Whether stored fields continue across the seam of an axis that is said to be periodic."""

from collections.abc import Iterator, Sequence

import numpy as np

from hpc_train.geometry.grids import Array, Periodic, axis_names

_JUMP = 4.0  # A field jumps if its step across the seam is this many times its usual step.
_REPEAT = 0.01  # It repeats a cell if that step is under this share of the steps beside it.
_DISTANCE_JUMP = 1.5


def seam_warnings(
    names: Sequence[str], fields: Array, fluid: Array, periodic: Periodic
) -> Iterator[str]:
    """`fields` are on `(sample, name, *grid)`, and `fluid` is boolean, on `(sample, 1, *grid)`."""
    for axis, wraps in enumerate(periodic):
        if not wraps:
            continue
        label = axis_names(len(periodic))[axis]
        steps = _mean_square_steps(fields, fluid, 2 + axis)
        across, beside = steps[:, -1], steps[:, [0, -2]].mean(1)
        if jumping := jumping_at_seam(names, fields, fluid, axis):
            yield (
                f"Warning: periodic names {label}, and there is a jump in {', '.join(jumping)} "
                f"from the last cell in {label} to the first. If that axis does not wrap round, "
                "take it out of periodic."
            )
        elif beside.any() and (across <= _REPEAT**2 * beside).all():
            yield (
                f"Warning: the last cell in {label} seems to repeat the first. A periodic axis "
                "stores each point once, so remove the last cell from the data."
            )


def jumping_at_seam(names: Sequence[str], fields: Array, fluid: Array, axis: int) -> list[str]:
    """The fields that do not continue from the last cell of the grid's `axis` to the first."""
    steps = _mean_square_steps(fields, fluid, 2 + axis)
    usual = np.maximum(steps[:, [0, -2]].mean(1), steps[:, :-1].mean(1))
    return [
        name for name, jumps in zip(names, steps[:, -1] > _JUMP**2 * usual, strict=True) if jumps
    ]


def _mean_square_steps(fields: Array, fluid: Array, axis: int) -> Array:
    """By field and by face, between fluid cells. The last face is the seam."""
    wet = fluid & np.roll(fluid, -1, axis)
    squares = np.square(np.roll(fields, -1, axis) - fields) * wet
    others = tuple(n for n in range(fields.ndim) if n not in (1, axis))
    return np.asarray(squares.sum(others, float) / np.maximum(wet.sum(others), 1))


def distance_wraps(distances: Array, periodic: Periodic) -> Periodic:
    """By axis, whether signed distances on `(sample, *grid)` count the walls beyond the seam.

    A distance that ignores them jumps there, unless it makes no difference.
    """

    def is_continuous(axis: int) -> bool:
        across = np.abs(distances.take(0, axis) - distances.take(-1, axis)).max()
        return bool(across <= _DISTANCE_JUMP * np.abs(np.diff(distances, axis=axis)).max())

    return tuple(wraps and is_continuous(axis) for axis, wraps in enumerate(periodic, 1))
