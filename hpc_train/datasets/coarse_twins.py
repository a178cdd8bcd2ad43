"""Finding held-out cases that a set also has as coarse training flows."""

from collections.abc import Mapping

import numpy as np

from hpc_train.datasets.mixed_grids import is_coarse
from hpc_train.datasets.resplit import Splits
from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.grids import Array

_POINTS = {2: 12, 3: 5}  # Per side, by the dimension.
_ALIKE = 1e-3  # Of each input's range. Resampling leaves less than this mean difference.


def probe(given: Array) -> Array:
    """The inputs at a few cells, on `(input, cell)`."""
    grid = given.shape[1:]
    lines = (np.linspace(0, n - 1, _POINTS[len(grid)] + 2)[1:-1].astype(int) for n in grid)
    return np.asarray(given[np.ix_(np.arange(len(given)), *lines)].reshape(len(given), -1))


def twin_warning(shots: Splits, probes: Mapping[Shot, Array]) -> str | None:
    """`probes` has the `probe` of each shot that could be read."""
    coarse = [shot for shot in shots.get("train", ()) if is_coarse(shot) and shot in probes]
    held_out = [s for split, own in shots.items() if split != "train" for s in own if s in probes]
    if not coarse:
        return None
    trained = np.stack([probes[shot] for shot in coarse])
    limits = _ALIKE * np.ptp(np.stack(list(probes.values())), axis=(0, 2))
    twins = {}
    for shot in held_out:
        alike = (np.abs(trained - probes[shot]).mean(2) <= limits).all(1)
        if alike.any():
            twins[shot] = coarse[alike.argmax()]
    if not twins:
        return None
    shot, twin = next(iter(twins.items()))
    return (
        f"{len(twins)} of the {len(held_out)} validation and test shots are also in training, on a "
        f"coarser grid, so their scores are better than those of new cases. {shot} has the inputs "
        f"of {twin}. Remove such coarse shots."
    )
