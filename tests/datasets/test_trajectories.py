"""Trajectories as people save them must give the clean frames, or a refusal with the cause."""

import pickle
from contextlib import closing

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
from support import write_h5

from hpc_train import InputError
from hpc_train.datasets.detect_layout import survey
from hpc_train.datasets.files import hdf5 as hdf5_files
from hpc_train.datasets.options import GridOptions
from hpc_train.datasets.trajectories.grids import (
    TrajectoryReader,
    grid_trajectories_in,
    is_trajectory_file,
    open_grid_set,
)
from hpc_train.datasets.trajectories.times import Times, even_step
from hpc_train.datasets.trajectories.writer import new_trajectory
from hpc_train.runs.options import parse_options

SAMPLES, FRAMES = 3, 7


def clean(samples=SAMPLES, frames=FRAMES, grid=(10, 12)):
    """Noise past a disc that differs from sample to sample."""
    axes = tuple("zyx"[-len(grid) :])
    lines = {axis: 0.1 * np.arange(cells) for axis, cells in zip(axes, grid, strict=True)}
    places = np.stack(np.meshgrid(*lines.values(), indexing="ij"), -1)
    sdf = np.float32(
        [np.linalg.norm(places - 0.3 - 0.02 * n, axis=-1) - 0.25 for n in range(samples)]
    )
    flow = np.random.default_rng(0).uniform(1, 2, (2, samples, frames, *grid)) * (sdf[:, None] > 0)
    fields = {
        n: (("sample", "time", *axes), v) for n, v in zip("uv", np.float32(flow), strict=True)
    }
    fields |= {"SDF": (("sample", *axes), sdf), "Re": ("sample", 100.0 + np.arange(samples))}
    fields["Cd"] = ("sample", "time"), flow[0].reshape(samples, frames, -1).mean(-1)
    return xr.Dataset(fields, lines | {"time": 2 + 0.25 * np.arange(frames)})


def netcdf(change=lambda flows: flows, **settings):
    return lambda flows, path: change(flows).to_netcdf(path, **settings)


def hdf5(change=lambda flows: flows, kept=("time",)):
    def save(flows, path):
        flows = change(flows)
        write_h5(path, {name: flows[name].values for name in (*flows.data_vars, *kept)})

    return save


def matlab(*order):
    def save(flows, path):
        flows = flows.transpose(*order, missing_dims="ignore")
        arrays = {name: values.values for name, values in flows.data_vars.items()}
        scipy.io.savemat(path.with_suffix(".mat"), arrays | {"t": flows.time.values})

    return save


def encoded(**encoding):
    return netcdf(encoding=dict.fromkeys("uv", encoding))


def opened(folder, assume_time=False, **options):
    options = GridOptions.parse({"data_dir": folder, **options})
    found = open_grid_set(options, assume_time=assume_time)
    return found, closing(TrajectoryReader(found.layout))


def read_whole(folder, **options):
    found, opening = opened(folder, **options)
    with opening as reader:
        for shot in found.splits[""]:
            reader.constants(shot)
            reader.frames(shot, 0, reader.times(shot).frames)


def assert_clean(folder, flows, tolerance=0.0, times=None, **options):
    found, opening = opened(folder, inputs="SDF,Re", **options)
    assert found.layout.targets == ("u", "v")
    assert len(found.splits[""]) == flows.sizes["sample"]
    with opening as reader:
        for index, shot in enumerate(found.splits[""]):
            own = flows.isel(sample=index)
            wanted = np.stack([own.u, own.v], 1)
            assert reader.times(shot) == (times or Times(len(wanted), 2.0, 0.25, True))
            np.testing.assert_allclose(reader.frames(shot, 2, 4), wanted[2:6], 0, tolerance)
            np.testing.assert_allclose(reader.frames(shot, 0, 3, 3), wanted[:7:3], 0, tolerance)
            given, fluid = reader.constants(shot)
            np.testing.assert_array_equal(given, np.broadcast_arrays(own.SDF, own.Re))
            np.testing.assert_array_equal(fluid, own.SDF > 0)


def with_time_axis(flows, name):
    return flows.assign({name: flows[name].expand_dims(time=flows.time)})


PACKED = {"dtype": "i2", "scale_factor": 1e-4, "add_offset": 0.5, "_FillValue": -32768}
VARIANTS = {
    "NetCDF-4": netcdf(),
    "NetCDF-3": netcdf(format="NETCDF3_CLASSIC"),
    "time last, x before y": netcdf(lambda f: f.transpose(..., "x", "y", "time")),
    "time before the samples": netcdf(lambda f: f.transpose("time", ...)),
    "descending y": netcdf(lambda f: f.isel(y=slice(None, None, -1))),
    "an axis named frame": netcdf(lambda f: f.rename_dims(time="frame")),
    "other names": netcdf(lambda f: f.rename(u="U", v="V", time="t")),
    "NaN in solids": netcdf(lambda f: f.assign(u=f.u.where(f.SDF > 0))),
    "a reversed distance": netcdf(lambda f: f.assign(SDF=-f.SDF)),
    "inputs in every frame": netcdf(lambda f: with_time_axis(with_time_axis(f, "SDF"), "Re")),
    "packed integers": encoded(**PACKED),
    "compressed": encoded(zlib=True),
    "no axis names": hdf5(),
    "no axis names, time last": hdf5(lambda f: f.transpose(..., "time")),
    "MATLAB": matlab("sample", "time", "y", "x"),
    "MATLAB, time last": matlab("sample", "y", "x", "time"),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("many", [False, True])
def test_each_way_of_saving_gives_the_same_frames(tmp_path, variant, many):
    flows = clean(SAMPLES if many else 1)
    VARIANTS[variant](flows if many else flows.isel(sample=0), tmp_path / "flows.nc")
    assert is_trajectory_file(next(tmp_path.iterdir()))
    assert_clean(tmp_path, flows, 1e-4 if variant == "packed integers" else 0)


@pytest.mark.parametrize("samples", [1, 2])
@pytest.mark.parametrize("save", [netcdf(), hdf5(kept=("time", "z"))])
def test_three_dimensions(tmp_path, save, samples):
    flows = clean(samples, grid=(8, 9, 10))
    save(flows.squeeze(), tmp_path / "flows.h5")
    assert_clean(tmp_path, flows)


@pytest.mark.parametrize(("samples", "frames"), [(1, 10), (7, 7), (3, 12), (10, 10)])
def test_axes_of_equal_length_are_taken_in_the_documented_order(tmp_path, samples, frames):
    flows = clean(samples, frames)
    hdf5()(flows.squeeze(), tmp_path / "flows.h5")
    assert_clean(tmp_path, flows)


@pytest.mark.parametrize("samples", [1, SAMPLES])
def test_an_axis_that_nothing_names_is_time_only_if_the_user_says_so(tmp_path, capsys, samples):
    flows = clean(samples)
    hdf5(kept=())(flows.squeeze(), tmp_path / "flows.h5")
    assert not is_trajectory_file(tmp_path / "flows.h5")
    with pytest.raises(InputError, match=r"no field .* has several frames.*--history"):
        opened(tmp_path)
    assert_clean(tmp_path, flows, times=Times(FRAMES), assume_time=True)
    assert f"taken to be ({'sample, ' * (samples > 1)}time, y, x)" in capsys.readouterr().out


def test_chunks_that_span_samples_and_frames_are_decoded_once(tmp_path, monkeypatch):
    flows = clean(5, 40, (40, 48))
    encoded(zlib=True, complevel=1, chunksizes=(4, 22, 25, 30))(flows, tmp_path / "flows.nc")
    found, opening = opened(tmp_path)
    decoded, block = [], hdf5_files._Dataset.block
    with opening as reader:
        for shot in found.splits[""]:
            reader.constants(shot)
        monkeypatch.setattr(
            hdf5_files._Dataset, "block", lambda *given: decoded.append(given) or block(*given)
        )
        for first in range(0, 36, 5):
            for index, shot in enumerate(found.splits[""]):
                wanted = flows.v.values[index, first : first + 4]
                np.testing.assert_array_equal(reader.frames(shot, first, 4)[:, 1], wanted)
    assert len(decoded) <= 2 * 4  # Two fields, each of four slabs.


def test_padding_and_times_per_sample(tmp_path):
    flows, lengths = clean(), [7, 2, 4]
    is_real = xr.DataArray(np.arange(FRAMES) < np.c_[lengths], dims=("sample", "time"))
    flows = flows.assign(u=flows.u.where(is_real), v=flows.v.where(is_real))
    flows["t"] = (flows.Re + flows.time).where(is_real).assign_attrs(units="s")
    flows.drop_vars("time").to_netcdf(tmp_path / "flows.nc")
    found, opening = opened(tmp_path)
    with opening as reader:
        times = [reader.times(shot) for shot in found.splits[""]]
        assert times == [Times(n, 102.0 + i, 0.25, True, "s") for i, n in enumerate(lengths)]
        with pytest.raises(InputError, match=r"sample 1.*frames 1 to 2 are wanted"):
            reader.frames(found.splits[""][1], 1, 2)


@pytest.mark.parametrize("library", ["netCDF4", "h5py"])
def test_frames_that_were_never_written_are_padding(tmp_path, library):
    values, path = clean().u.values, tmp_path / "flows.h5"
    with netCDF4.Dataset(path, "w") if library == "netCDF4" else h5py.File(path, "w") as file:
        if library == "netCDF4":
            for axis, side in zip(("run", "time", "y", "x"), (3, None, 10, 12), strict=True):
                file.createDimension(axis, side)
            field = file.createVariable("u", "f4", tuple(file.dimensions))
        else:
            field = file.create_dataset("u", values.shape, "f4", chunks=(1, 1, 10, 12))
            file["time"] = np.arange(FRAMES)
        for index, length in enumerate([3, 7, 1]):
            field[index, :length] = values[index, :length]
    found, opening = opened(tmp_path)
    with opening as reader:
        assert [reader.times(shot).frames for shot in found.splits[""]] == [3, 7, 1]
        np.testing.assert_array_equal(reader.frames(found.splits[""][2], 0, 1)[0], values[2, :1])


def test_files_of_one_size_may_hold_other_counts(tmp_path):
    clean(1, 200)[["u", "v"]].to_netcdf(tmp_path / "a.nc")
    clean(2, 99)[["u", "v"]].to_netcdf(tmp_path / "b.nc")
    assert [shot.name for shot in opened(tmp_path)[0].splits[""]] == ["a", "b_000000", "b_000001"]


def test_defaults_and_warnings(tmp_path):
    flows = clean()
    flows.assign(p=flows.u, tilt=0.5).to_netcdf(tmp_path / "flows.nc")
    found, _ = opened(tmp_path)
    assert (found.layout.inputs, found.layout.targets) == (("SDF",), ("u", "v"))
    assert len(found.warnings) == 1 and found.warnings[0].endswith("--inputs SDF,Re.")
    assert not opened(tmp_path, inputs="SDF,Re")[0].warnings
    assert opened(tmp_path, inputs="none")[0].layout.given == ("SDF",)

    flows = flows.rename(u="omega", v="dye", SDF="force").drop_vars("Re")
    flows["omega"][:, -1] = flows["dye"][:, -1] = 0
    flows.to_netcdf(tmp_path / "flows.nc")
    found, opening = opened(tmp_path)
    assert (found.options.inputs, found.layout.targets) == (("none",), ("omega", "dye"))
    assert "only pads" in found.warnings[0] and found.warnings[1].endswith("--inputs force.")
    with opening as reader:
        given, fluid = reader.constants(found.splits[""][0])
    assert given.shape == (0, 10, 12) and fluid.all()


def test_an_axis_that_does_not_wrap_round_draws_a_warning(tmp_path):
    flows = clean()
    xr.Dataset({"c": flows.u + 9 * flows.x}).to_netcdf(tmp_path / "flows.nc")
    (tmp_path / "dataset.yaml").write_text("periodic: [x, y]")
    (warning,) = open_grid_set(parse_options({"data_dir": tmp_path})).warnings
    assert warning.startswith("periodic names x, and there is a jump in c")


def test_a_copy_for_another_process_reads_the_same(tmp_path):
    clean().assign(Re=1 + 1e-12).to_netcdf(tmp_path / "flows.nc")
    found, opening = opened(tmp_path, inputs="Re")
    shot = found.splits[""][1]
    with opening as reader:
        wanted = reader.frames(shot, 0, 2)
        with closing(pickle.loads(pickle.dumps(reader))) as copy:
            np.testing.assert_array_equal(copy.frames(shot, 0, 2), wanted)
            assert (copy.constants(shot)[0][0] == 1 + 1e-12).all()


def test_a_mask_becomes_a_distance_although_the_flow_starts_from_rest(tmp_path):
    flows = clean()
    flows["u"][:, 0] = flows["v"][:, 0] = 0
    flows.assign(mask=flows.SDF <= 0).drop_vars("SDF").to_netcdf(tmp_path / "flows.nc")
    found, opening = opened(tmp_path)
    with opening as reader:
        given, fluid = reader.constants(found.splits[""][2])
    np.testing.assert_array_equal(fluid, flows.SDF[2] > 0)
    np.testing.assert_allclose(given[0], flows.SDF[2], atol=0.1)


def gap(flows, **where):
    flows["v"][where] = np.nan
    return flows


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.assign(SDF=f.SDF + f.time // 3.5 / 9), {}, "walls must stand still"),
        (lambda f: f.assign(T=f.u), {"inputs": "T"}, "input T changes in time.*--targets"),
        (lambda f: f, {"inputs": "Cd"}, "input Cd changes in time.*Leave it out"),
        (lambda f: f, {"targets": "u,Cd"}, "Cd is one number for each frame"),
        (lambda f: f.assign(k=f.SDF), {"targets": "u,k"}, "k has no time axis, unlike u"),
        (lambda f: f.assign(k=f.SDF), {"targets": "k"}, "k, of the shape .* no time axis"),
        (lambda f: f, {"targets": "u,p"}, "no field p"),
        (lambda f: gap(f, sample=1, time=4, x=11), {}, r"sample 1 .*frame 4: v is NaN.* in 10 "),
        (lambda f: gap(f, sample=2, time=6), {}, "sample 2 .*frame 6: v is NaN"),
        (lambda f: gap(f, time=6).isel(sample=0), {"targets": "v"}, "frame 6: v is NaN"),
        (
            lambda f: f[["u"]].rename(sample="part").transpose("time", ...),
            {},
            "'part' after time that may hold components",
        ),
        (lambda f: f.drop_isel(time=3), {}, "not evenly spaced.*2.5 and 3.*--time_step"),
        (lambda f: f.isel(time=[0, 1, 1, 2]), {}, "repeats 2.25 at frame 2"),
        (lambda f: f.isel(time=[2, 1, 0]), {}, "falls from 2.5 to 2.25"),
        (lambda f: f.assign(v=f.v[..., 1:].rename(x="xv")), {}, r"v has the shape \(3, 7, 10, 11"),
    ],
)
def test_refusals(tmp_path, change, options, message):
    change(clean()).to_netcdf(tmp_path / "flows.nc")
    with pytest.raises(InputError, match=message):
        read_whole(tmp_path, **options)


def test_steady_shots_stay_steady(tmp_path):
    flows, path = clean(), tmp_path / "flows.nc"
    options = GridOptions.parse({"data_dir": tmp_path})
    flows.isel(time=[0]).to_netcdf(path)
    assert not is_trajectory_file(path)
    flows.assign(u=flows.u[:, 0], v=flows.v[:, 0], dye=flows.u).to_netcdf(path)
    assert not is_trajectory_file(path, options)
    assert is_trajectory_file(path, options.updated({"targets": "dye"}))
    with pytest.raises(InputError, match=r"7 time steps.*Trajectories need a set"):
        survey(options.updated({"targets": "dye"}))
    path.write_text("no HDF5")
    assert not is_trajectory_file(path)


def test_a_written_trajectory_is_read_back_and_a_steady_shot_can_start_one(tmp_path):
    flows = clean().isel(sample=0)
    lines = {axis: flows[axis].values for axis in "yx"}
    constants, attributes = {"SDF": flows.SDF.values}, {"reference_length": 2, "reference_speed": 3}
    pressure = 1e5 + 1e-3 * flows.u.values.astype(float)
    with new_trajectory(tmp_path / "a.nc", lines, constants, attributes, "s") as writer:
        for time, values in zip(flows.time.values, pressure, strict=True):
            writer.add(time, {"p": values, "Cd": 1.0})
    found, opening = opened(tmp_path)
    (shot,), wanted = found.splits[""], np.where(flows.SDF > 0, pressure, 0)[:, None]
    with opening as reader:
        np.testing.assert_array_equal(reader.frames(shot, 0, FRAMES), wanted)
        assert reader.times(shot) == Times(FRAMES, 2.0, 0.25, True, "s")
        assert reader.reference(shot) == (2, 3)
        assert reader.frame_of(shot).spacing == pytest.approx((0.1, 0.1))
    xr.load_dataset(shot.path).isel(time=3).drop_encoding().to_netcdf(tmp_path / "start.nc")
    layout, (start,) = grid_trajectories_in(tmp_path / "start.nc", found.layout)
    with closing(TrajectoryReader(layout)) as reader:
        assert (reader.times(start).frames, reader.times(start).first) == (1, 2.75)
        np.testing.assert_array_equal(reader.frames(start, 0, 1), wanted[3:4])


@pytest.mark.parametrize(
    ("times", "step"),
    [
        ([float(f"{1000 + 0.025 * n:.6g}") for n in range(81)], 0.025),
        ([round(n / 30, 3) for n in range(91)], 1 / 30),
        (np.float32(5000 + 0.01 * np.arange(101)), 0.01),
        ([0, 0.1, 0.2, 0.4], None),
        ([0, 4, 10, 13], None),
        (np.delete(np.arange(1000.0, 1100, 0.01).round(2), 5000), None),
        (np.cumsum(1.001 ** np.arange(50)), None),
    ],
)
def test_only_rounding_may_make_times_uneven(times, step):
    assert even_step(np.array(times, float)) == pytest.approx(step)
