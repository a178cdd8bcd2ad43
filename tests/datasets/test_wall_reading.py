"""Walls that are stored as an anti-aliased mask, or as a distance without a sign."""

from dataclasses import replace

import numpy as np
import pytest
from support import read_all, surveyed, write_h5

from hpc_train.datasets.geometry_files import read_geometry
from hpc_train.datasets.reader import read_shot
from hpc_train.geometry.domain import sample_distance
from hpc_train.importers import import_data

Y, X = np.mgrid[:32, :32]
DISTANCE = np.hypot(X - 15.3, Y - 16.1) - 6.2
FLUID = DISTANCE > 0
FLOW = {"u": np.tanh(DISTANCE / 3) * FLUID, "v": 0.01 * Y * np.tanh(DISTANCE) * FLUID}
COVERED = np.round(255 * np.clip(0.5 - DISTANCE, 0, 1)).astype(np.uint8)


def make(folder, **walls):
    for number in range(3):
        write_h5(folder / f"shot{number}.h5", walls | {n: v + number * v for n, v in FLOW.items()})
    return folder


def fluid_of(sample):
    return sample["given"][0] > 0


@pytest.mark.parametrize(
    "walls",
    [{"solid": COVERED}, {"mask": 255 - COVERED}, {"SDF": 255 - COVERED}, {"solid": COVERED / 255}],
)
def test_an_antialiased_mask_has_its_wall_at_half(tmp_path, walls):
    np.testing.assert_array_equal(fluid_of(read_all(make(tmp_path / "h5", **walls))[0]), FLUID)
    np.savez(tmp_path / "a.npz", **walls, **FLOW)
    import_data(tmp_path / "a.npz", tmp_path / "out", "npz")
    imported = read_all(tmp_path / "out", validation_ratio=0, test_ratio=0)
    np.testing.assert_array_equal(fluid_of(imported[0]), FLUID)


def test_an_antialiased_obstacle_has_its_wall_at_half(tmp_path):
    np.save(tmp_path / "body.npy", COVERED)
    geometry = read_geometry(tmp_path / "body.npy", 2, 32).geometry
    np.testing.assert_array_equal(sample_distance(geometry, 32) > 0, FLUID)


def test_a_run_of_the_release_keeps_its_reading_of_such_a_mask(tmp_path):
    found = surveyed(make(tmp_path, solid=COVERED))
    sample = read_shot(found.all_shots[0], replace(found.layout, reading_revision=1))
    np.testing.assert_array_equal(fluid_of(sample), COVERED == 0)


@pytest.mark.parametrize(
    "walls",
    [{"solid": np.where(X < 16, 85, 255) * ~FLUID}, {"SDF": np.clip(DISTANCE / 4, 0, 1)}],
)
def test_labels_and_a_cut_off_distance_are_no_such_mask(tmp_path, walls):
    np.testing.assert_array_equal(fluid_of(read_all(make(tmp_path, **walls))[0]), FLUID)


def test_a_distance_without_a_sign_is_warned_of(tmp_path, capsys):
    surveyed(make(tmp_path, SDF=np.abs(DISTANCE)))
    inside = np.count_nonzero(DISTANCE < -0.6)
    assert f"no sign: it is positive in at least {inside} cells" in capsys.readouterr().out


@pytest.mark.parametrize("sdf", [DISTANCE, DISTANCE.clip(0), np.abs(Y - 24.5)])
def test_a_clipped_distance_or_a_thin_wall_in_the_flow_is_not(tmp_path, sdf):
    assert not surveyed(make(tmp_path, SDF=sdf)).warnings
