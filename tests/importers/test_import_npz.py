"""The general format, and through it what all formats share."""

import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
from support import plain_fields, status, train

from hpc_train import InputError
from hpc_train.cli.main import main
from hpc_train.importers import import_data

GRID = (16, 24)
CLEAN = [plain_fields(seed, GRID) for seed in range(4)]
ONE = CLEAN[0]
STACK = {name: np.stack([fields[name] for fields in CLEAN]) for name in ONE}
SOLID = ONE["SDF"] <= 0
FLOW = {"u": ONE["u"], "v": ONE["v"]}
X, Y = np.arange(24) / 2, np.arange(16) / 2


def convert(arrays, **options):
    np.savez_compressed("a.npz", **arrays)
    import_data(Path("a.npz"), Path("out"), "npz", **options)
    return [xr.load_dataset(path) for path in sorted(Path("out").glob("*.h5"))]


def changed(fields, change):
    return {name: change(values) for name, values in fields.items()}


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        (ONE, {}),
        (changed(ONE, lambda a: np.asfortranarray(a, ">f8")), {}),
        (changed(ONE, np.transpose), {"axes": "x,y"}),
        (changed(ONE, lambda a: a[::-1]) | {"y": Y[::-1]}, {}),
        (ONE | dict(zip("XY", np.meshgrid(X, Y), strict=True)), {}),
        ({"sdf": ONE["SDF"], "Ux": ONE["u"], "Uy": ONE["v"], "title": "run 1"}, {}),
        ({"d": ONE["SDF"], "v": ONE["u"], "u": ONE["v"]}, {"rename": "d=SDF,u=v,v=u"}),
        (ONE | {"SDF": -ONE["SDF"]}, {}),
        (changed(FLOW, lambda a: np.where(SOLID, -9999, a)) | {"SDF": -ONE["SDF"]}, {}),
        (ONE | changed(FLOW, lambda a: np.where(SOLID, np.nan, a)), {}),
        (
            ONE | changed(FLOW, lambda a: np.dstack([a + 1, a, a + 2])) | {"t": [0, 1, 2]},
            {"axes": "y,x,time", "time": "1"},
        ),
    ],
    ids="clean fortran xy descending meshgrid usual renamed sign junk nan time".split(),  # noqa: SIM905
)
def test_each_variant_gives_the_clean_values(arrays, options):
    (shot,) = convert(arrays, **options)
    assert set(shot) == set(ONE) and shot.u.dims == ("y", "x") and shot.y[0] < shot.y[1]
    for name, values in ONE.items():
        np.testing.assert_array_equal(shot[name], values)


@pytest.mark.parametrize(
    "mask",
    [
        {"mask": SOLID},
        {"Mask": 255 * ~SOLID},
        {"obstacle": SOLID},
        {"SDF": SOLID},
        {"solid": SOLID},
        {"fluid": ~SOLID},
    ],
)
def test_a_mask_becomes_a_distance(mask):
    (shot,) = convert(FLOW | mask | {"x": X, "y": Y})
    np.testing.assert_array_equal(shot.SDF <= 0, SOLID)
    assert shot.SDF.values[~SOLID].min() == 0.25


@pytest.mark.parametrize("order", ["C", "F"])
def test_many_samples_with_parameters(order):
    arrays = changed(STACK, lambda a: np.array(a.transpose(0, 2, 1), order=order))
    shots = convert(arrays | {"Re": [10, 20, 30, 40], "U": 2.5}, axes="sample,x,y")
    np.testing.assert_array_equal([shot.v for shot in shots], STACK["v"])
    assert [(shot.Re.item(), shot.U.item()) for shot in shots[2:]] == [(30, 2.5), (40, 2.5)]
    trainer_folder = Path("run")
    train(data_dir="out", run_dir=trainer_folder, max_steps=1)
    assert status(trainer_folder)["state"] == "finished"
    config = yaml.safe_load((trainer_folder / "config.yaml").read_text())
    assert (config["inputs"], config["targets"]) == (["SDF", "Re", "U"], ["u", "v"])


def test_chosen_inputs_in_3d():
    fields = plain_fields(0, (8, 9, 10))
    arrays = changed({"a": fields["SDF"], "head": fields["v"]}, np.transpose)
    (shot,) = convert(arrays | {"drag": 3}, axes="x,y,z", inputs="a")
    np.testing.assert_array_equal(shot["head"].transpose("z", "y", "x"), fields["v"])
    manifest = yaml.safe_load(Path("out/dataset.yaml").read_text())
    assert (manifest["inputs"], manifest["targets"]) == (["a"], ["head"])


def test_a_large_file_is_read_a_sample_at_a_time():
    field = np.ones((20, 256, 256))
    np.savez("a.npz", SDF=field, u=field)
    tracemalloc.start()
    assert import_data(Path("a.npz"), Path("out"), "npz", axes="sample,y,x") == 20
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < field.nbytes / 2


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (STACK, {}, r"SDF has the shape \(4, 16, 24\), which is not on \(y, x\).*--axes"),
        (STACK, {"axes": "time,y,x"}, "4 time steps. Keep them as a trajectory"),
        (ONE, {"time": "last"}, "--time needs an axis"),
        (ONE | {"p": ONE["u"].T}, {}, r"p has the shape \(24, 16\), so it is neither"),
        (ONE | {"x": X**2}, {}, "the grid is stretched: x"),
        (ONE | {"x": Y}, {}, "does not hold the positions of 24 cells along x"),
        (ONE | {"Re": np.nan}, {}, "Re is NaN"),
        (ONE | {"u": ONE["u"] + np.inf}, {}, f"u is NaN or infinite in {(~SOLID).sum()} fluid"),
        (ONE | {"SDF": 0 * ONE["SDF"]}, {}, "no fluid cell"),
        (ONE | changed(FLOW, np.zeros_like), {}, "no flow"),
        (changed(ONE, lambda a: a[:4]), {}, "4 x 24 cells is outside the limits"),
        (FLOW, {}, "Say which a model is given with --inputs"),
        (ONE, {"inputs": "SDFF"}, "--inputs names SDFF.*Did you mean 'SDF'"),
        (ONE, {"rename": "w=p"}, "--rename names w"),
        (ONE, {"rename": "u=v"}, "two arrays named v"),
        ({"u": ONE["SDF"], "mask": SOLID}, {}, "which side of mask is solid.*mask=solid"),
        (FLOW | {"mask": ONE["SDF"]}, {}, "mask must hold 0 and one other value"),
        ({"u": np.full(GRID, None)}, {}, "no field"),
        (
            {"SDF": STACK["SDF"], "u": np.stack([STACK["u"]] * 4)},
            {"axes": "sample,time,y,x", "time": "0"},
            r"SDF may be on \(sample, y, x\) or \(time, y, x\)",
        ),
    ],
)
def test_a_fault_is_named_and_leaves_nothing(arrays, options, message):
    with pytest.raises(InputError, match=f"^a.npz: .*{message}"):
        convert(arrays, **options)
    assert list(Path().iterdir()) == [Path("a.npz")]


def test_damaged_and_oversized_archives():
    np.savez("a.npz", **ONE)
    Path("a.npz").write_bytes(Path("a.npz").read_bytes()[:2000])
    with pytest.raises(InputError, match=r"a\.npz: it is damaged"):
        import_data(Path("a.npz"), Path("out"), "npz")
    for shape, message in [((10**6, 10**6), "outside the limits"), ((64, 64), "u ends early")]:
        with zipfile.ZipFile("a.npz", "w") as archive, archive.open("u.npy", "w") as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
        with pytest.raises(InputError, match=message):
            import_data(Path("a.npz"), Path("out"), "npz")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (plain_fields(1), "the grid has 16 x 16 cells"),
        (ONE | {"x": X}, "cells of 1 x 0.5, but that of in/a.npz"),
        (ONE | {"Re": 5}, "the fields are SDF, Re to u, v, but in/a.npz has SDF to u, v"),
    ],
)
def test_a_set_has_one_grid_and_one_list_of_fields(other, message):
    Path("in").mkdir()
    np.savez("in/a.npz", **ONE)
    np.savez("in/b.npz", **other)
    with pytest.raises(InputError, match=f"b.npz: .*{message}"):
        import_data(Path("in"), Path("out"), "npz")


@pytest.mark.parametrize(
    ("source", "format_name", "options", "message"),
    [
        (".", "deepcfd", {"time": "last"}, "--time does not apply to deepcfd"),
        (".", "npz", {"grid": "32"}, "--grid does not apply to npz, only to openfoam, vtk"),
        (".", "npz", {"time": "-1"}, "--time is '-1', but must be"),
        (".", "npz", {"axes": "y,x,sample"}, "--axes is"),
        (".", "npz", {"rename": "a"}, "OLD=NEW"),
        (".", "npz", {}, "holds no .npz files"),
        ("gone", "npz", {}, "gone does not exist"),
    ],
)
def test_bad_options(source, format_name, options, message):
    with pytest.raises(InputError, match=message):
        import_data(Path(source), Path("out"), format_name, **options)
    assert not list(Path().iterdir())


def test_the_command_keeps_splits_and_says_what_it_did(capsys, monkeypatch):
    monkeypatch.setattr("hpc_train.cli.main.die_with_parent", lambda: None)
    for folder in ("in/Training", "in/validation"):
        Path(folder).mkdir(parents=True)
        np.savez(f"{folder}/a.npz", d=-ONE["SDF"], **FLOW)
        Path(folder, "._a.npz").write_text("From a Mac.")
    with pytest.raises(SystemExit, match="0"):
        main(["import", "in", "out", "--format", "npz", "--rename", "d=SDF"])
    assert {str(path) for path in Path("out").rglob("*.h5")} == {
        "out/train/shot_a.h5",
        "out/val/shot_val_a.h5",
    }
    output = capsys.readouterr().out
    assert output.count("its sign is reversed") == 1 and "1 of the 2 shots have the same" in output
    assert "Inputs: SDF. Targets: u, v." in output and "Imported 2 shots" in output
