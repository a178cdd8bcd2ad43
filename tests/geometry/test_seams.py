import numpy as np
import pytest

from hpc_train import InputError
from hpc_train.datasets.geometry_files import read_onto
from hpc_train.geometry.canvas import Canvas
from hpc_train.geometry.grids import periodic_axes, periodic_names, signed_distance
from hpc_train.geometry.seams import distance_wraps, seam_warnings
from hpc_train.runs.options import parse_options

BOTH = (True, True)


@pytest.mark.parametrize(
    ("value", "dim", "axes", "names"),
    [
        ("Y, x", 2, BOTH, ["x", "y"]),
        (["z", "x"], 3, (True, False, True), ["x", "z"]),
        ("x", 2, (False, True), ["x"]),
        *[(off, 2, (), []) for off in ("none", False, [], None)],
    ],
)
def test_the_option_names_axes(value, dim, axes, names):
    assert periodic_axes(parse_options({"periodic": value}).periodic, dim) == axes
    assert periodic_names(axes) == names


@pytest.mark.parametrize("value", ["z", "t", "x,none", "x,X", True])
def test_other_values_are_refused(value):
    with pytest.raises(InputError, match="periodic"):
        periodic_axes(parse_options({"periodic": value}).periodic, 2)


@pytest.mark.parametrize(("grid", "periodic"), [((7, 10), BOTH), ((5, 4, 9), (False, False, True))])
def test_a_masks_distance_is_to_the_nearest_copy_of_a_wall(grid, periodic):
    solid, spacing = np.zeros(grid, bool), np.array([2.0, 1, 1.5][-len(grid) :])
    solid[(1,) * len(grid)] = True
    apart = np.abs(np.moveaxis(np.indices(grid), 0, -1) - 1)
    apart = np.where(periodic, np.minimum(apart, grid - apart), apart)
    expected = np.linalg.norm(apart * spacing, axis=-1) - 0.5
    np.testing.assert_allclose(signed_distance(solid, spacing, periodic), expected)
    assert distance_wraps(expected[None], periodic) == periodic
    assert not distance_wraps(signed_distance(solid, spacing)[None], periodic)[-1]


def canvas(periodic):
    return Canvas((20, 30), (0.5, 0.5), (1.0, 1.0), periodic=periodic)


def square(path, x, y):
    corners = [(x - 3, y - 3), (x + 3, y - 3), (x + 3, y + 3), (x - 3, y + 3)]
    path.write_text("".join(f"{a},{b}\n" for a, b in corners))
    return path


def distance(path, periodic):
    return canvas(periodic).distance(read_onto(path, canvas(periodic)).geometry)


def test_an_outline_may_cross_the_seam(tmp_path):
    inside = distance(square(tmp_path / "a.csv", 15, 10), BOTH)
    corner = square(tmp_path / "b.csv", 29, 1)
    np.testing.assert_allclose(distance(corner, BOTH), np.roll(inside, (-9, 14), (0, 1)), atol=1e-6)
    with pytest.raises(InputError, match="in y, which is not 1 clear"):
        distance(corner, (False, True))
    (long := tmp_path / "c.csv").write_text("0,5\n90,5\n90,9\n0,9\n")
    with pytest.raises(InputError, match="in x, which is more than half a period"):
        distance(long, BOTH)


def test_a_mask_may_cross_the_seam(tmp_path):
    solid = np.roll(np.hypot(*(np.indices((20, 30)) - 9)) < 4, -10, 1)
    np.save(tmp_path / "mask.npy", solid)
    found = distance(tmp_path / "mask.npy", (False, True))
    np.testing.assert_array_equal(found <= 0, solid)
    np.testing.assert_allclose(found, signed_distance(solid, 1.0, (False, True)), atol=0.25)
    with pytest.raises(InputError, match="touches the array's border"):
        distance(tmp_path / "mask.npy", (True, False))


@pytest.mark.parametrize(
    ("last", "warning"), [(31 / 32, ""), (1, "seems to repeat the first"), (0.7, "jump in u from")]
)
def test_fields_that_do_not_continue_across_the_seam_are_named(last, warning):
    phases = np.random.default_rng(0).uniform(0, 7, (3, 1, 5, 1))
    wave = np.sin(2 * np.pi * np.linspace(0, last, 32) + phases)
    fields, fluid = np.concatenate([wave, 0 * wave], 1), np.ones(wave.shape, bool)
    found = "".join(seam_warnings(("u", "v"), fields, fluid, (False, True)))
    assert warning in found and bool(found) == bool(warning)
