"""What a grid loses of a flow on a mesh: small bodies, and detail of the fields."""

from collections.abc import Mapping

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.meshes.faces import connected_pieces, join
from hpc_train.importers.meshes.flow import Flow
from hpc_train.importers.meshes.sides import box_sides

_MOST_POINTS = 200_000


def lost_bodies(flow: Flow, solid: Array, coordinates: Mapping[str, Array]) -> str | None:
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


def resampling_errors(
    flow: Flow, fields: Mapping[str, Array], fluid: Array, coordinates: Mapping[str, Array]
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


def _own_places(flow: Flow, name: str, coordinates: Mapping[str, Array]) -> tuple[Array, Array]:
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
