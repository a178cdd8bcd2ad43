"""Obstacles, described by their signed distance: positive outside and negative inside."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Points = NDArray[np.float64]

MAX_OBSTACLES = 5
HALF_AXES = (0.08, 0.3)
MAX_OFFSET = 0.4


@dataclass(frozen=True)
class Shape(ABC):
    """An obstacle centred on (x, y)."""

    x: float
    y: float

    @abstractmethod
    def signed_distance(self, x: Points, y: Points) -> Points:
        """Return the Euclidean distance to the outline, negated inside."""


@dataclass(frozen=True)
class Circle(Shape):
    radius: float

    def signed_distance(self, x: Points, y: Points) -> Points:
        return np.asarray(np.hypot(x - self.x, y - self.y) - self.radius)


@dataclass(frozen=True)
class _TwoAxes(Shape):
    """A shape with half-axes `a` and `b`; `a` points `angle` radians anticlockwise from x."""

    a: float
    b: float
    angle: float = 0.0

    def _fold(self, x: Points, y: Points) -> tuple[Points, Points]:
        """Map points into the first quadrant of the shape's own axes."""
        cos, sin, dx, dy = math.cos(self.angle), math.sin(self.angle), x - self.x, y - self.y
        return np.abs(cos * dx + sin * dy), np.abs(cos * dy - sin * dx)


class Box(_TwoAxes):
    def signed_distance(self, x: Points, y: Points) -> Points:
        x, y = self._fold(x, y)
        x, y = x - self.a, y - self.b
        outside = np.hypot(np.maximum(x, 0), np.maximum(y, 0))
        return np.asarray(outside + np.minimum(np.maximum(x, y), 0))


class Ellipse(_TwoAxes):
    def signed_distance(self, x: Points, y: Points) -> Points:
        (x, y), a, b = self._fold(x, y), self.a, self.b
        if a < b:
            x, y, a, b = y, x, b, a
        y = np.maximum(y, 1e-12)  # The equation below is singular on the long axis.
        # The nearest point is (a cos, b sin) for the s that makes cos^2 + sin^2 = 1. Newton's
        # method on the reciprocal of that norm rises to the root without overshooting.
        focus = a * a - b * b
        s = np.maximum(b * y, a * x - focus)
        for _ in range(12):
            cos2, sin2 = (a * x / (s + focus)) ** 2, (b * y / s) ** 2
            s = s + (np.sqrt(cos2 + sin2) - 1) * (cos2 + sin2) / (cos2 / (s + focus) + sin2 / s)
        cos, sin = a * x / (s + focus), b * y / s
        norm = np.hypot(cos, sin)
        distance = np.hypot(x - a * cos / norm, y - b * sin / norm)
        return np.where(np.hypot(x / a, y / b) < 1, -distance, distance)


@dataclass(frozen=True)
class Geometry:
    """The union of one or more shapes, which may overlap."""

    shapes: tuple[Shape, ...]

    def signed_distance(self, x: ArrayLike, y: ArrayLike) -> Points:
        """Return the distance to the nearest shape. Inside an overlap it is the deepest one's."""
        xs, ys = np.asarray(x, dtype=np.float64), np.asarray(y, dtype=np.float64)
        return np.asarray(np.min([s.signed_distance(xs, ys) for s in self.shapes], axis=0))

    def describe(self) -> list[dict[str, Any]]:
        """Return each shape's kind and parameters, ready for JSON."""
        return [{"kind": type(shape).__name__.lower(), **asdict(shape)} for shape in self.shapes]


def random_obstacles(rng: np.random.Generator) -> Geometry:
    """Draw a cluster of circles, ellipses and boxes near the middle of the domain."""
    shapes: list[Shape] = []
    for _ in range(rng.integers(1, MAX_OBSTACLES + 1)):
        x, y = rng.uniform(-MAX_OFFSET, MAX_OFFSET, 2).tolist()
        a, b = rng.uniform(*HALF_AXES, 2).tolist()
        angle = rng.uniform(0, math.pi)
        kinds = Circle(x, y, a), Ellipse(x, y, a, b, angle), Box(x, y, a, b, angle)
        shapes.append(kinds[rng.integers(len(kinds))])
    return Geometry(tuple(shapes))
