"""Interpolation between meshes, blends of neighbouring cases, and the scores of the loads."""

import numpy as np
import pytest

from hpc_train.problems.mesh.scaling import ParameterScaling
from hpc_train.problems.mesh.unsteady.anchors import choose_anchors, stencil
from hpc_train.problems.mesh.unsteady.blends import Blends, Course
from hpc_train.problems.mesh.unsteady.load_scores import lasting_loads, score_loads

SCALING = ParameterScaling([50.0], [200.0])


def points(count, dim=2, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, dim)), np.zeros((0, 2 * dim))


@pytest.mark.parametrize("dim", [2, 3])
def test_a_linear_field_is_interpolated_exactly_and_a_far_place_stays_bounded(dim):
    known, wanted = points(500, dim), points(50, dim, 1)
    wanted[0][:] *= 0.7
    wanted[0][0] = 30
    rows, weights, gaps = stencil(known, wanted)
    found = (weights * (1 + known[0].sum(1))[rows]).sum(1)
    np.testing.assert_allclose(found[1:], 1 + wanted[0][1:].sum(1), atol=1e-4)
    assert np.abs(weights[0]).sum() < 3.01 and gaps[0] > 0.99


def test_one_mesh_is_its_own_anchors_also_when_rounded_and_reordered():
    mesh = points(100)
    anchors, other = (
        choose_anchors([mesh, mesh]),
        (mesh[0][::-1].astype("f4").astype(float), mesh[1]),
    )
    rows, _, gaps = stencil(other, anchors)
    assert not gaps.any()
    np.testing.assert_allclose(other[0][rows[:, 0]], anchors[0], atol=1e-7)


def test_the_two_sides_of_a_thin_wall_are_not_mixed():
    def plate(count):
        x, side = np.tile(np.linspace(0, 1, count), 2), np.repeat([1, -1], count)
        return np.zeros((0, 2)), np.stack([x, 1e-4 * side, 0 * x, 0.1 * side], 1)

    rows, weights, _ = stencil(plate(20), plate(33))
    sides = (weights * np.repeat([1, -1], 20)[rows]).sum(1)
    np.testing.assert_allclose(sides, np.repeat([1, -1], 33), atol=1e-6)


def circling(Re, radius, frequency):
    angles = frequency * np.arange(120) + Re
    course = radius * np.stack([np.cos(angles), np.sin(angles)], 1)
    return Course(course.astype("f4"), np.append(SCALING.code([Re]), 1), [Re], (0, 4))


def test_a_blend_has_the_amplitude_and_the_frequency_of_its_parameter():
    courses = [circling(Re, np.log(Re / 10), Re / 300) for Re in (50, 100, 200)]
    blends, random = Blends(courses, SCALING, enabled=True), np.random.default_rng(0)
    frames, codes, _ = blends.draw(courses[0], np.arange(10, 90), np.arange(5), random)
    Re = 100 * 2 ** (codes[:, 1] / 1.7)
    assert Re.min() == pytest.approx(50) and 68 < Re.max() < 71  # Halfway to its one neighbour.
    turning = frames[..., 0] + 1j * frames[..., 1]
    np.testing.assert_allclose(abs(turning) / np.log(Re / 10)[:, None], 1, rtol=0.003)
    np.testing.assert_allclose(np.angle(turning[:, 4] / turning[:, 0]), 4 * Re / 300, rtol=0.003)


def test_amplitudes_that_no_parameter_explains_are_not_blended():
    values, radii = np.linspace(50, 200, 12), np.linspace(0.5, 2, 12)
    for order, count in ((radii, 12), (np.random.default_rng(0).permutation(radii), 0)):
        courses = [circling(Re, radius, 0.4) for Re, radius in zip(values, order, strict=True)]
        assert len(Blends(courses, SCALING, enabled=True)) == count


def shedding(frames, amplitude=0.3, frequency=0.052, drag=1.4):
    time = np.arange(frames)
    grown = np.tanh((time / 40) ** 2)
    phase = 2 * np.pi * frequency * time
    return drag * grown + 0.02 * np.sin(2 * phase), 0.1 + amplitude * grown * np.sin(phase)


def test_the_loads_are_scored_after_the_start_up_and_whatever_the_lengths():
    assert lasting_loads(*shedding(200)) == pytest.approx((0.052, 1.4, 0.3), rel=1e-3)
    errors = score_loads(shedding(200), shedding(900, 0.33, 0.052 * 0.98, 1.407))
    assert errors == pytest.approx((0.02, 0.005, 0.1), abs=5e-4)


def test_a_rollout_that_comes_to_rest_fails_and_a_steady_truth_has_no_frequency():
    moving, resting = shedding(200), shedding(200, amplitude=1e-6)
    assert score_loads(moving, resting) == pytest.approx((1, 0, 1), abs=1e-3)
    assert np.isnan(score_loads(resting, moving)).tolist() == [True, False, True]


def test_a_force_that_cancels_or_rings_down_has_no_frequency():
    drag, lift = (1e-7 * own for own in shedding(200))
    assert np.isnan(score_loads((drag, lift), (drag + 1e-3, 50 * lift), gross=1.0)).all()
    time = np.arange(60)
    assert np.isnan(lasting_loads(np.ones(60), np.exp(-time / 10) * np.sin(0.4 * time)).frequency)
