"""A wall as float64 tensors, so that gradients reach the corners of its faces."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Wall

_OVERLAP = 1.2  # Squares that stand in for faces without corners must leave no gaps.


@dataclass(frozen=True)
class TensorWall:
    centres: Tensor  # These four are as in `Wall`.
    normals: Tensor
    areas: Tensor
    in_forces: Tensor | None = None
    # In 3-D, the faces' corners on (corner, axis), face after face, and how many each face has.
    corners: Tensor | None = None
    sizes: Array | None = None

    @classmethod
    def of(cls, wall: Wall) -> Self:
        centres, normals, areas = map(as_tensor, (wall.centres, wall.normals, wall.areas))
        counted = None if wall.in_forces is None else as_tensor(wall.in_forces)
        if wall.polygons is None or wall.centres.shape[1] == 2:
            return cls(centres, normals, areas, counted)
        corners = as_tensor(wall.polygons.nodes[wall.polygons.corners])
        return cls(centres, normals, areas, counted, corners, wall.polygons.sizes)

    @classmethod
    def of_corners(cls, corners: Tensor) -> Self:
        """From segments or polygons on (face, corner, axis), in the order that `Wall.of` takes."""
        sizes = np.full(len(corners), corners.shape[1])
        centres, normals, areas = faces_of(corners)
        return cls(centres, normals, areas, None, corners.flatten(0, 1), sizes)

    @property
    def force_areas(self) -> Tensor:
        return self.areas if self.in_forces is None else self.areas * self.in_forces

    def elements(self) -> Tensor:
        """Segments or triangles that cover the wall, anticlockwise as seen from the fluid."""
        if self.centres.shape[1] == 2:
            return segments_of(self.centres, self.normals, self.areas)
        if self.corners is None or self.sizes is None:
            return self._squares()
        owners = np.arange(len(self.sizes))
        if (self.sizes == 3).all():
            triangles = self.corners.view(-1, 3, 3)
        else:
            owners, ends = np.repeat(owners, self.sizes), np.cumsum(self.sizes)
            following = np.arange(1, len(owners) + 1)
            following[ends - 1] = ends - self.sizes
            fans = [self.centres[owners], self.corners, self.corners[following]]
            triangles = torch.stack(fans, 1)
        a, b, c = triangles.detach().unbind(1)
        turn = (torch.linalg.cross(b - a, c - a) * self.normals.detach()[owners]).sum(1)
        return torch.where((turn < 0)[:, None, None], triangles.flip(1), triangles)[turn != 0]

    def _squares(self) -> Tensor:
        """Two triangles for each face, which is taken to be a square."""
        least = torch.eye(3, dtype=torch.float64)[self.normals.abs().argmin(1)]
        first = torch.linalg.cross(self.normals, least)
        first = first * (_OVERLAP * (self.areas / 2).sqrt() / first.norm(dim=1))[:, None]
        second = torch.linalg.cross(self.normals, first)
        squares = self.centres[:, None] + torch.stack([first, second, -first, -second], 1)
        return torch.cat([squares[:, [0, 1, 2]], squares[:, [0, 2, 3]]])


def as_tensor(values: Array | float) -> Tensor:
    """In float64. It shares an array's memory where it can."""
    return torch.from_numpy(np.require(values, np.float64, ["C", "W"]))


def faces_of(corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The centres, normals and areas of segments or polygons, as `Wall.of` gives them."""
    centres = corners.sum(1) / corners.shape[1]
    if corners.shape[1] == 2:
        along = corners[:, 1] - corners[:, 0]
        vectors = torch.stack([along[:, 1], -along[:, 0]], 1)
    elif corners.shape[1] == 3:
        a, b, c = corners.unbind(1)
        vectors = torch.linalg.cross(b - a, c - a) / 2
    else:
        spokes = corners - centres[:, None]
        following = spokes.roll(-1, 1)
        fans = torch.linalg.cross(spokes, following)
        sizes = fans.norm(dim=2, keepdim=True)
        centres = centres + (sizes * (spokes + following)).sum(1) / (3 * sizes.sum(1))
        vectors = fans.sum(1) / 2
    areas = vectors.square().sum(1).sqrt()
    return centres, vectors / areas[:, None], areas


def segments_of(centres: Tensor, normals: Tensor, areas: Tensor) -> Tensor:
    """The corners of faces in 2-D."""
    along = areas[:, None] * torch.stack([-normals[:, 1], normals[:, 0]], 1)
    return torch.stack([centres - along / 2, centres + along / 2], 1)


def edge_lengths(elements: Array) -> Array:
    """On (element, edge). Edge n leads from corner n to the next."""
    return np.asarray(np.linalg.norm(np.roll(elements, -1, axis=1) - elements, axis=2))


@dataclass(frozen=True)
class Cuts:
    """How segments or triangles are split into smaller ones. The pieces move with their corners."""

    parents: Tensor  # The element that each piece is of.
    shares: Tensor  # On (piece, its corner, its parent's corner).

    @classmethod
    def of(cls, elements: Tensor, longest: float) -> Self | None:
        """Halve the longest edges until all are short. None if they are so already."""
        corners, dim = elements.detach().numpy(), elements.shape[2]
        if edge_lengths(corners).max() <= longest:
            return None
        # Each corner carries its shares beside its position.
        pieces = np.concatenate([corners, np.broadcast_to(np.eye(dim), corners.shape)], 2)
        parents, done = np.arange(len(pieces)), []
        while len(pieces):
            lengths = edge_lengths(pieces[..., :dim])
            is_long = lengths.max(1) > longest
            done.append((parents[~is_long], pieces[~is_long, :, dim:]))
            starts, rows = lengths[is_long].argmax(1), np.arange(is_long.sum())
            ends = (starts + 1) % dim
            first, second = pieces[is_long], pieces[is_long]
            first[rows, ends] = second[rows, starts] = (first[rows, starts] + first[rows, ends]) / 2
            pieces, parents = np.concatenate([first, second]), np.tile(parents[is_long], 2)
        return cls(*(torch.from_numpy(np.concatenate(own)) for own in zip(*done, strict=True)))

    def pieces(self, elements: Tensor) -> Tensor:
        return self.shares @ elements[self.parents]
