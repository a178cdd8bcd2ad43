"""The sizes of a shape that objectives and constraints can name, with gradients by its nodes."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from hpc_train.design.optimise.expressions import THICKNESS
from hpc_train.geometry.grids import Array
from hpc_train.geometry.shape_files import ShapeFile
from hpc_train.geometry.simplices import rim_nodes

_LINES = {2: 200, 3: 21}  # Along x, and in 3-D along z: where the thickness is measured.


class Measures:
    """All are in the units of the shape's file."""

    def __init__(self, shape: ShapeFile) -> None:
        self._faces, self._dim = torch.from_numpy(shape.faces), shape.dim
        # An opening counts as closed by a lid, so the volume is summed from a point on that.
        rim = rim_nodes(shape.faces)
        self._origin = torch.from_numpy(shape.nodes[rim if len(rim) else slice(None)].mean(0))
        self.content = "area" if shape.dim == 2 else "volume"
        others = ("perimeter",) if shape.dim == 2 else ("surface", "width")
        self.names = (self.content, THICKNESS, "chord", *others)

    def __call__(self, nodes: Tensor, names: Iterable[str]) -> dict[str, Tensor]:
        """Those of `names` that are measures."""
        own = (name for name in names if name.partition("(")[0] in self.names)
        return {name: self._measure(nodes, name) for name in own}

    def _measure(self, nodes: Tensor, name: str) -> Tensor:
        corners = nodes[self._faces]
        if name == self.content:
            a, b, *c = (corners - self._origin).unbind(1)
            if c:
                return (torch.linalg.cross(a, b) * c[0]).sum() / math.factorial(3)  # type: ignore[no-any-return]
            return (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]).sum() / 2
        if name in ("chord", "width"):
            along = nodes[:, 0 if name == "chord" else 2]
            return along.max() - along.min()
        if name in ("perimeter", "surface"):
            first, *second = (corners[:, 1:] - corners[:, :1]).unbind(1)
            vectors = torch.linalg.cross(first, second[0]) / 2 if second else first
            return torch.as_tensor(torch.linalg.vector_norm(vectors, dim=1).sum())
        station = name.partition("(")[2].rstrip(")")
        return self._thickness(corners, float(station) if station else None)

    def _thickness(self, corners: Tensor, station: float | None) -> Tensor:
        """The largest extent along y, on any line or on those at one share of the chord."""
        flat, heights = corners[..., [0, 2][: self._dim - 1]], corners[..., 1]
        shadows = flat.detach().numpy()
        low, high = shadows.min((0, 1)), shadows.max((0, 1))
        shares = [(np.arange(_LINES[self._dim]) + 0.5) / _LINES[self._dim]] * (self._dim - 1)
        if station is not None:
            shares[0] = np.array([station])
        places = np.stack(np.meshgrid(*shares), -1).reshape(-1, self._dim - 1) * (high - low) + low
        line, face = _within_boxes(places, shadows)
        # A line meets a face where it has no negative barycentric coordinate.
        edges = (flat[face, 1:] - flat[face, :1]).mT
        is_seen = torch.linalg.det(edges.detach()).abs() > 1e-14 * np.prod(high - low)
        line, face, edges = line[is_seen], face[is_seen], edges[is_seen]
        rest = torch.linalg.solve(
            edges, (torch.from_numpy(places)[line] - flat[face, 0])[..., None]
        )
        weights = torch.cat([1 - rest.sum(1), rest[..., 0]], 1)
        meets = (weights > -1e-9).all(1)
        line, y = line[meets], (weights * heights[face]).sum(1)[meets]
        top, bottom = (
            y.new_zeros(len(places)).scatter_reduce(0, line, y, end, include_self=False)
            for end in ("amax", "amin")
        )
        return torch.as_tensor((top - bottom).max())


def _within_boxes(places: Array, shadows: Array) -> tuple[Tensor, Tensor]:
    """The pairs of a place, and a face whose bounding box holds it."""
    is_within = np.ones((len(places), len(shadows)), bool)
    for place, low, high in zip(places.T, shadows.min(1).T, shadows.max(1).T, strict=True):
        is_within &= (place[:, None] >= low) & (place[:, None] <= high)
    line, face = np.nonzero(is_within)
    return torch.from_numpy(line), torch.from_numpy(face)
