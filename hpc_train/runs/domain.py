"""Noticing shots that have a run's cells, but another size of domain."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np

from hpc_train.console import say
from hpc_train.data.framing import placement
from hpc_train.data.layout import SDF, Layout
from hpc_train.data.reader import Reader
from hpc_train.data.shot_file import Shot
from hpc_train.errors import InputError

_SAMPLED = 32
_COORDINATE_SLACK, _DISTANCE_SLACK = 0.01, 0.1
_CONSEQUENCE = (
    "The model has learnt one size of domain, so expect wrong predictions. If only the unit of "
    "length differs, convert the data to the run's."
)


def warn_of_another_domain(saved: Mapping[str, Any], layout: Layout, shots: Sequence[Shot]) -> None:
    """By the coordinates and by the distance's step, of shots from all over the set."""
    spacings, steps = {}, []
    with closing(Reader(layout)) as reader:
        for shot in shots[:: len(shots) // _SAMPLED + 1]:
            with suppress(InputError), reader.opened(shot) as file:  # The scan reports faults.
                if found := placement(file, layout):
                    spacings[shot] = found[1]
                if layout.masked:
                    distance = reader.sample(file, shot)["given"][layout.given.index(SDF)]
                    changes = (np.diff(distance, axis=axis) for axis in range(layout.dim))
                    steps.append(max(np.abs(change).max() for change in changes))
    frame = saved.get("frame", {})
    for shot, spacing in spacings.items() if frame.get("is_located") else ():
        if not np.allclose(spacing, frame["spacing"], _COORDINATE_SLACK, 0):
            say(
                f"Warning: {shot} has a domain of {_size(spacing, layout)}, and the run was "
                f"trained on {_size(frame['spacing'], layout)}. {_CONSEQUENCE}"
            )
            return
    step, trained = np.median(steps) if steps else 0, max(saved["statistics"]["spacing"])
    if step and abs(step / trained - 1) > _DISTANCE_SLACK:
        say(
            f"Warning: the SDF changes by up to {step:.3g} from cell to cell, and in training by "
            f"{trained:.3g}, so the domain has another size. {_CONSEQUENCE}"
        )


def _size(spacing: Sequence[float], layout: Layout) -> str:
    pairs = zip(spacing, layout.grid, strict=True)
    return " x ".join(f"{step * cells:.4g}" for step, cells in pairs)
