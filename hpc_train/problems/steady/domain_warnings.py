"""Warning of shots that have the cells of a run's grid, and a domain of another size."""

from collections.abc import Sequence
from contextlib import closing, suppress
from statistics import median

import numpy as np

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.load import Inventory
from hpc_train.datasets.read_coordinates import placement
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.staging import stamp
from hpc_train.distributed.console import say
from hpc_train.problems.steady.other_grid import OtherGrid, RunGrid
from hpc_train.util.errors import InputError

_MOST_SHOTS = 32
_COORDINATE_SLACK = 0.01
# The SDF's step per cell may differ from the training's by these factors, typically and at worst.
_MEDIAN_FACTOR, _WORST_FACTOR = 1.1, 1.5
_CONSEQUENCE = (
    "The model has learnt one size of domain, so expect wrong predictions. If only the unit of "
    "length differs, convert the data to the run's."
)


def warn_of_another_domain(
    expected: RunGrid | OtherGrid, inventory: Inventory, layout: Layout, shots: Sequence[Shot]
) -> None:
    """Judged by the coordinates and by the SDF's step per cell, in shots from all over the set."""
    spacings, steps = {}, {}
    with closing(Reader(layout)) as reader:
        for shot in _new_to_the_run(shots, inventory):
            with suppress(InputError), reader.opened(shot) as file:  # Loading reports faults.
                if found := placement(file, layout):
                    spacings[shot] = found[1]
                if layout.masked:
                    distance = reader.sample(file, shot)["given"][layout.given.index(SDF)]
                    changes = (np.diff(distance, axis=axis) for axis in range(layout.dim))
                    if step := max(float(np.abs(change).max()) for change in changes):
                        steps[shot] = step
    frame = expected.frame
    for shot, spacing in spacings.items():
        if frame.is_located and not np.allclose(spacing, frame.spacing, _COORDINATE_SLACK, 0):
            say(
                f"Warning: {shot} has a domain of {_size(spacing, layout)}, and the run was "
                f"trained on {_size(frame.spacing, layout)}. {_CONSEQUENCE}"
            )
            return
    if not steps:
        return
    trained = max(expected.statistics.spacing)
    factors = {shot: max(step / trained, trained / step) for shot, step in steps.items()}
    worst = max(factors, key=factors.__getitem__)
    if median(factors.values()) > _MEDIAN_FACTOR or factors[worst] > _WORST_FACTOR:
        say(
            f"Warning: in {worst}, the SDF changes by up to {steps[worst]:.3g} from cell to cell, "
            f"and in training by {trained:.3g}, so the domain has another size. {_CONSEQUENCE}"
        )


def _new_to_the_run(shots: Sequence[Shot], inventory: Inventory) -> Sequence[Shot]:
    """Some of the shots that are new, or whose files have changed since the run read them."""
    stamps = {key.partition("/")[2]: entry[1:] for key, entry in inventory.items()}
    found = list(_evenly_chosen([shot for shot in shots if shot.name not in stamps]))
    for shot in _evenly_chosen([shot for shot in shots if shot.name in stamps]):
        if shot.path.exists() and stamp(shot.path) != stamps[shot.name]:
            found.append(shot)
    return _evenly_chosen(found)


def _evenly_chosen(shots: Sequence[Shot]) -> Sequence[Shot]:
    return shots[:: (len(shots) - 1) // _MOST_SHOTS + 1 or 1]


def _size(spacing: Sequence[float], layout: Layout) -> str:
    pairs = zip(spacing, layout.grid, strict=True)
    return " x ".join(f"{step * cells:.4g}" for step, cells in pairs)
