"""What `predict` makes of folders with bad files, and of runs whose inputs are fields."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image
from support import command, train, write_h5

from hpc_train.geometry.shapes import Geometry, Polygon
from hpc_train.runs import trained
from hpc_train.util.errors import InputError, RunError

Y, X = np.mgrid[:16, :32].astype(float)
SQUARE = [[12.5, 4.5], [18.5, 4.5], [18.5, 10.5], [12.5, 10.5]]
DISTANCE = Geometry((Polygon(SQUARE),)).signed_distance(X, Y)
WALL = np.minimum(Y, 15 - Y)
FOIL = "Wing\n1 0\n.7 .1\n.4 .15\n.1 .1\n0 0\n.1 -.1\n.4 -.15\n.7 -.1\n1 0\n\nThickness: 30 %\n"


def disc(number):
    return np.hypot(X - 14.2 - 0.7 * number, Y - 7.3 - 0.1 * number) - 3.1 - 0.1 * number


def regions(sdf):
    region = (sdf > 0) * 1.0
    region[[0, -1]], region[:, 0], region[:, -1] = 2, 3, 4
    return region


def predict(run, source, *words):
    command("predict", run, source, "--out", "out.nc", "--device", "cpu", *words)
    return xr.load_dataset("out.nc")


def square(name="square.csv"):
    np.savetxt(name, SQUARE, delimiter=",")
    return name


def run_with(shape=disc, **inputs):
    """`inputs` are functions of the distance and the shot's number."""
    for number in range(8):
        fields = {name: make(shape(number), number) for name, make in inputs.items()}
        flow = {"u": np.tanh(shape(number)) + number, "v": X / 32, "x": X[0], "y": Y[:, 0]}
        write_h5(Path(f"data/train/shot{number}.h5"), {"SDF": shape(number), **fields, **flow})
    train(data_dir="data", run_dir="run", max_steps=1, inputs=",".join(["SDF", *inputs]))
    return "run"


@pytest.fixture(scope="module")
def channel(tmp_path_factory):
    """A run on files in DeepCFD's layout, whose cells measure 1/32."""
    root = tmp_path_factory.mktemp("channel")
    given = [[np.where(d > 0, d / 32, -50), regions(d), WALL / 32] for d in map(disc, range(8))]
    flows = [[np.tanh(d), X / 32, Y / 16] for d in map(disc, range(8))]
    for letter, values in (("X", given), ("Y", flows)):
        (root / f"data{letter}.pkl").write_bytes(pickle.dumps(np.swapaxes(values, 2, 3)))
    command("import", root / "dataX.pkl", root / "data", "--format", "deepcfd")
    train(data_dir=root / "data", run_dir=root / "run", max_steps=1)
    return root / "run"


def test_deepcfd_inputs_follow_from_any_form_of_a_shape(channel):
    np.save("square.npy", DISTANCE <= 0)
    Image.fromarray(DISTANCE[::-1] > 0).save("square.png")
    bare = write_h5(Path("bare.h5"), {"SDF": DISTANCE / 32})
    for source in (square(), "square.npy", "square.png", bare):
        found = predict(channel, source).isel(sample=0)
        np.testing.assert_array_equal(found.region, regions(DISTANCE))
        np.testing.assert_allclose(found.wall_distance, WALL / 32, atol=1e-6)
        np.testing.assert_allclose(32 * found.SDF, DISTANCE, atol=0.35, rtol=0.02)
        assert np.isfinite(found.u_hat).all() and found.u_hat.std() > 0


def test_other_fields_that_follow_from_the_geometry(capsys):
    rules = {
        "fluid": lambda sdf, _: (sdf > 0) * 1.0,
        "gap": lambda sdf, _: 2 * np.maximum(sdf, 0),
        "heat": lambda *_: 1e5 + X,
    }
    run = run_with(**rules, height=lambda sdf, _: Y * (sdf > 0))
    found = predict(run, square()).isel(sample=0)
    for name, rule in rules.items():
        np.testing.assert_allclose(found[name], rule(DISTANCE, 0), atol=1e-3, rtol=0)
    np.testing.assert_allclose(found.height, Y * (DISTANCE > 0), atol=1e-5)
    assert "neighbours" not in capsys.readouterr().out
    assert predict(run, square(), "--position", "8,7.5").outside_training.item()
    assert "height is taken from neighbours" in capsys.readouterr().out


def test_labels_follow_a_new_shape_though_training_had_one():
    run = run_with(lambda _: disc(3), region=lambda sdf, _: regions(sdf), wall=lambda *_: WALL)
    found = predict(run, square()).isel(sample=0)
    np.testing.assert_array_equal(found.region, regions(DISTANCE))
    np.testing.assert_allclose(found.wall, WALL, atol=1e-5)


def test_a_field_that_does_not_follow_is_refused():
    run = run_with(inflow=lambda _, number: WALL * (2 if number == 7 else 1))
    with pytest.raises(InputError, match=r"needs inflow in every cell.*Give a shot") as refusal:
        predict(run, square())
    assert "--set" not in str(refusal.value)
    np.testing.assert_array_equal(predict(run, "data/train/shot7.h5").inflow[0], 2 * WALL)


def test_a_run_without_rules_is_refused(channel, monkeypatch):
    load = trained.load_checkpoint

    def older(*arguments):
        saved = load(*arguments)
        del saved.entries["statistics"]["field_rules"]
        return saved

    monkeypatch.setattr(trained, "load_checkpoint", older)
    with pytest.raises(InputError, match=r"region and wall_distance in every cell.*trained anew"):
        predict(channel, square())


def test_bad_files_in_a_folder_are_named_and_the_rest_predicted(channel):
    (folder := Path("shapes")).mkdir()
    (folder / "README.txt").write_text("Shapes of 2020.\nSee report 824, page 5.\n")
    (folder / "a_bad.dat").write_text(FOIL.replace(".4 .15", ".4 x"))
    (folder / "b_bad.png").write_text("no picture")
    with pytest.raises(InputError, match="None of the 2 can be predicted"):
        predict(channel, folder)
    assert not Path("out.nc").exists()
    for name in ("foil.dat", "same.txt"):
        (folder / name).write_text(FOIL)
    square(folder / "square.txt")
    with pytest.raises(RunError, match=r"(?s)Predicted 3, .* 2:.*a_bad.dat: line 4.*b_bad.png"):
        predict(channel, folder)
    found = xr.load_dataset("out.nc")
    assert list(found.shot) == ["foil", "same", "square"]
    np.testing.assert_array_equal(found.u_hat[0], found.u_hat[1])
    np.testing.assert_array_equal(found.SDF[2] > 0, DISTANCE > 0)


def test_bad_shots_in_a_folder_too(channel):
    for name, sdf in (("b", DISTANCE), ("c", DISTANCE[:, :20]), ("d", disc(1))):
        write_h5(Path(f"shots/{name}.h5"), {"SDF": sdf / 32})
    Path("shots/a.h5").write_text("cut short")
    with pytest.raises(RunError, match=r"(?s)Predicted 2, .* 2:.*a\.h5.*c\.h5"):
        predict(channel, "shots")
    assert list(xr.load_dataset("out.nc").shot) == ["b", "d"]
