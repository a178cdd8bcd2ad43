"""What a network sees of a geometry: features of each point, and a code of the whole shape."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hpc_train.geometry.wall import Wall
from hpc_train.problems.mesh.surface import Surface
from hpc_train.problems.mesh.tensor_wall import TensorWall

_ON_WALL = (
    1e-3  # A point that is nearer than this share of the first cell's distance is on the wall.
)
_FACES_IN_2D = 1000  # At least so many, since pressure and shear peak at sharp edges.
_SCALES = 5  # Of the averages over the wall, from the finest detail to half a unit.
_ANCHOR_REACH = 0.3  # It is wide, so that the code changes almost linearly as a wall moves.


@dataclass(frozen=True)
class Lengths:
    """The lengths of a data set. All but the first two are in units of `unit`."""

    origin: list[float]
    unit: float  # The size of a typical wall, or of the domain if there is no wall.
    first_cell: float = 0.0  # How far from the wall its nearest points are.
    finest: float = 0.0  # The smallest detail of the wall that the features resolve.
    longest_edge: float = 0.0  # Larger faces, such as an STL's, are split.

    def surface(self, wall: Wall | TensorWall, like: Surface | None = None) -> Surface | None:
        if not len(wall.areas):
            return None
        return Surface.of_wall(wall, np.array(self.origin), self.unit, self.longest_edge, like)

    def longest_bare_edge(self, area: float) -> float:
        """In the data's unit: what the faces of an outline or an STL of that area are split to."""
        longest = self.longest_edge * self.unit / 2
        return min(longest, area / _FACES_IN_2D) if len(self.origin) == 2 else longest

    def scaled(self, positions: Tensor) -> Tensor:
        return (positions.double() - torch.tensor(self.origin, dtype=torch.float64)) / self.unit


def local_features(
    positions: Tensor, surface: Surface | None, lengths: Lengths, normals: Tensor | None = None
) -> Tensor:
    """On (point, feature), for scaled positions: the wall distance, the position, and the rest.

    Give the `normals` for the centres of wall faces.
    """
    if surface is None:
        place = positions.float()
        waves = [wave(n * place) for n in (4, 12) for wave in (torch.sin, torch.cos)]
        return torch.cat([torch.ones_like(place[:, :1]), place, *waves], 1)
    nearest, normals = surface.nearest(positions) if normals is None else (positions, normals)
    on_wall = _ON_WALL * lengths.first_cell
    squares = (positions - nearest).square().sum(1, keepdim=True)
    # The root has no gradient at 0, so on the wall it is taken of 1, and dropped.
    is_off_wall = squares > on_wall**2
    distance = torch.where(is_off_wall, squares, 1.0).sqrt()
    # Unlike the normal, this turns smoothly round a corner.
    away = torch.where(is_off_wall, (positions - nearest) / distance, normals)
    distance = torch.where(is_off_wall, distance, 0.0)
    scales = torch.tensor(np.geomspace(lengths.finest, 0.5, _SCALES))
    amount, offset, normal = surface.averages(positions, scales)
    reach = (scales[:, None, None].square() + distance.square()).sqrt()
    density = amount * reach ** (5 - positions.shape[1]) / scales[:, None, None] ** 4
    areas = surface.weights[:, :1]
    centred = (positions - (areas * surface.sources).sum(0) / areas.sum()).float()
    distance = distance.float()
    columns = [
        distance,
        positions,
        torch.asinh(centred / 0.1),
        nearest,
        away,
        torch.asinh(distance / (2 * lengths.first_cell)),
        *(torch.tanh(distance / scale) for scale in (0.05, 0.3)),
        *torch.cat([density.float().log(), (offset / reach).float(), normal.float()], 2).unbind(),
    ]
    return torch.cat([column.float() for column in columns], 1)


def describe_shape(surface: Surface, anchors: Tensor, reach: float = _ANCHOR_REACH) -> Tensor:
    """Smooth integrals of the wall near fixed anchors, whose principal components are its code."""
    squares = (anchors[:, None] - surface.sources).square().sum(2)
    return ((-squares / (2 * reach**2)).exp() @ surface.weights).flatten()
