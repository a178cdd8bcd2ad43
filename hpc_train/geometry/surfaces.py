"""Wall faces where no volume mesh shows the fluid's side: of a bare surface, or of bare points."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import Delaunay, KDTree

from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Polygons

_FLAT = 1e-6  # Of a face's or a surface's own size.
_FLUID_NEIGHBOURS = 8


def turn_outward(faces: Polygons) -> tuple[Array, float]:
    """Which faces to flip so that all normals point out of the bodies, and how open those are.

    The second is 0 if every body is closed, and 1 if one is flat, which keeps its own side.
    """
    count, dim = len(faces.sizes), faces.nodes.shape[1]
    first, second, disagree = _neighbours(faces)
    # Each face is two nodes of a graph, one for each of its sides. A side of a surface is then one
    # connected piece of that graph.
    starts = np.concatenate([first, first + count])
    ends = np.concatenate([second + count * disagree, second + count * ~disagree])
    links = coo_array((np.ones(len(starts)), (starts, ends)), shape=(2 * count, 2 * count))
    front, back = np.split(connected_components(links, directed=False)[1], 2)
    flip = front > back
    _, piece = np.unique(np.minimum(front, back), return_inverse=True)

    centres, vectors = faces.flipped(flip).centres_and_area_vectors()
    areas = np.linalg.norm(vectors, axis=1)

    def by_piece(values: Array) -> Array:
        return np.stack([np.bincount(piece, column) for column in values.T], axis=1)

    area = np.maximum(np.bincount(piece, areas), 1e-300)
    middles = by_piece(centres * areas[:, None]) / area[:, None]
    volume = np.bincount(piece, ((centres - middles[piece]) * vectors).sum(axis=1))
    is_inward = volume < -_FLAT * area ** (dim / (dim - 1))
    return flip ^ is_inward[piece], float((np.linalg.norm(by_piece(vectors), axis=1) / area).max())


def _neighbours(faces: Polygons) -> tuple[Array, Array, Array]:
    """The pairs of faces that alone share an edge, and whether their normals disagree."""
    _, node = np.unique(faces.nodes, axis=0, return_inverse=True)  # STL repeats its corners.
    node = node.ravel()
    if faces.nodes.shape[1] == 2:  # Segments share a node, which should end one and start one.
        keys, is_forward = node[faces.corners], np.arange(len(faces.corners)) % 2 == 0
    else:
        start, end = node[faces.edges()].T
        keys, is_forward = np.minimum(start, end) * len(node) + np.maximum(start, end), start < end
    order = np.argsort(keys, kind="stable")
    _, places, counts = np.unique(keys[order], return_index=True, return_counts=True)
    one, other = order[places[counts == 2]], order[places[counts == 2] + 1]
    return faces.owners[one], faces.owners[other], is_forward[one] == is_forward[other]


def faces_between(points: Array, is_wall: Array) -> tuple[Polygons, Array]:
    """Faces that join the wall's points and face the fluid, and a fluid point per corner."""
    wall, fluid = np.flatnonzero(is_wall), np.flatnonzero(~is_wall)
    tree = KDTree(points[fluid], balanced_tree=False)
    near = fluid[tree.query(points[wall], range(1, 1 + min(_FLUID_NEIGHBOURS, len(fluid))))[1]]
    used = np.concatenate([wall, np.unique(near)])  # The wall's points come first from here on.
    places = points[used] - points[wall].mean(axis=0)
    to_fluid = points[near[:, 0]] - points[wall]
    to_fluid /= np.maximum(np.linalg.norm(to_fluid, axis=1, keepdims=True), 1e-300)
    corners, over = _delaunay_faces(places, to_fluid)
    if (is_thin := _is_two_sided(corners)).any():
        # Where a body is thinner than its faces are long, as at a trailing edge, faces zigzag
        # between its sides. Thickening it there parts them.
        steps = np.zeros(len(wall))
        np.maximum.at(steps, corners[is_thin], 0.5 * _sizes(places, corners[is_thin])[:, None])
        shifts = (steps[:, None] * to_fluid)[KDTree(places[: len(wall)]).query(places)[1]]
        again = _delaunay_faces(places + shifts, to_fluid)
        if _is_two_sided(again[0]).sum() < is_thin.sum() / 2:
            corners, over = again
    faces = Polygons.regular(points, used[corners])
    centres, vectors = faces.centres_and_area_vectors()
    rise = np.einsum("fci,fi->fc", to_fluid[corners], vectors)
    is_over_corner = rise > 0.7 * np.linalg.norm(vectors, axis=1, keepdims=True)
    over = np.where(is_over_corner, near[corners, 0], used[over, None])
    # Thickening can leave a face that has no fluid in front of it.
    is_sound = ((points[over].mean(axis=1) - centres) * vectors).sum(axis=1) > 0
    order = np.lexsort(np.sort(corners, axis=1).T[::-1])
    return faces.select(order[is_sound[order]]), over[order[is_sound[order]]]


def _delaunay_faces(places: Array, to_fluid: Array) -> tuple[Array, Array]:
    """The wall's sides of the triangles, or tetrahedra, with one corner in the fluid, and that one.

    The wall's points come first in `places`, and `to_fluid` has a direction for each.
    """
    dim, cells = places.shape[1], Delaunay(places)
    touches = (cells.simplices < len(to_fluid)).sum(axis=1) == dim
    simplices = cells.simplices[touches]
    on_wall = simplices < len(to_fluid)
    corners, over = simplices[on_wall].reshape(-1, dim), simplices[~on_wall]
    centres, vectors = Polygons.regular(places, corners).centres_and_area_vectors()
    volumes, sizes = ((places[over] - centres) * vectors).sum(axis=1), _sizes(places, corners)
    is_sound = np.abs(volumes) > _FLAT**1.5 * sizes**dim
    # The hull of the points also spans openings, such as an inlet between two walls. Such a face
    # is much larger than its neighbours, or it has the nearest fluid beside it and not over it.
    smallest = np.full(len(to_fluid), np.inf)
    np.minimum.at(smallest, corners[is_sound], sizes[is_sound, None])
    rise = np.abs(np.einsum("fci,fi->fc", to_fluid[corners], vectors)).max(axis=1, initial=0)
    spans = sizes > 4 * smallest[corners].max(axis=1, initial=0)
    spans |= rise < 0.35 * np.linalg.norm(vectors, axis=1)
    is_sound &= ~(spans & (cells.neighbors[touches][~on_wall] < 0))
    corners = np.where(volumes[:, None] < 0, corners[:, ::-1], corners)
    return corners[is_sound], over[is_sound]


def _sizes(places: Array, corners: Array) -> Array:
    """The longest edge of each face."""
    edges = places[corners] - places[np.roll(corners, 1, axis=1)]
    return np.asarray(np.linalg.norm(edges, axis=2).max(axis=1))


def _is_two_sided(corners: Array) -> Array:
    _, same, counts = np.unique(np.sort(corners), axis=0, return_inverse=True, return_counts=True)
    return np.asarray(counts[same.ravel()] > 1)
