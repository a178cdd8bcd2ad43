"""Resampling a flow from its mesh to a uniform grid, and measuring what that loses."""

from collections.abc import Mapping

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import binary_dilation

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import check_grid
from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import VELOCITY, cell_centres
from hpc_train.importers.meshes.faces import box_sides, connected_pieces, join
from hpc_train.importers.meshes.flow import MeshFlow
from hpc_train.importers.meshes.mesh import LEVEL, Mesh
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, SourceError

_LARGE_ERROR = 0.1
_MOST_POINTS = 200_000


def resample(flow: MeshFlow, settings: Settings) -> ImportedShot:
    mesh = flow.mesh
    coordinates = _coordinates(mesh, settings)
    points, shape = grid_points(coordinates), tuple(map(len, coordinates.values()))
    cells, values = mesh.probe(points)
    inside = cells >= 0
    if not inside.any():
        raise SourceError(f"no cell of the grid is in the mesh, {mesh.extent()}. Correct --bounds.")
    _restore_cell_values(mesh, points, cells, values)
    sdf = _signed_distance(flow, points, inside)
    _refuse_holes(sdf.reshape(shape), coordinates)
    if mesh.immersed:
        level = values.pop(LEVEL)[inside]
        if not mesh.immersed.is_distance and len(flow.immersed_walls):
            own = mesh.immersed.level
            level = own.values[cells[inside]] if own.on_cells else level
            level = np.sign(level) * flow.immersed_walls.distance(points[inside])
        sdf[inside] = np.minimum(sdf[inside], level)
    fields = {name: array.reshape(shape) for name, array in (values | {SDF: sdf}).items()}
    sample = ImportedShot(fields, [SDF], flow.targets, coordinates, notes=flow.notes)
    sample.warnings, sample.own_box = flow.warnings, settings.bounds is None
    fluid = fields[SDF] > 0
    if lost := _lost_bodies(flow, ~fluid, coordinates):
        sample.warnings["lost body"] = lost
    if errors := _resampling_errors(flow, fields, fluid, coordinates):
        worst = max(errors, key=lambda quantity: errors[quantity])
        sample.attributes["resampling_error"] = errors[worst]
        if errors[worst] > _LARGE_ERROR:
            sample.warnings["resampling error"] = (
                f"Resampling changes {worst} by {errors[worst]:.0%} of its variation, measured "
                "where the mesh has its values. Give a finer --grid, or closer --bounds."
            )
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


def grid_points(coordinates: Mapping[str, Array]) -> Array:
    """The (x, y, z) of each cell of the grid."""
    grids = np.meshgrid(*coordinates.values(), indexing="ij")
    return np.stack([grid.ravel() for grid in reversed(grids)], axis=1)


def at_cell_centres(mesh: Mesh, points: Array, cells: Array) -> Array:
    """Which of the `points` lie at the centre of their cell of the mesh."""
    gap = np.abs(mesh.cell_centres()[cells] - points).max(axis=1)
    return np.asarray((cells >= 0) & (gap <= mesh.tiny))


def _restore_cell_values(mesh: Mesh, points: Array, cells: Array, values: dict[str, Array]) -> None:
    """At the centre of a mesh's cell, its own value is better than the one averaged via points."""
    fields = mesh.fields | ({LEVEL: mesh.immersed.level} if mesh.immersed else {})
    if on_cells := {name: field for name, field in fields.items() if field.on_cells}:
        centred = at_cell_centres(mesh, points, cells)
        for name, field in on_cells.items():
            values[name][centred] = field.values[cells[centred]]


def _signed_distance(flow: MeshFlow, points: Array, inside: Array) -> Array:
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
            flow.warnings["past the mesh"] = (
                "The grid reaches past a boundary that is no wall, and the cells there count as "
                "solid. Check --bounds and --walls."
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


def _lost_bodies(flow: MeshFlow, solid: Array, coordinates: Mapping[str, Array]) -> str | None:
    """A warning, if a body covers too few of the grid's cells to have a shape."""
    mesh, axes = flow.mesh, list(coordinates.values())[::-1]
    walls = join([flow.walls, flow.immersed_walls], mesh.dim)
    walls = walls[~np.any(list(box_sides(mesh, walls).values()), axis=0)]
    if not len(walls):
        return None
    steps = np.array([positions[1] - positions[0] for positions in axes])
    start, end = (np.array([positions[n] for positions in axes]) for n in (0, -1))
    bodies, outside, lost = 0, 0, []
    for piece in connected_pieces(walls.nodes(mesh.tiny)):
        low, high = walls.corners[piece].min(axis=(0, 1)), walls.corners[piece].max(axis=(0, 1))
        if np.count_nonzero(high - low > 0.8 * (mesh.high - mesh.low)) >= mesh.dim - 1:
            continue  # A channel's wall.
        bodies += 1
        if (high < start - steps / 2).any() or (low > end + steps / 2).any():
            outside += 1
            continue
        ends = zip(axes, low - steps / 2, high + steps / 2, strict=True)
        box = [slice(*np.searchsorted(positions, [a, b])) for positions, a, b in ends]
        if (cells := int(solid[tuple(reversed(box))].sum())) < 2**mesh.dim:
            lost.append((cells, low, high))
    if bodies and outside == bodies:
        return "No body is within the grid's box. Check --bounds."
    if not lost:
        return None
    cells, low, high = min(lost, key=lambda body: body[0])
    place = ",".join(f"{a:.3g}:{b:.3g}" for a, b in zip(low, high, strict=True))
    covered = {0: "no cell", 1: "only 1 cell"}.get(cells, f"only {cells} cells")
    return (
        f"Resampling loses {len(lost)} of {bodies} bodies: the one on {place} covers {covered} of "
        f"the grid, whose cells are {' x '.join(f'{step:.3g}' for step in steps)}. Give --bounds "
        "closer to it, or a finer --grid."
    )


def _resampling_errors(
    flow: MeshFlow, fields: Mapping[str, Array], fluid: Array, coordinates: Mapping[str, Array]
) -> dict[str, float]:
    """How far the grid, interpolated back, is from the mesh's own values within its box.

    Each is a root mean square, as a share of the quantity's own variation there.
    """
    quantities: dict[str, list[str]] = {}
    for name in flow.targets:
        vector = name in VELOCITY and "v" in flow.targets
        quantities.setdefault("the velocity" if vector else name, []).append(name)

    def back(values: Array, points: Array) -> Array:
        axes = tuple(coordinates.values())
        interpolate = RegularGridInterpolator(axes, np.where(fluid, values, 0.0))
        return np.asarray(interpolate(points))

    errors = {}
    for quantity, names in quantities.items():
        chosen, points = _own_places(flow, names[0], coordinates)
        # Solids hold no values, so the fluid cells around a point share all the weight.
        weight = back(np.ones(fluid.shape), points)
        chosen, points, weight = chosen[weight > 0], points[weight > 0], weight[weight > 0]
        own = np.array([flow.mesh.fields[name].values[chosen] for name in names])
        if not own.size or not np.isfinite(own).all():
            continue
        found = np.array([back(fields[name].astype(float), points) / weight for name in names])
        variation = own - own.mean(axis=1, keepdims=True, dtype=float)
        scale = np.abs(variation).max()
        if scale > 100 * np.spacing(np.abs(own).max()):  # More than rounding.
            size = np.linalg.norm(variation / scale)
            errors[quantity] = float(np.linalg.norm((found - own) / scale) / size)
    return errors


def _own_places(flow: MeshFlow, name: str, coordinates: Mapping[str, Array]) -> tuple[Array, Array]:
    """Indices and (z, y, x) of a field's values in the fluid, between the grid's cell centres."""
    mesh = flow.mesh
    field = mesh.fields[name]
    points = mesh.cell_centres() if field.on_cells else mesh.cells.points[:, mesh.axes]
    points = np.asarray(points, float)[:, ::-1]
    usable = np.ones(len(points), bool) if field.on_cells else flow.inner_points.copy()
    if mesh.immersed:
        usable &= mesh.immersed.solid_share(field, mesh.cells) == 0
    for column, positions in zip(points.T, coordinates.values(), strict=True):
        usable &= (positions[0] <= column) & (column <= positions[-1])
    chosen = np.flatnonzero(usable)
    chosen = chosen[:: 1 + len(chosen) // _MOST_POINTS]
    return chosen, points[chosen]
