"""A smooth deformation of the box round a shape, by Bernstein polynomials (free-form deformation).

It moves space, and not single nodes. As long as it folds space nowhere, the shape cannot come to
cross itself, and a sharp edge stays sharp.
"""

import math
from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np
import torch
from scipy.linalg import eigh, null_space
from scipy.spatial import KDTree
from torch import Tensor

from hpc_train.design.optimise.expressions import split_relations
from hpc_train.geometry.grids import Array
from hpc_train.geometry.shape_files import ShapeFile
from hpc_train.geometry.simplices import bodies_of, count_crossings, rim_nodes
from hpc_train.geometry.wall import Polygons
from hpc_train.util.errors import InputError

_BLEND = 0.25  # Of the shape's size: the distance from a fixed part at which all is free again.
_END = 1e-4  # Of the size: nodes that are so near the least or the largest x make the nose or tail.
_SMOOTHING = 0.15  # Of the size. Shorter waves count as longer steps, so a search tries them last.
_STEP = 0.02  # Of the size: how far a design variable of 1 moves the shape, on average.
_LEAST_STRETCH = 0.01  # A wedge may become nearly a cusp, and no more.
_SAMPLES = {2: (41, 9), 3: (13, 7, 7)}  # Where folds are looked for.


class Deformation:
    """Design variables to nodes. They are all 0 for the starting shape.

    The nose and the tail stay where they are, and with them the chord, the angle and the position.
    What is `free` of chord, angle, x, y and z changes afterwards, for the shape as a whole.
    """

    def __init__(
        self,
        shape: ShapeFile,
        degree: int,
        fixed: Sequence[str] = (),
        free: Collection[str] = (),
        symmetric: Collection[str] = (),
    ) -> None:
        self._shape, dim, nodes = shape, shape.dim, shape.nodes
        self._low, self._sides = nodes.min(0), np.maximum(np.ptp(nodes, axis=0), 1e-9 * shape.size)
        # An airfoil keeps its x. Across it, degree 1 gives a camber and a thickness at each x.
        is_airfoil = shape.kind == "airfoil"
        self._degrees = [degree, *[1 if is_airfoil else 2] * (dim - 1)]
        self._boxes = [_box(text, shape) for text in fixed]
        self._rim = KDTree(nodes[rim]) if len(rim := rim_nodes(shape.faces)) else None
        self.has_rim = self._rim is not None

        lines = (np.linspace(0, 1, number) for number in _SAMPLES[dim])
        samples = self._low + self._sides * np.stack(np.meshgrid(*lines), -1).reshape(-1, dim)
        self._slopes = torch.from_numpy(self._slopes_at(samples))
        self._weights = self._weights_at(nodes)
        count = self._weights.shape[1]
        held = [*self._held_ends(is_airfoil), *(self._mirror(axis) for axis in symmetric)]
        allowed = null_space(np.vstack([rows.reshape(-1, count * dim) for rows in held]))
        self._modes = torch.from_numpy(self._smooth_modes(allowed).reshape(count, dim, -1))
        self._rigid = [name for name in ("angle", "chord", *"xyz"[:dim]) if name in free]
        self.bending = self._modes.shape[2]  # The first variables. The others move it as a whole.
        self.count = self.bending + len(self._rigid)
        if not self.count:
            raise InputError("--fixed leaves nothing to deform. Fix less, or raise --degree.")
        self._crossings = count_crossings(nodes, shape.faces) if dim == 2 else 0

    def __call__(self, design: Tensor) -> Tensor:
        shape = self._shape
        bending, *others = design.split([self.bending, *[1] * len(self._rigid)])
        nodes: Tensor = torch.from_numpy(shape.nodes) + torch.from_numpy(self._weights) @ (
            self._modes @ bending
        )
        rigid = {name: _STEP * own for name, own in zip(self._rigid, others, strict=True)}
        if not rigid:
            return nodes
        pivot = torch.from_numpy(self._low + self._sides / 2)
        if shape.kind == "airfoil":
            nose, tail = shape.nodes[[shape.nodes[:, 0].argmin(), shape.nodes[:, 0].argmax()]]
            pivot = torch.from_numpy(0.75 * nose + 0.25 * tail)
        zero = design.new_zeros(1)
        x, y, z = (nodes - pivot).tensor_split([1, 2], dim=1)
        turn = 3 * rigid.get("angle", zero)
        turned = torch.cat([x * turn.cos() + y * turn.sin(), y * turn.cos() - x * turn.sin(), z], 1)
        scale = (3 * rigid.get("chord", zero)).exp()
        shift = torch.cat([rigid.get(axis, zero) for axis in "xyz"[: shape.dim]])
        return torch.as_tensor(pivot + scale * turned + shape.size * shift)

    def nodes(self, design: Sequence[float] | Array) -> Array:
        """As a call, without gradients."""
        return self(torch.tensor(design, dtype=torch.float64)).numpy()

    def moves(self, nodes: Array) -> Array:
        """How each variable that bends the shape moves the nodes with these numbers."""
        return np.tensordot(self._weights[nodes], self._modes.numpy(), 1)

    def fold_margin(self, design: Tensor) -> Tensor:
        """A smooth lower bound on the factor by which any length grows, in its own direction.

        While that is positive throughout the box, no two points are moved onto each other.
        """
        controls = self._modes @ design[: self.bending]
        slopes = torch.einsum("scj,ci->sij", self._slopes, controls)
        stretches = 1 + torch.linalg.eigvalsh((slopes + slopes.mT) / 2)
        return -torch.logsumexp(-200 * stretches.flatten(), 0) / 200 - _LEAST_STRETCH

    def crosses_itself(self, nodes: Array) -> bool:
        """Straight edges between the moved nodes can cross at a thin trailing edge."""
        return nodes.shape[1] == 2 and count_crossings(nodes, self._shape.faces) > self._crossings

    def _weights_at(self, points: Array) -> Array:
        """On (point, control point)."""
        shares = (points - self._low) / self._sides
        factors = []
        for share, degree in zip(shares.T, self._degrees, strict=True):
            powers = np.arange(degree + 1)
            ways = [math.comb(degree, power) for power in powers]
            factors.append(ways * share[:, None] ** powers * (1 - share[:, None]) ** powers[::-1])
        weights = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), factors)
        gaps = [np.linalg.norm(points - points.clip(*box), axis=1) for box in self._boxes]
        for gap in [*gaps, *([self._rim.query(points)[0]] if self._rim else [])]:
            rise = np.minimum(gap / (_BLEND * self._shape.size), 1)[:, None]
            weights = weights * rise**3 * (10 - 15 * rise + 6 * rise**2)  # It keeps the curvature.
        return np.asarray(weights)

    def _slopes_at(self, points: Array) -> Array:
        """On (point, control point, axis)."""
        step = 1e-6 * self._shape.size
        steps = step * np.eye(points.shape[1])
        changes = [self._weights_at(points + s) - self._weights_at(points - s) for s in steps]
        return np.asarray(np.stack(changes, -1) / (2 * step))

    def _held_ends(self, is_airfoil: bool) -> list[Array]:
        """Sums of the control points' moves that must be 0, on (sum, control point, axis)."""
        shape, count = self._shape, self._weights.shape[1]
        along = np.arange(count) // (count // (self._degrees[0] + 1))
        keeps_x = is_airfoil | (along == 0) | (along == self._degrees[0])
        held = [np.eye(count)[keeps_x, :, None] * np.eye(shape.dim)[0]]
        bodies = bodies_of(shape.faces)
        for own in (np.flatnonzero(bodies == number) for number in range(bodies.max() + 1)):
            x = shape.nodes[own, 0]
            for end in (x.min(), x.max()):
                mean = self._weights[own[np.abs(x - end) <= _END * shape.size]].mean(0)
                held.append(mean[:, None] * np.eye(shape.dim)[:, None])
        if shape.dim == 3:  # Two points alone would let a wing turn all its other sections.
            areas = self._node_areas()
            arms = (shape.nodes - areas @ shape.nodes) / shape.size
            moments = np.einsum("n,nc,ni->ci", areas, self._weights, arms)
            held.append(np.cross(np.eye(3)[:, None], moments))
        return held

    def _mirror(self, name: str) -> Array:
        """As `_held_ends`, for a deformation that is its own mirror image along that axis."""
        dim, axis, count = self._shape.dim, "xyz".index(name), self._weights.shape[1]
        if axis >= dim:
            raise InputError(f"--symmetric {name} is for a surface, and the shape is an outline.")
        moves = np.eye(count * dim).reshape(-1, *(degree + 1 for degree in self._degrees), dim)
        return np.asarray(moves - np.flip(moves, 1 + axis) * (1 - 2 * np.eye(dim)[axis]))

    def _smooth_modes(self, allowed: Array) -> Array:
        """Combinations of the allowed moves that are equally large and independent."""
        areas, size = self._node_areas(), self._shape.size
        slopes = self._slopes_at(self._shape.nodes) * _SMOOTHING * size
        sizes = self._weights.T @ (areas[:, None] * self._weights)
        for along in slopes.transpose(2, 0, 1):
            sizes += along.T @ (areas[:, None] * along)
        if self._shape.kind != "airfoil":  # Or the box's empty corners would fold at no cost.
            within = self._slopes.numpy().transpose(0, 2, 1).reshape(-1, len(sizes))
            sizes += (_SMOOTHING * size) ** 2 * within.T @ within / len(self._slopes)
        if not allowed.size:
            return allowed
        squares, vectors = eigh(allowed.T @ np.kron(sizes, np.eye(self._shape.dim)) @ allowed)
        moves = squares > 1e-9  # The others act only where the shape is fixed.
        return np.asarray(_STEP * size * allowed @ vectors[:, moves] / np.sqrt(squares[moves]))

    def _node_areas(self) -> Array:
        """Each node's share of the wall."""
        nodes, faces = self._shape.nodes, self._shape.faces
        areas = np.linalg.norm(Polygons.regular(nodes, faces).centres_and_area_vectors()[1], axis=1)
        sums = np.bincount(faces.ravel(), areas.repeat(faces.shape[1]), len(nodes))
        return np.asarray(sums / sums.sum())


def _box(text: str, shape: ShapeFile) -> Array:
    """The low and the high corner of a region such as `0.2<x<0.4,y>0`."""
    axes, box = list("xyz"[: shape.dim]), np.array([[-np.inf], [np.inf]]).repeat(shape.dim, 1)
    try:
        for part in text.split(","):
            for left, sign, right in split_relations(part) or [("", 0, "")]:
                name, sign, bound = (left, sign, right) if left in axes else (right, -sign, left)
                box[[1, -1].index(sign), axes.index(name)] = float(bound)
    except ValueError:
        raise InputError(
            f"--fixed {text}: give a region by {', '.join(axes)}, as in 'x<0.2' or "
            "'0.3<x<0.6,y<0', in quotes."
        ) from None
    if not ((shape.nodes >= box[0]) & (shape.nodes <= box[1])).all(1).any():
        ends = zip(axes, shape.nodes.min(0), shape.nodes.max(0), strict=True)
        spans = ", ".join(f"{name} from {low:.4g} to {high:.4g}" for name, low, high in ends)
        raise InputError(f"--fixed {text} holds no point of the shape, whose file has {spans}.")
    return box
