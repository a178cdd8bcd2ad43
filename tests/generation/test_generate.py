import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
import xarray as xr
import yaml
from support import cli, command, flags, plain_set, snapshot

from hpc_train import InputError, RunError
from hpc_train.datasets.geometry_files import read_geometry
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.generation.generate import Recipe, generate
from hpc_train.geometry.domain import cell_centres, sample_distance
from hpc_train.geometry.grids import join_patches
from hpc_train.geometry.shapes import Box, Circle, Ellipse, Geometry, Naca, Sphere
from hpc_train.solvers import lbm

RECIPE = Recipe(patch=8, levels=3, reynolds=12.0, seed=0)
BODY = Geometry((Ellipse(-0.4, 0.3, 0.45, 0.25, 0.5),))
DISTANCE, AXIS = sample_distance(BODY, 64), cell_centres(64)


def contents(folder):
    return {path.relative_to(folder): content for path, content in snapshot(folder).items()}


@pytest.mark.slow
def test_resuming_on_three_ranks_gives_the_same_files(tiny, data):
    for number in (1, 4, 5, 12):
        (data / f"train/shot{number:06}.h5").unlink()
    (data / "val/shot800001.h5").write_bytes(b"half")
    (data / "train/.shot000001.h5.0123abcd.tmp").write_bytes(b"half")
    untouched = (data / "train/shot000000.h5").stat().st_mtime_ns
    counts = flags(train=13, val=5, test=1, patch=8, reynolds=12, ranks=3)
    assert "Simulating 5 flows" in cli("generate", data, *counts)
    assert contents(data) == contents(tiny)
    assert (data / "train/shot000000.h5").stat().st_mtime_ns == untouched


def test_a_shot_has_the_published_layout(tiny):
    shot = xr.load_dataset(tiny / "train/shot000003.h5")
    for level in range(3):
        axes = tuple(f"{name}_lv{level}" for name in ("patch_y", "patch_x", "y", "x"))
        solid = shot[f"SDF_lv{level}"].values <= 0
        for name in ("u", "v", "p"):
            field = shot[f"{name}_lv{level}"]
            assert (field.dims, field.shape) == (axes, (2**level, 2**level, 8, 8))
            assert field.dtype == np.float32 and not field.values[solid].any()
    assert shot.x_starts_lv2[0].values.tolist() == [-2, -1, 0, 1]
    assert shot.y_starts_lv2[:, 0].values.tolist() == [-2, -1, 0, 1]
    assert shot.m == 3 and shot.residual < 1e-4
    assert shot.u_lv2[:, 0, :, 0].mean() == pytest.approx(1, abs=0.02)


def test_other_data_is_never_mixed_in(data, tmp_path):
    before = snapshot(data)
    with pytest.raises(InputError, match="seed 0 there, 1 now"):
        generate(data, {"train": 20}, Recipe(8, 3, 12.0, 1), SerialCommunicator())
    assert snapshot(data) == before
    with pytest.raises(InputError, match="did not make"):
        generate(plain_set(tmp_path / "own"), {"train": 1}, RECIPE, SerialCommunicator())


def test_an_unsteady_flow_is_drawn_again_and_never_written(tmp_path, monkeypatch):
    blocked = Geometry((Box(0, 0, 0.1, 1.8),))
    draws = iter([blocked, Geometry((Box(0, 0, 0.2, 0.2),))])
    monkeypatch.setattr(
        "hpc_train.generation.steady_flows.random_obstacles", lambda *_: next(draws, blocked)
    )
    monkeypatch.setattr("hpc_train.generation.generate._DRAWS", 3)
    with pytest.raises(RunError, match="Lower --reynolds"):
        generate(tmp_path / "set", {"train": 2}, Recipe(16, 3, 20.0, 0), SerialCommunicator())
    (written,) = (tmp_path / "set/train").iterdir()
    assert xr.load_dataset(written).rejected_geometries == 1


def make(folder, counts, **changes):
    """The manifest and the shots, in the order of their numbers."""
    generate(folder, counts, replace(RECIPE, **changes), SerialCommunicator())
    paths = sorted(folder.glob("*/shot*.h5"), key=lambda path: path.name)
    return yaml.safe_load((folder / "dataset.yaml").read_text()), [*map(xr.load_dataset, paths)]


def netcdf(path, values=DISTANCE, axes=("y", "x"), name="SDF", x=AXIS, y=AXIS, **settings):
    xr.Dataset({name: (axes, values)}, {"x": x, "y": y}).to_netcdf(
        path, engine="netcdf4", **settings
    )


def hdf5(path, **fields):
    with h5py.File(path, "w") as file:
        file.update(fields)


def circles(folder, radii):
    folder.mkdir(exist_ok=True)
    for name, radius in radii.items():
        np.save(folder / name, np.hypot(AXIS, AXIS[:, None]) - radius)
    return folder


def test_a_range_of_reynolds_numbers_becomes_an_input(tmp_path):
    command(
        "generate", "set", *flags(train=3, val=0, test=0, patch=8, reynolds="5:15", shapes="NACA")
    )
    manifest, shots = make(tmp_path / "set", {"train": 3}, reynolds=(5, 15), shapes=("naca",))
    assert (manifest["inputs"], manifest["mirror"]) == (["SDF", "Re"], "y")
    assert len({float(shot.Re) for shot in shots}) == 3
    for shot in shots:
        (wing,) = json.loads(shot.obstacles)
        assert wing.pop("kind") == "naca" and 5 <= shot.Re <= 15
        again = lbm.solve(Geometry((Naca(**wing),)), 32, float(shot.Re))
        np.testing.assert_array_equal(join_patches(shot.u_lv2.values), again.fields["u"])
        recorded = shot.drag_coefficient, shot.lift_coefficient, shot.residual
        assert recorded == (again.drag, again.lift, again.residual)


def test_a_3d_set_has_the_same_layout(tmp_path, capsys):
    manifest, (shot,) = make(tmp_path, {"train": 1}, dim=3)
    assert manifest["targets"] == ["u", "v", "w"]
    assert shot.w_lv2.shape == (4, 4, 4, 8, 8, 8) and shot.w_lv0.shape == (1, 1, 1, 8, 8, 8)
    sdf, u, v, w = (join_patches(shot[f"{name}_lv2"].values) for name in ("SDF", *"uvw"))
    assert (sdf <= 0).any() and not w[sdf <= 0].any()
    np.testing.assert_allclose(u.mean(axis=(0, 1)), 1, atol=5e-3)
    stretch = np.array([np.gradient(part, axis=k)[sdf > 0.3] for k, part in enumerate((w, v, u))])
    assert np.linalg.norm(stretch.sum(axis=0)) < 0.1 * np.linalg.norm(stretch[0])
    make(tmp_path, {"train": 1}, dim=3)
    assert "already there: 1" in capsys.readouterr().out


@pytest.mark.parametrize(("reynolds", "rejected", "held"), [(20.0, 0, 1), (21.0, 1, 0)])
def test_a_shedding_wake_is_dropped_or_in_a_standard_set_marked(
    tmp_path, monkeypatch, capsys, reynolds, rejected, held
):
    draws = iter(Geometry((Circle(0, 0, radius),)) for radius in (0.75, 0.2))
    monkeypatch.setattr(
        "hpc_train.generation.steady_flows.random_obstacles", lambda *_: next(draws)
    )
    _, (shot,) = make(tmp_path, {"train": 1}, reynolds=reynolds)
    assert (shot.rejected_geometries, shot.held_by_outlet) == (rejected, held)
    assert ("would shed" in capsys.readouterr().out) == held


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"reynolds": (10, 51)}, "not steady. Lower it"),
        ({"reynolds": (0.5, 20)}, "use 1 to 200"),
        ({"reynolds": 201, "shapes": ("naca",)}, "use 1 to 200"),
        ({"dim": 3, "patch": 128}, "at most 256"),
        ({"shapes": ("box", "cirlce")}, "Did you mean 'circle'"),
        ({"shapes": ()}, "none of circle"),
    ],
)
def test_settings_are_refused_before_anything_is_written(tmp_path, changes, remedy):
    with pytest.raises(InputError, match=remedy):
        make(tmp_path / "set", {"train": 1}, **changes)
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    ("words", "remedy"),
    [("--reynolds 40:10", "rising range"), ("--shapes box --geometry a.npy", "Give one")],
)
def test_options_that_make_no_sense_are_refused(words, remedy):
    assert remedy in cli("generate", "set", *words.split(), status=2)


GOOD_FILES = {
    "distance.npy": lambda path: np.save(path, DISTANCE),
    "in_cells_inverted.npy": lambda path: np.save(path, -16 * DISTANCE),
    "mask.npy": lambda path: np.save(path, DISTANCE <= 0),
    "mask_inverted.npy": lambda path: np.save(path, 255 * (DISTANCE > 0).astype(np.uint8)[None]),
    "mask_strip.npy": lambda path: np.save(path, DISTANCE[16:48] <= 0),
    "mask_of_zeros.npy": lambda path: np.save(path, DISTANCE.clip(0)),
    "shot.h5": netcdf,
    "classic.NC": lambda path: netcdf(path, name="sdf", format="NETCDF3_CLASSIC"),
    "transposed.nc": lambda path: netcdf(path, DISTANCE.T[None], ("time", "x", "y")),
    "descending.nc": lambda path: netcdf(path, DISTANCE[::-1], y=AXIS[::-1]),
    "window.nc": lambda path: netcdf(path, DISTANCE[24:50, 10:40], x=AXIS[10:40], y=AXIS[24:50]),
    "upside_down.h5": lambda path: hdf5(path, SDF=DISTANCE[::-1], y=AXIS[::-1]),
    "bare.hdf5": lambda path: hdf5(path, SDF=DISTANCE.astype(">f8")),
    "mask.h5": lambda path: hdf5(path, mask=DISTANCE <= 0),
    "mask_bytes.nc": lambda path: netcdf(path, np.uint8(255) * (DISTANCE <= 0), name="mask"),
}


@pytest.mark.parametrize("name", GOOD_FILES)
def test_each_form_of_file_gives_the_same_obstacle(tmp_path, name):
    GOOD_FILES[name](tmp_path / name)
    file = read_geometry(tmp_path / name, 2, 64)
    assert file.inverted == ("inverted" in name)
    found = sample_distance(file.geometry, 64)
    np.testing.assert_array_equal(found > 0, DISTANCE > 0)
    # A mask knows its wall to half a cell.
    np.testing.assert_allclose(found, DISTANCE, atol=0.04 if "mask" in name else 6e-3)


def test_a_generated_shot_and_a_3d_array_serve_as_geometry(tiny, tmp_path):
    path = tiny / "train/shot000003.h5"
    stored = join_patches(xr.load_dataset(path).SDF_lv2.values)
    np.testing.assert_allclose(
        sample_distance(read_geometry(path, 2, 32).geometry, 32), stored, atol=1e-6
    )
    ball = Geometry((Sphere((0.5, -0.3, 0.1), 0.5),))
    np.save(tmp_path / "ball.npy", sample_distance(ball, 40))
    found = sample_distance(read_geometry(tmp_path / "ball.npy", 3, 32).geometry, 32)
    np.testing.assert_allclose(found.clip(-0.2), sample_distance(ball, 32).clip(-0.2), atol=0.01)


def cut_short(path):
    netcdf(path, format="NETCDF3_CLASSIC" if path.suffix == ".nc" else "NETCDF4")
    path.write_bytes(path.read_bytes()[:9000])


def too_large(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("SDF", (10**5, 10**5), "f4", chunks=(64, 64))


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.npy", lambda path: None, "No such file"),
        ("a", lambda path: path.mkdir(), "holds no .npy"),
        ("a.png", lambda path: path.touch(), "must end in"),
        ("a.npy", lambda path: path.write_text("1 2 3"), "numpy.save"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "numpy.save"),
        ("a.npy", lambda path: np.save(path, DISTANCE * 1j), "real numbers"),
        ("a.npy", lambda path: np.save(path, np.ones((9, 9, 9))), "pass --dim 3"),
        ("a.npy", lambda path: np.save(path, DISTANCE + 1), "shows no obstacle"),
        ("a.npy", lambda path: np.save(path, DISTANCE[36:]), "touches the array's border"),
        ("a.npy", lambda path: np.save(path, np.where(DISTANCE > 0, DISTANCE, np.nan)), "NaN"),
        ("a.h5", lambda path: path.touch(), "it is empty"),
        ("a.h5", cut_short, "truncated"),
        ("a.nc", cut_short, "truncated"),
        ("a.h5", too_large, "at most 16,777,216"),
        ("a.h5", lambda path: hdf5(path, u=DISTANCE), "no variable SDF or mask, only u"),
        ("a.nc", lambda path: netcdf(path, x=AXIS**3), "x is not evenly spaced"),
        ("a.nc", lambda path: netcdf(path, x=AXIS + 5), "not 0.12 clear"),
        ("a.nc", lambda path: netcdf(path, x=AXIS / 100, y=AXIS / 100), "cover none of 32 cells"),
    ],
)
def test_bad_geometry_is_refused_by_name(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        make(tmp_path / "set", {}, geometry=tmp_path / name)
    assert not (tmp_path / "set").exists()


def test_own_geometry_gives_the_flow_of_its_shape(tmp_path):
    netcdf(tmp_path / "shot_x.h5")
    command(
        "generate", "set", "--geometry", "shot_x.h5", *flags(reynolds=20, train=1, val=0, test=0)
    )
    assert "mirror" not in (tmp_path / "set/dataset.yaml").read_text()
    shot, exact = xr.load_dataset(tmp_path / "set/train/shot000000.h5"), lbm.solve(BODY, 128, 20)
    assert shot.geometry == "shot_x.h5"
    assert shot.drag_coefficient == pytest.approx(exact.drag, rel=5e-3)
    np.testing.assert_allclose(join_patches(shot.u_lv2.values), exact.fields["u"], atol=0.02)


def test_files_are_dealt_to_the_splits_and_never_shared(tmp_path):
    own = circles(tmp_path / "own", {"a": 0.2, "b": 0.25, "c": 0.3})
    _, shots = make(tmp_path / "once", {}, geometry=own)
    dealt = [(int(shot.m), shot.geometry) for shot in shots]
    assert dealt == [(0, "a.npy"), (800_000, "b.npy"), (900_000, "c.npy")]
    with pytest.raises(InputError, match="counts 1 train, 1 validation, 1 test there, 3 train now"):
        make(tmp_path / "once", {"train": 3}, geometry=own)

    counts = {"train": 4, "test": 2}
    with pytest.raises(InputError, match="geometry for only 3"):
        make(tmp_path / "often", counts, geometry=own)
    _, shots = make(tmp_path / "often", counts, geometry=own, reynolds=(5, 10))
    assert "".join(shot.geometry[0] for shot in shots) == "ababcc"


def test_own_unsteady_flow_is_named_and_the_others_are_kept(tmp_path, capsys):
    own = circles(tmp_path / "own", {"a": 0.2, "b": 0.25, "c": 0.3})
    make(tmp_path / "set", {"train": 3}, geometry=own, reynolds=20.0)
    circles(own, {"b": 0.75})
    with pytest.raises(RunError, match=r"(?s)has 2 of its 3 flows.*b\.npy.*sheds vortices"):
        make(tmp_path / "set", {"train": 3}, geometry=own, reynolds=20.0)
    assert sorted(path.stem[-1] for path in (tmp_path / "set/train").iterdir()) == ["0", "2"]
    circles(own, {"b": 0.1})
    assert len(make(tmp_path / "set", {"train": 3}, geometry=own, reynolds=20.0)[1]) == 3
    assert capsys.readouterr().out.count("already there: 2") == 2
