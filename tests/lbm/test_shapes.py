import json

import numpy as np
import pytest
from matplotlib.path import Path
from scipy.spatial import KDTree

from hpc_train.lbm import Box, Circle, Ellipse, Geometry, random_obstacles


def outline(shape):
    angles = np.linspace(0, 2 * np.pi, 8001)
    unit = np.exp(1j * angles)
    centre = complex(shape.x, shape.y)
    if isinstance(shape, Circle):
        points = centre + shape.radius * unit
    else:
        if isinstance(shape, Box):
            unit /= np.maximum(abs(unit.real), abs(unit.imag))
        points = centre + (shape.a * unit.real + 1j * shape.b * unit.imag) * np.exp(
            1j * shape.angle
        )
    return np.stack([points.real, points.imag], axis=1)


@pytest.mark.parametrize(
    "shape",
    [
        Circle(0.1, -0.2, 0.25),
        Box(-0.3, 0.1, 0.3, 0.08, 0.7),
        Ellipse(0.2, 0.1, 0.3, 0.08, 2.0),
        Ellipse(0, 0, 0.3, 0.08),
        Ellipse(0, 0, 0.08, 0.3),
        Ellipse(0, 0, 0.2, 0.2),
    ],
    ids=repr,
)
def test_distance_matches_brute_force(shape):
    rng = np.random.default_rng(0)
    axis = np.outer(np.linspace(-0.5, 0.5, 101), [1, 0])
    points = np.vstack(
        [rng.uniform(-2, 2, (300, 2)), rng.uniform(-0.5, 0.5, (700, 2)), axis, axis[:, ::-1]]
    )
    edge = outline(shape)
    expected = KDTree(edge).query(points)[0] * np.where(Path(edge).contains_points(points), -1, 1)
    np.testing.assert_allclose(shape.signed_distance(*points.T), expected, atol=3e-4)


def test_geometry_measures_to_the_nearest_shape():
    geometry = Geometry((Circle(-1, 0, 0.25), Box(1, 0, 0.5, 0.1)))
    np.testing.assert_allclose(geometry.signed_distance([-1, -0.5, 0.4], 0), [-0.25, 0.25, 0.1])


def test_random_obstacles_cover_their_ranges():
    rng = np.random.default_rng(0)
    drawn = json.loads(json.dumps([random_obstacles(rng).describe() for _ in range(300)]))
    shapes = [shape for geometry in drawn for shape in geometry]
    assert {len(geometry) for geometry in drawn} == {1, 2, 3, 4, 5}
    assert {shape["kind"] for shape in shapes} == {"circle", "ellipse", "box"}
    ranges = dict.fromkeys(["radius", "a", "b"], (0.08, 0.3))
    ranges |= {"x": (-0.4, 0.4), "y": (-0.4, 0.4), "angle": (0, np.pi)}
    for key, (low, high) in ranges.items():
        values = [shape[key] for shape in shapes if key in shape]
        margin = 0.05 * (high - low)
        assert low <= min(values) < low + margin
        assert high - margin < max(values) <= high
