import shutil

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
from PIL import Image
from support import command, plain_fields, status, train, write_h5

from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.generation.generate import Recipe, generate
from hpc_train.geometry.canvas import solver_canvas
from hpc_train.geometry.shapes import Geometry, Polygon
from hpc_train.problems.steady.predict.refinement import refine
from hpc_train.problems.steady.trust.residuals import continuity_residual
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.status import best_weights
from hpc_train.runs import trained
from hpc_train.serving.surrogate import load_surrogate
from hpc_train.solvers import lbm
from hpc_train.util.errors import InputError, RunError

CANVAS = solver_canvas(2, 32)
CORNERS = np.array([[-0.4, -0.2], [0.45, -0.05], [0.3, 0.4], [-0.3, 0.3]])
BODY = Geometry((Polygon(CORNERS),))
SHOT = "test/shot900000.h5"


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    """The first of an ensemble's two members."""
    root = tmp_path_factory.mktemp("ensemble")
    for seed, epochs in enumerate((4, 1)):
        train(data_dir=tiny, run_dir=root / f"m{seed}", n_epochs=epochs, seed=seed)
    weights = {name: best_weights(status(root / name)) for name in ("m0", "m1")}
    Ensemble(weights, {"u": 2.0, "v": 3.0}, {"rel_l2_validation": 0.1}).write(root)
    return root / "m0"


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    """A run on a 16 x 24 grid in metres, with two parameters, whose data are gone."""
    root = tmp_path_factory.mktemp("foreign")
    for number in range(6):
        fields = plain_fields(number, (16, 24)) | {"Re": 10.0 + number, "heat": 0.1 * number}
        axes = {"y": np.linspace(-1, 1, 16), "x": np.linspace(-1, 1, 24)}
        write_h5(root / "data" / f"shot{number}.h5", fields | axes)
    train(data_dir=root / "data", run_dir=root / "run", n_epochs=1, inputs="SDF,Re,heat")
    shutil.move(root / "data", root / "moved")
    return root / "run"


def predict(run, source, *words, out="out.nc"):
    command("predict", run, source, "--out", out, "--device", "cpu", *words)
    return xr.load_dataset(out) if out.endswith(".nc") else None


def polygon(corners=CORNERS, name="body.csv"):
    np.savetxt(name, corners, delimiter=",", header="x,y", comments="")
    return name


def flow(data, kind="_hat"):
    return np.stack([data[name + kind].values for name in "uv"], 1)


def test_shots_give_what_infer_gives(run, tiny, tmp_path, capsys):
    command("infer", run, "--out_dir", tmp_path / "inferred", "--device", "cpu")
    command("pack", tiny, "packed")
    for split, source in (("test", tiny / SHOT), ("validation", "packed/val")):
        theirs = xr.load_dataset(next(tmp_path.glob(f"inferred/predictions_{split}_*")))
        ours = predict(run, source)
        for name in ("u_hat", "v_hat", "u", "v", "SDF", "rel_l2", "rel_l2_v"):
            xr.testing.assert_allclose(ours[name], theirs[name], atol=1e-5, rtol=0)
            assert ours[name].attrs == theirs[name].attrs
        assert ours.outside_training.sum() <= len(ours.shot) // 5  # 13 shots show little.
    said = capsys.readouterr().out
    assert f"Mean of 5 cases: error {theirs.rel_l2.mean():.2%}" in said
    assert "The run's validation error is" in said


def test_one_shape_in_every_form_gives_one_flow(run, tmp_path):
    (folder := tmp_path / "forms").mkdir()
    polygon(name=folder / "a.csv")
    fine = solver_canvas(2, 160).distance(BODY)
    np.save(folder / "a.npy", fine <= 0)
    Image.fromarray(fine[::-1] > 0).save(folder / "a.png")
    found = predict(run, folder)
    assert list(found.shot) == ["a.csv", "a.npy", "a.png"] and "rel_l2" not in found
    others = [
        predict(run, write_h5(tmp_path / "alone.h5", fields))
        for fields in ({"SDF": CANVAS.distance(BODY)}, {"SDF": fine}, {"mask": fine <= 0})
    ]
    exact, *rest = np.concatenate([flow(data) for data in (found, *others)])
    flipped = flow(predict(run, polygon(CORNERS * (1, -1))))[0]
    assert max(np.linalg.norm(one - exact) for one in rest) < 0.2 * np.linalg.norm(flipped - exact)


@pytest.mark.parametrize(
    ("corners", "warning"),
    [(CORNERS + np.array([0, 1.3]), "Solids lie at y"), (3 * CORNERS, "Solids fill")],
)
def test_unfamiliar_shape_is_warned_of(run, capsys, corners, warning):
    assert predict(run, polygon(corners)).outside_training.item() == 1
    assert warning in capsys.readouterr().out


def test_checkpoint_without_facts_on_solids_still_warns(run, monkeypatch, capsys):
    load = trained.load_checkpoint

    def older(*arguments):
        saved = load(*arguments)
        del saved.entries["statistics"]["solids"], saved.entries["statistics"]["varying"]
        return saved

    monkeypatch.setattr(trained, "load_checkpoint", older)
    assert not predict(run, polygon()).outside_training.item()
    predict(run, polygon(CORNERS + 1.3))
    assert "the solids lie elsewhere" in capsys.readouterr().out


def test_parameters(foreign, tmp_path, capsys):
    shot = foreign.parent / "moved/shot2.h5"
    own, same = predict(foreign, shot), predict(foreign, shot, "--reynolds", 12)
    xr.testing.assert_equal(own, same)
    other = predict(foreign, shot, "--set", "HEAT=7")
    assert "rel_l2" in own and "rel_l2" not in other and (flow(own) != flow(other)).any()
    assert "heat is 7, and in training it was 0 to" in capsys.readouterr().out
    with h5py.File(shot) as file:
        bare = write_h5(tmp_path / "bare.h5", {"SDF": file["SDF"][:]})
    xr.testing.assert_equal(
        predict(foreign, bare, "--set", "re=12", "--set", "heat=0.2").u_hat.drop_vars("shot"),
        own.u_hat.drop_vars("shot"),
    )
    for source in (bare, polygon()):
        with pytest.raises(InputError, match=r"needs heat.*--set heat=VALUE"):
            predict(foreign, source, "--reynolds", 12)
    found = predict(foreign, polygon(), "--reynolds", 12, "--set", "heat=0")
    exact = BODY.signed_distance(*np.meshgrid(found.x, found.y))
    np.testing.assert_allclose(found.SDF[0], exact, atol=1e-6)
    with pytest.raises(InputError, match="solve another problem"):
        predict(foreign, shot, "--refine")


@pytest.mark.parametrize(
    ("words", "out", "cause"),
    [
        ((), "a.txt", "must name a file that ends in"),
        ((), "a.png", "overwrite the input"),
        (("--reynolds", 30), "a.nc", "trained at Re 12 alone"),
        (("--reynolds", 900, "--refine"), "a.nc", "use 1 to 200"),
        (("--set", "heat=1"), "a.nc", "no input heat"),
        (("--set", "heat"), "a.nc", "NAME=VALUE"),
        (("--angle", 3), "a.nc", "places an outline"),
        (("--angle", "nan"), "a.nc", "not a finite number"),
        (("--span", 3), "a.nc", "is 2-D"),
    ],
)
def test_refusals_write_nothing(run, tmp_path, words, out, cause):
    Image.fromarray(CANVAS.distance(BODY) > 0).save("a.png")
    with pytest.raises(InputError, match=cause):
        predict(run, "a.png", *words, out=out)
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


def read_vtk(name):
    pytest.importorskip("vtkmodules")
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOLegacy import vtkStructuredPointsReader
    from vtkmodules.vtkIOXML import vtkXMLImageDataReader

    reader = vtkXMLImageDataReader() if name.endswith("vti") else vtkStructuredPointsReader()
    reader.SetFileName(name)
    reader.Update()
    image = reader.GetOutput()
    parts = image.GetPointData(), image.GetFieldData()
    arrays = [part.GetArray(n) for part in parts for n in range(part.GetNumberOfArrays())]
    points = np.array([image.GetPoint(n) for n in range(image.GetNumberOfPoints())])
    return points, {array.GetName(): vtk_to_numpy(array) for array in arrays}


def assert_vtk_holds(name, data):
    points, arrays = read_vtk(name)
    axes = [axis for axis in "xyz" if axis in data.dims]
    at = {axis: xr.DataArray(points[:, n]) for n, axis in enumerate(axes)}
    there = data.isel(sample=0).sel(at, method="nearest", tolerance=1e-9)
    assert len(points) == data.SDF.size
    for key in data.data_vars:
        np.testing.assert_allclose(arrays[key], there[key], rtol=1e-6)
    for n, part in enumerate("uvw"[: len(axes)]):
        np.testing.assert_array_equal(arrays["velocity_hat"][:, n], there[f"{part}_hat"])


@pytest.mark.parametrize("name", ["a.vti", "a.vtk"])
def test_vtk_reads_what_netcdf_holds(foreign, name):
    shot = foreign.parent / "moved/shot1.h5"
    predict(foreign, shot, out=name)
    assert_vtk_holds(name, predict(foreign, shot))


def test_several_cases_get_a_file_each(run, tiny, tmp_path):
    predict(run, tiny / "val", out="new/a.vti")
    assert sorted(p.name for p in tmp_path.glob("new/*")) == [
        f"a_shot80000{n}.vti" for n in range(5)
    ]


def test_ensemble_adds_its_calibrated_spread(run, tiny):
    members = np.array([flow(predict(run.parent / name, tiny / SHOT)) for name in ("m0", "m1")])
    both = predict(run.parent, tiny / SHOT)
    np.testing.assert_allclose(flow(both), members.mean(0), atol=1e-6)
    spread = members.std(0, ddof=1) * np.reshape([2, 3], (2, 1, 1))
    np.testing.assert_allclose(flow(both, "_std"), spread, atol=1e-6)
    sdf = torch.tensor(both.SDF.values, requires_grad=True)
    load_surrogate(run.parent)(sdf)["u_std"].sum().backward()
    assert sdf.grad.isfinite().all() and sdf.grad.any()


def test_answers_in_the_input_folder_are_not_read_again(run, tiny, tmp_path):
    (tmp_path / "shapes").mkdir()
    polygon(name="shapes/a.csv")
    predict(run, "shapes", out="shapes/flow.png")
    first = predict(run, "shapes", out="shapes/flows.nc")
    polygon(CORNERS * (1, -1), "shapes/a.csv")
    second = predict(run, "shapes", out="shapes/flows.nc")
    assert list(second.shot) == ["a"] and (first.SDF != second.SDF).any()
    shutil.copytree(tiny / "val", tmp_path / "shots").chmod(0o755)
    xr.testing.assert_equal(*(predict(run, "shots", out="shots/flows.nc") for _ in range(2)))


def test_a_set_in_metres_with_its_distance_in_cells(tmp_path, capsys):
    axes = {name: (name, np.linspace(-1, 1, 16), {"units": "m"}) for name in "yx"}
    (tmp_path / "data").mkdir()
    for number in range(4):
        fields = plain_fields(number)
        fields["SDF"] *= 7.5
        shot = xr.Dataset({name: (("y", "x"), own) for name, own in fields.items()}, axes)
        shot.to_netcdf(f"data/shot{number}.nc")
    train(data_dir="data", run_dir="run", max_steps=1)
    model, found = load_surrogate("run"), predict("run", polygon())
    about = trained.load_run(tmp_path / "run", None, torch.device("cpu")).plan_export().metadata
    assert about["sdf_scale"] == model.sdf_scale == pytest.approx(7.5, rel=0.02)
    assert (about["units"]["SDF"], about["units"]["x"]) == ("unknown", "m")
    sdf = model.sdf_scale * BODY.signed_distance(*np.meshgrid(found.x, found.y))
    np.testing.assert_allclose(model(sdf)["u"], found.u_hat[0], atol=1e-5)

    predict("run", "data")
    assert "runs from" not in capsys.readouterr().out
    shot.assign_coords(x=shot.x + 50).to_netcdf("moved.nc")
    assert predict("run", "moved.nc").outside_training.item() == 1
    assert "Its x runs from 49 to 51, and the run's from -1 to 1" in capsys.readouterr().out

    # Two sections with one bounding box, and their chords at its bottom and its top.
    middles = []
    for side in (1, -1):
        np.savetxt("wing.dat", [[1, 0], [0.8, 0.6 * side], [0.2, 0.6 * side], [0, 0], [1, 0]])
        wing = predict("run", "wing.dat")
        middles.append(wing.y[(wing.SDF[0] <= 0).any("x")].mean())
    assert abs(middles[0] - middles[1]) < 0.1


def test_refusals_that_come_first(run, foreign, tmp_path, monkeypatch):
    np.savez("a.npz", np.eye(4))
    with pytest.raises(InputError, match=r"must end in.*hpc-train import"):
        predict(foreign, "a.npz")
    one = trained.load_run(run, None, torch.device("cpu"))
    one.training.frame.generator["reynolds"] = "8:16"
    monkeypatch.setattr("hpc_train.serving.predict.load_predictor", lambda *_, **__: one)
    for source in (polygon(), write_h5(tmp_path / "bare.h5", {"SDF": CANVAS.distance(BODY)})):
        with pytest.raises(InputError, match="Pass --reynolds VALUE"):
            predict(run, source, "--refine")


def test_picture(run):
    predict(run, polygon(), out="a.png")
    assert len(Image.open("a.png").convert("RGB").getcolors(10**6)) > 500


def test_refinement_gives_the_solvers_flow(run, monkeypatch, capsys):
    found, cold = predict(run, polygon(), "--refine"), lbm.solve(BODY, 32, 12)
    for name, field in cold.fields.items():
        assert np.linalg.norm(found[name][0] - field) < 1e-3 * np.linalg.norm(field)
    assert found.solver_residual < 1e-4 and found.solver_steps < cold.steps
    assert found.drag_coefficient.item() == pytest.approx(cold.drag, rel=1e-3)
    slower = predict(run, polygon(), "--refine", "--reynolds", 6)
    pressure = lbm.solve(BODY, 32, 6).fields["p"]
    assert np.linalg.norm(slower.p[0] - pressure) < 1e-3 * np.linalg.norm(pressure)
    assert slower.drag_coefficient > 1.2 * cold.drag
    assert "Re is 6, and in training 12" in capsys.readouterr().out
    anew, was_used = refine(BODY, dict.fromkeys("uv", np.full((32, 32), np.nan)), 12)
    assert not was_used and anew.steps == cold.steps

    def unsteady(*arguments, **settings):
        raise lbm.NoSteadyFlow("It sheds.")

    monkeypatch.setattr(lbm, "solve", unsteady)
    with pytest.raises(RunError, match="body: It sheds"):
        predict(run, polygon(), "--refine")
    kept = xr.load_dataset("out.nc")
    assert kept.u.isnull().all() and (kept.u_hat == found.u_hat).all()


def test_continuity_residual_finds_the_part_of_an_error_that_has_divergence():
    y, x = np.meshgrid(np.linspace(-1, 1, 40), np.linspace(-2, 2, 50), indexing="ij")
    spacing, fluid = (2 / 39, 4 / 49), np.hypot(x - 1.3, y) > 0.2
    dy, dx = np.gradient(0.02 * np.exp(-16 * (x * x + y * y)), *spacing)
    swirl, source = np.stack([-dx, 1 + dy]) * fluid, np.stack([dy, dx]) * fluid
    assert continuity_residual(swirl, fluid, spacing) < 1e-6
    error = np.linalg.norm(source) / np.linalg.norm(swirl + source)
    assert 0.98 * error < continuity_residual(swirl + source, fluid, spacing) <= 1.0001 * error


def test_surrogate_takes_arrays_and_tensors_and_leaves_the_process_alone(foreign, monkeypatch):
    shot = predict(foreign, foreign.parent / "moved/shot2.h5")
    monkeypatch.setattr("ctypes.CDLL", lambda *_: pytest.fail("malloc was tuned"))
    state = torch.get_rng_state()
    model, sdf = load_surrogate(str(foreign)), shot.SDF.values[0]
    assert torch.equal(state, torch.get_rng_state())
    assert (model.inputs, model.grid) == (("SDF", "Re", "heat"), (16, 24))
    with torch.autocast("cpu"):
        np.testing.assert_allclose(model(sdf, Re=12, heat=0.2)["u"], shot.u_hat[0], atol=1e-6)
    sweep = model(SDF=sdf, Re=[11, 12, 13], heat=0.2)["u"]
    np.testing.assert_allclose(sweep[1], shot.u_hat[0], atol=1e-5)

    heat = torch.tensor(0.2, dtype=torch.float64, requires_grad=True)
    model(sdf, Re=12, heat=heat)["u"].sum().backward()
    low, high = model(sdf, Re=12, heat=[0.19, 0.21])["u"].sum((1, 2), float)
    assert heat.grad != 0 and heat.grad.item() == pytest.approx((high - low) / 0.02, rel=0.1)
    for inputs, cause in (
        ({"SDF": sdf, "Re": 1}, "given for heat"),
        ({"SDF": sdf, "re": 1, "heat": 0}, "Did you mean 'Re'"),
        ({"SDF": sdf.T, "Re": 1, "heat": 0}, r"needs \(16, 24\)"),
        ({"SDF": sdf > 0, "Re": 1, "heat": 0}, "like a mask"),
        ({"SDF": sdf, "Re": [1, 2], "heat": [1, 2, 3]}, "as many"),
    ):
        with pytest.raises(InputError, match=cause):
            model(**inputs)


@pytest.mark.slow
def test_3d(tmp_path):
    recipe = Recipe(patch=4, levels=3, reynolds=(8.0, 12.0), seed=0, dim=3)
    generate(tmp_path / "set", {"train": 2}, recipe, SerialCommunicator())
    train(data_dir=tmp_path / "set", run_dir=tmp_path / "run", n_epochs=1)
    words = (polygon(), "--reynolds", 10, "--span", 1, "--position", "0,0,0.25")
    found = predict("run", *words, "--refine")
    assert found.solver_residual < 1e-4 and found.w.any()
    assert found.z[(found.SDF <= 0).any(["sample", "y", "x"])].mean() == 0.25
    for name in ("a.vti", "a.png"):
        predict("run", *words, out=name)
    assert_vtk_holds("a.vti", predict("run", *words))
