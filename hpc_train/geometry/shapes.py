"""Obstacles, described by their signed distance: positive outside and negative inside."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from hpc_train.geometry.domain import WIDTH, Points

Triple = tuple[float, float, float]

_AIRFOIL_STATIONS = 41
# A true distance has the slope 1. On a grid, nearly all cells are within this tolerance of that.
_SLOPE_TOLERANCE = 0.15
# Beyond this many cells from a wall, the distance to its crossing points is accurate enough.
_NEAR_CELLS = 2


class Shape(ABC):
    dim: ClassVar[int] = 2

    @abstractmethod
    def signed_distance(self, *point: Points) -> Points:
        """Return the Euclidean distance from (x, y[, z]) to the surface, negated inside."""

    def describe(self) -> dict[str, Any]:
        """Return the kind and the parameters, ready for JSON."""
        return {"kind": type(self).__name__.lower(), **asdict(self)}  # type: ignore[call-overload]


@dataclass(frozen=True)
class Circle(Shape):
    x: float
    y: float
    radius: float

    def signed_distance(self, *point: Points) -> Points:
        return np.asarray(np.hypot(point[0] - self.x, point[1] - self.y) - self.radius)


@dataclass(frozen=True)
class _TwoAxes(Shape):
    """A shape with half-axes `a` and `b`; `a` points `angle` radians anticlockwise from x."""

    x: float
    y: float
    a: float
    b: float
    angle: float = 0.0

    def _local(self, x: Points, y: Points) -> tuple[Points, Points]:
        cos, sin, dx, dy = math.cos(self.angle), math.sin(self.angle), x - self.x, y - self.y
        return cos * dx + sin * dy, cos * dy - sin * dx


class Box(_TwoAxes):
    def signed_distance(self, *point: Points) -> Points:
        x, y = self._local(*point)
        return _intersection([np.abs(x) - self.a, np.abs(y) - self.b])


class Ellipse(_TwoAxes):
    def signed_distance(self, *point: Points) -> Points:
        return _ellipsoid_distance(self._local(*point), (self.a, self.b))


@dataclass(frozen=True)
class Polygon(Shape):
    """The inside of a closed outline through `vertices`, which may run either way round."""

    vertices: tuple[tuple[float, float], ...]

    @classmethod
    def through(cls, points: NDArray[np.complex128]) -> "Polygon":
        return cls(tuple(zip(points.real.tolist(), points.imag.tolist(), strict=True)))

    def signed_distance(self, *point: Points) -> Points:
        x, y = np.broadcast_arrays(*point)
        squared, inside = np.full(x.shape, np.inf), np.zeros(x.shape, bool)
        ends = (*self.vertices[1:], self.vertices[0])
        for (x0, y0), (x1, y1) in zip(self.vertices, ends, strict=True):
            ex, ey, dx, dy = x1 - x0, y1 - y0, x - x0, y - y0
            if not (ex or ey):
                continue
            along = np.clip((dx * ex + dy * ey) / (ex * ex + ey * ey), 0, 1)
            squared = np.minimum(squared, (dx - along * ex) ** 2 + (dy - along * ey) ** 2)
            # A point is inside if a ray from it along x crosses an odd number of edges.
            inside ^= ((y0 > y) != (y1 > y)) & ((dy * ex > dx * ey) == (ey > 0))
        return np.asarray(np.where(inside, -1, 1) * np.sqrt(squared))


@dataclass(frozen=True)
class Naca(Shape):
    """A four-digit airfoil with the middle of its chord at (x, y), nose up by `attack` radians.

    `camber`, its position `crest` and `thickness` are fractions of the chord: 0.02, 0.4 and 0.12
    give the NACA 2412.
    """

    x: float
    y: float
    chord: float
    camber: float
    crest: float
    thickness: float
    attack: float = 0.0

    def outline(self) -> Polygon:
        s = (1 - np.cos(np.linspace(0, math.pi, _AIRFOIL_STATIONS))) / 2
        # The leading coefficient is the variant that closes the trailing edge.
        half = 0.2969 * np.sqrt(s) + np.polyval([-0.1036, 0.2843, -0.3516, -0.1260, 0], s)
        reach = np.where(s < self.crest, self.crest, 1 - self.crest)
        line = s - 0.5 + 1j * self.camber * (1 - ((s - self.crest) / reach) ** 2)
        tangent = 1 - 2j * self.camber * (s - self.crest) / reach**2
        offset = 5 * self.thickness * half * 1j * tangent / np.abs(tangent)
        points = np.concatenate([line + offset, (line - offset)[-2:0:-1]])
        turned = self.chord * np.exp(-1j * self.attack) * points
        return Polygon.through(complex(self.x, self.y) + turned)

    def signed_distance(self, *point: Points) -> Points:
        return self.outline().signed_distance(*point)


@dataclass(frozen=True)
class _Solid(Shape):
    """A 3-D shape, rotated about its `centre` by the rotation vector `turn`."""

    dim: ClassVar[int] = 3
    centre: Triple
    turn: Triple

    def _local(self, *point: Points) -> list[Points]:
        x, y, z = (along - middle for along, middle in zip(point, self.centre, strict=True))
        return [a * x + b * y + c * z for a, b, c in Rotation.from_rotvec(self.turn).as_matrix().T]


@dataclass(frozen=True)
class Sphere(Shape):
    dim: ClassVar[int] = 3
    centre: Triple
    radius: float

    def signed_distance(self, *point: Points) -> Points:
        offsets = [along - middle for along, middle in zip(point, self.centre, strict=True)]
        return _norm(offsets) - self.radius


@dataclass(frozen=True)
class Ellipsoid(_Solid):
    half_axes: Triple

    def signed_distance(self, *point: Points) -> Points:
        return _ellipsoid_distance(self._local(*point), self.half_axes)


@dataclass(frozen=True)
class Prism(_Solid):
    """A 2-D `section` extruded along its own z, to `half_length` on either side."""

    section: Shape
    half_length: float

    def signed_distance(self, *point: Points) -> Points:
        x, y, z = self._local(*point)
        return _intersection([self.section.signed_distance(x, y), np.abs(z) - self.half_length])

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"section": self.section.describe()}


@dataclass(frozen=True)
class Geometry:
    """The union of one or more shapes, which may overlap."""

    shapes: tuple[Shape, ...]

    @property
    def dim(self) -> int:
        return self.shapes[0].dim

    def signed_distance(self, *point: ArrayLike) -> Points:
        """Return the distance to the nearest shape. Inside an overlap it is the deepest one's."""
        axes = [np.asarray(along, dtype=np.float64) for along in point]
        return reduce(np.minimum, (shape.signed_distance(*axes) for shape in self.shapes))

    def describe(self) -> list[dict[str, Any]]:
        return [shape.describe() for shape in self.shapes]


def _norm(parts: Sequence[Points]) -> Points:
    return np.asarray(np.sqrt(sum(part * part for part in parts)))


def _intersection(distances: Sequence[Points]) -> Points:
    """The distance to the overlap of regions whose walls meet at right angles."""
    outside = _norm([np.maximum(distance, 0) for distance in distances])
    return np.asarray(outside + np.minimum(reduce(np.maximum, distances), 0))


def _ellipsoid_distance(point: Sequence[Points], half_axes: Sequence[float]) -> Points:
    # The equation below is singular on the planes of symmetry.
    x = np.maximum(np.abs(np.broadcast_arrays(*point)), 1e-12)
    a = np.reshape(half_axes, (-1, *[1] * (x.ndim - 1)))
    # The nearest point is a * n, for the s that makes n = a x / (s + focus) a unit vector. Newton's
    # method on the reciprocal of that norm rises to the root without overshooting.
    focus, scaled = a * a - min(half_axes) ** 2, a * x
    s = (scaled - focus).max(axis=0)
    for _ in range(12):
        inverse = 1 / (s + focus)
        squares = np.square(scaled * inverse)
        total = squares.sum(axis=0)
        if total.max() < 1 + 1e-10:
            break
        s = s + (np.sqrt(total) - 1) * total / (squares * inverse).sum(axis=0)
    n = scaled / (s + focus)
    distance = np.linalg.norm(x - a * n / np.linalg.norm(n, axis=0), axis=0)
    return np.asarray(np.where(np.square(x / a).sum(axis=0) < 1, -distance, distance))


class SampledGeometry:
    """The solid where `sdf <= 0`, with walls where its cubic interpolation crosses zero.

    `sdf` is on ([z,] y, x), in any unit of length. `coordinates` are its cell centres, evenly
    spaced and rising, in the same axis order. Without them the array is centred on the domain and
    its longest side spans it. Beyond the array there is fluid.
    """

    def __init__(self, sdf: ArrayLike, coordinates: Sequence[Points] | None = None) -> None:
        values = np.asarray(sdf, dtype=np.float64)
        if values.ndim not in (2, 3) or min(values.shape) < 3 or not np.isfinite(values).all():
            raise ValueError("A signed distance must be a 2-D or 3-D array of finite numbers.")
        if (values > 0).all() or (values <= 0).all():
            raise ValueError("A signed distance must be positive in fluid and negative in solids.")
        if coordinates is None:
            step = WIDTH / max(values.shape)
            coordinates = [(np.arange(cells) - (cells - 1) / 2) * step for cells in values.shape]
        self.dim = values.ndim
        self._origin = np.array([axis[0] for axis in coordinates], np.float64)
        self._steps = np.array([(axis[-1] - axis[0]) / (len(axis) - 1) for axis in coordinates])
        # Rows of ([z,] y, x), where the wall crosses the lines between cell centres.
        self.wall = self._origin + self._steps * _crossings(values)
        slope = np.linalg.norm(np.gradient(values, *self._steps), axis=0)
        fluid = values > 0
        unit = np.median(slope[fluid & ndimage.binary_dilation(~fluid)]) or 1.0
        far = np.median(slope[fluid])
        self._is_distance = np.mean(np.abs(slope[fluid] - far) < _SLOPE_TOLERANCE * far) > 0.9
        if self._is_distance:
            unit = 1.0 if abs(far - 1) < 0.02 else far
        self._values = values / unit

    def signed_distance(self, *point: ArrayLike) -> Points:
        """Interpolate, or measure to the wall where the array is clipped or does not reach."""
        axes = np.broadcast_arrays(*point[::-1])
        rows = np.stack(axes, axis=-1).reshape(-1, self.dim)
        index = (rows - self._origin) / self._steps
        # Linear interpolation would shrink every convex body. Rounding keeps a given 0 solid.
        distance = ndimage.map_coordinates(self._values, index.T, mode="nearest").round(12)
        outside = ((index < -1e-3) | (index > np.array(self._values.shape) - 1 + 1e-3)).any(axis=1)
        unsure = outside
        if not self._is_distance:
            fluid = self._values > 0
            band = ndimage.binary_dilation(fluid, iterations=_NEAR_CELLS)
            band &= ndimage.binary_dilation(~fluid, iterations=_NEAR_CELLS)
            is_near = ndimage.map_coordinates(band, index.T, order=0, mode="nearest")
            unsure = outside | ~is_near
        sign = np.where(outside | (distance > 0), 1, -1)
        distance[unsure] = sign[unsure] * KDTree(self.wall).query(rows[unsure])[0]
        return np.asarray(distance.reshape(axes[0].shape))


def _crossings(values: Points) -> Points:
    found = []
    for axis, step in enumerate(np.eye(values.ndim, dtype=int)):
        cells = np.argwhere(np.diff(values > 0, axis=axis))
        here, there = values[tuple(cells.T)], values[tuple((cells + step).T)]
        found.append(cells + np.outer(here / (here - there), step))
    return np.concatenate(found)
