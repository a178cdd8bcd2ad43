"""A wall as a continuous surface: the nearest point on it, and integrals over it.

The network sees a geometry only through these two, so neither the order nor the number of the faces
matters. All is in float64, since a first cell can be a millionth of a body's length.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Wall

MAX_SOURCES = 1024  # A wall with more integration points has them merged.
_CANDIDATES = {2: 8, 3: 16}  # The nearest point lies on one of so many elements, by their centres.
_THIRDS = (-1 / 3, 0.0, 1 / 3)  # Where a face in 2-D has its integration points.
_OVERLAP = 1.2  # Squares that stand in for faces without corners must leave no gaps.
_TINY = 1e-300


@dataclass(frozen=True)
class Surface:
    elements: Tensor  # Segments or triangles, on (element, corner, axis).
    normals: Tensor  # Of the elements.
    sources: Tensor  # The integration points.
    weights: Tensor  # For each of those: its area, then its area times its normal.
    tree: KDTree | None = None  # Of the elements' centres. Without it, all elements are tried.

    @classmethod
    def of_faces(
        cls, centres: Tensor, normals: Tensor, areas: Tensor, triangles: Tensor | None = None
    ) -> Self:
        """From the faces as they are, by operations that can be exported. In 3-D, `triangles` cover
        the faces, with their corners anticlockwise as seen from the fluid."""
        weights = areas[:, None] * torch.cat([torch.ones_like(normals[:, :1]), normals], 1)
        if triangles is not None:
            a, b, c = triangles.unbind(1)
            across = torch.linalg.cross(b - a, c - a)
            return cls(
                triangles, across / _dot(across, across).sqrt().clamp(_TINY), centres, weights
            )
        along = areas[:, None] * torch.stack([-normals[:, 1], normals[:, 0]], 1)
        segments = torch.stack([centres - along / 2, centres + along / 2], 1)
        sources = torch.cat([centres + share * along for share in _THIRDS])
        return cls(segments, normals, sources, weights.repeat(len(_THIRDS), 1) / len(_THIRDS))

    @classmethod
    def of_wall(cls, wall: Wall, origin: Array, length: float, longest: float) -> Self:
        """In units of `length`, from `origin`. Edges longer than `longest` units are split."""
        dim = wall.centres.shape[1]
        faces = ((wall.centres - origin) / length, wall.normals, wall.areas / length ** (dim - 1))
        corners = [(triangles_of(wall) - origin) / length] if dim == 3 else []
        plain = cls.of_faces(*map(torch.tensor, (*faces, *corners)))
        elements, parents = _split(plain.elements.numpy(), longest)
        normals, sources, weights = plain.normals[parents], plain.sources, plain.weights
        if len(elements) > len(plain.elements):
            pieces = torch.from_numpy(elements)
            parts = (pieces.mean(1), normals, torch.from_numpy(_sizes(elements)))
            finer = cls.of_faces(*parts, pieces if dim == 3 else None)
            sources, weights = finer.sources, finer.weights * weights[:, 0].sum() / parts[2].sum()
        sources, weights = map(torch.from_numpy, _merged(sources.numpy(), weights.numpy()))
        # For points far from a fine wall, this kind of tree is searched in under half the time.
        tree = KDTree(elements.mean(1), leafsize=32, compact_nodes=False, balanced_tree=False)
        return cls(torch.from_numpy(elements), normals, sources, weights, tree)

    def nearest(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest point on the wall, and the wall's normal there."""
        if self.tree is None:
            tried = torch.arange(self.elements.shape[0]).expand(points.shape[0], -1)
        else:
            count = min(_CANDIDATES[points.shape[1]], self.tree.n)
            tried = torch.from_numpy(self.tree.query(points.numpy(), range(1, count + 1))[1])
        normals = self.normals[tried]
        found = _closest(points[:, None], self.elements[tried], normals)
        offsets = points[:, None] - found
        best = _dot(offsets, offsets).argmin(1, keepdim=True).expand(-1, -1, points.shape[1])
        return found.gather(1, best)[:, 0], normals.gather(1, best)[:, 0]

    def averages(self, points: Tensor, scales: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each scale and point: how much wall is near, its mean offset, and its mean normal.

        The wall counts with the weight (1 + (distance / scale)^2)^-2.
        """
        squares = _dot(points, points) + _dot(self.sources, self.sources).T
        squares = torch.addmm(squares, points, self.sources.T, alpha=-2)
        values = torch.cat([self.weights, self.weights[:, :1] * self.sources], 1)
        kernels = ((squares + s**2).square_().reciprocal_() for s in scales.unbind())
        sums = torch.stack([kernel @ values for kernel in kernels]) * scales[:, None, None] ** 4
        amount, normal, position = sums.split([1, points.shape[1], points.shape[1]], -1)
        return amount, position / amount - points, normal / amount


def triangles_of(wall: Wall) -> Array:
    """Triangles that cover a wall in 3-D, with their corners anticlockwise seen from the fluid."""
    if (polygons := wall.polygons) is None:
        least = np.eye(3)[np.abs(wall.normals).argmin(1)]
        first = np.cross(wall.normals, least)
        first *= (_OVERLAP * np.sqrt(wall.areas / 2) / np.linalg.norm(first, axis=1))[:, None]
        second = np.cross(wall.normals, first)
        squares = wall.centres[:, None] + np.stack([first, second, -first, -second], 1)
        return np.concatenate([squares[:, [0, 1, 2]], squares[:, [0, 2, 3]]])
    owners = np.repeat(np.arange(len(wall)), polygons.sizes)
    ends = np.cumsum(polygons.sizes)
    following = np.arange(1, len(owners) + 1)
    following[ends - 1] = ends - polygons.sizes
    corners = polygons.nodes[polygons.corners]
    fans = np.stack([wall.centres[owners], corners, corners[following]], 1)
    across = np.cross(fans[:, 1] - fans[:, 0], fans[:, 2] - fans[:, 0])
    turn = (across * wall.normals[owners]).sum(1)
    return np.asarray(np.where((turn < 0)[:, None, None], fans[:, ::-1], fans)[turn != 0])


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)


def _closest(points: Tensor, elements: Tensor, normals: Tensor) -> Tensor:
    """The point of each segment or triangle that is closest to its entry in `points`."""
    corners = elements.unbind(-2)
    if len(corners) == 2:
        return _closest_on_edge(points, *corners)
    edges = list(zip(corners, (*corners[1:], corners[0]), strict=True))
    best = _closest_on_edge(points, *edges[0])
    for edge in edges[1:]:
        other = _closest_on_edge(points, *edge)
        is_nearer = _dot(points - other, points - other) < _dot(points - best, points - best)
        best = torch.where(is_nearer, other, best)
    a, b, c = (_dot(torch.linalg.cross(q - p, points - p), normals) > 0 for p, q in edges)
    return torch.where(a & b & c, points - _dot(points - corners[0], normals) * normals, best)


def _closest_on_edge(points: Tensor, start: Tensor, end: Tensor) -> Tensor:
    along = end - start
    return (
        start + (_dot(points - start, along) / _dot(along, along).clamp(_TINY)).clamp(0, 1) * along
    )


def edge_lengths(elements: Array) -> Array:
    """On (element, edge). Edge n leads from corner n to the next."""
    return np.asarray(np.linalg.norm(np.roll(elements, -1, axis=1) - elements, axis=2))


def _sizes(elements: Array) -> Array:
    if elements.shape[1] == 2:
        return edge_lengths(elements)[:, 0]
    across = np.cross(elements[:, 1] - elements[:, 0], elements[:, 2] - elements[:, 0])
    return np.asarray(np.linalg.norm(across, axis=1) / 2)


def _split(elements: Array, longest: float) -> tuple[Array, Array]:
    """Halve the longest edges until all are short. Also gives the element that each piece is of."""
    parents, done = np.arange(len(elements)), []
    while len(elements):
        lengths = edge_lengths(elements)
        is_long = lengths.max(1) > longest
        done.append((elements[~is_long], parents[~is_long]))
        starts, rows = lengths[is_long].argmax(1), np.arange(is_long.sum())
        ends = (starts + 1) % elements.shape[1]
        first, second = elements[is_long], elements[is_long]
        first[rows, ends] = second[rows, starts] = (first[rows, starts] + first[rows, ends]) / 2
        elements, parents = np.concatenate([first, second]), np.tile(parents[is_long], 2)
    return np.concatenate([own for own, _ in done]), np.concatenate([own for _, own in done])


def _merged(sources: Array, weights: Array) -> tuple[Array, Array]:
    """At most MAX_SOURCES, each at the centroid of those in one box of a uniform grid."""
    if len(sources) <= MAX_SOURCES:
        return sources, weights
    side = (weights[:, 0].sum() / MAX_SOURCES) ** (1 / (sources.shape[1] - 1))
    while True:
        cells = ((sources - sources.min(0)) / side).astype(np.int64)
        boxes = np.unique(np.ravel_multi_index(cells.T, cells.max(0) + 1), return_inverse=True)[1]
        if boxes.max() < MAX_SOURCES:
            break
        side *= 1.2
    columns = np.concatenate([weights[:, :1] * sources, weights], 1)
    sums = np.stack([np.bincount(boxes, column) for column in columns.T], 1)
    moments, weights = np.split(sums, [sources.shape[1]], axis=1)
    return moments / weights[:, :1], weights
