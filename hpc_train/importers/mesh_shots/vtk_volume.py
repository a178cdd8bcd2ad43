"""The fields of a volume mesh that PyVista has read, in its cells and on its walls."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.mesh_shots.case import MeshCase, with_stated
from hpc_train.importers.mesh_shots.table import stated_values
from hpc_train.importers.mesh_shots.vtk_geometry import VolumeGeometry, polygons_of
from hpc_train.importers.mesh_shots.wall_fields import FirstCell, add_wall_fields, is_wall_field
from hpc_train.importers.meshes.fields import Field, scalar_fields, stored_arrays
from hpc_train.importers.meshes.loading import Blocks
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source


class Volume:
    """Finds the geometry of `case` once. `add_fields` then takes those of any time step."""

    def __init__(
        self, source: Source, grid: Any, patches: Blocks, names: dict[str, str], settings: Settings
    ) -> None:
        rename = {old: new for old, new in names.items() if old != new and old in grid.array_names}
        geometry = VolumeGeometry(grid, patches, source.path, replace(settings, rename=rename))
        self._geometry, self._names, axes = geometry, names, geometry.axes
        fields = named_fields(grid, names, axes, geometry.notes, prefer_cells=True)
        in_volume = {name: field for name, field in fields.items() if not is_wall_field(name)}
        main = in_volume.get("u") or next(iter(in_volume.values()), None)
        on_cells = main.on_cells if main else settings.on_cells
        points, cells, chosen = geometry.points(on_cells=on_cells)

        self._matches, place = _match_patches(geometry, patches)
        self._order = order = np.lexsort([place, geometry.patches])  # That of the patches' files.
        wall = Wall.of(geometry.faces.select(order), geometry.patches[order], geometry.patch_names)
        shot = MeshShot(points, wall if len(wall) else Wall.empty(len(axes)), cells=cells)
        stated = stated_values(source.name, settings)
        shot.reference, self._viscosity = (
            with_stated(shot.reference, stated),
            stated.get("viscosity"),
        )
        self.case = MeshCase(source.name, shot, axes, lambda: _bare(grid), on_cells, chosen)
        self.case.notes, self.case.warnings = geometry.notes, geometry.warnings

    def add_fields(self, case: MeshCase, grid: Any, patches: Blocks) -> None:
        geometry, order, chosen, wall = (
            self._geometry,
            self._order,
            case.source_points,
            case.shot.wall,
        )
        # Where a file has both, the values on cells are the solver's, and the others interpolated.
        fields = named_fields(grid, self._names, case.axes, [], prefer_cells=True)
        for name, field in fields.items():
            if not is_wall_field(name) and (name != "w" or len(case.axes) == 3):
                values = field.at_cells(grid) if case.on_cells else field.at_points(grid)
                case.shot.point_fields[name] = values if chosen is None else values[chosen]
        if not len(wall):
            return

        on_faces = self._on_patches(patches)
        for name, field in named_fields(
            grid, self._names, case.axes, [], prefer_cells=False
        ).items():
            if field.on_cells and name in VELOCITY:  # A cell does not tell the wall's own velocity.
                values = np.zeros(len(wall))
            else:
                values = geometry.on_faces(field)
            if name == "p" and field.on_cells and name not in on_faces:
                case.notes.append(
                    "It has no pressure on the walls, so that of the first cell is used."
                )
            own = on_faces.get(name, values)
            on_faces[name] = np.where(np.isnan(own), values, own)
        first_cell = None
        beside = {n: geometry.in_first_cell(fields[n])[order] for n in VELOCITY if n in fields}
        if (velocity := case.vectors(beside, VELOCITY)) is not None:
            heights = ((geometry.first_centres[order] - wall.centres) * wall.normals).sum(axis=1)
            first_cell = FirstCell(velocity, heights)
        on_faces = {name: values[order] for name, values in on_faces.items()}
        add_wall_fields(case, on_faces, first_cell, self._viscosity)

    def _on_patches(self, patches: Blocks) -> dict[str, Array]:
        """The patches' own values on the wall's faces, or NaN."""
        values: dict[str, Array] = {}
        for index, (found, nearest) in self._matches.items():
            _, fields = surface_fields(patches[index][1], self._names, self._geometry.axes, [])
            for name, own in fields.items():
                values.setdefault(name, np.full(len(found), np.nan))[found] = own[nearest]
        return values


def _match_patches(
    geometry: VolumeGeometry, patches: Blocks
) -> tuple[dict[int, tuple[Array, Array]], Array]:
    """By patch, the wall's faces on it and their indices there; and each face's place in all."""
    faces = geometry.faces
    matches: dict[int, tuple[Array, Array]] = {}
    place = np.zeros(len(faces.sizes), int)
    if not len(place):
        return matches, place
    middles = faces.mean(faces.nodes)
    sizes = np.linalg.norm(faces.nodes[faces.corners[faces.starts]] - middles, axis=1)
    for index, (name, block) in enumerate(patches):
        if name not in (own.removeprefix("part of ") for own in geometry.patch_names):
            continue
        polygons, _ = surface_fields(block, {}, geometry.axes, [])
        gaps, nearest = KDTree(polygons.mean(polygons.nodes)[:, geometry.axes]).query(middles)
        found = gaps < 0.01 * sizes + geometry.tiny
        place[found] = place.max() + 1 + nearest[found]
        matches[index] = found, nearest[found]
    return matches, place


def _bare(grid: Any) -> Any:
    bare = grid.copy(deep=False)
    bare.clear_data()
    return bare


def named_fields(
    block: Any, names: Mapping[str, str], axes: list[int], notes: list[str], *, prefer_cells: bool
) -> dict[str, Field]:
    return scalar_fields(block, stored_arrays(block, names, prefer_cells=prefer_cells), axes, notes)


def surface_fields(
    block: Any, names: Mapping[str, str], axes: list[int], notes: list[str]
) -> tuple[Polygons, dict[str, Array]]:
    """A surface's faces, in three dimensions, and its fields on those."""
    surface = block.extract_surface(algorithm="dataset_surface")
    if surface.n_lines or surface.n_strips:
        surface = surface.triangulate(pass_lines=not surface.n_strips)
    polygons = polygons_of(surface)
    fields = named_fields(surface, names, axes, notes, prefer_cells=True)
    return polygons, {
        name: own.values[-len(polygons.sizes) :] if own.on_cells else polygons.mean(own.values)
        for name, own in fields.items()
    }
