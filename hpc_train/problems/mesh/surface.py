"""A wall as a continuous surface: the nearest point on it, and integrals over it.

The network sees a geometry only through these two, so neither the order nor the number of the faces
matters. All is in float64, since a first cell can be a millionth of a body's length.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Wall
from hpc_train.problems.mesh.tensor_wall import Cuts, TensorWall, as_tensor, faces_of, segments_of

MAX_SOURCES = 1024  # A wall with more integration points has them merged.
_CANDIDATES = {2: 8, 3: 16}  # The nearest point lies on one of so many elements, by their centres.
_THIRDS = (-1 / 3, 0.0, 1 / 3)  # Where a face in 2-D has its integration points.
_TINY = 1e-300


@dataclass(frozen=True)
class Surface:
    elements: Tensor  # Segments or triangles, on (element, corner, axis).
    normals: Tensor  # Of the elements.
    sources: Tensor  # The integration points.
    weights: Tensor  # For each of those: its area, then its area times its normal.
    is_searched: bool = False  # Whether `nearest` uses a tree. Otherwise all elements are tried.
    cuts: Cuts | None = None  # How the wall's large faces were split,
    boxes: Tensor | None = None  # and which of `sources` each integration point was merged into.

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
        segments = segments_of(centres, normals, areas)
        along = segments[:, 1] - segments[:, 0]
        sources = torch.cat([centres + share * along for share in _THIRDS])
        return cls(segments, normals, sources, weights.repeat(len(_THIRDS), 1) / len(_THIRDS))

    @classmethod
    def of_wall(
        cls,
        wall: Wall | TensorWall,
        origin: Array,
        length: float,
        longest: float,
        like: "Surface | None" = None,
    ) -> Self:
        """In units of `length`, from `origin`. Edges longer than `longest` units are split.

        The wall is split and merged as that of `like` was, if given. The surface then has no jump
        as the wall moves away from that one.
        """
        wall = TensorWall.of(wall) if isinstance(wall, Wall) else wall
        dim, start = wall.centres.shape[1], as_tensor(origin)
        faces = ((wall.centres - start) / length, wall.normals, wall.areas / length ** (dim - 1))
        plain = cls.of_faces(*faces, (wall.elements() - start) / length if dim == 3 else None)
        elements, normals = plain.elements, plain.normals
        sources, weights = plain.sources, plain.weights
        if cuts := like.cuts if like else Cuts.of(elements, longest):
            elements, normals = cuts.pieces(elements), normals[cuts.parents]
            centres, _, areas = faces_of(elements)
            finer = cls.of_faces(centres, normals, areas, elements if dim == 3 else None)
            sources, weights = finer.sources, finer.weights * weights[:, 0].sum() / areas.sum()
        if (boxes := like.boxes if like else _boxes(sources, weights)) is not None:
            columns = torch.cat([weights[:, :1] * sources, weights], 1)
            sums = columns.new_zeros(int(boxes.max()) + 1, 2 * dim + 1).index_add(0, boxes, columns)
            # A box may hold only a face without an area.
            sources, weights = sums[:, :dim] / sums[:, dim, None].clamp(_TINY), sums[:, dim:]
        return cls(elements, normals, sources, weights, True, cuts, boxes)

    @cached_property
    def _tree(self) -> KDTree:
        """Of the elements' centres."""
        centres = self.elements.detach().numpy().mean(1)
        # For points far from a fine wall, this kind of tree is searched in under half the time.
        return KDTree(centres, leafsize=32, compact_nodes=False, balanced_tree=False)

    def nearest(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest point on the wall, and the wall's normal there."""
        if not self.is_searched:
            tried = torch.arange(self.elements.shape[0]).expand(points.shape[0], -1)
        else:
            ranks = range(1, min(_CANDIDATES[points.shape[1]], self._tree.n) + 1)
            tried = torch.from_numpy(self._tree.query(points.detach().numpy(), ranks)[1])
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


def _boxes(sources: Tensor, weights: Tensor) -> Tensor | None:
    """If there are more than MAX_SOURCES: for each, the box of a uniform grid that it lies in."""
    if len(sources) <= MAX_SOURCES:
        return None
    places, area = sources.detach().numpy(), float(weights.detach()[:, 0].sum())
    side = (area / MAX_SOURCES) ** (1 / (places.shape[1] - 1))
    while True:
        cells = ((places - places.min(0)) / side).astype(np.int64)
        boxes = np.unique(np.ravel_multi_index(cells.T, cells.max(0) + 1), return_inverse=True)[1]
        if boxes.max() < MAX_SOURCES:
            return torch.from_numpy(boxes)
        side *= 1.2
