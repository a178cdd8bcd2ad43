"""DeepCFD's channel flows: two pickled arrays on [sample, channel, x, y].

X holds the distance to the obstacle, a region label and the distance to the channel's walls.
Y holds u, v and p.
"""

from collections.abc import Iterator

import numpy as np

from hpc_train.datasets.shot_file import check_count, check_grid
from hpc_train.geometry.grids import Array, signed_distance
from hpc_train.importers.pickles import load_array
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError, partner

CREDIT = "DeepCFD, by Ribeiro, Rehman, Ahmed and Dengel (arXiv:2004.08826)"
SUFFIXES = (".pkl",)
_OBSTACLE, _OUTLET = 0, 4


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    other = partner(source.path, "Y")
    given, flows = load_array(source.path), load_array(other)
    if given.ndim != 4 or given.shape[1] != 3 or flows.shape != given.shape:
        raise SourceError(
            f"it has the shape {given.shape} and {other.name} has {flows.shape}, but both must "
            "be (samples, 3, x, y). Are they one pair?"
        )
    check_count(len(given))
    check_grid(given.shape[2:])
    for index in range(len(given)):
        distance, region, wall_distance = given[index].transpose(0, 2, 1)
        if not np.isin(region, range(_OUTLET + 1)).all():
            raise SourceError(
                f"in sample {index}, channel 1 is not a region label of 0 to {_OUTLET}. "
                "Are X and Y swapped?"
            )
        inputs = {
            "SDF": _signed(distance, region == _OBSTACLE),
            "region": region,
            "wall_distance": wall_distance,
        }
        targets = dict(zip("uvp", flows[index].transpose(0, 2, 1), strict=True))
        yield ImportedShot.of(inputs, targets, place=(index, len(given)))


def _signed(distance: Array, solid: Array) -> Array:
    """The labels decide what is solid. What the file stores inside the obstacle is not trusted to
    be a distance, so that part comes from the labels too, in the file's unit of length."""
    in_cells = signed_distance(solid)
    outside = np.abs(distance)
    measured = ~solid & (outside > 0)
    spacing = np.median(outside[measured] / in_cells[measured]) if measured.any() else 1.0
    return np.where(solid | (outside == 0), in_cells * spacing, outside)
