"""Meshes as pixels, walls as lines, and the regression that a report shows."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from mesh_flows import ball_flow

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.problems.mesh.regression import regress
from hpc_train.problems.mesh.report import raster
from hpc_train.problems.mesh.report.wall_lines import draw_walls, outlines
from hpc_train.problems.mesh.report.window import Window, flow_window
from hpc_train.problems.mesh.scaling import ParameterScaling

SQUARE = Window(np.array([-1.0, -1.0]), np.array([1.0, 1.0]))


@pytest.mark.parametrize(("dim", "most"), [(2, 10**6), (2, 100), (3, 10**6), (3, 4000)])
def test_without_cells_the_body_stays_empty(dim, most, monkeypatch):
    monkeypatch.setattr(raster, "_MOST_POINTS", most)
    monkeypatch.setattr("hpc_train.problems.mesh.report.window._PIXELS", 160)
    shot = ball_flow(faces=60 if dim == 2 else 600, layers=20, dim=dim)
    image = raster.flow_raster(shot, SQUARE).image(shot.points[:, 1]).ravel()
    places = SQUARE.centres(dim)
    radii = np.linalg.norm(places, axis=1)
    assert np.isnan(image[radii < 0.48]).all()
    fluid = radii > 0.53
    np.testing.assert_allclose(image[fluid], places[fluid, 1], atol=0.04 if dim == 2 else 0.25)


def test_cells_are_drawn_as_they_are():
    nodes = np.array([[-1, -1], [0, -1], [0, 1], [-1, 1], [1, -1.0]])
    cells = Polygons(nodes, np.array([4, 3]), np.array([0, 1, 2, 3, 1, 4, 2]))
    centred = MeshShot(cells.mean(nodes), Wall.empty(2), cells=cells)
    for shot, values in ((centred, [1, 2.0]), (replace(centred, points=nodes), [1, 1, 1, 1, 4.0])):
        image = raster.flow_raster(shot, SQUARE).image(np.array(values))
        np.testing.assert_allclose(image[[400, 40, 400], [100, 300, 400]], [1, 2, np.nan])


def test_each_side_of_a_surface_shows_its_own_faces():
    wall = ball_flow(faces=300, dim=3).wall
    for view, sign in zip(raster.wall_rasters(wall), (1, -1), strict=True):
        assert view.plane().title == f"seen from {'+' if sign > 0 else '-'}z"
        places = view.window.centres(3)
        inner = np.hypot(places[:, 0], places[:, 1]) < 0.4
        heights = view.image(wall.centres[:, 2]).ravel()[inner]
        assert np.nanmin(sign * heights) > 0.15 and np.isnan(heights).mean() < 0.01


def test_the_window_leaves_out_the_still_far_field():
    shot = ball_flow()
    far = replace(shot, points=np.concatenate([shot.points, 40 * shot.points]))
    window = flow_window(far, [np.exp(-np.linalg.norm(far.points, axis=1))])
    assert (window.low < -0.5).all() and (window.high > 0.5).all() and window.high.max() < 3


def test_shuffled_faces_are_ordered_along_each_body():
    one, other = ball_flow(faces=30).wall, ball_flow(0.2, faces=11).wall
    order = np.random.default_rng(0).permutation(40)  # The second body loses a face, and is open.
    wall = Wall(
        np.concatenate([one.centres, other.centres + np.array([0.72, 0])])[order],
        np.concatenate([one.normals, other.normals])[order],
        np.concatenate([one.areas, other.areas])[order],
    )
    first, second = outlines(wall)
    assert first.is_closed and (np.diff(order[first.faces]) % 30 == 1).all()
    assert len(first.faces) == 30 and not second.is_closed
    assert order[second.faces].tolist() == list(range(30, 40))


def test_friction_on_an_open_wall_follows_the_wall_from_its_left_end():
    step = np.array([[3, 0], [2, 0], [1, 0], [1, 1], [0, 1.0]])
    wall = Wall.of(Polygons.regular(step, np.c_[np.arange(4), np.arange(1, 5)]))
    values = {"tau_x": np.array([4, -3, 0, 1.0]), "tau_y": np.array([0, 0, -2, 0.0])}
    case = SimpleNamespace(
        mesh=MeshShot(step[:0], wall),
        files=SimpleNamespace(has_spread=False),
        kinds=("", "_hat"),
        read=lambda name: values[name.removesuffix("_hat")],
        wall_quantities=lambda: {"shear stress": tuple(values)},
    )
    drawn = draw_walls({"step": case}).axes[0].lines[0].get_xydata()[:-1]
    np.testing.assert_allclose(drawn, [[0.5, 1], [1.5, 2], [2.5, -3], [3.5, 4]])


def test_leave_one_out_finds_each_targets_degree():
    random = np.random.default_rng(0)
    known, new = (random.uniform([20, -4], [400, 12], (count, 2)) for count in (40, 5))

    def truth(at):
        return np.column_stack([at[:, 0] * at[:, 1] - 50, -3 / np.sqrt(at[:, 0]), at[:, 1]])

    targets = truth(known) + random.normal(size=(40, 3)) * [1e-6, 1e-9, 1]
    found = regress(ParameterScaling([20, -4], [400, 12]), known.tolist(), targets, new.tolist())
    assert found.degrees.tolist() == [2, 1, 1]
    np.testing.assert_allclose(found.predictions[:, :2], truth(new)[:, :2], rtol=1e-6)
    alone = regress(ParameterScaling([], []), [[]], targets[:1], [[], []])
    assert not alone.degrees.any() and (alone.predictions == targets[0]).all()
