"""Pieces of a boundary, as segments in 2-D and triangles in 3-D, and the distance to them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyvista as pv
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from hpc_train.geometry.grids import Array
from hpc_train.importers.meshes.mesh import CELL, LEVEL, Mesh


@dataclass(frozen=True)
class Faces:
    corners: Array  # (face, corner, axis)
    velocity: Array  # The same axes; NaN where the file has none.
    cell: Array  # The mesh's cell that each is a face of; -1 for the faces of a patch.

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, chosen: Array) -> "Faces":
        return Faces(self.corners[chosen], self.velocity[chosen], self.cell[chosen])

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

    def nodes(self, tolerance: float) -> Array:
        """A number for each corner, shared by the corners that are at one place."""
        points = self.corners.reshape(-1, self.corners.shape[-1])
        points, place = np.unique(points, axis=0, return_inverse=True)
        pairs = KDTree(points).query_pairs(tolerance, output_type="ndarray")
        groups = _groups(pairs[:, 0], pairs[:, 1], len(points))
        return np.reshape(groups[place], self.corners.shape[:2])

    def distance(self, points: Array) -> Array:
        """From each point to the nearest point on any face."""
        return self.nearest(points)[1]

    def nearest(self, points: Array) -> tuple[Array, Array]:
        """The face that is nearest to each point, and the distance to it."""
        count, dim, _ = self.corners.shape
        lifted = ((0, 0), (0, 3 - dim))
        vertices = np.pad(self.corners.reshape(-1, dim), lifted)
        cells = pv.CellArray.from_regular_cells(np.arange(count * dim).reshape(count, dim))
        surface: Any = pv.PolyData(vertices, **{"lines" if dim == 2 else "faces": cells})
        points = np.pad(points, lifted)
        face, nearest = surface.find_closest_cell(points, return_closest_point=True)
        return np.atleast_1d(face), np.asarray(np.linalg.norm(points - nearest, axis=1))


def connected_pieces(nodes: Array) -> list[Array]:
    """The indices of the faces of each piece, from the `nodes` of their corners."""
    if not len(nodes):
        return []
    first = np.repeat(nodes[:, 0], nodes.shape[1])
    piece = _groups(first, nodes.ravel(), nodes.max() + 1)[nodes[:, 0]]
    order = np.argsort(piece, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(piece[order])) + 1)


def _groups(starts: Array, ends: Array, count: int) -> Array:
    links = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def join(pieces: list[Faces], dim: int) -> Faces:
    none = np.empty((0, dim, dim))
    return Faces(
        np.concatenate([none, *(piece.corners for piece in pieces)]),
        np.concatenate([none, *(piece.velocity for piece in pieces)]),
        np.concatenate([np.empty(0, int), *(piece.cell for piece in pieces)]),
    )


def faces_of(surface: Any, mesh: Mesh) -> Faces:
    """Cutting a thick 2-D mesh through its middle also drops its front and back."""
    if surface.n_cells and mesh.thin_axis is not None and not mesh.flat:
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
    faces = Faces(corners, velocity, np.asarray(surface.cell_data.get(CELL, np.full(len(ids), -1))))
    return faces[faces.normals_and_sizes()[1] > 0]


def boundary_faces(mesh: Mesh) -> Faces:
    """The faces where the mesh ends."""
    faces, front, back = _outline(mesh.cells, mesh)
    # At hanging nodes, cells touch without sharing a face. A warped face may have its own cell on
    # both sides. A thin trailing edge has cells on both sides too, but the fluid rests on it.
    moving = faces.velocity.any(axis=(1, 2))
    thin = ~moving & moving.any() & (mesh.immersed is None)
    return faces[(front < 0) | (back < 0) | (front == back) | thin]


def immersed_faces(mesh: Mesh) -> Faces:
    """The walls of the solids that the mesh covers."""
    if mesh.immersed is None or (mesh.immersed.level.values > 0).all():
        return join([], mesh.dim)
    level = mesh.immersed.level
    if mesh.immersed.is_distance or not level.on_cells:
        return faces_of(mesh.cells.contour([0.0], scalars=LEVEL), mesh)
    faces, front, back = _outline(mesh.cells.extract_cells(level.values <= 0), mesh)
    fluid = np.append(level.values > 0, False)  # The last stands for no cell.
    return faces[fluid[front] | fluid[back]]


def _outline(cells: Any, mesh: Mesh) -> tuple[Faces, Array, Array]:
    """The faces that `cells` don't share, and the mesh's cell on each side of them, or -1."""
    merged = cells.clean(produce_merge_map=False, average_point_data=False)  # Partitions.
    surface = merged.extract_surface(algorithm="dataset_surface")
    if mesh.flat:
        surface = surface.extract_feature_edges(
            boundary_edges=True, non_manifold_edges=False, feature_edges=False, manifold_edges=False
        )
    faces = faces_of(surface, mesh)
    normals, sizes = faces.normals_and_sizes()
    step = normals * np.maximum(1e-2 * sizes, 10 * mesh.tiny)[:, None]
    found, _ = mesh.probe(np.vstack([faces.centres + step, faces.centres - step]))
    front, back = np.split(found, 2)
    return faces, front, back


def box_sides(mesh: Mesh, faces: Faces) -> dict[str, Array]:
    """The faces on each side of the mesh's box: xmin, xmax and so on."""
    return {
        "xyz"[axis] + end: (np.abs(faces.corners[:, :, axis] - position) <= mesh.tiny).all(axis=1)
        for axis in range(mesh.dim)
        for end, position in (("min", mesh.low[axis]), ("max", mesh.high[axis]))
    }
