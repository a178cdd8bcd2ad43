"""The training shapes as design variables, so that a search can keep to blends of them.

A network's gradient is right only in the directions in which its training shapes differed. In any
other it is arbitrary, and a search would follow it long before the shape looks unfamiliar.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.design.optimise.deformation import Deformation
from hpc_train.geometry.grids import Array
from hpc_train.geometry.shape_files import ShapeFile
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.util.errors import InputError

MOST_SHAPES = 200
_MOST_FACES = 3000, 600  # Of the shape, and of a training wall, that a fit looks at.
_ROUNDS = 8
_NORMAL_LENGTH = 0.05  # Of the size. It keeps the two sides of a thin part from being matched.
# The distance, as a share of the size, that a design variable of 1 must save. An airfoil has few
# variables. Other shapes have enough to follow a coarse wall's facets, and would fold on the way.
_DAMPING = {"airfoil": 2e-5, "polygon": 2e-4, "surface": 2e-4}
_FAIR_FIT = (
    0.003  # Of the size. A wall that is missed by more, and by twice the usual, is left out.
)


def seen_designs(
    shots: Sequence[Path], shape: ShapeFile, deformation: Deformation, matrix: Array
) -> Array:
    """On (training shape, variable): the deformations that come nearest to the shots' walls.

    `matrix` takes the file's coordinates to the run's. Turning, moving and scaling do not count.
    """
    fit = _Fit(shape, deformation)
    walls = (_wall_of(path, shape.dim) for path in _some(shots, MOST_SHAPES))
    designs, misses = zip(*(fit.to(wall, np.linalg.inv(matrix)) for wall in walls), strict=True)
    fair = np.array(designs)[np.array(misses) <= max(_FAIR_FIT, 2 * np.median(misses))]
    return np.array([_unfolded(design, deformation) for design in fair])


def _wall_of(shot: Path, dim: int) -> Wall:
    wall = read_mesh_shot(shot, (), drawing=True).wall
    if not wall.force_areas.any() or wall.centres.shape[1] != dim:
        raise InputError(f"{shot} has no wall in {dim}-D. Name the run's own set with --data_dir.")
    return wall


def _unfolded(design: Array, deformation: Deformation) -> Array:
    """As much of it as folds nothing. The margin is concave, so no blend of these folds either."""

    def margin(share: float) -> float:
        return float(deformation.fold_margin(torch.from_numpy(share * design))) - 1e-3

    return design if margin(1) >= 0 else design * brentq(margin, 0, 1, xtol=1e-4)


class _Fit:
    """Iterative closest points, in coordinates in which the shape has a size of 1."""

    def __init__(self, shape: ShapeFile, deformation: Deformation) -> None:
        self._size, self._dim, self._damping = shape.size, shape.dim, _DAMPING[shape.kind]
        centres, _, areas = _faces(shape.nodes[shape.faces])
        self._middle = np.average(centres, 0, areas)
        self._angle = _long_axis(centres - self._middle, areas)
        faces = shape.faces[_some(range(len(shape.faces)), _MOST_FACES[0])]
        self._corners = (shape.nodes[faces] - self._middle) / shape.size
        self._moves = deformation.moves(faces) / shape.size  # On (face, corner, axis, variable).
        self._centre_moves = self._moves.mean(1)
        self._ends = (np.array([shape.nodes.min(0), shape.nodes.max(0)]) - self._middle)[:, 0]

    def to(self, wall: Wall, inverse: Array) -> tuple[Array, float]:
        """The design variables, and the RMS distance that is left."""
        counted, dim = np.flatnonzero(wall.force_areas), self._dim
        rows = _some(counted, _MOST_FACES[1])
        hull = wall.centres[counted]
        if wall.polygons:
            hull = wall.polygons.select(counted).without_unused_nodes().nodes
        middle, weights = np.average(wall.centres, 0, wall.force_areas), wall.areas[rows]
        points, hull = (
            (own - middle) @ inverse.T / self._size for own in (wall.centres[rows], hull)
        )
        normals = wall.normals[rows] @ inverse.T
        normals *= np.sign(weights @ (normals * points).sum(1))  # Outwards, also in a duct.
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        weights = np.sqrt(weights / weights.sum())
        angle = (self._angle - _long_axis(points, weights**2) + np.pi / 2) % np.pi - np.pi / 2
        pose = np.array([angle if abs(angle) < np.pi / 4 else 0, 0, *np.zeros(dim)])
        design = np.zeros(count := self._moves.shape[-1])
        for _ in range(_ROUNDS):
            turn = Rotation.from_euler("z", pose[0]).as_matrix()[:dim, :dim]
            points, hull = (np.exp(pose[1]) * own @ turn.T + pose[2:] for own in (points, hull))
            normals = normals @ turn.T
            centres, own_normals, _ = _faces(self._corners + self._moves @ design)
            tree = KDTree(np.hstack([centres, _NORMAL_LENGTH * own_normals]))
            near = tree.query(np.hstack([points, _NORMAL_LENGTH * normals]))[1]
            # Along the mean of both normals, two points of one circle have no distance.
            across = (normals + own_normals[near]) / 2
            gaps = weights * ((points - centres[near]) * across).sum(1)
            bending = np.einsum("fi,fiv->fv", across, self._centre_moves[near])
            # A sharp tail has no normal along x, so the two ends are matched as well.
            ends, along = hull[[hull[:, 0].argmin(), hull[:, 0].argmax()]], np.eye(dim)[[0, 0]]
            system = [
                weights[:, None] * np.hstack([bending, -_rigid(points, across)]),
                np.hstack([np.zeros((2, count)), -_rigid(ends, along)]),
                self._damping * np.eye(count + dim + 2),
            ]
            wanted = [gaps, ends[:, 0] - self._ends / self._size, -self._damping * design, 0 * pose]
            left = np.vstack(system)
            step = np.linalg.solve(left.T @ left, left.T @ np.concatenate(wanted))
            design, pose = design + step[:count], step[count:].clip(-0.2, 0.2)
        return design, float(np.linalg.norm(gaps))


def _rigid(points: Array, directions: Array) -> Array:
    """How far each point moves in its direction by a turn about z, a scaling, and each shift."""
    turning = points[:, 0] * directions[:, 1] - points[:, 1] * directions[:, 0]
    return np.column_stack([turning, (points * directions).sum(1), directions])


def _faces(corners: Array) -> tuple[Array, Array, Array]:
    """Centres, normals and areas."""
    centres, vectors = Polygons.of_corners(corners).centres_and_area_vectors()
    areas = np.linalg.norm(vectors, axis=1)
    return centres, vectors / np.maximum(areas, 1e-300)[:, None], areas


def _long_axis(offsets: Array, areas: Array) -> float:
    x, y = offsets.T[:2]
    return float(np.arctan2(areas @ (2 * x * y), areas @ (x * x - y * y)) / 2)


def _some(items: Any, most: int) -> list[Any]:
    return [items[n] for n in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]
