"""Pieces of a boundary, as segments in 2-D and triangles in 3-D, and the distance to them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyvista as pv

from hpc_train.data.grids import Array
from hpc_train.data.importers.meshes.mesh import Mesh


@dataclass(frozen=True)
class Faces:
    corners: Array  # (face, corner, axis)
    velocity: Array  # The same axes; NaN where the file has none.

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, chosen: Array) -> "Faces":
        return Faces(self.corners[chosen], self.velocity[chosen])

    @property
    def centres(self) -> Array:
        return np.asarray(self.corners.mean(axis=1))

    def normals_and_sizes(self) -> tuple[Array, Array]:
        """Unit normals, pointing either way, and a length typical of each face."""
        edges = self.corners[:, 1:] - self.corners[:, :1]
        flat = edges.shape[1] == 1
        normals = edges[:, 0, ::-1] * [1, -1] if flat else np.cross(edges[:, 0], edges[:, 1])
        measure = np.linalg.norm(normals, axis=1)
        return normals / np.maximum(measure, 1e-300)[:, None], measure if flat else measure**0.5

    def distance(self, points: Array) -> Array:
        """To the nearest point on any face."""
        count, dim, _ = self.corners.shape
        lifted = ((0, 0), (0, 3 - dim))
        vertices = np.pad(self.corners.reshape(-1, dim), lifted)
        cells = pv.CellArray.from_regular_cells(np.arange(count * dim).reshape(count, dim))
        surface: Any = pv.PolyData(vertices, **{"lines" if dim == 2 else "faces": cells})
        points = np.pad(points, lifted)
        _, nearest = surface.find_closest_cell(points, return_closest_point=True)
        return np.asarray(np.linalg.norm(points - nearest, axis=1))


def join(pieces: list[Faces], dim: int) -> Faces:
    none = np.empty((0, dim, dim))
    return Faces(
        np.concatenate([none, *(piece.corners for piece in pieces)]),
        np.concatenate([none, *(piece.velocity for piece in pieces)]),
    )


def faces_of(surface: Any, mesh: Mesh) -> Faces:
    """Cutting a thick 2-D mesh through its middle also drops its front and back."""
    if mesh.thin_axis is not None and not mesh.flat:
        surface = surface.slice(normal=np.eye(3)[mesh.thin_axis], origin=mesh.centre)
    if not surface.n_cells:
        return join([], mesh.dim)
    surface = surface.triangulate(pass_lines=mesh.dim == 2)
    cells = surface.lines if mesh.dim == 2 else surface.faces
    ids = np.reshape(cells, (-1, mesh.dim + 1))[:, 1:]
    corners = np.asarray(surface.points, float)[:, mesh.axes][ids]
    velocity = np.full(corners.shape, np.nan)
    if (on_faces := mesh.velocity(surface.cell_data)) is not None:
        velocity[:] = on_faces[:, None]
    elif (on_points := mesh.velocity(surface.point_data)) is not None:
        velocity = on_points[ids]
    faces = Faces(corners, velocity)
    return faces[faces.normals_and_sizes()[1] > 0]


def boundary_faces(mesh: Mesh) -> Faces:
    """Where the mesh ends."""
    merged = mesh.cells.clean(produce_merge_map=False, average_point_data=False)  # Partitions.
    surface = merged.extract_surface(algorithm="dataset_surface")
    if mesh.flat:
        surface = surface.extract_feature_edges(
            boundary_edges=True, non_manifold_edges=False, feature_edges=False, manifold_edges=False
        )
    faces = faces_of(surface, mesh)
    # At hanging nodes, cells touch without sharing a face. A warped face may have its own cell on
    # both sides.
    normals, sizes = faces.normals_and_sizes()
    step = normals * np.maximum(1e-2 * sizes, 10 * mesh.tiny)[:, None]
    front, back = np.split(
        mesh.probe(np.vstack([faces.centres + step, faces.centres - step]))[0], 2
    )
    return faces[(front < 0) | (back < 0) | (front == back)]
