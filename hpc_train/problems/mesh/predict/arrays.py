"""A case from the arrays that a surrogate is called with."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Wall
from hpc_train.problems.mesh.predict.bare_walls import wall_of_corners
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.mesh.sizes import sizes_of
from hpc_train.util.errors import InputError

FACE_ARRAYS = ("face_centres", "face_normals", "face_areas")
GEOMETRY = ("points", "faces", *FACE_ARRAYS, "in_forces")


def checked_array(name: str, value: Any, *shape: int | str) -> Array:
    """A word in `shape` stands for an axis of any length."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().double()
    try:
        values = np.require(np.asarray(value, np.float64), requirements=["C", "W"])
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers.") from None
    sides = zip(values.shape, shape, strict=False)
    if values.ndim != len(shape) or any(isinstance(b, int) and a != b for a, b in sides):
        wanted = f"({', '.join(map(str, shape))})" if shape else "one number"
        raise InputError(f"{name} has the shape {values.shape}, and the run needs {wanted}.")
    if not np.isfinite(values).all():
        raise InputError(f"{name} is NaN or infinite in places.")
    return values


def shot_of_arrays(given: Mapping[str, Any], training: TrainingRange) -> MeshShot:
    layout, dim = training.layout, training.layout.dim
    points = checked_array("points", given.get("points", np.zeros((0, dim))), "point", dim)
    shot = MeshShot(points, wall_of_arrays(given, dim))
    if not len(shot.wall) and (layout.has_wall or not len(points)):
        needed = f"faces, or {', '.join(FACE_ARRAYS)}" if layout.has_wall else "points"
        raise InputError(f"Give a case's path, or the arrays {needed}.")
    if len(shot.wall) and sizes_of(shot)["volume"] * training.fluid_side < 0:
        raise InputError(
            "The wall's normals point away from the side that the fluid was on in training. Negate "
            "face_normals, or reverse the corners of faces."
        )
    for names, count, place in (
        (layout.inputs.points, len(points), shot.point_fields),
        (layout.inputs.faces, len(shot.wall), shot.face_fields),
    ):
        place |= {name: checked_array(name, given[name], count) for name in names if name in given}
    return shot


def wall_of_arrays(given: Mapping[str, Any], dim: int) -> Wall:
    named = [name for name in ("faces", *FACE_ARRAYS) if name in given]
    if not named:
        return Wall.empty(dim)
    if named == ["faces"]:
        corners = checked_array("faces", given["faces"], "face", 2 if dim == 2 else "corner", dim)
        wall = wall_of_corners(corners) if corners.size else Wall.empty(dim)
    elif named == list(FACE_ARRAYS):
        centres = checked_array("face_centres", given["face_centres"], "face", dim)
        normals = checked_array("face_normals", given["face_normals"], len(centres), dim)
        areas = checked_array("face_areas", given["face_areas"], len(centres))
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        wall = Wall(centres, normals / np.where(lengths, lengths, 1), areas)
    else:
        raise InputError(f"Give the wall either as faces, or as all of {', '.join(FACE_ARRAYS)}.")
    if not ((wall.areas > 0) & wall.normals.any(axis=1)).all():
        raise InputError("Each face needs an area above 0, and a normal that is not zero.")
    if "in_forces" in given:
        return replace(
            wall, in_forces=checked_array("in_forces", given["in_forces"], len(wall)) != 0
        )
    return wall
