"""The error estimate on grids, on a made-up flow round a plate whose drag and lift are targets."""

import math
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from support import command, infer, train, write_h5

from hpc_train import load_surrogate
from hpc_train.geometry.canvas import Canvas
from hpc_train.geometry.shapes import Ellipse, Geometry
from hpc_train.problems.steady.trust.residuals import momentum_residual
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import best_weights, read_status
from hpc_train.runs.trained import load_predictor

CANVAS = Canvas((24, 24), (-0.92, -0.92), (0.08, 0.08))


def plate(angle, reynolds):
    sdf = CANVAS.distance(Geometry((Ellipse(0, 0, 0.6, 0.15, -math.radians(angle)),)))
    u = np.tanh(sdf * reynolds / 5) * (sdf > 0)
    flow = {"u": u, "v": u * np.exp(-4 * sdf) * angle / 30, "Cd": 9 / reynolds + angle**2 / 900}
    return {"SDF": sdf, "Re": reynolds, **flow, **dict(zip("yx", CANVAS.axes, strict=True))}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its angles, from -4 to 12 degrees, are no input."""
    root = tmp_path_factory.mktemp("plates")
    for number, draw in enumerate(np.random.default_rng(0).uniform([-4, 10], [12, 30], (22, 2))):
        write_h5(root / f"data/{'train' if number < 16 else 'val'}/shot{number}.h5", plate(*draw))
    settings = {"inputs": "SDF,Re", "targets": "u,v,Cd", "max_steps": 30}
    train(data_dir=root / "data", run_dir=root / "run", **settings)
    return root / "run"


def predict(run, **cases):
    for name, values in cases.items():
        write_h5(Path(f"cases/{name}.h5"), plate(*values))
    command("predict", run, "cases", "--out", "out.nc", "--device", "cpu")
    return xr.load_dataset("out.nc").set_xindex("shot")


def test_an_unfamiliar_angle_or_parameter_is_flagged_and_has_a_larger_estimate(run, capsys):
    found = predict(run, usual=(5, 20), steep=(20, 20), slow=(5, 3))
    usual, said = found.sel(shot="usual"), capsys.readouterr().out
    assert found.outside_training.to_series().tolist() == [1, 1, 0]
    assert re.search(r"steep: The body's angle is about (19|20)", said) and "slow: Re is 3" in said
    assert f"estimated error {usual.estimated_error:.2%}" in said and "(90%: " in said
    assert 0.4 < usual.estimated_error / usual.rel_error < 2.5
    assert (found.estimated_error[:2] > 1.3 * usual.estimated_error).all()
    assert found.estimated_error.sel(shot="slow") > 2 * usual.estimated_error
    assert usual.Cd_low < usual.Cd_hat < usual.Cd_high and usual.Cd_low < usual.Cd < usual.Cd_high


def test_a_surrogate_and_assess_give_the_estimate_of_predict(run):
    expected, surrogate = predict(run, a=(5, 20), b=(20, 20)), load_surrogate(run)
    distances = np.stack([plate(angle, 20)["SDF"] for angle in (5, 20)])
    found = surrogate(torch.from_numpy(distances), Re=20)
    distances[:] = 1  # The estimate is made later, from the inputs as they were.
    assert list(found) == list(pickle.loads(pickle.dumps(found))) == ["u", "v", "Cd"]
    for name in ("estimated_error", "Cd_low", "Cd_high"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4)
    assert "estimated_error" in found and found.get("p") is None
    assert [bool(own) for own in found["warnings"]] == [False, True]

    predictor = load_predictor(run, None, torch.device("cpu"))
    solved = predictor.assess(Path("cases/b.h5"), {"thickness": 3})
    write_h5(Path("bare.h5"), {"SDF": plate(20, 20)["SDF"]})
    unsolved = predictor.assess(Path("bare.h5"), {"Re": 20})
    assert solved.estimated_error == pytest.approx(expected.estimated_error[1].item())
    assert solved.warnings and len(solved.sketch) > 100
    np.testing.assert_allclose(unsolved.sketch, solved.sketch, atol=1e-6)


def test_infer_calibrates_a_run_that_lacks_it_and_an_ensemble_has_an_estimate(run, capsys):
    expected = predict(run, a=(5, 20)).estimated_error
    for name in ("m0", "m1"):
        shutil.copytree(run, f"ensemble/{name}")
    shutil.rmtree(RunPaths(Path("ensemble/m1")).calibration)
    weights = best_weights(read_status(RunPaths(run).status))
    scales = dict.fromkeys(("u", "v", "Cd"), 1.0)
    Ensemble(dict.fromkeys(("m0", "m1"), weights), scales).write(Path("ensemble"))
    assert "estimated_error" not in predict("ensemble")
    assert "hpc-train infer" in capsys.readouterr().out
    infer(Path("ensemble/m1"))
    np.testing.assert_allclose(predict("ensemble").estimated_error, expected, rtol=1e-4)


@pytest.mark.parametrize("density", [1, 1000, None])
def test_the_momentum_residual_vanishes_for_kovasznay_flow(density):
    y, x = np.meshgrid(np.linspace(-0.5, 0.5, 48), np.linspace(0, 1.5, 48), indexing="ij")
    decay = 20 - math.sqrt(400 + 4 * math.pi**2)
    wave = np.exp(decay * x + 2j * math.pi * y)
    velocity = np.stack([decay / (2 * math.pi) * wave.imag, 1 - wave.real])
    pressure = density and density * (1 - np.exp(2 * decay * x)) / 2
    grid = (np.ones(x.shape, bool), (1 / 47, 1.5 / 47))
    assert momentum_residual(velocity, pressure, *grid) < 0.005
    assert momentum_residual(velocity + 0.05 * np.sin(5 * x + 3 * y), pressure, *grid) > 0.05
