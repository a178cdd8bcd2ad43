"""What the network sees of a wall depends on its shape, and not on its mesh."""

import numpy as np
import pytest
import torch
from mesh_flows import ball_flow, directions

from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.problems.mesh.surface import MAX_SOURCES, Surface


def surface_of(wall, longest=np.inf):
    return Surface.of_wall(wall, np.zeros(wall.centres.shape[1]), 1.0, longest)


@pytest.mark.parametrize(("dim", "faces"), [(2, 200), (3, 3000)])
def test_the_nearest_point_on_a_ball_is_straight_below(dim, faces):
    outward = torch.from_numpy(directions(37, dim))
    nearest, normals = surface_of(ball_flow(faces=faces, dim=dim).wall).nearest(0.6 * outward)
    np.testing.assert_allclose((nearest - 0.6 * outward).norm(dim=1), 0.1, atol=1e-3)
    np.testing.assert_allclose(normals, outward, atol=0.08)


@pytest.mark.parametrize(("dim", "faces"), [(2, 40), (3, 500)])
def test_averages_hardly_change_on_a_wall_that_is_so_fine_that_it_is_merged(dim, faces):
    points, scales = torch.from_numpy(0.55 * directions(9, dim)), torch.tensor([0.15, 0.5]).double()
    coarse, fine = (surface_of(ball_flow(faces=n, dim=dim).wall) for n in (faces, 20 * faces))
    assert len(fine.sources) <= MAX_SOURCES < 20 * faces * (3 if dim == 2 else 1)
    for one, other in zip(*(s.averages(points, scales) for s in (coarse, fine)), strict=True):
        np.testing.assert_allclose(one, other, atol=0.03 * float(one.abs().max()))


def test_one_large_triangle_is_found_beside_many_small_ones():
    small = np.array([[0, 0, 1], [0.01, 0, 1], [0, 0.01, 1]]) + 0.02 * np.arange(40)[
        :, None, None
    ] * [1, 0, 0]
    triangles = np.concatenate([[[[-1, -1, 0], [30, -1, 0], [-1, 30, 0]]], small])
    areas = np.array([31**2 / 2] + [5e-5] * 40)
    polygons = Polygons(triangles.reshape(-1, 3), np.full(41, 3), np.arange(123))
    wall = Wall(triangles.mean(1), np.tile([0, 0, 1.0], (41, 1)), areas, polygons=polygons)
    nearest, _ = surface_of(wall, 0.5).nearest(torch.tensor([[0.3, 0.1, 0.2]]).double())
    np.testing.assert_allclose(nearest, [[0.3, 0.1, 0]], atol=1e-7)
