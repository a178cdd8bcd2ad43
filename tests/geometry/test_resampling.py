"""Carrying fields between grids, against functions that are known everywhere."""

import numpy as np
import pytest
import torch

from hpc_train.geometry.resampling import Resampling
from hpc_train.geometry.same_domain import OtherDomainError, PlacedGrid, match


def centres(cells, dim=2):
    return np.meshgrid(*[(np.arange(cells) + 0.5) * 2 / cells - 1] * dim, indexing="ij")


def between(old, new, dim=2, periodic=()):
    grids = PlacedGrid((new,) * dim), PlacedGrid((old,) * dim)
    return match(*grids, periodic, is_stated=True).resampling


def around_ball(cells, dim=2):
    """The distance, a velocity that sticks to the wall, and a pressure that does not vanish."""
    *_, y, x = axes = centres(cells, dim)
    distance = np.sqrt(sum((axis - 0.03) ** 2 for axis in axes)) - 0.41
    fluid = distance > 0
    return distance, np.tanh(3 * distance) * (1 + y / 2) * fluid, (5 + x + y**2) * fluid


@pytest.mark.parametrize(("old", "new"), [(16, 32), (16, 37), (40, 12)])
def test_a_cubic_is_exact_up_to_the_edges(old, new):
    (y, x), (new_y, new_x) = centres(old), centres(new)
    found = between(old, new).smooth(x**3 - 2 * x * y**2)
    np.testing.assert_allclose(found, new_x**3 - 2 * new_x * new_y**2, atol=1e-12)


def test_a_periodic_axis_has_no_edge():
    field, resampling = np.random.default_rng(0).random((16, 16)), between(16, 32, 2, (False, True))
    shifted = resampling.smooth(np.roll(field, 5, 1))
    np.testing.assert_allclose(shifted, np.roll(resampling.smooth(field), 10, 1), atol=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "dim"), [(48, 96, 2), (48, 111, 2), (96, 40, 2), (32, 48, 3)]
)
def test_the_solid_is_not_smeared_into_the_fluid(old, new, dim):
    (distance, u, p), (new_distance, new_u, new_p) = around_ball(old, dim), around_ball(new, dim)
    resampling, fluid = between(old, new, dim), new_distance > 0
    (found,) = resampling.velocity([u], distance * old / 2, new_distance * old / 2)
    assert np.abs(found - new_u).max() < 0.005
    near = fluid & (new_distance < 0.4 / old)  # A fifth of an old cell.
    np.testing.assert_allclose(found[near], new_u[near], rtol=0.05)
    assert np.abs(resampling.one_sided(p, distance > 0) - new_p)[fluid].max() < 0.005


def test_a_flow_that_slips_keeps_its_speed_at_the_wall():
    (distance, _, speed), (new_distance, _, new_speed) = around_ball(48), around_ball(96)
    (found,) = between(48, 96).velocity([speed], distance * 24, new_distance * 24)
    assert np.abs(found - new_speed)[new_distance > 0].max() < 0.005


def test_a_mask_and_a_constant_stay_exact():
    old, new = around_ball(24)[0] > 0, around_ball(50)[0] > 0
    resampling = between(24, 50)
    np.testing.assert_allclose(resampling.within_range(old * 1.0, (old, new)), new, atol=1e-9)
    assert (resampling.within_range(np.full(old.shape, 0.3, "f4"), None) == np.float32(0.3)).all()


def test_tensors_give_the_same_values_and_finite_gradients():
    distance, u, _ = around_ball(24)
    arrays = [np.stack([u, 0 * u]), np.stack([distance * 12] * 2), around_ball(36)[0] * 12]
    tensors = [torch.tensor(own, requires_grad=True) for own in arrays]
    (expected,), (found,) = (between(24, 36).velocity([f], d, e) for f, d, e in (arrays, tensors))
    np.testing.assert_allclose(found.detach(), expected, atol=1e-12)
    found.sum().backward()
    assert all(own.grad.isfinite().all() for own in tensors)


def line(first, last, cells, sdf_step=None):
    step = (last - first) / (cells - 1)
    return PlacedGrid((cells,) * 2, (first,) * 2, (step,) * 2, (sdf_step or step,) * 2)


CELLS = line(1 / 64, 63 / 64, 32)


@pytest.mark.parametrize(
    ("own", "other", "start", "step", "scale"),
    [
        (CELLS, line(1 / 128, 127 / 128, 64), 0.5, 2, 1),
        (CELLS, line(0, 1, 65), 1, 2, 1),
        (CELLS, line(1 / 64, 61 / 64, 16), 0, 0.5, 1),  # Every other point.
        (line(0, 1, 32), line(0, 1, 64), 0, 63 / 31, 1),
        (line(0, 31 / 32, 32), line(0, 63 / 64, 64), 0, 2, 1),  # Without the periodic end.
        (CELLS, line(1 / 128, 127 / 128, 64, sdf_step=1), 0.5, 2, 1 / 64),
        (line(1 / 64, 63 / 64, 32, sdf_step=1), line(1 / 128, 127 / 128, 64, 1), 0.5, 2, 0.5),
        (CELLS, PlacedGrid((64, 64), sdf_steps=(1 / 64,) * 2), 0.5, 2, 1),
        (line(0, 1, 32), PlacedGrid((64, 64), sdf_steps=(1 / 63,) * 2), 0, 63 / 31, 1),
    ],
)
def test_where_the_cells_of_another_grid_lie(own, other, start, step, scale):
    found = match(own, other)
    assert found.is_confirmed
    assert found.resampling.starts == pytest.approx((start, start))
    assert found.resampling.steps == pytest.approx((step, step))
    assert found.sdf_scale == pytest.approx(scale)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (line(1 / 64, 61 / 64, 31), "another domain: its y runs from 0.015625 to 0.953125"),
        (line(1 / 64, 127 / 64, 64), "another domain"),
        (line(1 / 128, 127 / 128, 64, sdf_step=15.6), "its SDF has another unit"),
        (PlacedGrid((30, 30), sdf_steps=(1 / 32,) * 2), "domain has another size"),
        (PlacedGrid((64, 64), sdf_steps=(1 / 32,) * 2), "domain has another size"),
        (PlacedGrid((32, 64), sdf_steps=(1 / 32,) * 2), "other proportions"),
    ],
)
def test_another_domain_is_refused_with_its_cause(other, cause):
    with pytest.raises(OtherDomainError, match=cause):
        match(CELLS, other)


def test_distances_in_cells_do_not_show_the_domain():
    found = match(*(PlacedGrid((n, 2 * n), sdf_steps=(1, 1)) for n in (33, 66)))
    assert (found.is_confirmed, found.sdf_scale) == (False, 0.5)
    assert match(PlacedGrid((33, 65)), PlacedGrid((65, 129))).resampling.steps == (2, 2)
    with pytest.raises(OtherDomainError, match="axes seem to be exchanged"):
        match(PlacedGrid((16, 32)), PlacedGrid((32, 16)))


def test_two_resamplings_in_turn():
    there = Resampling((16, 16), (40, 40), (-0.3, -0.3), (0.4, 0.4))
    assert there.then(there.reversed()).changes_nothing
    assert not there.changes_nothing
