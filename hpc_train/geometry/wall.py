"""The wall faces of a mesh."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hpc_train.geometry.grids import Array

_CHUNK = 2**16  # Polygons whose corners are in memory at once.


@dataclass(frozen=True)
class Polygons:
    """Cells or faces by their corners. A wall face in 2-D has two."""

    nodes: Array  # On (node, axis).
    sizes: Array  # The number of corners of each polygon.
    corners: Array  # Indices into `nodes`, polygon after polygon, in order round each.

    @classmethod
    def regular(cls, nodes: Array, corners: Array) -> Self:
        """From `corners` on (polygon, corner)."""
        return cls(nodes, np.full(len(corners), corners.shape[1]), corners.ravel())

    @classmethod
    def of_corners(cls, corners: Array) -> Self:
        """From the corners' coordinates, on (polygon, corner, axis)."""
        count, size, dim = corners.shape
        return cls.regular(corners.reshape(-1, dim), np.arange(count * size).reshape(count, size))

    @classmethod
    def joined(cls, parts: Sequence["Polygons"]) -> Self:
        offsets = np.cumsum([0, *(len(part.nodes) for part in parts)])
        return cls(
            np.concatenate([part.nodes for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([p.corners + n for p, n in zip(parts, offsets, strict=False)]),
        )

    @property
    def starts(self) -> Array:
        """Where each polygon begins in `corners`."""
        return np.asarray(np.cumsum(self.sizes, dtype=np.int64) - self.sizes)

    @property
    def owners(self) -> Array:
        """The polygon that each entry of `corners` belongs to."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def edges(self) -> Array:
        """Each entry of `corners` beside the next one round its polygon."""
        following = np.arange(1, len(self.corners) + 1)
        following[self.starts + self.sizes - 1] = self.starts
        return np.stack([self.corners, self.corners[following]], axis=1)

    def select(self, chosen: Array) -> "Polygons":
        """The polygons with those indices, on the same nodes."""
        sizes = self.sizes[chosen]
        shifts = np.repeat(self.starts[chosen] - (np.cumsum(sizes) - sizes), sizes)
        return Polygons(self.nodes, sizes, self.corners[shifts + np.arange(len(shifts))])

    def flipped(self, where: Array | bool = True) -> "Polygons":
        """With the order of the corners reversed, in all polygons or in some."""
        places = np.arange(len(self.corners))
        mirrored = np.repeat(2 * self.starts + self.sizes - 1, self.sizes) - places
        is_flipped = np.repeat(np.broadcast_to(where, len(self.sizes)), self.sizes)
        corners = self.corners[np.where(is_flipped, mirrored, places)]
        return Polygons(self.nodes, self.sizes, corners)

    def without_unused_nodes(self) -> "Polygons":
        used, corners = np.unique(self.corners, return_inverse=True)
        return Polygons(self.nodes[used], self.sizes, corners)

    def without_axis(self, axis: int) -> "Polygons":
        return Polygons(np.delete(self.nodes, axis, axis=1), self.sizes, self.corners)

    def front_edges(self, axis: int) -> "Polygons":
        """The side faces of a mesh that is one cell thick along `axis`, as segments in 2-D."""
        along = self.nodes[:, axis]
        corners = self.corners[along[self.corners] < (along.min() + along.max()) / 2]
        return Polygons(self.nodes, np.full(len(self.sizes), 2), corners).without_axis(axis)

    def mean(self, values: Array) -> Array:
        """For each polygon, the mean of the `values` at its nodes."""
        sums = np.add.reduceat(values[self.corners].astype(np.float64), self.starts)
        return np.asarray((sums.T / self.sizes).T)

    def centres_and_area_vectors(self) -> tuple[Array, Array]:
        """Of faces: segments in 2-D, and polygons in 3-D.

        A segment's normal is to its right, and a polygon's follows the right-hand rule. A polygon
        is cut into triangles that meet at the mean of its corners, as in OpenFOAM.
        """
        if self.nodes.shape[1] == 2:
            first, last = self.nodes[self.corners[::2]], self.nodes[self.corners[1::2]]
            return (first + last) / 2, (last - first)[:, ::-1] * [1, -1]
        centres, vectors = np.zeros((2, len(self.sizes), 3))
        starts = self.starts
        for size in np.flatnonzero(np.bincount(self.sizes)):
            alike = np.flatnonzero(self.sizes == size)
            for chosen in np.split(alike, range(_CHUNK, len(alike), _CHUNK)):
                corners = self.nodes[self.corners[starts[chosen] + np.arange(size)[:, None]]]
                middle = corners.mean(axis=0)
                corners -= middle
                following = np.roll(corners, -1, axis=0)
                triangles = np.cross(corners, following)
                areas = np.sqrt(np.einsum("cfi,cfi->cf", triangles, triangles))
                moments = np.einsum("cf,cfi->fi", areas, corners + following)
                centres[chosen] = middle + moments / np.maximum(3 * areas.sum(0), 1e-300)[:, None]
                vectors[chosen] = triangles.sum(axis=0) / 2
        return centres, vectors


@dataclass(frozen=True)
class Wall:
    centres: Array  # On (face, axis).
    normals: Array  # Of length 1, pointing into the fluid.
    areas: Array  # In 2-D, lengths.
    patches: Array | None = None  # For each face, an index into `patch_names`.
    patch_names: tuple[str, ...] = ()
    polygons: Polygons | None = None
    # The faces that count in the forces, if not all do: a body's, and not the wind tunnel's.
    in_forces: Array | None = None

    @classmethod
    def empty(cls, dim: int) -> Self:
        return cls(np.zeros((0, dim)), np.zeros((0, dim)), np.zeros(0))

    @classmethod
    def of(
        cls, polygons: Polygons, patches: Array | None = None, patch_names: Sequence[str] = ()
    ) -> Self:
        """From faces whose corners are in the order that makes the normals point into the fluid."""
        centres, vectors = polygons.centres_and_area_vectors()
        areas = np.linalg.norm(vectors, axis=1)
        normals = vectors / np.maximum(areas, 1e-300)[:, None]
        drawn = polygons.without_unused_nodes()
        return cls(centres, normals, areas, patches, tuple(patch_names), drawn)

    @property
    def force_areas(self) -> Array:
        """The areas to integrate loads with, which are 0 for faces that do not count."""
        return self.areas if self.in_forces is None else self.areas * self.in_forces

    def __len__(self) -> int:
        return len(self.areas)
