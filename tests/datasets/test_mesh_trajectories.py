"""The file of a mesh trajectory, as we write it and as users do."""

import pickle
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from mesh_flows import ball_flow

from hpc_train import InputError
from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.datasets.meshes.trajectory import (
    MeshTrajectoryReader,
    is_mesh_trajectory,
    new_mesh_trajectory,
)

PATH = Path("shot.h5")
TIMES = 2 + 0.5 * np.arange(6)
X = np.linspace(0, 1, 5)
U = TIMES[:, None] * X


def test_frames_come_back_as_they_were_written():
    flows = [replace(ball_flow(speed=time), results={"Cd": time}) for time in TIMES]
    fixed = replace(flows[0], point_fields={}, face_fields={}, results={}, parameters={"Re": 9.0})
    with new_mesh_trajectory(PATH, fixed, {}, "s") as add:
        for time, flow in zip(TIMES, flows, strict=True):
            add(time, flow)
    assert is_mesh_trajectory(PATH)
    with closing(pickle.loads(pickle.dumps(MeshTrajectoryReader({"u": "ux"})))) as reader:
        times = reader.times(PATH)
        assert (times.frames, times.first, times.step, times.units) == (6, 2, 0.5, "s")
        found = reader.frames(PATH, ["ux", "p_wall", "Cd", "Re"], 1, 3, 2)
        assert "Re" not in reader.changing(PATH)
        with pytest.raises(InputError, match="it has 6 frames, and not 4 to 6"):
            reader.frames(PATH, ["ux"], 4, 3)
    for name, stored in (("ux", "u"), ("p_wall", "p_wall"), ("Cd", "Cd")):
        np.testing.assert_array_equal(found[name], [own.value(stored) for own in flows[1::2]])
    assert found["Re"].tolist() == [9, 9, 9]
    last = read_mesh_shot(PATH, frame=-1)
    assert last.loads()["force_x"] == pytest.approx(flows[-1].loads()["force_x"])
    assert last.results == {"Cd": 4.5}
    assert read_mesh_shot(PATH, ()).scalars == {"Re": 9}
    with pytest.raises(InputError, match="it is a trajectory: u has 6 frames"):
        read_mesh_shot(PATH)
    write_mesh_shot(PATH, flows[0], {})
    assert not is_mesh_trajectory(PATH)


def save(**variables):
    own = {"x": ("point", X), "y": ("point", X**2), "time": ("time", TIMES)}
    xr.Dataset(own | variables).to_netcdf(PATH)


@pytest.mark.parametrize("kind", ["time first", "time last", "plain HDF5"])
def test_a_users_own_file(kind):
    if kind == "plain HDF5":
        with h5py.File(PATH, "w") as file:
            file.update({"x": X, "y": X**2, "time": TIMES, "u": U})
    else:
        save(u=(("time", "point"), U) if kind == "time first" else (("point", "time"), U.T))
    assert is_mesh_trajectory(PATH)
    np.testing.assert_array_equal(read_mesh_shot(PATH, frame=2).value("u"), U[2])
    with closing(MeshTrajectoryReader()) as reader:
        assert reader.times(PATH).step == 0.5
        np.testing.assert_array_equal(reader.frames(PATH, ["u"], 3, 2)["u"], U[3:5])


def test_a_gap_names_its_frame():
    save(u=(("time", "point"), np.where(U[4, 2] == U, np.nan, U)))
    with closing(MeshTrajectoryReader()) as reader, pytest.raises(InputError, match="frame 4: u"):
        reader.frames(PATH, ["u"], 3, 3)


def test_a_moving_mesh_is_refused():
    save(u=(("time", "point"), U), volume=(("time", "point"), U))
    with pytest.raises(InputError, match="volume has a time axis, and a mesh may not move"):
        read_mesh_shot(PATH, frame=0)


def test_a_steady_shot_may_have_an_axis_that_is_named_like_time():
    triangles = (("nt", "corner"), np.zeros((4, 3), int))
    xr.Dataset({"x": ("t", X), "y": ("t", X), "u": ("t", X), "tri": triangles}).to_netcdf(PATH)
    assert not is_mesh_trajectory(PATH)
    np.testing.assert_array_equal(read_mesh_shot(PATH).value("u"), X)
