"""Shots that have a wall and no volume."""

from collections.abc import Mapping, Sequence

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.geometry.surfaces import turn_outward
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.settings import Settings

_OPEN = 0.01  # The share of a surface's area that may be missing from a closed body.


def set_surface(
    case: MeshCase,
    faces: Polygons,
    fields: Mapping[str, Array],
    settings: Settings,
    patches: Array | None = None,
    patch_names: Sequence[str] = (),
) -> dict[str, Array]:
    """Makes `faces` the case's wall, without those of no area. Returns the fields on the rest."""
    kept = np.flatnonzero(faces.centres_and_area_vectors()[1].any(axis=1))
    faces = faces.select(kept)
    flip, openness = turn_outward(faces)
    faces = faces.flipped(flip ^ (settings.fluid_side < 0))
    case.shot.wall = Wall.of(faces, None if patches is None else patches[kept], patch_names)
    if not settings.fluid_side and openness > _OPEN:
        case.warnings["open surface"] = (
            "The surface is not closed, and the fluid is taken to be on its convex side. State "
            "that with --fluid_side positive, or the opposite with negative."
        )
    elif not settings.fluid_side:
        case.notes.append(
            "It is a surface alone, and the fluid is taken to be outside it. If it is inside, "
            "pass --fluid_side negative."
        )
    return {name: values[kept] for name, values in fields.items()}
