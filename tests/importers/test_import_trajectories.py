"""`import --time all` for PDEBench, The Well and NumPy arrays."""

import tracemalloc
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from importers.published import IN, NX, NY, OUT, noise, refused, roles, shot, well
from support import command, write_h5

from hpc_train import InputError
from hpc_train.datasets.options import GridOptions
from hpc_train.datasets.trajectories.grids import TrajectoryReader, open_grid_set
from hpc_train.importers import import_data

FIELDS = ("Vx", "Vy", "pressure", "density")


@pytest.fixture(autouse=True)
def _source_folder(_in_a_scratch_folder):
    IN.mkdir()


def periodic():
    return yaml.safe_load((OUT / "dataset.yaml").read_text()).get("periodic")


def as_trained(split="", index=-1):
    """One trajectory's times and frames, as training reads them."""
    found = open_grid_set(GridOptions.parse({"data_dir": OUT}))
    assert not found.warnings
    with closing(TrajectoryReader(found.layout)) as reader:
        times = reader.times(one := found.splits[split][index])
        return times.at(np.arange(times.frames)), reader.frames(one, 0, times.frames)


def compressible(name, shape, times):
    names = (*FIELDS[:2], "Vz", *FIELDS[2:]) if len(shape) == 5 else FIELDS
    fields = {field: noise(*shape, seed=seed) for seed, field in enumerate(names)}
    write_h5(IN / name, fields | {"t-coordinate": np.float32(times)})
    return np.stack(list(fields.values()), 2)


@pytest.mark.parametrize("grid", [(NX, NY), (10, 9, 8)])
def test_compressible_flow(grid):
    name = "CFD_Rand_M0.1_Eta0.01_Zeta0.01_periodic_128_Train.hdf5"
    stored = compressible(name, (2, 5, *grid), 0.05 * np.arange(6))
    refused("pdebench", "5 time steps.*--time all")
    assert import_data(IN, OUT, "pdebench", time="all") == 2
    times, frames = as_trained()
    np.testing.assert_allclose(times, [0, 0.05, 0.1, 0.15, 0.2], rtol=1e-12)
    np.testing.assert_array_equal(frames, stored[1].swapaxes(2, -1))
    assert roles()[0] == "M Eta Zeta" and periodic() == list("xyz"[: len(grid)])


def test_one_compressible_run_without_a_sample_axis():
    fields = {name: noise(9, 10, 9, 8, seed=seed) for seed, name in enumerate((*FIELDS, "Vz"))}
    lines = {f"{a}-coordinate": np.arange(n) for a, n in zip("txyz", (9, 10, 9, 8), strict=True)}
    write_h5(IN / "BlastWave.hdf5", fields | lines)
    assert import_data(IN, OUT, "pdebench", time="all") == 1
    np.testing.assert_array_equal(as_trained()[1][:, 2], fields["Vz"].swapaxes(1, 3))
    assert roles()[0] == "none" and periodic() is None


def test_groups_of_differing_lengths():
    data, times = noise(5, NX, NY, 1), np.linspace(0, 1, 5)
    groups = {
        "0000/data": data,
        "0000/grid/t": times,
        "0001/data": data[2:],
        "0001/grid/t": times[2:],
    }
    import_data(write_h5(IN / "2D_rdb.h5", groups), OUT, "pdebench", time="all")
    found, frames = as_trained()
    np.testing.assert_array_equal(found, times[2:])
    np.testing.assert_array_equal(frames, data[2:].transpose(0, 3, 2, 1))
    assert roles() == ("none", "h")


def test_an_unfinished_incompressible_run_and_its_force():
    velocity, force = noise(2, 5, NX, NY, 2), noise(2, NX, NY, 2, seed=1)
    arrays = {"velocity": velocity, "force": force, "particles": velocity[..., :1]}
    with h5py.File(write_h5(IN / "ns.h5", arrays | {"t": [[0, 2, 4, 0, 0]] * 2}), "a") as file:
        file.attrs["latestIndex"] = 2
    import_data(IN, OUT, "pdebench", time="all")
    times, frames = as_trained()
    np.testing.assert_array_equal(frames[:, :2], velocity[1, :3].transpose(0, 3, 2, 1))
    np.testing.assert_array_equal(shot("shot_ns_000001").force_y, force[1].T[1])
    assert list(times) == [0, 2, 4] and roles() == ("force_x force_y", "u v particles")


def test_ranges_and_steps(capsys):
    stored = compressible("a.h5", (1, 6, NX, NY), [0, 0.5, 1, 2, 3, 4])[0].swapaxes(2, 3)
    refused("pdebench", "uneven.*0.5 to 1.*--time_step 1,", time="all")
    refused("pdebench", "keeps 0 of its 6 steps.*0 to 4", time="100:")
    refused("pdebench", "--time_step 9 does not suit", time="all", time_step="9")
    refused("pdebench", "--time_step 1e-09 does not suit", time="all", time_step="1e-9")
    import_data(IN, OUT / "late", "pdebench", time="1:3")
    np.testing.assert_array_equal(shot("late/shot_a_000000").u, stored[2:5, 0])
    import_data(IN, OUT / "thinned", "pdebench", time="1:", time_step="2")
    np.testing.assert_array_equal(shot("thinned/shot_a_000000").u, stored[[2, 4], 0])
    assert "interpolated" not in capsys.readouterr().out
    import_data(IN, OUT / "even", "pdebench", time="all", time_step="1.25")
    one = shot("even/shot_a_000000")
    np.testing.assert_array_equal(one.time, [0, 1.25, 2.5, 3.75])
    np.testing.assert_allclose(one.v[1], 0.75 * stored[2, 1] + 0.25 * stored[3, 1], rtol=1e-6)
    assert "interpolated linearly" in capsys.readouterr().out


def test_what_is_no_set_of_trajectories_is_refused():
    compressible("a.h5", (1, 3, NX, NY), [0, 1, 2])
    compressible("b.h5", (1, 3, NX, NY), [0, 2, 4])
    refused("pdebench", "b.h5: .*a.h5.*--time_step", time="all")
    compressible("b.h5", (1, 5, NX, NY), [0, 1, 2, 40, 41])
    refused("pdebench", "no step between the times 2 and 40", time="all", time_step="1")
    compressible("b.h5", (1, 3, NX, NY), [0, 1, 2])
    with h5py.File(IN / "b.h5", "a") as file:
        file["Vy"][0, 2, 3, 4] = np.nan
    refused("pdebench", "b.h5: in sample 0, at the time 2, v is NaN", time="all")
    (IN / "b.h5").rename(IN / "b_periodic.h5")
    refused("pdebench", "periodic axes are x, y, but .*a.h5 has none", time="all")
    write_h5(IN / "a.h5", {name: noise(2, 9, 64) for name in ("Vx", "pressure", "density")})
    refused("pdebench", "Only PDEBench's 2-D and 3-D", time="all")
    write_h5(IN / "a.h5", {"nu": noise(2, NX, NY), "tensor": noise(2, 1, NX, NY)})
    refused("pdebench", "one time step.*Leave --time out", time="all")


def test_memory_does_not_grow_with_the_length():
    stored = compressible("a.h5", (1, 60, 64, 64), np.arange(60))
    import_data(IN, OUT / "warm", "pdebench", time=":2")  # So that all modules are loaded.
    tracemalloc.start()
    try:
        import_data(IN, OUT / "whole", "pdebench", time="all")
        assert tracemalloc.get_traced_memory()[1] < stored.nbytes / 5
    finally:
        tracemalloc.stop()


def test_the_well():
    for split in ("train", "valid"):
        arrays = well(path := IN / f"data/{split}/flow.hdf5")
        with h5py.File(path, "a") as file:
            file.create_group("boundary_conditions/y").attrs.update(
                bc_type="PERIODIC", associated_dims="y"
            )
            file.create_group("boundary_conditions/x").attrs.update(
                bc_type="WALL", associated_dims=["x"]
            )
            del file["dimensions/time"]
            file["dimensions/time"] = np.arange(4)[:, None] + [0, 0.1, 0.2]
    assert import_data(IN, OUT, "the-well", time="all") == 8
    times, frames = as_trained("validation", 2)
    fluid, one = ~arrays["mask"][2].T, shot("val/shot_val_flow_000002")
    np.testing.assert_allclose(times, [2, 2.1, 2.2])
    np.testing.assert_array_equal(
        frames[:, 2], arrays["velocity"][2, ..., 1].swapaxes(1, 2) * fluid
    )
    np.testing.assert_array_equal(one.D_xy, arrays["D"][2, ..., 0, 1].swapaxes(1, 2) * fluid)
    np.testing.assert_array_equal(one.energy, [5, 6, 7])
    assert one.SDF[-1, 5] == 1.25  # The wall is nearest across the periodic edge.
    assert roles() == ("SDF depth slope Re", "p u v D_xx D_xy D_yx D_yy") and periodic() == ["y"]


def test_arrays_with_a_time_axis():
    solid = np.zeros((2, 4, NX, NY), bool)
    solid[:, :, 3:6, 1:4] = True
    # Only the later frames show that float32 would lose the pressure's variation.
    p = 1e5 + 1e-3 * noise(2, 4, NX, NY).astype(float) * np.arange(4)[:, None, None]
    arrays = {"Ux": noise(2, 4, NX, NY).astype(float), "pressure": p, "solid": solid}
    arrays |= {"source": noise(NX, NY), "Re": [5, 6], "Cd": noise(2, 4), "y": -np.arange(NY)}
    np.savez(IN / "a.npz", t=[[0, 2, 4, 6], [1, 3, 5, 7]], **arrays)
    options = {"axes": "sample,time,x,y", "time": "all"}
    refused("npz", "Cd changes in time", inputs="Cd", **options)
    import_data(IN, OUT, "npz", **options)
    times, frames = as_trained()
    np.testing.assert_array_equal(frames[:, 1], (p * ~solid)[1, ..., ::-1].swapaxes(1, 2))
    one = shot("shot_a_000001")
    np.testing.assert_array_equal(one.Cd, arrays["Cd"][1])
    assert list(times) == [1, 3, 5, 7] and one.u.dtype == np.float32 and one.SDF.ndim == 2
    assert roles() == ("SDF source Re", "u p")
    with pytest.raises(InputError, match="holds trajectories"):
        command("pack", OUT, "packed")
    assert not Path("packed").exists()


@pytest.mark.parametrize(("name", "shape"), [("times", (3,)), ("t", (1, 3)), ("Time", (3, 1))])
def test_the_times_of_arrays(name, shape):
    np.savez(IN / "a.npz", u=noise(2, 3, NY, NX), **{name: np.reshape([1, 1.5, 2], shape)})
    import_data(IN, OUT, "npz", axes="sample,time,y,x", time="1.5:")
    assert list((one := shot("shot_a_000001")).time) == [1.5, 2] and list(one) == ["u"]
