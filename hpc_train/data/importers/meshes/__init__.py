"""Flows on meshes, in VTK's formats, resampled on a uniform grid."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_dilation

from hpc_train.data.grids import Array
from hpc_train.data.importers.conventions import (
    VELOCITY,
    cell_centres,
    orient_distance,
    with_usual_names,
)
from hpc_train.data.importers.limits import check_grid
from hpc_train.data.importers.meshes import cases
from hpc_train.data.importers.meshes.faces import boundary_faces
from hpc_train.data.importers.meshes.loading import load_blocks
from hpc_train.data.importers.meshes.mesh import Mesh
from hpc_train.data.importers.meshes.parameters import case_parameters
from hpc_train.data.importers.meshes.walls import find_walls
from hpc_train.data.importers.samples import Sample, Source, SourceError
from hpc_train.data.importers.settings import Settings
from hpc_train.data.layout import SDF
from hpc_train.errors import InputError

CREDIT = ""
SUFFIXES: tuple[str, ...] = cases.SUFFIXES


def find(place: Path, settings: Settings) -> list[Source]:
    if settings.grid is None:
        raise InputError("--format vtk needs the cells to resample on, such as --grid 256x128.")
    try:
        check_grid(settings.grid)
    except SourceError as fault:
        raise InputError(f"--grid: {fault}") from None
    found = cases.find_cases(place, settings)
    for source in found:  # A missing row should not come up an hour into the work.
        case_parameters(settings.parameters, source.name)
    return found


def read(source: Source, settings: Settings) -> Iterator[Sample]:
    mesh = Mesh(load_blocks(source.path), settings.rename)
    coordinates = _coordinates(mesh, settings)
    grids = np.meshgrid(*coordinates.values(), indexing="ij")
    points = np.stack([grid.ravel() for grid in reversed(grids)], axis=1)
    cells, values = mesh.probe(points)
    inside = cells >= 0
    if not inside.any():
        raise SourceError(f"no cell of the grid is in the mesh, {mesh.extent()}. Correct --bounds.")
    notes = list(mesh.notes)
    sdf = _signed_distance(mesh, points, inside, source.path, settings, notes)
    _refuse_holes(sdf.reshape(grids[0].shape), coordinates)
    fields = {name: array.reshape(grids[0].shape) for name, array in values.items()}
    targets = [name for name in (*VELOCITY[: mesh.dim], "p") if name in fields]
    if "u" not in targets:
        targets = [name for name in fields if name != SDF]
    if not targets:
        raise SourceError("it has no field of floating-point numbers. Is it the mesh alone?")
    if SDF in values:  # An immersed boundary's: the mesh covers the solids too.
        own = orient_distance(values[SDF][inside], [values[targets[0]][inside]], notes)
        sdf[inside] = np.minimum(sdf[inside], own)
    fields[SDF] = sdf.reshape(grids[0].shape)
    parameters = with_usual_names(case_parameters(settings.parameters, source.name))
    if both := parameters.keys() & fields.keys():
        raise SourceError(f"{min(both)} is a field, and a column of --parameters. Rename one.")
    yield Sample(fields | parameters, [SDF, *parameters], targets, coordinates, notes=notes)


def _coordinates(mesh: Mesh, settings: Settings) -> dict[str, Array]:
    """The cell centres, in the order (z, y, x)."""
    assert settings.grid is not None
    grid = settings.grid * mesh.dim if len(settings.grid) == 1 else settings.grid
    bounds = settings.bounds or tuple(zip(mesh.low, mesh.high, strict=True))
    for option, given in (("grid", grid), ("bounds", bounds)):
        if len(given) != mesh.dim:
            raise SourceError(
                f"the mesh is {mesh.dim}-D, {mesh.extent()}, but --{option} has {len(given)} "
                f"axes. Give it {mesh.dim}."
            )
    check_grid(grid)
    return {"xyz"[n]: cell_centres(*bounds[n], grid[n]) for n in reversed(range(mesh.dim))}


def _signed_distance(
    mesh: Mesh, points: Array, inside: Array, path: Path, settings: Settings, notes: list[str]
) -> Array:
    boundary = boundary_faces(mesh)
    walls, names = find_walls(mesh, boundary, path, settings.walls)
    notes.append(f"The walls are {', '.join(names) or 'none'}. --walls names others.")
    # As for a mask without walls, and more than any distance in the mesh.
    sdf = np.full(len(points), np.linalg.norm(mesh.high - mesh.low))
    if len(walls):
        sdf[inside] = walls.distance(points[inside])
    if not inside.all():
        outside = points[~inside]
        sdf[~inside] = -(depth := boundary.distance(outside))
        some = slice(None, None, 1 + len(outside) // 2000)
        if not len(walls) or (walls.distance(outside[some]) > 1.5 * depth[some] + mesh.tiny).any():
            notes.append(
                "Warning: the grid reaches past a boundary that is no wall, and the cells there "
                "count as solid. Check --bounds and --walls."
            )
    return sdf


def _refuse_holes(sdf: Array, coordinates: dict[str, Array]) -> None:
    """A solid cell next to the fluid has a boundary within one step, unless the search failed."""
    step = max(positions[1] - positions[0] for positions in coordinates.values())
    holes = np.argwhere(binary_dilation(sdf > 0) & (sdf < -2 * step))
    if len(holes):
        at = [f"{a} = {coordinates[a][n]:.4g}" for a, n in zip(coordinates, holes[0], strict=True)]
        raise SourceError(
            f"{len(holes)} cells of the grid are within the mesh but in none of its cells, first "
            f"at {', '.join(reversed(at))}. Repair the mesh there, or export it as tetrahedra."
        )
