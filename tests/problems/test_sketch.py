import numpy as np
import pytest

from hpc_train.problems.sketch import sketch


def wave(points, amplitude):
    return amplitude * np.column_stack([np.sin(3 * points[:, 0]), np.cos(2 * points[:, -1])])


def grid(count, axes):
    centres = (np.arange(count) + 0.5) / count
    return np.stack(np.meshgrid(*[centres] * axes), -1).reshape(-1, axes)


@pytest.mark.parametrize(("axes", "coarse", "fine"), [(1, 200, 500), (2, 48, 150), (3, 16, 24)])
def test_a_sketch_follows_the_field_and_not_the_mesh(axes, coarse, fine):
    first, second = grid(coarse, axes), grid(fine, axes)
    own = sketch(first, wave(first, 0.2))
    change = np.linalg.norm(sketch(first, wave(first, 0.3)) - own)
    assert change == pytest.approx(np.sqrt(np.mean(wave(first, 0.1) ** 2)), rel=0.25)
    assert np.linalg.norm(sketch(second, wave(second, 0.2)) - own) < change / 4


def test_a_case_without_rows_has_a_sketch_of_the_same_length():
    points = grid(4, 2)
    assert sketch(points[:0], np.zeros((0, 2))).shape == sketch(points, wave(points, 1)).shape
