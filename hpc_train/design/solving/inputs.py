"""Whether the geometry shows a parameter, so that a model needs no value for it.

A model that is given only the other parameters also takes shapes from outside the family.
"""

from collections.abc import Collection
from pathlib import Path

import h5py
import numpy as np
from scipy.spatial import KDTree

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.meshes.reader import is_mesh_shot, read_mesh_shot
from hpc_train.geometry.wall import Wall

# A wall that is only meshed anew moves by less than these shares of a face and of the whole body.
_OF_A_FACE, _OF_THE_BODY = 0.25, 0.005
_MOVED_AREA = 0.03  # The faces at a sharp corner may seem to move, so this share of all must.
_OF_A_CELL = 0.25


def has_geometry(shot: Path) -> bool:
    if is_mesh_shot(shot):
        return bool(len(read_mesh_shot(shot, ()).wall))
    with h5py.File(shot, "r", locking=False) as file:
        return SDF in file


def geometry_differs(first: Path, second: Path, parameters: Collection[str]) -> bool:
    """Whether two shots differ in their walls, and in nothing else that their cases state.

    A case may state its viscosity and its inflow. `parameters` are the names of its other numbers.
    """
    on_mesh = is_mesh_shot(first)
    with h5py.File(first, "r", locking=False) as one, h5py.File(second, "r", locking=False) as two:
        stated = [n for n in one if n in two and n not in parameters and not one[n].shape]
        if not all(np.isclose(one[n][()], two[n][()], rtol=1e-3, atol=1e-12) for n in stated):
            return False
        if not on_mesh:
            return _distances_differ(one, two)
    walls = [read_mesh_shot(path, ()).wall for path in (first, second)]
    return all(map(len, walls)) and (_has_moved(*walls) or _has_moved(*walls[::-1]))


def _distances_differ(one: h5py.File, two: h5py.File) -> bool:
    if SDF not in one or SDF not in two or one[SDF].shape != two[SDF].shape:
        return False
    cell = min(abs(one[axis][1] - one[axis][0]) for axis in "xyz" if axis in one)
    first, second = one[SDF][()], two[SDF][()]
    near = np.minimum(np.abs(first), np.abs(second)) < 2 * cell
    return bool((np.abs(first - second)[near] > _OF_A_CELL * cell).any())


def _has_moved(wall: Wall, other: Wall) -> bool:
    nearest = KDTree(other.centres).query(wall.centres)[1]
    gaps = np.abs(((wall.centres - other.centres[nearest]) * other.normals[nearest]).sum(axis=1))
    faces = np.maximum(wall.areas, other.areas[nearest]) ** (1 / (wall.centres.shape[1] - 1))
    least = np.maximum(_OF_A_FACE * faces, _OF_THE_BODY * np.ptp(wall.centres, axis=0).max())
    return bool(wall.areas[gaps > least].sum() > _MOVED_AREA * wall.areas.sum())
