"""Random obstacles. Every distribution here is symmetric under a reflection in y."""

import math
from collections.abc import Collection

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from hpc_train.geometry import shapes

KINDS = ("circle", "ellipse", "box", "polygon", "naca")
DEFAULT_KINDS = KINDS[:3]

MAX_OBSTACLES = 5
MAX_OFFSET = 0.4
# Larger in 3-D, where the usual grids are coarser.
HALF_AXES = {2: (0.08, 0.3), 3: (0.15, 0.4)}
MAX_ATTACK = math.radians(20)


def random_obstacles(
    rng: Generator, kinds: Collection[str] = DEFAULT_KINDS, dim: int = 2
) -> shapes.Geometry:
    """Draw one airfoil, or a cluster of the other kinds, near the middle of the domain."""
    if "naca" in kinds and rng.integers(len(kinds)) == 0:
        return shapes.Geometry((_airfoil(rng, dim),))
    bluff = [kind for kind in KINDS if kind in kinds and kind != "naca"]
    draw = _plane_shape if dim == 2 else _solid_shape
    count = rng.integers(1, MAX_OBSTACLES + 1)
    return shapes.Geometry(tuple(draw(rng, bluff) for _ in range(count)))


def _plane_shape(rng: Generator, kinds: list[str]) -> shapes.Shape:
    # Reordering these draws would change the data set that each seed gives.
    x, y = rng.uniform(-MAX_OFFSET, MAX_OFFSET, 2).tolist()
    a, b = rng.uniform(*HALF_AXES[2], 2).tolist()
    angle = rng.uniform(0, math.pi)
    kind = kinds[rng.integers(len(kinds))]
    if kind == "polygon":
        return _polygon(rng, x, y, dim=2)
    if kind == "circle":
        return shapes.Circle(x, y, a)
    return (shapes.Ellipse if kind == "ellipse" else shapes.Box)(x, y, a, b, angle)


def _solid_shape(rng: Generator, kinds: list[str]) -> shapes.Shape:
    centre = tuple(rng.uniform(-MAX_OFFSET, MAX_OFFSET, 3).tolist())
    a, b, c = rng.uniform(*HALF_AXES[3], 3).tolist()
    # A normal quaternion makes every orientation equally likely.
    turn = tuple(Rotation.from_quat(rng.normal(size=4)).as_rotvec().tolist())
    kind = kinds[rng.integers(len(kinds))]
    if kind == "circle":
        return shapes.Sphere(centre, a)
    if kind == "ellipse":
        return shapes.Ellipsoid(centre, turn, (a, b, c))
    section = shapes.Box(0, 0, a, b) if kind == "box" else _polygon(rng, 0, 0, dim=3)
    return shapes.Prism(centre, turn, section, c)


def _polygon(rng: Generator, x: float, y: float, dim: int) -> shapes.Polygon:
    """The corners go round (x, y), so no edges cross, and lie far enough out to avoid slivers."""
    corners = rng.integers(3, 9)
    turns = rng.uniform() + (np.arange(corners) + rng.uniform(-0.2, 0.2, corners)) / corners
    smallest, largest = HALF_AXES[dim]
    radii = rng.uniform(smallest + 0.1, largest + 0.1, corners)
    return shapes.Polygon.through(complex(x, y) + radii * np.exp(2j * math.pi * turns))


def _airfoil(rng: Generator, dim: int) -> shapes.Shape:
    centre = rng.uniform(-MAX_OFFSET, MAX_OFFSET, dim).tolist()
    form = {
        "chord": rng.uniform(1.0, 1.5),
        "camber": rng.uniform(-0.06, 0.06),
        "crest": rng.uniform(0.3, 0.6),
        "thickness": rng.uniform(0.12, 0.24),
        "attack": rng.uniform(-MAX_ATTACK, MAX_ATTACK),
    }
    if dim == 2:
        return shapes.Naca(centre[0], centre[1], **form)
    return shapes.Prism(tuple(centre), (0, 0, 0), shapes.Naca(0, 0, **form), rng.uniform(0.5, 1.0))
