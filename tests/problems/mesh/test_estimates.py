"""Error estimates on meshes: in each output, and through a run's life."""

import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from mesh_flows import ball_flow, directions, mesh_set
from support import command, infer, snapshot, status, table, train

from hpc_train import load_predictions, load_surrogate
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.problems.mesh import calibration
from hpc_train.problems.mesh.predict.bare_walls import wall_of_corners
from hpc_train.problems.trust.report import estimates_section
from hpc_train.runfiles.paths import InferencePaths
from hpc_train.runfiles.predictions import Predictions
from hpc_train.runs.trained import load_predictor

QUICK = {"max_steps": 4, "sample_points": 16, "model_args": "width=8,depth=1"}
CPU = torch.device("cpu")


def outline(corners):
    corners = torch.as_tensor(corners)
    return torch.stack([corners, corners.roll(-1, 0)], 1)


def test_infer_predict_the_surrogate_and_assess_agree(balls, ball_run, capsys):
    stored, path = load_predictions(ball_run, "test"), min((balls / "test").iterdir())
    first, called = stored.isel(sample=0), load_surrogate(ball_run)(path)
    command("predict", ball_run, path, "--out", "out.csv", "--device", "cpu")
    (row,) = table("out.csv")
    assert "estimated error" in capsys.readouterr().out and not row["warnings"]
    for name in ("estimated_error", "Cd_low", "Cl_high", "force_x_low", "moment_z_high"):
        assert [float(row[name]), called[name]] == pytest.approx([first[name].item()] * 2, 1e-3)
    assert called["Cd_low"] < called["Cd"] < called["Cd_high"]
    misses = abs(np.log(stored.estimated_error / stored.rel_error))
    assert misses.max() < np.log(3)  # Five validation cases of so short a run fix it only roughly.
    assessed = load_predictor(ball_run, None, CPU).assess(path, {"no_input": 1.0})
    assert assessed.estimated_error == pytest.approx(called["estimated_error"])
    section = estimates_section(
        Predictions(InferencePaths.found_in(ball_run / "inference")[-1], "test"), "test"
    )
    assert f"for {int((misses <= np.log(2)).sum())} of 2 test samples" in section.text
    assert len(section.tables[0].rows) == 6


def test_outside_the_range_the_estimate_keeps_the_size_of_the_error(ball_run):
    model = load_surrogate(ball_run)
    for speed in (2.6, 3.2):
        write_mesh_shot(Path("fast.nc"), shot := ball_flow(speed=speed), {})
        with pytest.warns(UserWarning, match=f"speed is {speed}"):
            found = model("fast.nc")
        true = shot.face_fields["p_wall"]
        error = np.sqrt(np.mean((found["p_wall"] - true) ** 2)) / true.std()
        assert error / 4 < found["estimated_error"] < 4 * error and found["unfamiliarity"] > 1


def test_a_bump_raises_the_estimate_with_a_true_gradient(ball_run):
    predictor, rays = load_predictor(ball_run, None, CPU), torch.from_numpy(directions(60, 2))
    bump = rays * (-(((rays[:, 1] - 1) / 0.03) ** 2)).exp()[:, None]

    def judged(height):
        faces = outline(0.5 * rays + height * bump)
        found = predictor.loads_of_shape(faces, {"speed": 1.5}, like=outline(0.5 * rays))
        return torch.stack([found[n] for n in ("estimated_error", "unfamiliarity", "force_x_high")])

    height, step = torch.tensor(0.08, dtype=torch.float64), 1e-3
    plain, bumped = judged(0.0), judged(height)
    assert plain[1] < 1 < bumped[1] and bumped[0] > 2 * plain[0]
    differences = (judged(height + step) - judged(height - step)) / (2 * step)
    slopes = torch.autograd.functional.jacobian(judged, height)
    torch.testing.assert_close(slopes, differences, rtol=0.05, atol=0)


def test_a_turned_body_is_flagged_by_its_angle(tmp_path):
    angles = iter(np.linspace(-4, 12, 12))

    def plate(shot, angle):
        x, y = directions(len(shot.wall), 2).T
        z = (0.5 * x + 0.06j * y) * np.exp(-1j * np.radians(angle))
        return replace(shot, wall=wall_of_corners(outline(np.c_[z.real, z.imag]).numpy()))

    data = mesh_set(tmp_path / "data", (12, 0), change=lambda shot: plate(shot, next(angles)))
    train(data_dir=data, run_dir="run", **QUICK)
    predictor = load_predictor(Path("run"), None, CPU)
    found = {}
    for angle in (11, 20):
        write_mesh_shot(Path("new.nc"), plate(ball_flow(speed=1.5), angle), {})
        found[angle] = predictor.assess(Path("new.nc"), {})
    assert not found[11].warnings
    assert found[20].warnings == [
        "The body's angle in degrees is 20, and in training it was -4 to 12."
    ]
    assert np.isnan(found[11].estimated_error) and "validation split" in predictor.trust.note


def test_a_calibration_holds_for_its_own_weights_and_infer_makes_it_again(balls, ball_run):
    run, case = Path(shutil.copytree(ball_run, "run")), min((balls / "test").iterdir())
    (path,) = (run / "calibration").iterdir()
    made = path.read_text()
    for content in (made[:100], json.dumps(json.loads(made) | {"weights": "other"})):
        path.write_text(content)
        model = load_surrogate(run)
        assert "estimated_error" not in model(case) and "hpc-train infer" in model.estimate_note
    before = snapshot(run)
    command("infer", run, "--out_dir", "out", "--splits", "test", "--device", "cpu")
    assert snapshot(run) == before and "estimated_error" in load_predictions("out", "test")
    infer(run)
    assert path.read_text() == made


def test_a_failed_calibration_spares_the_run_and_the_same_command_makes_up_for_it(
    balls, monkeypatch, capsys
):
    with monkeypatch.context() as broken:
        broken.setattr(calibration, "traits_of", lambda *_: 1 / 0)
        train(data_dir=balls, run_dir="run", **QUICK)
    assert status(Path("run"))["state"] == "finished" and not Path("run/calibration").exists()
    assert "will have no error estimate" in capsys.readouterr().out
    train(data_dir=balls, run_dir="run", **QUICK)
    assert not load_surrogate("run").estimate_note


def test_an_own_network_and_a_scalar_target_have_estimates(balls):
    own = {"model_name": "mesh_flows:PointNet", "targets": "p_wall,Nu", "model_args": None}
    train(data_dir=balls, run_dir="run", **QUICK | own)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = load_surrogate("run", trust_code=True)(min((balls / "test").iterdir()))
    assert found["Nu_low"] < found["Nu"] < found["Nu_high"]
    assert found["Cd_pressure_low"] < found["Cd_pressure"] and found["estimated_error"] > 0
