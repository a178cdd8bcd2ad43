"""Whether a shot's normals and shear have the signs that the forces assume."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import SHEAR
from hpc_train.problems.mesh.layout import WALL_VELOCITY, columns

_POINTS, _FACES = 1024, 100_000  # No more of them are looked at.
_FACING = 0.7  # The cosine from which a point lies squarely before or behind a face.
_LEAST_VOTES, _MAJORITY = 16, 0.9  # A thin wall has fluid on both sides, and so no majority.


class ReversedSigns(NamedTuple):
    normals: bool = False  # The points lie behind the wall.
    shear: bool = False  # It points against the flow next to the wall.


def reversed_signs(shot: MeshShot) -> ReversedSigns:
    wall, dim = shot.wall, shot.dim
    if not len(wall) or not len(shot.points):
        return ReversedSigns()
    random = np.random.default_rng(0)
    points, faces = (
        random.choice(count, min(count, most), replace=False)
        for count, most in ((len(shot.points), _POINTS), (len(wall), _FACES))
    )
    distances, nearest = KDTree(wall.centres[faces]).query(shot.points[points])
    faces = faces[nearest]
    heights = ((shot.points[points] - wall.centres[faces]) * wall.normals[faces]).sum(1)
    normals = _mostly_negative(heights[np.abs(heights) > _FACING * distances])
    if not (
        {*"uvw"[:dim]} <= shot.point_fields.keys() and {*SHEAR[:dim]} <= shot.face_fields.keys()
    ):
        return ReversedSigns(normals)
    near = distances <= np.quantile(distances, 0.2)
    points, faces = points[near], faces[near]
    at_points = {name: shot.point_fields[name][points] for name in "uvw"[:dim]}
    at_faces = dict.fromkeys(WALL_VELOCITY, np.zeros(len(faces)))
    at_faces |= {name: own[faces] for name, own in shot.face_fields.items()}
    slip = columns(at_points, "uvw"[:dim], 0) - columns(at_faces, WALL_VELOCITY[:dim], 0)
    return ReversedSigns(
        normals, _mostly_negative((slip * columns(at_faces, SHEAR[:dim], 0)).sum(1))
    )


def _mostly_negative(values: Array) -> bool:
    votes = np.count_nonzero(values)
    return bool(votes >= _LEAST_VOTES and np.count_nonzero(values < 0) > _MAJORITY * votes)
