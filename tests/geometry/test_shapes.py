import json

import numpy as np
import pytest
from matplotlib.path import Path
from scipy.spatial import KDTree

from hpc_train.geometry.domain import check_obstacles, sample_distance
from hpc_train.geometry.random_shapes import KINDS, random_obstacles
from hpc_train.geometry.shapes import (
    Box,
    Circle,
    Ellipse,
    Ellipsoid,
    Geometry,
    Naca,
    Polygon,
    Prism,
    SampledGeometry,
)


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


def test_a_seed_keeps_its_obstacles():
    # Published figures rest on the sets that these draws make.
    last = {
        "kind": "ellipse",
        "x": 0.089073147,
        "y": -0.226452227,
        "a": 0.276768842,
        "b": 0.179410295,
        "angle": 0.944246285,
    }
    assert random_obstacles(np.random.default_rng([0, 3])).describe()[-1] == pytest.approx(last)


@pytest.mark.parametrize("order", [1, -1])
def test_polygon_has_the_distance_of_two_boxes(order):
    corner = [(0, 0), (1, 0), (1, 0.4), (0.4, 0.4), (0.4, 1), (0, 1), (0, 0)][::order]
    boxes = Geometry((Box(0.5, 0.2, 0.5, 0.2), Box(0.2, 0.5, 0.2, 0.5)))
    found, expected = (sample_distance(g, 50) for g in (Geometry((Polygon(corner),)), boxes))
    np.testing.assert_allclose(found[expected > 0], expected[expected > 0], atol=1e-6)
    assert (found[expected < -1e-6] < 0).all()


def test_airfoil_has_the_form_that_its_digits_say():
    x, y = np.meshgrid(np.linspace(-0.5, 0.5, 201), np.linspace(-0.2, 0.2, 801), sparse=True)
    inside = (Naca(0, 0, 1, 0.04, 0.4, 0.12).signed_distance(x, y) < 0)[:, 2:-2]
    thickness, middle = inside.sum(axis=0) * 5e-4, (inside * y).sum(axis=0) / inside.sum(axis=0)
    assert thickness.max() == pytest.approx(0.12, abs=2e-3)
    assert thickness[58] == pytest.approx(thickness.max(), abs=1e-3)  # At 30% of the chord.
    assert middle[78] == pytest.approx(0.04, abs=1e-3) and middle.max() < 0.041
    nose_up = Naca(0, 0, 1, 0, 0.4, 0.12, attack=0.3)
    assert nose_up.signed_distance(np.array(-0.38), np.array(0.12)) < 0


def test_solids_have_the_distance_to_their_surface():
    rng, half_axes = np.random.default_rng(0), np.array([0.4, 0.15, 0.25])
    unit = rng.normal(size=(3, 500))
    unit /= np.linalg.norm(unit, axis=0)
    normal = unit / half_axes[:, None]
    depth = rng.uniform(-0.04, 1.5, 500)
    a, b, c = unit * half_axes[:, None] + depth * normal / np.linalg.norm(normal, axis=0)
    centre, quarter_turn = (0.1, 0.2, 0.3), (0, 0, np.pi / 2)
    point = 0.1 - b, 0.2 + a, 0.3 + c
    ellipsoid = Ellipsoid(centre, quarter_turn, tuple(half_axes))
    np.testing.assert_allclose(ellipsoid.signed_distance(*point), depth, atol=1e-7)

    beyond = np.abs([a, b, c]) - half_axes[:, None]
    expected = np.linalg.norm(beyond.clip(0), axis=0) + beyond.max(axis=0).clip(None, 0)
    cuboid = Prism(centre, quarter_turn, Box(0, 0, 0.4, 0.15), 0.25)
    np.testing.assert_allclose(cuboid.signed_distance(*point), expected, atol=1e-12)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_drawn_clear_of_the_edges(kind, dim):
    rng = np.random.default_rng(0)
    for _ in range(12 if dim == 2 else 3):
        geometry = random_obstacles(rng, [kind], dim)
        sdf = sample_distance(geometry, 32)
        check_obstacles(sdf - 0.3)
        assert sdf.ndim == dim and sdf.min() < 0.02
        solid_name = {"circle": "sphere", "ellipse": "ellipsoid"}.get(kind, kind)
        for shape in json.loads(json.dumps(geometry.describe())):
            assert shape.get("section", shape)["kind"] == (kind if dim == 2 else solid_name)


@pytest.mark.parametrize(("kind", "dim"), [("polygon", 2), ("naca", 2), ("box", 3)])
def test_draws_are_symmetric_in_y(kind, dim):
    """Sets say `mirror: y` on the strength of this."""
    rng = np.random.default_rng(0)
    points = rng.uniform(-0.8, 0.8, (dim, 6))
    both = np.hstack([points, points * np.array([1, -1, 1])[:dim, None]])
    drawn = np.array(
        [random_obstacles(rng, [kind], dim).signed_distance(*both) for _ in range(300)]
    )
    difference = drawn[:, :6] - drawn[:, 6:]
    assert (abs(difference.mean(axis=0)) < 4 * difference.std(axis=0) / 300**0.5).all()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda sdf: sdf,
        lambda sdf: sdf * 24,
        lambda sdf: sdf.clip(-0.1, 0.1),
        lambda sdf: np.tanh(2 * sdf),
        lambda sdf: sdf[28:-28],
    ],
    ids=["exact", "in cells", "clipped", "level set", "cropped"],
)
def test_sampled_distance_is_the_true_one_on_any_grid(spoil):
    geometry = Geometry((Ellipse(-0.3, 0.1, 0.5, 0.25, 0.5),))
    found = sample_distance(SampledGeometry(spoil(sample_distance(geometry, 96))), 128)
    np.testing.assert_allclose(found, sample_distance(geometry, 128), atol=0.012)
