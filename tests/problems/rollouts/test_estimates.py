"""The error estimate of rollouts on a grid."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from support import command, infer, train
from waves import SMALL, wave_set, waves

from hpc_train import load_predictions, load_surrogate

NAMES = ("u", "v", "p", "SDF")
REACH = 10  # The steps of the shorter of the two validation trajectories.


def predicted(run, source, *words):
    command("predict", run, source, "--out", "out.nc", *words)
    return xr.load_dataset("out.nc")


def start_of(flow):
    return {name: flow[name].isel(time=slice(2), missing_dims="ignore").values for name in NAMES}


def test_it_is_the_validation_rollouts_error_and_ends_with_them(wave_data, wave_run, capsys):
    found = predicted(wave_run, wave_data / "val").estimated_error
    assert f"After step {REACH} the estimated error is NaN" in capsys.readouterr().out
    assert found.dims == ("sample", "time") and found[:, REACH:].isnull().all()
    true = load_predictions(wave_run, "validation").rel_error_by_step
    ratios = (true / found).mean("sample")[:REACH]
    assert ratios[0] == pytest.approx(1, rel=1e-5)
    assert ((ratios > 0.7) & (ratios < 1 + 1e-5)).all()
    assert (found[:, :REACH].diff("time") >= 0).all()


def test_python_and_paraview_get_the_same_estimates(wave_data, wave_run):
    expected = predicted(wave_run, wave_data / "test", "--steps", 12).estimated_error.values
    each = [start_of(xr.load_dataset(path)) for path in sorted((wave_data / "test").iterdir())]
    model = load_surrogate(wave_run)
    batch = {name: torch.tensor(np.stack([own[name] for own in each])) for name in NAMES}
    with warnings.catch_warnings(action="error"):
        found = model(**batch, steps=3)
        assert list(found) == ["u", "v", "p"] and found["warnings"] == [[], []]
        np.testing.assert_allclose(found["estimated_error"], expected[:, :3], 1e-5)
    with pytest.warns(UserWarning, match=f"After step {REACH}"):
        by_frame = [frame["estimated_error"] for frame in model.frames(**each[0], steps=12)]
    np.testing.assert_allclose(by_frame, expected[0], 1e-5)

    command("predict", wave_run, wave_data / "test/flow6.nc", "--steps", 3, "--out", "flow.pvd")
    frame = pytest.importorskip("pyvista").read("flow_frames/frame_000002.vti")
    assert frame.field_data["estimated_error"] == pytest.approx(expected[0, 2], rel=1e-5)


def test_a_larger_body_is_named_and_has_a_larger_estimate(wave_run, capsys):
    flow, model = waves(6, 2, walls=True), load_surrogate(wave_run)
    (larger := flow.assign(SDF=flow.SDF - 0.13)).to_netcdf("larger.nc")
    assert predicted(wave_run, "larger.nc", "--steps", 1).outside_training == 1
    assert "The body's " in capsys.readouterr().out
    with pytest.warns(UserWarning, match="The body's (length|width) is about"):
        found = model(**start_of(larger), steps=1)
    assert found["estimated_error"] > 2 * model(**start_of(flow), steps=1)["estimated_error"]


def test_without_inputs_frames_beyond_the_training_range_raise_it():
    train(
        data_dir=wave_set("data"), run_dir="run", targets="u", inputs="none", max_steps=1, **SMALL
    )
    model, start = load_surrogate("run"), waves(0).u[0].values
    with pytest.warns(UserWarning, match="Is it in the same unit"):
        found = model(u=np.stack([start, waves(1).u[3], 3 * start])[:, None], steps=1)
    usual, other, larger = found["estimated_error"][:, 0]
    assert usual == pytest.approx(other) and larger > 3 * usual > 0
    assert [len(own) for own in found["warnings"]] == [0, 0, 1]


def test_infer_calibrates_as_training_does_whatever_its_start(wave_run):
    run = shutil.copytree(wave_run, "run", ignore=shutil.ignore_patterns("calibration"))
    assert "`hpc-train infer" in load_surrogate(run).estimate_note
    command("infer", run, "--splits", "test", "--start", 20)
    (expected,) = (wave_run / "calibration").iterdir()
    assert Path("run/calibration", expected.name).read_text() == expected.read_text()


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ({"train": [4] * 3, "val": [4]}, "needs at least 2 validation cases"),
        ({"train": [4] * 2, "val": [4] * 2}, "3 training and 2 validation.* has 2 and 2"),
    ],
)
def test_a_run_with_too_few_trajectories_says_so(lengths, message, capsys):
    data = wave_set("data", lengths)
    train(data_dir=data, run_dir="run", targets="u", inputs="size", max_steps=1, **SMALL)
    infer("run")
    assert "estimated_error" not in predicted("run", data / "val")
    model = load_surrogate("run")
    assert model.estimate_note in capsys.readouterr().out
    with pytest.warns(UserWarning, match="size is 9, and in training"):
        found = model(u=waves(0).u[0], size=9, steps=2)
    with pytest.warns(UserWarning, match=message):
        assert np.isnan(found["estimated_error"]).tolist() == [True, True]
