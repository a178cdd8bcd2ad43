"""Random 2-D bodies that shed vortices. Their distribution is symmetric in y."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from hpc_train.geometry.domain import Obstacles, Points
from hpc_train.geometry.shapes import Box, Circle, Ellipse, Geometry, Polygon, Shape

BLUFF_KINDS = ("circle", "ellipse", "box", "polygon")
FRONTAL_SIZES = (0.55, 0.7)
_MAX_OFFSET = 0.3
_LEAST_ASPECT = 0.5
# A grid cuts a sharp corner off, which changed a box's drag by 12%. This spans 2.6 solved cells.
_CORNER_RADIUS = 0.08
_FAR = 1e4


@dataclass(frozen=True)
class Rounded(Shape):
    """All points within `radius` of the `core`."""

    core: Shape
    radius: float

    def signed_distance(self, *point: Points) -> Points:
        return self.core.signed_distance(*point) - self.radius

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"core": self.core.describe()}


def frontal_span(geometry: Obstacles) -> float:
    """Return the distance from the obstacles' lowest point to their highest, as seen from afar."""
    return float(2 * _FAR - geometry.signed_distance(np.zeros(2), np.array([-_FAR, _FAR])).sum())


def random_body(rng: Generator, kinds: Collection[str] = BLUFF_KINDS) -> Geometry:
    """Draw one body near the origin, at any angle, with a frontal size in `FRONTAL_SIZES`."""
    # Reordering these draws would change the data set that each seed gives.
    x, y = rng.uniform(-_MAX_OFFSET, _MAX_OFFSET, 2).tolist()
    size, aspect = rng.uniform(*FRONTAL_SIZES), rng.uniform(_LEAST_ASPECT, 1)
    angle, corners = rng.uniform(0, 2 * math.pi), rng.integers(3, 7)
    turns = (np.arange(corners) + rng.uniform(-0.2, 0.2, corners)) / corners
    outline = rng.uniform(0.7, 1, corners) * np.exp(1j * (angle + 2 * math.pi * turns))
    kind = rng.choice([kind for kind in BLUFF_KINDS if kind in kinds])

    def scaled(scale: float) -> Shape:
        if kind == "circle":
            return Circle(x, y, scale)
        if kind == "polygon":
            return Polygon.through(complex(x, y) + scale * outline)
        return (Ellipse if kind == "ellipse" else Box)(x, y, scale, scale * aspect, angle)

    radius = _CORNER_RADIUS if kind in ("box", "polygon") else 0
    shape = scaled((size - 2 * radius) / frontal_span(scaled(1)))
    return Geometry((Rounded(shape, radius) if radius else shape,))
