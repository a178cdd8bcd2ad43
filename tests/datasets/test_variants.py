"""Files as people save them must give the clean file's samples, or a refusal with the cause."""

import os

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from support import assert_same_run, plain_fields, read_all, surveyed, train, write_h5

from hpc_train import InputError
from hpc_train.datasets.writer import write_patched

COUNT = 9


def clean(number, grid=(20, 28)):
    axes = "zyx"[-len(grid) :]
    fields = {name: (tuple(axes), values) for name, values in plain_fields(number, grid).items()}
    return xr.Dataset(fields, {a: np.linspace(-1, 1, n) for a, n in zip(axes, grid, strict=True)})


def netcdf(change=lambda shot: shot, **settings):
    return lambda shot, path: change(shot).to_netcdf(path, **settings)


def hdf5(change=lambda shot: shot, coordinates=lambda shot: {}):
    def save(shot, path):
        shot = change(shot)
        write_h5(path, {n: v.values for n, v in shot.data_vars.items()} | coordinates(shot))

    return save


def encoded(names="uv", **encoding):
    return dict.fromkeys(names, encoding)


def blanked(shot, names=("u", "v")):
    return shot.assign({name: shot[name].where(shot.SDF > 0) for name in names})


def descending(shot):
    return shot.isel(y=slice(None, None, -1))


def matlab(shot, path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in shot.data_vars.items():
            file[name] = values.values.T
            file[name].attrs["MATLAB_class"] = np.bytes_("single")


def labelled(shot, path):
    with h5py.File(path, "w") as file:
        for name, values in shot.data_vars.items():
            file[name] = values.values.T
            file[name].dims[0].label, file[name].dims[1].label = "x", "y"


def mesh_grid(shot):
    return dict(zip("XY", np.meshgrid(shot.x, shot.y, indexing="ij"), strict=True))


def declared_axes(shot):
    shot = shot.transpose("x", "y").rename(x="a", y="b")
    shot.a.attrs["axis"], shot.b.attrs["axis"] = "X", "Y"
    return shot


def saved(folder, save, grid=(20, 28), suffix=".h5", count=2):
    folder.mkdir(parents=True)
    for number in range(count):
        save(clean(number, grid), folder / f"case_{number}{suffix}")
    return folder


def assert_clean(samples, grid=(20, 28), tolerance=0.0):
    assert len(samples) > 1
    for number, sample in enumerate(samples):
        fields = plain_fields(number, grid)
        finest = max(name for name in sample if name.startswith("targets"))
        np.testing.assert_allclose(sample["given"][0], fields["SDF"], rtol=0, atol=tolerance)
        np.testing.assert_allclose(
            sample[finest], [fields["u"], fields["v"]], rtol=0, atol=tolerance
        )
        assert sample[finest].dtype == sample["given"].dtype == np.float32


PACKED = {"dtype": "i2", "scale_factor": 1e-4, "add_offset": 0.5, "_FillValue": -32768}
EXACT = {
    "NetCDF-4": netcdf(),
    "NetCDF-3": netcdf(format="NETCDF3_CLASSIC"),
    "NetCDF-3, 64-bit": netcdf(
        lambda s: s.assign_attrs(title="a", n=[1.0, 2]), format="NETCDF3_64BIT"
    ),
    "NetCDF-3, a record axis": netcdf(
        lambda s: s.expand_dims("time"), format="NETCDF3_CLASSIC", unlimited_dims=["time"]
    ),
    "plain HDF5": hdf5(),
    "float64": hdf5(lambda s: s.astype("f8")),
    "big-endian": hdf5(lambda s: s.astype(">f4")),
    "compressed": netcdf(encoding=encoded(zlib=True, chunksizes=(7, 9))),
    "NaN in solids": netcdf(blanked),
    "a fill value in solids": netcdf(blanked, encoding=encoded(_FillValue=-999.9)),
    "missing_value": netcdf(blanked, encoding=encoded(_FillValue=None, missing_value=1e20)),
    "undeclared junk in solids": hdf5(lambda s: blanked(s).fillna(-9999)),
    "x before y": netcdf(lambda s: s.transpose("x", "y")),
    "x before y in one field": netcdf(lambda s: s.assign(v=s.v.T)),
    "x before y in NetCDF-3": netcdf(lambda s: s.transpose("x", "y"), format="NETCDF3_CLASSIC"),
    "other axis names": netcdf(lambda s: s.transpose("x", "y").rename(x="NX", y="y_cell")),
    "declared axes": netcdf(declared_axes),
    "axis names in words": netcdf(lambda s: s.transpose("x", "y").rename(x="xCell", y="y (m)")),
    "coordinates on other axes": netcdf(lambda s: s.transpose("x", "y").swap_dims(x="i", y="j")),
    "descending faces": hdf5(descending, lambda s: {"y": np.linspace(1, -1, s.y.size + 1)}),
    "descending, in a group": hdf5(descending, lambda s: {"grid/y": s.y}),
    "HDF5 labels": labelled,
    "MATLAB": matlab,
    "descending": netcdf(descending),
    "descending, x before y": netcdf(lambda s: descending(s).transpose("x", "y")),
    "descending, loose": hdf5(descending, lambda s: {"x": s.x, "y": s.y}),
    "descending, a mesh grid": hdf5(lambda s: descending(s).transpose("x", "y"), mesh_grid),
    "rounded coordinates": netcdf(lambda s: s.assign_coords(x=s.x.round(3))),
    "one time step": netcdf(lambda s: s.expand_dims(time=[3.0])),
    "one time step, last": netcdf(lambda s: s.expand_dims("t", -1)),
    "one unnamed step": hdf5(lambda s: s.expand_dims("t")),
    "one cell in z": netcdf(lambda s: s.expand_dims(("time", "z"))),
    "letter case": netcdf(lambda s: s.rename(u="U", v="V", SDF="sdf")),
    "in a group": lambda shot, path: shot.transpose("x", "y").to_netcdf(path, group="flow"),
    "opposite sign": netcdf(lambda s: s.assign(SDF=-s.SDF)),
    "opposite sign and NaN": netcdf(lambda s: blanked(s).assign(SDF=-s.SDF)),
    "opposite sign, slow solids": hdf5(
        lambda s: blanked(s).fillna(0.01 * s.SDF).assign(SDF=-s.SDF)
    ),
}
ROUNDED = {
    "float16": (hdf5(lambda s: s.astype("f2")), 1e-3),
    "packed": (netcdf(blanked, encoding=encoded(**PACKED)), 1e-4),
    "packed NetCDF-3": (
        netcdf(blanked, encoding=encoded(**PACKED), format="NETCDF3_CLASSIC"),
        1e-4,
    ),
}


@pytest.mark.parametrize("variant", EXACT)
@pytest.mark.parametrize("grid", [(20, 28), (16, 16)])
def test_a_variant_gives_the_clean_values(tmp_path, variant, grid):
    assert_clean(read_all(saved(tmp_path / "set", EXACT[variant], grid)), grid)


@pytest.mark.parametrize("variant", ROUNDED)
def test_a_rounded_variant_is_within_its_precision(tmp_path, variant):
    save, tolerance = ROUNDED[variant]
    assert_clean(read_all(saved(tmp_path / "set", save)), tolerance=tolerance)


def test_the_lengths_of_loose_coordinates_tell_the_order(tmp_path):
    save = hdf5(lambda s: s.transpose("x", "y"), lambda s: {"x": s.x, "y": s.y})
    assert_clean(read_all(saved(tmp_path / "set", save, (79, 172))), (79, 172))


def test_three_named_axes_in_any_order(tmp_path):
    save = netcdf(lambda s: descending(s).transpose("x", "z", "y"))
    assert_clean(read_all(saved(tmp_path / "set", save, (8, 10, 12))), (8, 10, 12))


def test_patches_on_axes_in_another_order(tmp_path):
    for number in range(2):
        fields = plain_fields(number, (32, 32))
        settings = {"levels": 3, "domain": (0, 1), "number": 0, "attributes": {}}
        write_patched(tmp_path / "whole", fields.pop("SDF"), fields, **settings)
        (tmp_path / "set").mkdir(exist_ok=True)
        shot = xr.load_dataset(tmp_path / "whole").expand_dims("time").transpose()
        shot.to_netcdf(tmp_path / "set" / f"{number}.nc")
    samples = read_all(tmp_path / "set")
    assert_clean(samples, (32, 32))
    np.testing.assert_allclose(
        samples[1]["targets0"][0, 0, 1], fields["u"][:4, 4:8].mean(), rtol=1e-6
    )


def test_renaming(tmp_path):
    folder = saved(tmp_path / "set", netcdf(lambda s: s.rename(u="v", v="Uy", SDF="phi")))
    with pytest.raises(InputError, match=r"no field u; its fields are Uy, phi, v.*--rename"):
        read_all(folder)
    assert_clean(read_all(folder, rename="v=u, Uy=v, phi=sdf"))
    (folder / "dataset.yaml").write_text("rename:\n  v: u\n  Uy: v\n  phi: SDF\n")
    assert_clean(read_all(folder))


@pytest.mark.parametrize(
    "mask",
    [
        lambda s: {"mask": s.SDF > 0},
        lambda s: {"Mask": (s.SDF <= 0).astype("u1") * 255},
        lambda s: {"mask": 1 + (s.SDF <= 0)},
        lambda s: {"solid": (s.SDF <= 0).astype("f4")},
        lambda s: {"SDF": (s.SDF <= 0).astype("i4")},
    ],
)
def test_a_mask_becomes_a_distance(tmp_path, mask):
    folder = saved(tmp_path / "set", netcdf(lambda s: s.drop_vars("SDF").assign(mask(s))))
    samples = read_all(folder)
    assert_clean(samples, tolerance=0.6 * 2 / 19)  # A mask places a wall within about half a cell.
    np.testing.assert_array_equal(samples[0]["fluid0"][0], plain_fields(0, (20, 28))["SDF"] > 0)


def test_a_distance_that_is_blanked_in_solids(tmp_path):
    samples = read_all(saved(tmp_path / "set", netcdf(lambda s: s.where(s.SDF > 0))))
    assert_clean(samples, tolerance=0.1)
    np.testing.assert_array_equal(samples[1]["fluid0"][0], plain_fields(1, (20, 28))["SDF"] > 0)


def test_a_mask_whose_side_nothing_shows(tmp_path):
    def unmasked_flow(shot):
        return shot.drop_vars("SDF").assign(mask=shot.SDF <= 0, u=shot.SDF + 9, v=shot.SDF + 8)

    folder = saved(tmp_path / "set", netcdf(unmasked_flow))
    with pytest.raises(InputError, match=r"case_0.h5: .* which side of the mask .*--fluid_side"):
        read_all(folder)
    fluid = read_all(folder, fluid_side="negative")[0]["fluid0"][0]
    np.testing.assert_array_equal(fluid, plain_fields(0, (20, 28))["SDF"] > 0)


def test_a_channel_with_noise_in_its_walls_keeps_its_sign(tmp_path):
    distance = 0.6 - np.abs(np.linspace(-1, 1, 16))[:, None] * np.ones(16)
    noise = 1e-6 * np.random.default_rng(0).normal(size=(16, 16))
    fields = {"u": np.where(distance > 0, distance, noise), "v": np.where(distance > 0, 0, noise)}
    write_h5(tmp_path / "a.h5", fields | {"SDF": distance})
    np.testing.assert_array_equal(read_all(tmp_path)[0]["fluid0"][0], distance > 0)


def test_a_clipped_distance_is_no_mask(tmp_path):
    fields = plain_fields(0, (32, 32))
    write_h5(tmp_path / "a.h5", fields | {"SDF": (8 * fields["SDF"]).clip(0, 1)})
    np.testing.assert_array_equal(read_all(tmp_path)[0]["given"][0], (8 * fields["SDF"]).clip(0, 1))


def test_samples_last_beside_coordinates(tmp_path):
    save = hdf5(lambda s: s.transpose("y", "x", "sample"), lambda s: {"x": s.x, "y": s.y})
    assert_clean(read_all(stacked(tmp_path / "set", save), dim=2))


def test_file_names_may_give_the_splits(tmp_path, capsys):
    for number, name in enumerate(
        ["flows_train_1.h5", "flows_train_2.mat", "TEST.h5", "more/a.h5"]
    ):
        write_h5(tmp_path / name, plain_fields(number))
    assert {k: len(v) for k, v in surveyed(tmp_path).shots.items()} == {"train": 2, "test": 1}
    assert "more is no split folder, so its 1 files are unused" in capsys.readouterr().out


def stacked(folder, save, grid=(20, 28), count=COUNT, axis="sample"):
    folder.mkdir(parents=True)
    save(xr.concat([clean(number, grid) for number in range(count)], axis), folder / "all.h5")
    return folder


@pytest.mark.parametrize(
    ("save", "settings"),
    [
        (netcdf(), {}),
        (netcdf(lambda s: s.transpose("x", "y", "sample")), {}),
        (netcdf(format="NETCDF3_CLASSIC", unlimited_dims=["case"]), {"axis": "case"}),
        (netcdf(), {"axis": "geometry"}),
        (hdf5(), {"count": 3}),
        (hdf5(), {"grid": (48, 48), "count": 48}),
        (hdf5(), {"grid": (8, 10, 12)}),
    ],
)
def test_many_samples_in_one_file(tmp_path, save, settings):
    samples = read_all(stacked(tmp_path / "set", save, **settings))
    assert len(samples) == settings.get("count", COUNT)
    assert_clean(samples, settings.get("grid", (20, 28)))


def test_three_unnamed_axes(tmp_path):
    assert surveyed(saved(tmp_path / "ball", hdf5(), (12, 16, 20))).layout.grid == (12, 16, 20)
    sweep = clean(0).expand_dims(sample=COUNT) * xr.DataArray(
        np.linspace(1, 1.1, COUNT), dims="sample"
    )
    write_h5(tmp_path / "sweep" / "a.h5", {"a": sweep.SDF, "u": sweep.u, "v": sweep.v})
    with pytest.raises(InputError, match=r"a.h5: .*may be z, count samples or be time"):
        surveyed(tmp_path / "sweep", inputs="a")
    assert len(surveyed(tmp_path / "sweep", inputs="a", dim=2).all_shots) == COUNT
    assert surveyed(tmp_path / "sweep", inputs="a", dim=3).layout.grid == (COUNT, 20, 28)


def test_parameters_and_a_shared_geometry(tmp_path):
    fields = plain_fields(0)
    speeds = np.arange(1, COUNT + 1, dtype="f4")
    sweep = {name: speeds[:, None, None] * fields[name] for name in "uv"}
    path = write_h5(tmp_path / "set" / "a.h5", fields | sweep | {"re": 10 * speeds})
    with h5py.File(path, "a") as file:
        file.attrs["Mach"] = 0.25
    samples = read_all(path.parent, inputs="sdf,Re,Mach")
    constant = np.ones((16, 16))
    np.testing.assert_array_equal(samples[3]["given"], [fields["SDF"], 40 * constant, constant / 4])
    np.testing.assert_array_equal(samples[3]["targets0"][0], 4 * fields["u"])


def half_written(**settings):
    def save(shot, path):
        with h5py.File(path, "w") as file:
            file["SDF"], file["v"] = shot.SDF, shot.v
            u = file.create_dataset("u", shot.u.shape, "f4", **settings)
            if settings:
                u[:10] = shot.u[:10]

    return save


def half_written_netcdf(shot, path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("y", 20)
        file.createDimension("x", 28)
        for name, values in shot.data_vars.items():
            file.createVariable(name, "f4", ("y", "x"))[:15] = values[:15]


def cut_classic(missing):
    def save(shot, path):
        shot.assign_attrs(title="odd").to_netcdf(path, format="NETCDF3_CLASSIC")
        os.truncate(path, path.stat().st_size - missing)

    return save


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (netcdf(lambda s: s.assign_coords(y=np.sinh(s.y))), "y is not evenly spaced.*stretched"),
        (hdf5(coordinates=lambda s: {"x": s.x**3}), "x is not evenly spaced"),
        (hdf5(coordinates=lambda s: {"x": np.geomspace(1, 9, 29)}), "x is not evenly spaced"),
        (hdf5(coordinates=lambda s: {"X": (s.x + s.y / 3).T}), "X is not evenly spaced"),
        (netcdf(lambda s: s.expand_dims(time=12)), "u holds 12 time steps on the axis 'time'"),
        (netcdf(lambda s: s.expand_dims(Time=2), format="NETCDF3_CLASSIC"), "2 time steps"),
        (netcdf(lambda s: s.rename(u="U", SDF="sdf").assign(Sdf=s.SDF)), "both .* could be"),
        (half_written(chunks=(5, 28)), r"u is .*unwritten .* \(y, x\) = \(10, 0\)"),
        (half_written(fillvalue=-9999), r"u is .*unwritten .* \(y, x\) = \(10, 0\)"),
        (netcdf(lambda s: s.expand_dims({"iteration": 3})), "3 time steps"),
        (hdf5(lambda s: s.expand_dims(a=5), lambda s: {"time": np.arange(5)}), "5 time steps"),
        (netcdf(lambda s: s.expand_dims({"component": 2}, -1)), r"must be on \(y, x\)"),
        (hdf5(lambda s: s.expand_dims(a=4), lambda s: {"z": np.arange(4)}), "at least 8 per side"),
        (half_written(), r"u is .*unwritten .* \(y, x\) = \(0, 0\)"),
        (half_written_netcdf, r"SDF is .*unwritten in 140 .* \(y, x\) = \(15, 0\)"),
        (cut_classic(4), "truncated"),
        (cut_classic(3000), "truncated"),
        (lambda shot, path: path.symlink_to("gone.h5"), "a link to gone.h5, which does not exist"),
    ],
)
def test_a_fault_is_refused_by_name(tmp_path, save, message):
    with pytest.raises(InputError, match=f"case_0.h5.*{message}"):
        read_all(saved(tmp_path / "set", save, count=1))


def test_a_set_of_mixed_variants_trains_like_the_clean_one(tmp_path, capsys):
    chosen = [
        "NetCDF-3",
        "descending, x before y",
        "letter case",
        "opposite sign and NaN",
        "MATLAB",
    ]
    suffixes = [".NC", ".nc", ".Hdf5", ".H5", ".hdf5"]
    (tmp_path / "elsewhere").mkdir()
    for number, (variant, suffix) in enumerate(zip(chosen, suffixes, strict=True)):
        shot = clean(number, (79, 172))
        plain = tmp_path / "clean" / ("val" if number == 4 else "train") / f"shot{number}.h5"
        write_h5(plain, plain_fields(number, (79, 172)))
        place = tmp_path / "mixed" / ("Validation" if number == 4 else "train")
        place.mkdir(parents=True, exist_ok=True)
        EXACT[variant](shot, tmp_path / "elsewhere" / str(number))
        (place / f"run-{number}{suffix}").symlink_to(tmp_path / "elsewhere" / str(number))
    for stray in (".DS_Store", "._run-1.h5", "Thumbs.db"):
        (tmp_path / "mixed" / "train" / stray).write_text("x")
    write_h5(tmp_path / "mixed" / "train" / "mesh.h5", {"points": np.zeros((9, 3))})
    for path in [*(tmp_path / "elsewhere").iterdir(), *(tmp_path / "mixed").iterdir()]:
        path.chmod(0o555)
    for name in ("clean", "mixed"):
        train(data_dir=tmp_path / name, run_dir=tmp_path / f"run_{name}", n_epochs=2)
    assert_same_run(tmp_path / "run_clean", tmp_path / "run_mixed")
    said = capsys.readouterr().out
    assert "SDF is negative in the fluid, so its sign is reversed (shots: 1;" in said
    assert "mesh.h5: it has none of the shots' fields" in said
