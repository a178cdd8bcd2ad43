"""Holding the periodic axes against some of the training shots."""

import numpy as np

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.shots import Shots
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array, Periodic, axis_names
from hpc_train.geometry.seams import distance_wraps, jumping_at_seam, seam_warnings
from hpc_train.util.errors import InputError

# A checkpoint's entry: by axis, whether the training's SDF counts the walls beyond the seam.
DISTANCE_WRAPS = "distance_wraps"
_MOST_SHOTS, _MOST_BYTES = 32, 2**27


def _some_shots(train: Shots, layout: Layout, most_bytes: int) -> tuple[Array, Array, Array]:
    """Their inputs, fields and fluid cells."""
    count = max(1, min(len(train), _MOST_SHOTS, most_bytes // layout.sample_bytes()))
    samples = [train[len(train) * number // count] for number in range(count)]
    finest = layout.levels - 1
    given, targets, fluid = (
        np.stack([sample[name].numpy() for sample in samples])
        for name in ("given", f"targets{finest}", f"fluid{finest}")
    )
    return given, targets[:, : len(layout.fields)], fluid.astype(bool)


def refuse_shifts_across_a_jump(train: Shots, layout: Layout, shifted: Periodic) -> None:
    """A shift brings the two ends of its axis together, which would teach false flows."""
    _, fields, fluid = _some_shots(train, layout, _MOST_BYTES // 8)
    for axis, name in enumerate(axis_names(layout.dim)):
        if shifted[axis] and (jumping := jumping_at_seam(layout.fields, fields, fluid, axis)):
            raise InputError(
                f"symmetries shift_{name} needs a flow that wraps round along {name}, and there "
                f"is a jump in {', '.join(jumping)} from the last cell to the first. Leave that "
                "symmetry out."
            )


def review_seams(train: Shots, layout: Layout) -> Periodic:
    """Warn of targets that are not periodic, and give the value of `DISTANCE_WRAPS`."""
    given, fields, fluid = _some_shots(train, layout, _MOST_BYTES)
    for warning in seam_warnings(layout.fields, fields, fluid, layout.periodic):
        say(warning)
    if not layout.masked:
        return layout.periodic
    found = distance_wraps(given[:, layout.given.index(SDF)], layout.periodic)
    axes = zip(axis_names(layout.dim), layout.periodic, found, strict=True)
    if jumping := sorted(name for name, wraps, does in axes if wraps and not does):
        say(
            f"The stored SDF ignores the walls beyond the seam in {', '.join(jumping)}. It is used "
            "as it is, and `predict` measures new shapes in the same way."
        )
    return found
