"""Whatever PyVista reads, as mesh shots: a volume with its boundaries, a surface, or points."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.importers.conventions import renamed
from hpc_train.importers.mesh_shots.case import MeshCase, MeshSeries, named_patches, with_stated
from hpc_train.importers.mesh_shots.points import case_of_points
from hpc_train.importers.mesh_shots.surface import set_surface
from hpc_train.importers.mesh_shots.table import stated_values
from hpc_train.importers.mesh_shots.vtk_volume import Volume, named_fields, surface_fields
from hpc_train.importers.mesh_shots.wall_fields import add_wall_fields
from hpc_train.importers.meshes import cases
from hpc_train.importers.meshes.loading import Blocks, field_names, load_file
from hpc_train.importers.meshes.mesh import joined
from hpc_train.importers.meshes.steps import VtkSteps, load_blocks
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError, entries, reading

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
    if settings.time_span:
        yield _trajectory(VtkSteps(source, settings), settings)
        return
    if source.path.suffix.lower() in cases.SUFFIXES:
        blocks = load_blocks(source)
    elif not (blocks := load_file(source.path, settings)):
        raise SourceError("it holds no cells. Export the mesh with its fields.")
    yield _case(source, blocks, settings)[0]


def _trajectory(steps: VtkSteps, settings: Settings) -> MeshCase:
    case, volume = _case(steps.last, steps.last_blocks, settings)

    def read_step(index: int) -> MeshCase:
        with reading(steps.path(index)):
            if volume:
                _, grid, patches = _by_dimension(steps.blocks(index))
                volume.add_fields(step := case.without_fields(), grid, patches)
                return step
            step, _ = _case(steps.last, steps.blocks(index), settings)
            if not np.array_equal(step.shot.wall.centres, case.shot.wall.centres):
                raise SourceError(
                    "other points are on a wall than in the last step. Mark the wall's points "
                    "with 1 in an array `wall`."
                )
            return step

    case.series = MeshSeries(steps.plan, steps.times, read_step, steps.notes)
    case.warnings |= steps.warnings
    return case


def _case(source: Source, blocks: Blocks, settings: Settings) -> tuple[MeshCase, Volume | None]:
    arrays = list(dict.fromkeys(name for _, block in blocks for name in field_names(block)))
    rename = {o: n for o, n in settings.rename.items() if settings.with_fields or o in arrays}
    names = {old: new for old, new in renamed(arrays, rename).items() if old not in _NO_FIELDS}
    own, grid, patches = _by_dimension(blocks)
    if not np.isfinite(grid.points).all():
        raise SourceError("some of its points are NaN or infinite. Export it again.")
    top, extent = grid.max_cell_dimensionality, np.ptp(grid.points, axis=0)
    is_flat = extent.min() <= _PRECISION * extent.max()
    if top == 0:
        fields = named_fields(grid, names, [0, 1, 2], [], prefer_cells=False)
        columns = {name: field.at_points(grid) for name, field in fields.items()}
        columns |= {new: grid[old] for old, new in names.items() if new == "wall"}
        return case_of_points(source.name, np.asarray(grid.points, float), columns, settings), None
    if top == 3 or (top == 2 and is_flat and source.path.suffix.lower() not in _SURFACES):
        volume = Volume(source, grid, patches, names, settings)
        if settings.with_fields:
            volume.add_fields(volume.case, grid, patches)
        return volume.case, volume
    return _surface_case(source, own, names, settings), None


def _by_dimension(blocks: Blocks) -> tuple[Blocks, Any, Blocks]:
    """The blocks of the most dimensions, those as one grid, and the blocks of one fewer."""
    blocks = [(name, _without_ghosts(block)) for name, block in blocks]
    top = max(block.max_cell_dimensionality for _, block in blocks)
    own = [(name, block) for name, block in blocks if block.max_cell_dimensionality == top]
    patches = [(name, block) for name, block in blocks if block.max_cell_dimensionality == top - 1]
    return own, joined([block for _, block in own], top), patches


def _without_ghosts(block: Any) -> Any:
    """The pieces of a parallel run may repeat their neighbours' cells."""
    ghosts = block.cell_data.get("vtkGhostType")
    return block if ghosts is None or not ghosts.any() else block.extract_cells(ghosts == 0)


def _surface_case(
    source: Source, blocks: Blocks, names: dict[str, str], settings: Settings
) -> MeshCase:
    patch_names = list(dict.fromkeys(name or "wall" for name, _ in blocks))
    if settings.walls is not None and len(patch_names) > 1:
        patch_names = named_patches(settings.walls, patch_names)
    if not (blocks := [(n or "wall", b) for n, b in blocks if (n or "wall") in patch_names]):
        raise SourceError("it has no volume, so it needs a wall. Leave --walls out.")
    thin = _thin_axis(Polygons.joined([surface_fields(b, {}, [], [])[0] for _, b in blocks]))
    axes = [axis for axis in range(3) if axis != thin]
    case = MeshCase(source.name, MeshShot(np.zeros((0, len(axes))), Wall.empty(len(axes))), axes)
    stated = stated_values(source.name, settings)
    case.shot.reference = with_stated(case.shot.reference, stated)
    parts = [surface_fields(block, names, axes, case.notes) for _, block in blocks]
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
