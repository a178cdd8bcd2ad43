"""A few numbers for the size and place of a shot, by which new cases are compared with a run's."""

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot


def sizes_of(shot: MeshShot) -> dict[str, float]:
    """The box round the wall, or round the points if there is none, as `x_low`, `x_high` and so on.

    A wall also has `area`, the `force_area` that counts in the forces, and the `volume` that it
    encloses, which is negative if the fluid is inside. Its `gap` is 0 if it is closed, and 1 if it
    is flat.
    """
    wall = shot.wall
    corners = wall.centres if len(wall) else shot.points
    if wall.polygons:
        corners = wall.polygons.nodes[wall.polygons.corners]
    sizes: dict[str, float] = {}
    for axis, along in zip("xyz", corners.T, strict=False):
        sizes |= {f"{axis}_low": along.min(), f"{axis}_high": along.max()}
    if len(wall):
        area = wall.areas.sum()
        offsets = wall.centres - wall.areas @ wall.centres / area
        sizes |= {
            "area": area,
            "force_area": wall.force_areas.sum(),
            "volume": wall.areas @ (offsets * wall.normals).sum(1) / shot.dim,
            "gap": np.linalg.norm(wall.areas @ wall.normals) / area,
        }
    return {name: float(value) for name, value in sizes.items()}
