"""Four families of solved cases on grids, each with ways to leave its training range."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import ndimage, sparse
from scipy.sparse.linalg import cg, spsolve

from hpc_train.geometry import shapes
from hpc_train.geometry.canvas import solver_canvas
from hpc_train.geometry.random_shapes import KINDS, random_obstacles
from hpc_train.solvers import lbm

Shot = dict[str, Any]


@dataclass(frozen=True)
class Family:
    solve: Callable[[Generator, str], Shot]  # Takes "inside", or one of `outside`.
    outside: tuple[str, ...]
    counts: tuple[int, int]  # For training and validation.
    options: dict[str, Any]


def _either(random: Generator, below: tuple[float, float], above: tuple[float, float]) -> float:
    return float(random.uniform(*(below, above)[random.integers(2)]))


def _flow(bodies: shapes.Geometry, reynolds: float) -> Shot:
    flow, axes = lbm.solve(bodies, 64, reynolds), solver_canvas(2, 64).axes
    numbers = {"Re": reynolds, "Cd": flow.drag, "Cl": flow.lift}
    return {"SDF": flow.sdf, **flow.fields, **numbers, "y": axes[0], "x": axes[1]}


def bluff_bodies(random: Generator, kind: str) -> Shot:
    """As `generate --reynolds 4:30` draws them."""
    reynolds = math.exp(random.uniform(math.log(4), math.log(30)))
    bodies = random_obstacles(random, [kind]) if kind in KINDS else random_obstacles(random)
    parts: list[shapes.Shape] = []
    if kind == "Re":
        reynolds = _either(random, (1, 3), (34, 50))
    elif kind == "large":
        sizes = (*random.uniform(-0.2, 0.2, 2), *random.uniform(0.4, 0.9, 2), random.uniform(0, 3))
        parts = [shapes.Ellipse(*sizes)]
    elif kind == "far":
        x, y = (_either(random, (-1.1, -0.6), (0.6, 1.1)) for _ in "xy")
        parts = [shapes.Circle(x, y, random.uniform(0.15, 0.3))]
    elif kind == "many":
        parts = [
            shapes.Circle(*row)
            for row in random.uniform([-0.8, -0.8, 0.08], [0.8, 0.8, 0.16], (7, 3))
        ]
    return _flow(shapes.Geometry(tuple(parts)) if parts else bodies, reynolds)


def airfoils(random: Generator, kind: str) -> Shot:
    """Turned about the middle of the chord. The angle is an input too."""
    ranges = {"alpha": (-4, 12), "Re": (8, 30), "thickness": (0.12, 0.22), "camber": (0, 0.06)}
    beyond = {
        "alpha": ((-16, -6), (14, 30)),
        "Re": ((2, 6), (34, 50)),
        "thickness": ((0.25, 0.4), (0.25, 0.4)),
        "camber": ((-0.08, -0.02), (0.08, 0.14)),
        "chord": ((0.9, 1.3), (1.7, 2)),
    }
    drawn = {name: random.uniform(*ends) for name, ends in ranges.items()} | {"chord": 1.5}
    if kind != "inside":
        drawn |= {kind: _either(random, *beyond[kind])} if kind in beyond else {"alpha": 20.0}
    alpha, reynolds = drawn.pop("alpha"), drawn.pop("Re")
    section = shapes.Naca(0, 0, crest=0.4, attack=math.radians(alpha), **drawn)
    return _flow(shapes.Geometry((section,)), reynolds) | {"alpha": alpha}


def _diffusion(conductivity: Any) -> Any:
    """The matrix of -div(k grad), by finite volumes, with 0 on the domain's edge."""
    size, diagonal = conductivity.size, np.zeros(conductivity.shape)
    links = sparse.csr_matrix((size, size))
    for axis in range(conductivity.ndim):
        cells = np.arange(size).reshape(conductivity.shape)
        own, index, edge = (np.moveaxis(a, axis, 0) for a in (conductivity, cells, diagonal))
        weights = (2 / (1 / own[1:] + 1 / own[:-1])).ravel()
        ahead = sparse.csr_matrix((weights, (index[1:].ravel(), index[:-1].ravel())), links.shape)
        links = links + ahead + ahead.T
        edge[[0, -1]] += 2 * own[[0, -1]]
    return sparse.diags(np.ravel(links.sum(1)) + diagonal.ravel()) - links


def darcy(random: Generator, kind: str) -> Shot:
    """The head in a medium of two permeabilities, with a uniform source."""
    lengths = {"fine": random.uniform(0.7, 2), "coarse": random.uniform(5, 9)}
    length = (lengths | {"layers": (random.uniform(1, 2), 10)}).get(kind, 3)
    low = random.uniform(1.2, 2.6) if kind == "contrast" else 3.0
    level = _either(random, (-1.4, -0.6), (0.6, 1.4)) if kind == "share" else 0
    noise = ndimage.gaussian_filter(random.normal(size=(32, 32)), length, mode="wrap")
    a = np.where(noise > noise.mean() + level * noise.std(), 12.0, low)
    return {
        "a": a,
        "h": spsolve(_diffusion(a).tocsc(), np.full(a.size, 1 / a.size)).reshape(a.shape),
    }


def heat(random: Generator, kind: str) -> Shot:
    """The temperature round a hot ellipsoid in a cold box, with a source q."""
    canvas, turn = solver_canvas(3, 16), tuple(random.normal(size=3))
    middle = tuple(random.uniform(-0.3, 0.3, 3))
    if kind == "far":
        middle = tuple(_either(random, (-0.9, -0.5), (0.5, 0.9)) for _ in "xyz")
    a, b, c = random.uniform(*((1, 1.4) if kind == "large" else (0.4, 0.9)), 3)
    source = random.uniform(*((1.2, 2.5) if kind == "q" else (0, 1)))
    parts: list[shapes.Shape] = [shapes.Ellipsoid(middle, turn, (a, b, c))]
    if kind == "many":
        parts = [shapes.Sphere(tuple(row), 0.45) for row in random.uniform(-1, 1, (3, 3))]
    elif kind == "box":
        parts = [shapes.Prism(middle, turn, shapes.Box(0, 0, a, b), c)]
    sdf = canvas.distance(shapes.Geometry(tuple(parts)))
    hold = 200 * np.clip(0.5 - 4 * sdf, 0, 1).ravel() ** 3  # Keeps the body's cells at 1.
    matrix = _diffusion(np.ones(sdf.shape)) + sparse.diags(hold)
    field = cg(matrix, hold + 0.03 * source, rtol=1e-6)[0].reshape(sdf.shape)
    axes = dict(zip("zyx", canvas.axes, strict=True))
    return {"SDF": sdf, "T": field * (sdf > 0), "q": source, **axes}


FAMILIES = {
    "bluff": Family(
        bluff_bodies,
        ("naca", "polygon", "large", "Re", "far", "many"),
        (128, 32),
        {"inputs": "SDF,Re", "targets": "u,v,p", "max_steps": 1500, "mirror": "y"},
    ),
    "airfoils": Family(
        airfoils,
        ("20 degrees", "alpha", "thickness", "camber", "Re", "chord"),
        (56, 16),
        {"inputs": "SDF,Re,alpha", "targets": "u,v,p,Cd,Cl", "max_steps": 700},
    ),
    "darcy": Family(
        darcy,
        ("fine", "coarse", "contrast", "share", "layers"),
        (96, 24),
        {"inputs": "a", "targets": "h", "max_steps": 700},
    ),
    "heat": Family(
        heat,
        ("large", "far", "q", "many", "box"),
        (96, 24),
        {"inputs": "SDF,q", "targets": "T", "max_steps": 300},
    ),
}
