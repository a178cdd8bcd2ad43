"""FlowBench's lid-driven cavities: `data` on [sample, channel, y, x] in *_X.npz and *_Y.npz.

X holds parameters as constant planes, a distance and a mask. Y holds the fields, then a plane
whose strips along x are the force coefficients.
"""

from collections.abc import Iterator

import numpy as np

from hpc_train.datasets.shot_file import check_count, check_grid
from hpc_train.geometry.grids import Array, axis_names
from hpc_train.importers.archives import open_member
from hpc_train.importers.conventions import cell_centres, orient_distance
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError, partner

CREDIT = "FlowBench, by Tali and others (arXiv:2409.18032), CC BY-NC 4.0"
SUFFIXES = (".npz",)
_SIDE = 2.0
# By the dimensions, and the channels of X and of Y: the parameters and the targets.
_FAMILIES = {
    (2, 3, 3): (["Re"], ["u", "v", "p"]),
    (2, 3, 4): (["Re"], ["u", "v", "p"]),
    (2, 3, 5): (["Gr"], ["u", "v", "p", "T"]),
    (2, 4, 5): (["Re", "Ri"], ["u", "v", "p", "T"]),
    (3, 3, 4): (["Re"], ["u", "v", "w", "p"]),
    (3, 3, 5): (["Re"], ["u", "v", "w", "p"]),
}


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    other = partner(source.path, "Y")
    with open_member(source.path, "data") as given, open_member(other, "data") as flows:
        x, y = given.shape, flows.shape
        if (len(x) - 2, *x[1:2], *y[1:2]) not in _FAMILIES or (x[0], x[2:]) != (y[0], y[2:]):
            raise SourceError(
                f"it has the shape {x} and {other.name} has {y}, which is none of FlowBench's "
                "cavity layouts, such as (N, 3, G, G) and (N, 4, G, G). Are they one pair?"
            )
        check_count(x[0])
        check_grid(x[2:])
        for index, (one, flow) in enumerate(zip(given.rows(), flows.rows(), strict=True)):
            yield _shot(one, flow, (index, x[0]), settings.fluid_side)


def _shot(given: Array, flow: Array, place: tuple[int, int], side: int) -> ImportedShot:
    parameters, targets = _FAMILIES[given.ndim - 1, len(given), len(flow)]
    fields = dict(zip(targets, flow, strict=False))
    for name, plane in zip(parameters, given, strict=False):
        if np.ptp(plane) > 0:
            raise SourceError(f"in sample {place[0]}, {name} is not constant. Are X and Y swapped?")
        fields[name] = np.asarray(plane.flat[0])
    # FlowBench's scripts put the distance before the mask, and its manual lists it after.
    distance = given[-1] if np.isin(given[-2], (0, 1, 255)).all() else given[-2]
    grid = distance.shape
    sample = ImportedShot(fields, ["SDF", *parameters], targets, place=place)
    fields["SDF"] = orient_distance(distance, fields, sample.notes, side)
    for axis, cells in zip(axis_names(len(grid)), grid, strict=True):
        sample.coordinates[axis] = cell_centres(0, _SIDE, cells)
    if len(flow) > len(targets):
        row = flow[-1].reshape(-1, grid[-1])[0]
        strips = {"drag": 0, "lift": -1}
        if "T" in targets:
            strips |= {"lift": len(row) // 4, "nusselt": -1}
        sample.attributes = {name: float(row[cell]) for name, cell in strips.items()}
    return sample
