"""Names for the parts of a mesh's boundary, from its shape alone."""

import numpy as np
from scipy.spatial import ConvexHull

from hpc_train.geometry.grids import Array
from hpc_train.importers.meshes.faces import Faces, connected_pieces
from hpc_train.importers.meshes.mesh import Mesh


def box_sides(mesh: Mesh, faces: Faces) -> dict[str, Array]:
    """The faces on each side of the mesh's box: xmin, xmax and so on."""
    return {
        "xyz"[axis] + end: (np.abs(faces.corners[:, :, axis] - position) <= mesh.tiny).all(axis=1)
        for axis in range(mesh.dim)
        for end, position in (("min", mesh.low[axis]), ("max", mesh.high[axis]))
    }


def other_parts(mesh: Mesh, boundary: Faces, nodes: Array, on_box: Array) -> dict[str, Array]:
    """`outer` is the rest of the convex hull, and `inner` all that is left.

    Of that, `bodies` are the holes: pieces that are not joined to the outside.
    """
    outer = ~on_box
    outer[~on_box] = _on_hull(boundary[~on_box], boundary)
    to_box = np.minimum(boundary.corners - mesh.low, mesh.high - boundary.corners).min(axis=(1, 2))
    bodies = np.zeros(len(boundary), bool)
    for piece in connected_pieces(nodes):
        bodies[piece] = to_box[piece].min() > mesh.tiny
    return {"outer": outer & ~bodies, "inner": ~on_box & ~outer | bodies, "bodies": bodies}


def _on_hull(faces: Faces, boundary: Faces) -> Array:
    points = boundary.corners.reshape(-1, boundary.corners.shape[-1])
    planes = np.unique(ConvexHull(np.unique(points, axis=0)).equations, axis=0)
    normals, sizes = faces.normals_and_sizes()
    centres, held = faces.centres, np.zeros(len(faces), bool)
    chunk = max(1, 2**22 // len(planes))
    for start in range(0, len(faces), chunk):
        some = slice(start, start + chunk)
        depth = -(centres[some] @ planes[:, :-1].T + planes[:, -1])
        parallel = np.abs(normals[some] @ planes[:, :-1].T) > 0.95
        held[some] = (parallel & (depth < 0.1 * sizes[some, None])).any(axis=1)
    return held
