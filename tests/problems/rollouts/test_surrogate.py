"""`load_surrogate` and `export` for trajectories on a grid."""

import json
import re
import shutil
from itertools import islice

import numpy as np
import pytest
import torch
import xarray as xr
from support import ROOT, command, infer, train
from waves import STEP, waves

from hpc_train import InputError, load_predictions, load_surrogate

TARGETS = ("u", "v", "p")


def first_frames(path):
    start = xr.load_dataset(path).isel(time=slice(2))
    return {name: start[name].values for name in (*TARGETS, "SDF")}


def manual(page, word):
    """The page's block of Python that has this word."""
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/how-to" / page).read_text())
    return next(block for block in blocks if word in block)


def test_a_call_gives_the_numbers_of_infer(wave_data, wave_run):
    model, expected = load_surrogate(wave_run), load_predictions(wave_run)
    assert (model.history, model.time_step, model.inputs) == (2, STEP, (*TARGETS, "SDF"))
    each = [first_frames(wave_data / "test" / f"{shot}.nc") for shot in expected.shot.values]
    each[0]["u"][:, each[0]["SDF"] <= 0] = np.nan
    found, frames = model(**each[0], steps=28), list(islice(model.frames(**each[0]), 28))
    batch = model(**{name: np.stack([own[name] for own in each]) for name in each[0]}, steps=5)
    for name in TARGETS:
        np.testing.assert_array_equal(found[name], expected[f"{name}_hat"][0], strict=True)
        np.testing.assert_array_equal([frame[name] for frame in frames], found[name])
        np.testing.assert_allclose(batch[name], expected[f"{name}_hat"][:, :5], rtol=0, atol=1e-5)


def test_tensors_carry_gradients_through_the_steps(wave_data, wave_run):
    model, given = load_surrogate(wave_run), first_frames(wave_data / "test/flow6.nc")

    def energy(gain):
        return model(**given | {"v": gain * torch.tensor(given["v"])}, steps=4)["u"][-1].var()

    energy(gain := torch.tensor(1.0, requires_grad=True)).backward()
    slope = float(energy(1.02) - energy(0.98)) / 0.04
    assert gain.grad.item() == pytest.approx(slope, rel=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": None}, "Say how many steps"),
        ({"steps": 2.5}, "whole number"),
        ({"steps": 0}, "whole number"),
        ({"u": np.ones((3, 16, 16))}, r"needs \(2, 16, 16\).*0\.25 apart"),
        ({"u": np.ones((3, 2, 16, 16)), "v": np.ones((2, 2, 16, 16))}, r"\[2, 3\] samples"),
        ({"v": np.full((2, 16, 16), np.nan)}, "v is NaN"),
        ({"SDF": np.eye(16)}, "like a mask"),
        ({"SDF": -np.ones((16, 16))}, "no fluid"),
        ({"Re": 5}, "no input Re"),
    ],
)
def test_a_bad_call_is_refused(wave_data, wave_run, change, message):
    with pytest.raises(InputError, match=message):
        load_surrogate(wave_run)(
            **first_frames(wave_data / "test/flow6.nc") | {"steps": 1} | change
        )


def test_the_manuals_lines_for_python_work(wave_data, wave_run):
    shutil.copytree(wave_run, "runs/a"), shutil.copy(wave_data / "test/flow6.nc", "start.nc")
    exec(
        manual("predict-unsteady.md", "load_surrogate")
        .replace("10_000", "10")
        .replace("100", "20"),
        found := {},
    )
    assert found["flow"]["u"].shape == (20, 16, 16)
    assert found["peak"] == abs(found["flow"]["v"][:10]).max()


def assert_the_manual_rolls_out_like_infer(run, source, steps=100):
    pytest.importorskip("onnxruntime")
    command("export", run, "--out", "step.onnx")
    shutil.copy(source, "flow.nc")
    exec(manual("export.md", "step.onnx").replace("101", str(steps + 1)), found := {})
    command("infer", run, "--splits", "test", "--steps", steps, "--out_dir", "long")
    expected = load_predictions("long").sel(shot=source.stem)
    assert found["step"] == expected.frame_count == steps
    for name, frame in found["frame"].items():
        frames = expected[f"{name}_hat"]
        assert abs(frames[-1] - frames[-2]).max() > 1e-3
        np.testing.assert_allclose(frame[0], frames[-1], rtol=0, atol=1e-4)


def test_an_onnx_step_rolls_out_like_infer(wave_data, wave_run):
    assert_the_manual_rolls_out_like_infer(wave_run, wave_data / "test/flow6.nc", 28)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"model_name": "UNet", "inputs": "SDF,size,heat", "periodic": "x,y", "time_stride": 2},
        {"model_name": "Spectral", "inputs": "none", "history": 1},
    ],
)
def test_both_default_networks_export(options, tmp_path):
    for seed, split in enumerate(("train", "train", "train", "test")):
        (tmp_path / "data" / split).mkdir(parents=True, exist_ok=True)
        flow = waves(seed, walls="SDF" in options["inputs"])
        flow = flow.assign(heat=flow.y * flow.x + seed) if "SDF" in flow else flow
        flow.astype("f4").to_netcdf(source := tmp_path / "data" / split / f"flow{seed}.nc")
    train(data_dir="data", run_dir="run", targets="u,v", max_steps=100, batch_size=4, **options)
    assert_the_manual_rolls_out_like_infer("run", source)

    command("export", "run", "--out", "step.pt2")
    extra = {"metadata.json": ""}
    step = torch.export.load("step.pt2", extra_files=extra).module()
    about = json.loads(extra["metadata.json"])
    stride = about["time_stride"]
    start = xr.load_dataset(source).isel(time=slice(0, about["history"] * stride, stride))
    start = start.assign(
        {name: start[own][-1].drop_vars("time") for name, own in about["anchors"].items()}
    )
    u, _ = step(*(torch.tensor(start[name].values[None]) for name in about["input_fields"]))
    infer("run")
    np.testing.assert_allclose(u[0], load_predictions("run").u_hat[0, 0], atol=1e-5)
