"""Whatever PyVista reads, as mesh shots: a volume with its boundaries, a surface, or points."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.importers.conventions import VELOCITY, renamed
from hpc_train.importers.mesh_shots.case import MeshCase, named_patches, with_stated
from hpc_train.importers.mesh_shots.points import case_of_points
from hpc_train.importers.mesh_shots.surface import set_surface
from hpc_train.importers.mesh_shots.table import stated_values
from hpc_train.importers.mesh_shots.vtk_geometry import VolumeGeometry, polygons_of
from hpc_train.importers.mesh_shots.wall_fields import FirstCell, add_wall_fields, is_wall_field
from hpc_train.importers.meshes import cases
from hpc_train.importers.meshes.fields import Field, scalar_fields, stored_arrays
from hpc_train.importers.meshes.loading import Blocks, field_names, load_case, load_file
from hpc_train.importers.meshes.mesh import joined, with_fields
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError, entries

CREDIT = ""
# A file of these formats is a whole case, with its own time steps.
_WHOLE_CASES = (".case", ".cgns", ".cas", ".cas.h5", ".vtkhdf", ".xdmf", ".exo", ".e", ".nek5000")
_SURFACES = (".stl", ".ply", ".obj")
SUFFIXES = (*cases.SUFFIXES, *_WHOLE_CASES, *_SURFACES)
_PRECISION = 1e-6  # Of the mesh's size; its points are often float32.
_NO_FIELDS = ("Normals", "TCoords", "TextureCoordinates")


def find(place: Path, settings: Settings) -> list[Source]:
    """VTK's own formats come first, then those of solvers, then bare shapes."""
    if not place.is_dir():
        if not place.name.lower().endswith(SUFFIXES):
            raise SourceError(f"--format vtk reads files that end in {', '.join(SUFFIXES)}.")
        is_vtk = place.suffix.lower() in cases.SUFFIXES
        return cases.find_cases(place, settings) if is_vtk else [Source(_stem(place), place)]
    levels = [entries(place)]
    for _ in range(2):  # As deep as cases/wing/EnSight/wing.case.
        levels.append([path for own in levels[-1] if own.is_dir() for path in entries(own)])
    for suffixes in (cases.SUFFIXES, _WHOLE_CASES, _SURFACES):
        for level in levels:
            found = [path for path in level if path.name.lower().endswith(suffixes)]
            if found and suffixes == cases.SUFFIXES:
                return cases.find_cases(place, settings)
            if found and (suffixes == _WHOLE_CASES or found[0].parent == place):
                return [Source(_case_name(path, place, found), path) for path in found]
    return cases.find_cases(place, settings)


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".h5")).stem


def _case_name(path: Path, place: Path, found: list[Path]) -> str:
    """A folder with one file gives it its name."""
    if path.parent == place:
        return _stem(path)
    folder = place / path.relative_to(place).parts[0]
    name = place.resolve().name if folder.name == "EnSight" else folder.name
    is_alone = sum(folder in other.parents for other in found) == 1
    return name if is_alone else f"{name}_{_stem(path)}"


def read(source: Source, settings: Settings) -> Iterator[MeshCase]:
    if source.path.suffix.lower() in cases.SUFFIXES:
        blocks, further = load_case(source)
        blocks = with_fields(blocks, further) if further else blocks
    elif not (blocks := load_file(source.path, settings)):
        raise SourceError("it holds no cells. Export the mesh with its fields.")
    blocks = [(name, _without_ghosts(block)) for name, block in blocks]
    arrays = list(dict.fromkeys(name for _, block in blocks for name in field_names(block)))
    rename = {o: n for o, n in settings.rename.items() if settings.with_fields or o in arrays}
    names = {old: new for old, new in renamed(arrays, rename).items() if old not in _NO_FIELDS}
    top = max(block.max_cell_dimensionality for _, block in blocks)
    own = [(name, block) for name, block in blocks if block.max_cell_dimensionality == top]
    grid = joined([block for _, block in own], top)
    if not np.isfinite(grid.points).all():
        raise SourceError("some of its points are NaN or infinite. Export it again.")
    extent = np.ptp(grid.points, axis=0)
    is_flat = extent.min() <= _PRECISION * extent.max()
    if top == 0:
        fields = _fields(grid, names, [0, 1, 2], [], prefer_cells=False)
        columns = {name: field.at_points(grid) for name, field in fields.items()}
        columns |= {new: grid[old] for old, new in names.items() if new == "wall"}
        yield case_of_points(source.name, np.asarray(grid.points, float), columns, settings)
    elif top == 3 or (top == 2 and is_flat and source.path.suffix.lower() not in _SURFACES):
        patches = [(name, b) for name, b in blocks if b.max_cell_dimensionality == top - 1]
        yield _volume_case(source, grid, patches, names, settings)
    else:
        yield _surface_case(source, own, names, settings)


def _without_ghosts(block: Any) -> Any:
    """The pieces of a parallel run may repeat their neighbours' cells."""
    ghosts = block.cell_data.get("vtkGhostType")
    return block if ghosts is None or not ghosts.any() else block.extract_cells(ghosts == 0)


def _fields(
    block: Any, names: Mapping[str, str], axes: list[int], notes: list[str], *, prefer_cells: bool
) -> dict[str, Field]:
    return scalar_fields(block, stored_arrays(block, names, prefer_cells=prefer_cells), axes, notes)


def _volume_case(
    source: Source, grid: Any, patches: Blocks, names: dict[str, str], settings: Settings
) -> MeshCase:
    rename = {old: new for old, new in names.items() if old != new and old in grid.array_names}
    geometry = VolumeGeometry(grid, patches, source.path, replace(settings, rename=rename))
    axes, notes = geometry.axes, geometry.notes
    # Where a file has both, the values on cells are the solver's, and the others are interpolated.
    fields = _fields(grid, names, axes, notes, prefer_cells=True)
    in_volume = {name: field for name, field in fields.items() if not is_wall_field(name)}
    main = in_volume.get("u") or next(iter(in_volume.values()), None)
    on_cells = main.on_cells if main else settings.on_cells
    points, cells, chosen = geometry.points(on_cells=on_cells)

    on_faces, place = _on_patches(geometry, patches, names)
    order = np.lexsort([place, geometry.patches])  # That of the patches' own files.
    wall = Wall.of(geometry.faces.select(order), geometry.patches[order], geometry.patch_names)
    shot = MeshShot(points, wall if len(wall) else Wall.empty(len(axes)), cells=cells)
    case = MeshCase(source.name, shot, axes, lambda: _bare(grid), on_cells, notes=notes)
    case.warnings, case.source_points = geometry.warnings, chosen
    stated = stated_values(source.name, settings)
    shot.reference = with_stated(shot.reference, stated)
    if not settings.with_fields:
        return case
    for name, field in in_volume.items():
        values = field.at_cells(grid) if on_cells else field.at_points(grid)
        if name != "w" or len(axes) == 3:
            shot.point_fields[name] = values if chosen is None else values[chosen]
    if not len(wall):
        return case

    for name, field in _fields(grid, names, axes, [], prefer_cells=False).items():
        if field.on_cells and name in VELOCITY:  # A cell does not tell the wall's own velocity.
            values = np.zeros(len(wall))
        else:
            values = geometry.on_faces(field)
        if name == "p" and field.on_cells and name not in on_faces:
            notes.append("It has no pressure on the walls, so that of the first cell is used.")
        own = on_faces.get(name, values)
        on_faces[name] = np.where(np.isnan(own), values, own)
    first_cell = None
    beside = {n: geometry.in_first_cell(fields[n])[order] for n in VELOCITY if n in fields}
    if (velocity := case.vectors(beside, VELOCITY)) is not None:
        heights = ((geometry.first_centres[order] - wall.centres) * wall.normals).sum(axis=1)
        first_cell = FirstCell(velocity, heights)
    on_faces = {name: values[order] for name, values in on_faces.items()}
    add_wall_fields(case, on_faces, first_cell, stated.get("viscosity"))
    return case


def _bare(grid: Any) -> Any:
    bare = grid.copy(deep=False)
    bare.clear_data()
    return bare


def _on_patches(
    geometry: VolumeGeometry, patches: Blocks, names: Mapping[str, str]
) -> tuple[dict[str, Array], Array]:
    """The patches' own values on the wall's faces, or NaN, and each face's place in its patch."""
    faces = geometry.faces
    values: dict[str, Array] = {}
    place = np.zeros(len(faces.sizes), int)
    if not len(place):
        return values, place
    middles = faces.mean(faces.nodes)
    sizes = np.linalg.norm(faces.nodes[faces.corners[faces.starts]] - middles, axis=1)
    for name, block in patches:
        if name not in (own.removeprefix("part of ") for own in geometry.patch_names):
            continue
        polygons, fields = _surface_fields(block, names, geometry.axes, [])
        gaps, nearest = KDTree(polygons.mean(polygons.nodes)[:, geometry.axes]).query(middles)
        found = gaps < 0.01 * sizes + geometry.tiny
        place[found] = place.max() + 1 + nearest[found]
        for field, own in fields.items():
            values.setdefault(field, np.full(len(place), np.nan))[found] = own[nearest[found]]
    return values, place


def _surface_fields(
    block: Any, names: Mapping[str, str], axes: list[int], notes: list[str]
) -> tuple[Polygons, dict[str, Array]]:
    """A surface's faces, in three dimensions, and its fields on those."""
    surface = block.extract_surface(algorithm="dataset_surface")
    if surface.n_lines or surface.n_strips:
        surface = surface.triangulate(pass_lines=not surface.n_strips)
    polygons = polygons_of(surface)
    fields = _fields(surface, names, axes, notes, prefer_cells=True)
    return polygons, {
        name: own.values[-len(polygons.sizes) :] if own.on_cells else polygons.mean(own.values)
        for name, own in fields.items()
    }


def _surface_case(
    source: Source, blocks: Blocks, names: dict[str, str], settings: Settings
) -> MeshCase:
    patch_names = list(dict.fromkeys(name or "wall" for name, _ in blocks))
    if settings.walls is not None and len(patch_names) > 1:
        patch_names = named_patches(settings.walls, patch_names)
    if not (blocks := [(n or "wall", b) for n, b in blocks if (n or "wall") in patch_names]):
        raise SourceError("it has no volume, so it needs a wall. Leave --walls out.")
    thin = _thin_axis(Polygons.joined([_surface_fields(b, {}, [], [])[0] for _, b in blocks]))
    axes = [axis for axis in range(3) if axis != thin]
    case = MeshCase(source.name, MeshShot(np.zeros((0, len(axes))), Wall.empty(len(axes))), axes)
    stated = stated_values(source.name, settings)
    case.shot.reference = with_stated(case.shot.reference, stated)
    parts = [_surface_fields(block, names, axes, case.notes) for _, block in blocks]
    faces = Polygons.joined([polygons for polygons, _ in parts])
    shared = [name for name in parts[0][1] if all(name in own for _, own in parts)]
    fields = {name: np.concatenate([own[name] for _, own in parts]) for name in shared}
    if thin is not None:
        faces = faces.front_edges(thin) if faces.sizes[0] > 2 else faces.without_axis(thin)
    indices = [patch_names.index(name) for name, _ in blocks]
    patches = np.repeat(indices, [len(polygons.sizes) for polygons, _ in parts])
    fields = set_surface(case, faces, fields, settings, patches, patch_names)
    if settings.with_fields:
        add_wall_fields(case, fields, None, None)
    return case


def _thin_axis(faces: Polygons) -> int | None:
    """The axis across a 2-D wall: a line in a plane, or a strip that is one face wide."""
    nodes = faces.nodes
    tiny = _PRECISION * np.ptp(nodes, axis=0).max()
    for axis in (2, 1, 0):
        along = nodes[:, axis] - nodes[:, axis].min()
        is_line = (faces.sizes == 2).all() and along.max() <= tiny
        is_strip = (faces.sizes == 4).all() and (faces.mean(along <= tiny) == 0.5).all()
        if is_line or (is_strip and (np.minimum(along, along.max() - along) <= tiny).all()):
            return axis
    if (faces.sizes == 2).any():
        raise SourceError("it holds lines that lie in no plane of two axes. Export the surface.")
    return None
