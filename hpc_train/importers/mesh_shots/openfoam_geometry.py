"""The points and wall faces of an OpenFOAM mesh, in two dimensions if it has empty patches."""

from dataclasses import replace
from typing import Any

import numpy as np

from hpc_train.datasets.openfoam.polymesh import PolyMesh
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import Reference, Vector
from hpc_train.geometry.wall import Wall
from hpc_train.importers.sources import SourceError
from hpc_train.util.extras import require


class FoamGeometry:
    """In 2-D, areas and volumes are per unit depth."""

    def __init__(self, mesh: PolyMesh, walls: list[str]) -> None:
        self._mesh, self.notes = mesh, list[str]()
        empty = _faces_of(mesh, [name for name, p in mesh.patches.items() if p.kind == "empty"])
        self._thin = thin = _thin_axis(mesh, empty)
        self.axes = [axis for axis in range(3) if axis != thin]
        self.faces = _faces_of(mesh, walls)
        centres, vectors = mesh.face_geometry
        nodes = mesh.faces.nodes
        self.depth = 1.0 if thin is None else float(np.ptp(nodes[:, thin]))
        self.points = mesh.cell_geometry[0][:, self.axes]
        self.volumes = mesh.cell_geometry[1] / self.depth
        # OpenFOAM's normals point out of the fluid.
        inward = -vectors[self.faces][:, self.axes]
        polygons, self.cells = mesh.faces.select(self.faces).flipped(), None
        if thin is not None:
            front = empty[vectors[empty, thin] < 0]
            cells = mesh.faces.select(front[np.argsort(mesh.owner[front])])
            self.cells = cells.without_axis(thin).without_unused_nodes()
            edges = polygons.front_edges(thin)
            if len(edges.corners) != 2 * len(edges.sizes):
                raise SourceError("it has empty patches, but its walls do not go straight through.")
            polygons = edges.flipped((edges.centres_and_area_vectors()[1] * inward).sum(1) < 0)
        if thin in (0, 1):
            first, second = ("xyz"[axis] for axis in self.axes)
            self.notes.append(f"The mesh's {first} and {second} become x and y.")
        if any(patch.kind == "wedge" for patch in mesh.patches.values()):
            self.notes.append("It is read as a 3-D wedge, so its forces are those on the wedge.")
        areas = np.linalg.norm(inward, axis=1)
        counts = [len(mesh.patches[name].faces) for name in walls]
        self.wall = Wall(
            centres[self.faces][:, self.axes],
            inward / areas[:, None],
            areas / self.depth,
            np.repeat(np.arange(len(walls)), counts),
            tuple(walls),
            polygons.without_unused_nodes(),
        )

    def reference(self, own: Reference) -> Reference:
        """From the case's axes to the shot's."""
        return replace(
            own,
            area=own.area and own.area / self.depth,
            drag_direction=self.vector(own.drag_direction),
            lift_direction=self.vector(own.lift_direction),
            pitch_axis=self.vector(own.pitch_axis),
            centre=self.vector(own.centre),
        )

    def vector(self, own: Vector | Array) -> Vector:
        x, y, z = (float(own[axis]) for axis in sorted(range(3), key=lambda a: a == self._thin))
        return x, y, -z if self._thin == 1 else z  # The shot's axes stay right-handed.

    def build_mesh(self) -> Any:
        """The cells as PyVista's polyhedra, in their own order."""
        require("vtk", "A mesh for VTK", "pyvista")
        import pyvista as pv

        mesh = self._mesh
        cells = np.concatenate([mesh.owner, mesh.neighbour]).astype(np.int64)
        order = np.argsort(cells, kind="stable")
        faces = mesh.faces.select(order % len(mesh.owner)).flipped(order >= len(mesh.owner))
        count = len(faces.nodes)
        owners, corners = np.divmod(
            np.unique(cells[order][faces.owners] * count + faces.corners), count
        )

        def cell_array(sizes: Array, entries: Array) -> Any:
            return pv.CellArray.from_arrays(np.append(0, np.cumsum(sizes)), entries, deep=True)

        grid = pv.UnstructuredGrid()
        grid.points = faces.nodes
        grid.SetPolyhedralCells(
            pv.convert_array(np.full(mesh.cell_count, pv.CellType.POLYHEDRON, np.uint8), deep=True),
            cell_array(np.bincount(owners), corners),
            cell_array(np.bincount(cells), np.arange(len(cells))),
            cell_array(faces.sizes, faces.corners.astype(np.int64)),
        )
        return grid


def _faces_of(mesh: PolyMesh, patches: list[str]) -> Array:
    return np.concatenate([np.zeros(0, int), *(mesh.patches[name].faces for name in patches)])


def _thin_axis(mesh: PolyMesh, empty: Array) -> int | None:
    if not len(empty):
        return None
    sizes = np.abs(mesh.face_geometry[1][empty]).sum(axis=0)
    if len(empty) != 2 * mesh.cell_count or sizes.max() < (1 - 1e-4) * sizes.sum():
        raise SourceError(
            "its empty patches do not make it 2-D. They must be the front and the back of every "
            "cell, and normal to x, y or z."
        )
    return int(sizes.argmax())
