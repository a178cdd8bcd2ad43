"""Shapes as nodes, and faces that are segments in 2-D or triangles in 3-D."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from hpc_train.geometry.grids import Array


def bodies_of(faces: Array) -> Array:
    """For each node, the number of the connected piece that it belongs to."""
    count, following = faces.max() + 1, np.roll(faces, -1, axis=1)
    links = coo_array((np.ones(faces.size), (faces.ravel(), following.ravel())), (count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def rim_nodes(faces: Array) -> Array:
    """The nodes along the openings of a surface."""
    if faces.shape[1] == 2:
        return np.zeros(0, int)
    edges, counts = np.unique(_edges(faces), axis=0, return_counts=True)
    return np.unique(edges[counts == 1])


def subdivided(nodes: Array, triangles: Array) -> tuple[Array, Array]:
    """Each triangle as four in a row, which share the middles of its edges."""
    edges, numbers = np.unique(_edges(triangles), axis=0, return_inverse=True)
    six = np.hstack([triangles, len(nodes) + numbers.reshape(-1, 3)])
    pieces = six[:, [[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]]].reshape(-1, 3)
    return np.vstack([nodes, nodes[edges].mean(axis=1)]), pieces


def _edges(triangles: Array) -> Array:
    return np.sort(triangles[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2), axis=1)


def count_crossings(nodes: Array, segments: Array) -> int:
    """The pairs of an outline's segments that cross each other."""
    ends = nodes[segments]
    longest = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1).max()
    one, other = ends[KDTree(ends.mean(axis=1)).query_pairs(longest, output_type="ndarray").T]

    def straddles(line: Array, points: Array) -> Array:
        along, offsets = line[:, 1:] - line[:, :1], points - line[:, :1]
        sides = along[..., 0] * offsets[..., 1] - along[..., 1] * offsets[..., 0]
        return np.asarray(sides.prod(axis=1) < 0)

    return int((straddles(one, other) & straddles(other, one)).sum())


def offsets_from(points: Array, corners: Array) -> tuple[Array, Array]:
    """Each point's signed distance from the plane of the nearest face, and that face's normal.

    `corners` are on (face, corner, axis).
    """
    edges = corners[:, 1:] - corners[:, :1]
    if corners.shape[2] == 2:
        normals = edges[:, 0, ::-1] * [1, -1]
        weights = np.array([[1 - share, share] for share in np.linspace(0.025, 0.975, 20)])
    else:
        normals = np.cross(edges[:, 0], edges[:, 1])
        steps = [(a, b, 4 - a - b) for a in range(5) for b in range(5 - a)]
        weights = (np.array(steps) + 0.2) / 4.6
    normals = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    samples = (weights @ corners).reshape(-1, corners.shape[2])
    nearest = KDTree(samples).query(points)[1]
    normals = normals[nearest // len(weights)]
    return ((points - samples[nearest]) * normals).sum(axis=1), normals
