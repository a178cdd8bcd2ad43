"""`predict` for trajectories on a grid."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import command, infer, train
from waves import SMALL, STEP, wave_set, waves

from hpc_train import InputError, RunError, load_predictions, load_surrogate

TARGETS = ("u", "v", "p")
GROWING = """
import torch

class Growing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, inputs):  # Once Re is above its mean, the state grows without bound.
        return inputs[:, :1] * (self.weight + 2 * (inputs[:, -1:] > 0))
"""


def predicted(run, source, *words, out="out.nc"):
    command("predict", run, source, "--out", out, *words)
    return xr.load_dataset(out)


def saved(flow, name="flow.nc"):
    Path(name).parent.mkdir(exist_ok=True)
    flow.to_netcdf(name)
    return name


def series(path):
    reader = pytest.importorskip("pyvista").get_reader(path)
    frames = {}
    for time in reader.time_values:
        reader.set_active_time_value(time)
        (frames[time],) = reader.read()
    return frames


@pytest.fixture(scope="module")
def growing_run(tmp_path_factory):
    """It has no walls and one frame of history, and its data are gone."""
    folder = tmp_path_factory.mktemp("growing")
    (folder / "growing.py").write_text(GROWING)
    for seed, name in enumerate(("train/a", "train/b", "val/c")):
        (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        waves(seed).assign(Re=100.0 + 100 * (seed % 2)).to_netcdf(folder / "data" / f"{name}.nc")
    options = {"inputs": "Re", "targets": "u", "history": 1, "model_name": "growing:Growing"}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        train(data_dir=folder / "data", run_dir=folder / "run", max_steps=1, **options)
        (folder / "data").rename(folder / "gone")
        yield folder / "run"


def test_it_gives_the_numbers_of_infer(wave_data, wave_run, capsys):
    found, expected = predicted(wave_run, wave_data / "test"), load_predictions(wave_run)
    names = [name for name in expected if name.endswith("_hat")]
    assert {"u_hat", "p_rms_hat", "strouhal_hat", "spectrum_p_hat"} <= set(names)
    for name in (*names, "SDF", "frame_count", "time", "x", "shot"):
        np.testing.assert_array_equal(found[name], expected[name], name)
        assert found[name].dtype == expected[name].dtype
    said = capsys.readouterr().out
    assert "flow6: 28 steps, given the frames 0 to 1, for the times 0.5 to 7.25." in said
    assert "Warning" not in said


def test_the_frames_after_the_start_change_no_prediction(wave_run):
    flow, words = waves(6, walls=True), ("--start", 7, "--steps", 8)
    before = predicted(wave_run, saved(flow), *words)
    for name in TARGETS:
        flow[name][7:] = np.random.default_rng(0).normal(size=flow[name][7:].shape)
    xr.testing.assert_equal(predicted(wave_run, saved(flow), *words), before)
    cut = saved(flow.isel(time=slice(7)))
    xr.testing.assert_equal(predicted(wave_run, cut, "--start", "end", "--steps", 8), before)
    flow["u"][6] *= 1.001
    assert not predicted(wave_run, saved(flow), *words).u_hat[0, 0].equals(before.u_hat[0, 0])


def test_with_one_frame_of_history_the_next_does_not_decide_the_walls():
    data = wave_set("data", {"train": [6, 6], "val": [6]}, walls=True)
    train(data_dir=data, run_dir="run", targets="u,v", history=1, max_steps=2, **SMALL)
    flow = waves(6, 4, walls=True)
    before = predicted("run", saved(flow))
    for later in (0.0, np.nan, np.random.default_rng(0).normal(size=(3, 16, 16))):
        flow["u"][1:] = flow["v"][1:] = later
        xr.testing.assert_equal(predicted("run", saved(flow)), before)


def test_the_first_frames_are_enough(wave_run, capsys):
    found = predicted(wave_run, saved(waves(6, 2, walls=True, first_time=100.0)))
    assert "as long as those in training" in capsys.readouterr().out
    np.testing.assert_allclose(found.time, 100 + STEP * np.arange(2, 20))
    expected = load_predictions(wave_run).sel(shot="flow6")  # The same waves, 50 periods earlier.
    np.testing.assert_allclose(found.v_hat[0], expected.v_hat[:18], atol=1e-4)


def test_a_file_of_many_and_a_folder_with_bad_files(wave_run):
    flows = [waves(seed, 4, walls=True) for seed in (1, 2)]
    many = predicted(wave_run, saved(xr.concat(flows, "sample")), "--steps", 3)
    saved(flows[0], "in/a.nc"), saved(waves(2, 6, walls=True).isel(time=slice(4)), "in/b.nc")
    saved(waves(2, 3, walls=True, first_time=10.0), "in/later.nc")
    saved(waves(3, 1, walls=True), "in/short.nc")
    Path("in/0.nc").write_text("no NetCDF")
    for _ in range(2):  # The second time, its own output lies among the inputs.
        with pytest.raises(RunError, match=r"(?s)Predicted 3, and left out 2.*0\.nc.*short\.nc"):
            predicted(wave_run, "in", "--steps", 3, out="in/out.nc")
    found = xr.load_dataset("in/out.nc")
    np.testing.assert_array_equal(found.u_hat[:2], many.u_hat)
    np.testing.assert_allclose((found.time_offset + found.time)[:, 0], [0.5, 0.5, 10.5])


def test_paraview_gets_a_series_without_stale_frames(wave_run):
    flow = waves(9, 2, walls=True, first_time=3.0)
    source, out = saved(flow.assign_coords(x=flow.x + 5)), "a & b.pvd"
    expected = predicted(wave_run, source, "--steps", 4).isel(sample=0)
    for steps in (6, 4):
        command("predict", wave_run, source, "--steps", steps, "--out", out)
    frames = series(out)
    assert list(frames) == [3.5, 3.75, 4.0, 4.25]
    assert len(list(Path("a & b_frames").iterdir())) == 4
    for time, frame in frames.items():
        x, y = (xr.DataArray(own) for own in frame.points.T[:2])
        own = expected.sel(time=time).sel(x=x, y=y)
        np.testing.assert_array_equal(frame["velocity_hat"].T, [own.u_hat, own.v_hat, 0 * x])
        np.testing.assert_array_equal(frame["p_hat"], own.p_hat)


def test_three_dimensions_and_a_stride():
    data = wave_set("data", {"train": [12, 12], "test": [12]}, grid=(8, 10, 12))
    train(
        data_dir=data, run_dir="run", targets="u,v", time_stride=2, history=2, max_steps=3, **SMALL
    )
    infer("run")
    expected, flow = load_predictions("run").isel(sample=0), xr.load_dataset("data/test/flow2.nc")
    words = (saved(flow.isel(time=slice(3))), "--start", "end", "--steps", 4)
    np.testing.assert_array_equal(predicted("run", *words).u_hat[0], expected.u_hat)
    command("predict", "run", *words, "--out", "out.pvd")
    frames = series("out.pvd")
    assert list(frames) == list(expected.time) == [1.0, 1.5, 2.0, 2.5]
    np.testing.assert_array_equal(frames[2.5]["v_hat"].reshape(8, 10, 12), expected.v_hat[-1])
    model = load_surrogate("run")
    assert (model.history, model.time_step) == (2, 0.5)
    found = model(u=flow.u[0:3:2], v=flow.v[0:3:2], steps=4)
    np.testing.assert_array_equal(found["u"], expected.u_hat)


@pytest.mark.parametrize(
    ("change", "words", "message"),
    [
        (lambda f: f.isel(x=slice(12)), [], "16 x 12 cells, and the run was trained on 16 x 16"),
        (lambda f: f.assign_coords(x=2 * f.x), [], "hold for that size alone"),
        (lambda f: f.isel(time=slice(0, 6, 2)), [], r"0\.5 apart.*0\.25 apart"),
        (lambda f: f.isel(time=0), [], "has 1 of the 2 frames"),
        (lambda f: f[["SDF"]], [], "has no u. A rollout starts from given frames of u, v, p"),
        (lambda f: f.drop_vars("SDF"), [], "SDF"),
        (lambda f: f.assign(v=f.v.where(f.time > 0)), [], "frame 0: v is NaN"),
        (None, ["--start", 0], "must be at least 2"),
        (None, ["--start", 7], "needs the frames 5 to 6"),
        (None, ["--start", -1], "or the word end"),
        (None, ["--reynolds", 5], "no input Re to set; it has no parameters"),
        (None, ["--angle", 5], "--angle does not apply"),
        (None, ["--out", "out.csv"], r"ends in \.nc \(NetCDF\) or \.pvd"),
        (None, ["--out", "flow.nc"], "would overwrite the input"),
    ],
)
def test_what_cannot_work_is_refused(wave_run, change, words, message):
    flow = waves(9, 6, walls=True)
    with pytest.raises(InputError, match=message):
        predicted(wave_run, saved(change(flow) if change else flow), *words)
    assert [path.name for path in Path().iterdir()] == ["flow.nc"]


def test_other_units_draw_a_warning(wave_run, capsys):
    flow = waves(9, 2, walls=True)
    found = predicted(wave_run, saved(flow.assign(SDF=2 * flow.SDF, u=1.3 * flow.u)), "--steps", 1)
    assert re.search(r"(?s)SDF grows by .* per cell.*u lies .* as far", capsys.readouterr().out)
    assert found.outside_training == 1


def test_parameters_are_set_and_checked(growing_run, capsys):
    source, words = saved(waves(9).isel(time=4)), ("--trust_code", "--steps", 2)
    with pytest.raises(InputError, match=r"does not give Re\. Pass --set Re=VALUE"):
        predicted(growing_run, source, *words)
    with pytest.raises(InputError, match="Re is set twice"):
        predicted(growing_run, source, *words, "--set", "re=5", "--reynolds", 5)
    calm = predicted(growing_run, source, *words, "--set", "re=120")
    assert (calm.Re, calm.outside_training, list(calm.time)) == (120, 0, [1.25, 1.5])
    wild = saved(waves(9).isel(time=[4]).assign(Re=200.0))
    assert not predicted(growing_run, wild, *words).u_hat.equals(calm.u_hat)
    low = predicted(growing_run, wild, *words, "--reynolds", 20)
    assert "Re is 20, and in training it was 100 to 200" in capsys.readouterr().out
    assert (low.Re, low.outside_training) == (20, 1) and low.u_hat.equals(calm.u_hat)


def test_a_blow_up_is_named_and_keeps_the_frames_before_it(growing_run):
    flow = waves(9, 1)
    for name, reynolds in {"wild": 200.0, "calm": 100.0}.items():
        saved(flow.assign(Re=reynolds), f"in/{name}.nc")
    for out in ("out.nc", "out.pvd"):
        with pytest.raises(RunError, match=r"1 of 2 rollouts blew up.*wild in step \d+") as error:
            command("predict", growing_run, "in", "--out", out, "--steps", 12, "--trust_code")
    step = int(re.search(r"step (\d+)", str(error.value))[1])
    found = xr.load_dataset("out.nc")
    assert 1 < step < 12
    assert (list(found.frame_count), list(found.blown_up)) == ([12, step - 1], [0, 1])
    assert found.u_hat[1, : step - 1].notnull().all() and found.u_hat[1, step - 1 :].isnull().all()
    assert found.u_mean_hat[1].isnull().all()
    assert (len(series("out_calm.pvd")), len(series("out_wild.pvd"))) == (12, step - 1)

    model = load_surrogate(growing_run, trust_code=True)
    with pytest.raises(RunError, match=f"rollout of sample 1 blew up in step {step}."):
        model(u=flow.u, Re=[100, 200], steps=12)
    kept = []
    with pytest.raises(RunError, match=f"rollout blew up in step {step}."):
        kept.extend(frame["u"] for frame in model.frames(u=flow.u[0], Re=200))
    np.testing.assert_array_equal(kept, found.u_hat[1, : step - 1])


@pytest.mark.slow
@pytest.mark.parametrize("out", ["out.nc", "out.pvd"])
def test_memory_does_not_grow_with_the_steps(growing_run, out, monkeypatch):
    monkeypatch.setattr("hpc_train.problems.rollouts.trajectories._BLOCK_VALUES", 10 * 256)
    monkeypatch.setattr("hpc_train.problems.rollouts.lasting._RECORDED_FRAMES", 50)
    source, peaks = saved(waves(9, 1).assign(Re=100.0)), []
    for steps in (1, 100, 1100):  # The first imports what is needed.
        tracemalloc.start()
        command("predict", growing_run, source, "--out", out, "--steps", steps, "--trust_code")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.2 * 1000 * 256 * 4


def test_other_commands_say_what_does_not_apply(tiny, wave_run):
    with pytest.raises(InputError, match="embed maps the shots of a steady set"):
        command("embed", wave_run)
    train(data_dir=tiny, run_dir="steady", max_steps=1)
    with pytest.raises(InputError, match="--start does not apply"):
        predicted("steady", tiny / "test", "--start", 0)
    with pytest.raises(InputError, match="predicts no frames in time"):
        load_surrogate("steady").frames()
