"""The points and wall faces of a volume mesh that PyVista has read."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv

from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Polygons
from hpc_train.importers.meshes.faces import Faces, boundary_faces, join
from hpc_train.importers.meshes.fields import Field
from hpc_train.importers.meshes.loading import Blocks
from hpc_train.importers.meshes.mesh import Mesh
from hpc_train.importers.meshes.walls import WallChoice
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import SourceError


class VolumeGeometry:
    """`faces` are the wall's, on the grid's own nodes, with their normals into the fluid."""

    def __init__(self, grid: Any, patches: Blocks, path: Path, settings: Settings) -> None:
        blocks = [(name, block.copy(deep=False)) for name, block in [("", grid), *patches]]
        mesh = Mesh(blocks, settings)
        # A mesh that is fitted to its walls may store the distance to them, too.
        if mesh.immersed and (mesh.immersed.level.at_cells(grid) <= 0).any():
            raise SourceError(
                f"{mesh.immersed.level.array} marks solids within the mesh, so it has no faces on "
                "their walls. Resample it with --grid."
            )
        mesh.immersed = None
        walls = WallChoice(mesh, boundary_faces(mesh), path, settings.walls)
        self.axes, self.tiny, self.warnings = mesh.axes, mesh.tiny, walls.warnings
        self.notes = [note for note in mesh.notes if "become x and y" in note] + walls.notes
        self.patch_names = list(walls.patches)
        self._thin, self._is_flat = mesh.thin_axis, mesh.flat
        nodes = np.asarray(grid.points, np.float64)
        corners = np.asarray(grid.cell_connectivity)
        self._cells = Polygons(nodes[:, self.axes], np.diff(grid.cell_offsets), corners)
        self._grid, self._is_in_front = grid, np.ones(len(nodes), bool)
        if self._thin is not None and not self._is_flat:
            self._is_in_front = nodes[:, self._thin] < mesh.centre[self._thin]

        self._outside = _outside(grid, subdivide=True)
        faces, owners = self._boundary()
        chosen, self.patches = _on_walls(faces, walls.patches)
        faces, self._owners = faces.select(chosen), owners[chosen]
        self._first_cells = self._cells.select(self._owners)
        self.first_centres = self._first_cells.mean(self._cells.nodes)
        centres, vectors = faces.centres_and_area_vectors()
        self.faces = faces.flipped(((self.first_centres - centres) * vectors).sum(axis=1) < 0)

    def points(self, *, on_cells: bool) -> tuple[Array, Polygons | None, Array | None]:
        """The shot's points, its cells for drawing, and which of the nodes it has, if not all."""
        nodes, drawn = self._cells.nodes, None
        if self._thin is not None:
            is_linear = all(kind.is_linear for kind in self._grid.distinct_cell_types)
            whole = is_linear or not on_cells
            faces, owners = self._outside if whole else _outside(self._grid, subdivide=False)
            front = np.flatnonzero(faces.mean(self._is_in_front) == 1)
            drawn = replace(faces.select(front[np.argsort(owners[front])]), nodes=nodes)
        if on_cells:
            centres = np.stack([self._cells.mean(column) for column in nodes.T], axis=1)
            return centres, drawn and drawn.without_unused_nodes(), None
        if drawn is None or self._is_flat:
            return nodes, drawn, None
        # In a mesh that is one cell thick, the nodes at the back repeat those in front.
        chosen, place = np.flatnonzero(self._is_in_front), np.cumsum(self._is_in_front) - 1
        return nodes[chosen], Polygons(nodes[chosen], drawn.sizes, place[drawn.corners]), chosen

    def on_faces(self, field: Field) -> Array:
        return field.values[self._owners] if field.on_cells else self.faces.mean(field.values)

    def in_first_cell(self, field: Field) -> Array:
        return (
            field.values[self._owners] if field.on_cells else self._first_cells.mean(field.values)
        )

    def _boundary(self) -> tuple[Polygons, Array]:
        """The faces where the mesh ends, in its own dimensions, and the cell of each."""
        faces, owners = self._outside
        if self._thin is None:
            return faces, owners
        if not self._is_flat:
            sides = np.flatnonzero(faces.mean(self._is_in_front) == 0.5)
            return faces.select(sides).front_edges(self._thin), owners[sides]
        edges = faces.edges()
        keys = edges.min(axis=1) * len(faces.nodes) + edges.max(axis=1)
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        alone = np.sort(first[counts == 1])
        return Polygons.regular(self._cells.nodes, edges[alone]), owners[faces.owners[alone]]


def polygons_of(surface: Any) -> Polygons:
    """The polygons of PyVista's surface, or else its lines."""
    cells = surface.GetPolys() if surface.GetNumberOfPolys() else surface.GetLines()
    offsets, corners = (
        np.array(pv.convert_array(own), np.int64)
        for own in (cells.GetOffsetsArray(), cells.GetConnectivityArray())
    )
    return Polygons(np.array(surface.points, np.float64), np.diff(offsets), corners)


def _outside(grid: Any, *, subdivide: bool) -> tuple[Polygons, Array]:
    """The faces that no two cells share, or all cells of a flat mesh, and the cell of each.

    With `subdivide`, the middle nodes of higher-order cells are corners too.
    """
    bare = grid.copy(deep=False)
    bare.clear_data()
    bare.point_data["node"], bare.cell_data["cell"] = (
        np.arange(bare.n_points),
        np.arange(bare.n_cells),
    )
    merged = bare.clean(produce_merge_map=False, average_point_data=False)  # Joins partitions.
    surface = merged.extract_surface(
        algorithm="dataset_surface", nonlinear_subdivision=int(subdivide)
    )
    faces = polygons_of(surface)
    corners = np.asarray(surface.point_data["node"])[faces.corners]
    nodes = np.asarray(grid.points, np.float64)
    return Polygons(nodes, faces.sizes, corners), np.array(surface.cell_data["cell"])


def _on_walls(faces: Polygons, walls: dict[str, Faces]) -> tuple[Array, Array]:
    """Which of the boundary's faces lie on the `walls`, and the index of the wall of each."""
    if not walls:
        return np.zeros(0, int), np.zeros(0, int)
    dim = faces.nodes.shape[1]
    pieces = join(list(walls.values()), dim)
    wall_of = np.repeat(np.arange(len(walls)), [len(own) for own in walls.values()])
    centres, vectors = faces.centres_and_area_vectors()
    areas = np.linalg.norm(vectors, axis=1)
    reach = 0.1 * areas ** (1 / (dim - 1))
    low, high = pieces.corners.min(axis=(0, 1)), pieces.corners.max(axis=(0, 1))
    near = np.flatnonzero(
        (np.maximum(low - centres, centres - high).max(axis=1) < reach) & (areas > 0)
    )
    nearest, distance = pieces.nearest(centres[near]) if len(near) else (near, reach[near])
    normals, sizes = pieces.normals_and_sizes()
    # The first face of an inlet may be as near to a wall, but it stands across it.
    is_parallel = np.abs((normals[nearest] * vectors[near]).sum(axis=1)) > 0.8 * areas[near]
    on_wall = (distance < reach[near]) & is_parallel
    chosen, patches = near[on_wall], wall_of[nearest[on_wall]]
    found = np.bincount(patches, areas[chosen], len(walls))
    wanted = np.bincount(wall_of, sizes ** (dim - 1) / (dim - 1))
    if (lost := np.flatnonzero(np.abs(found - wanted) > 0.1 * wanted)).size:
        raise SourceError(
            f"the wall {list(walls)[lost[0]]} does not match the boundary of its cells, as with a "
            "wall without thickness. Leave it out with --walls, or import an OpenFOAM case itself."
        )
    return chosen, patches
