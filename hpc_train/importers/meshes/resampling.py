"""A flow on a mesh as a sample on a uniform grid."""

import numpy as np
from scipy.ndimage import binary_dilation

from hpc_train.datasets.layout import SDF
from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import cell_centres
from hpc_train.importers.limits import check_grid
from hpc_train.importers.meshes.flow import Flow
from hpc_train.importers.meshes.losses import lost_bodies, resampling_errors
from hpc_train.importers.meshes.mesh import LEVEL, Mesh
from hpc_train.importers.samples import Sample, SourceError
from hpc_train.importers.settings import Settings

_LARGE_ERROR = 0.1


def resample(flow: Flow, settings: Settings) -> Sample:
    mesh = flow.mesh
    coordinates = _coordinates(mesh, settings)
    grids = np.meshgrid(*coordinates.values(), indexing="ij")
    points = np.stack([grid.ravel() for grid in reversed(grids)], axis=1)
    cells, values = mesh.probe(points)
    inside = cells >= 0
    if not inside.any():
        raise SourceError(f"no cell of the grid is in the mesh, {mesh.extent()}. Correct --bounds.")
    _restore_cell_values(mesh, points, cells, values)
    warnings = dict(flow.warnings)
    sdf = _signed_distance(flow, points, inside, warnings)
    _refuse_holes(sdf.reshape(grids[0].shape), coordinates)
    if mesh.immersed:
        level = values.pop(LEVEL)[inside]
        if not mesh.immersed.is_distance and len(flow.immersed_walls):
            own = mesh.immersed.level
            level = own.values[cells[inside]] if own.on_cells else level
            level = np.sign(level) * flow.immersed_walls.distance(points[inside])
        sdf[inside] = np.minimum(sdf[inside], level)
    fields = {name: array.reshape(grids[0].shape) for name, array in (values | {SDF: sdf}).items()}
    sample = Sample(fields, [SDF], flow.targets, coordinates, notes=flow.notes)
    sample.warnings, sample.own_box = warnings, settings.bounds is None
    _add_losses(flow, sample)
    return sample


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


def _restore_cell_values(mesh: Mesh, points: Array, cells: Array, values: dict[str, Array]) -> None:
    """At the centre of a mesh's cell, its own value is better than the one averaged via points."""
    fields = mesh.fields | ({LEVEL: mesh.immersed.level} if mesh.immersed else {})
    if on_cells := {name: field for name, field in fields.items() if field.on_cells}:
        gap = np.abs(mesh.cell_centres()[cells] - points).max(axis=1)
        centred = (cells >= 0) & (gap <= mesh.tiny)
        for name, field in on_cells.items():
            values[name][centred] = field.values[cells[centred]]


def _signed_distance(flow: Flow, points: Array, inside: Array, warnings: dict[str, str]) -> Array:
    mesh, walls = flow.mesh, flow.walls
    # As for a mask without walls, and more than any distance in the mesh.
    sdf = np.full(len(points), np.linalg.norm(mesh.high - mesh.low))
    if len(walls):
        sdf[inside] = walls.distance(points[inside])
    if not inside.all():
        outside = points[~inside]
        sdf[~inside] = -(depth := flow.boundary.distance(outside))
        some = slice(None, None, 1 + len(outside) // 2000)
        if not len(walls) or (walls.distance(outside[some]) > 1.5 * depth[some] + mesh.tiny).any():
            warnings["past the mesh"] = (
                "The grid reaches past a boundary that is no wall, and the cells there count as "
                "solid. Check --bounds and --walls."
            )
    return sdf


def _add_losses(flow: Flow, sample: Sample) -> None:
    fluid = sample.fields[SDF] > 0
    if lost := lost_bodies(flow, ~fluid, sample.coordinates):
        sample.warnings["lost body"] = lost
    if errors := resampling_errors(flow, sample.fields, fluid, sample.coordinates):
        worst = max(errors, key=lambda quantity: errors[quantity])
        sample.attributes["resampling_error"] = errors[worst]
        if errors[worst] > _LARGE_ERROR:
            sample.warnings["resampling error"] = (
                f"Resampling changes {worst} by {errors[worst]:.0%} of its variation, measured "
                "where the mesh has its values. Give a finer --grid, or closer --bounds."
            )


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
