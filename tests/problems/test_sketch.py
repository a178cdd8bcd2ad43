import numpy as np
import pytest

from hpc_train.problems.sketch import distribution, sketch


def wave(points, amplitude):
    return amplitude * np.column_stack([np.sin(3 * points[:, 0]), np.cos(2 * points[:, -1])])


def grid(count, axes):
    centres = (np.arange(count) + 0.5) / count
    return np.stack(np.meshgrid(*[centres] * axes), -1).reshape(-1, axes)


@pytest.mark.parametrize(("axes", "coarse", "fine"), [(1, 200, 500), (2, 48, 150), (3, 16, 24)])
def test_a_sketch_follows_the_field_and_not_the_mesh(axes, coarse, fine):
    first, second = grid(coarse, axes), grid(fine, axes)
    field, moved = wave(first, 2), wave(first + 0.1, 2)
    own = sketch(first, field)
    change = np.linalg.norm(sketch(first, moved) - own)
    assert change == pytest.approx(np.linalg.norm(moved - field) / np.linalg.norm(field), rel=0.25)
    assert np.linalg.norm(sketch(second, wave(second, 2)) - own) < change / 4


def test_a_distribution_sees_a_change_of_size_and_no_change_of_place():
    field = wave(grid(48, 2), 2)
    own = distribution(field)
    np.testing.assert_allclose(distribution(np.roll(field, 500, 0)), own)
    assert np.linalg.norm(distribution(1.1 * field) - own) == pytest.approx(0.1, rel=0.1)
    assert np.linalg.norm(distribution(wave(grid(150, 2), 2)) - own) < 0.01
    assert distribution(field[:0]).shape == own.shape


def test_a_case_without_rows_has_a_sketch_of_the_same_length():
    points = grid(4, 2)
    assert sketch(points[:0], np.zeros((0, 2))).shape == sketch(points, wave(points, 1)).shape
