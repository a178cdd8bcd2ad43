"""What `infer` predicts, scores and writes for trajectories."""

import inspect
import shutil

import numpy as np
import pytest
import torch
import xarray as xr
from support import command, infer, status, train
from waves import FREQUENCY, STEP, wave_set, waves

from hpc_train import InputError, load_predictions, load_results

TARGETS = ("u", "v", "p")


def predicted(run, out, *words):
    command("infer", run, "--splits", "test", "--out_dir", out, *words)
    return load_predictions(out)


def stacked(sample, kind=""):
    """On (time, target, fluid cell)."""
    fields = np.stack([sample[name + kind].values for name in TARGETS], 1).astype(float)
    return fields[: int(sample.frame_count), :, sample.SDF.values > 0]


def test_the_model_learns_the_waves_and_keeps_solids_at_rest(wave_run):
    test = load_predictions(wave_run)
    assert (test.rel_error < 0.25 * test.rel_error_persistence).all()
    assert (test.rel_error < 0.5 * test.rel_error_time_mean).all()
    np.testing.assert_allclose(test.frequency, FREQUENCY, rtol=0.005)
    np.testing.assert_allclose(test.strouhal_hat, FREQUENCY * 0.5 / 2, rtol=0.03)
    assert (test.u_hat.isel(time=3).values[test.SDF.values <= 0] == 0).all()


def test_the_scores_follow_from_the_fields_in_the_file(wave_data, wave_run):
    test = load_predictions(wave_run)
    assert test.u_hat.dims == ("sample", "time", "y", "x")
    np.testing.assert_allclose(test.time, STEP * np.arange(2, 30))
    assert list(test.frame_count) == [28, 24]
    assert test.u_hat.isel(sample=1, time=24).isnull().all()
    for shot in test.shot.values:
        own, source = test.sel(shot=shot), xr.load_dataset(wave_data / "test" / f"{shot}.nc")
        truth, found = stacked(own), stacked(own, "_hat")
        np.testing.assert_array_equal(own.p[: len(truth)], source.p[2:])
        last = np.stack([source[name].values[1][source.SDF.values > 0] for name in TARGETS])
        for end, forecast in {"": found, "_persistence": last, "_time_mean": truth.mean(0)}.items():
            squares, variances = np.square(forecast - truth), truth.var(2)
            velocity = squares[:, :2].sum() / np.square(truth[:, :2]).sum()
            expected = {
                f"rel_l2{end}": np.sqrt(squares.sum() / np.square(truth).sum()),
                f"rel_l2{end}_by_step": np.sqrt(squares.sum((1, 2)) / np.square(truth).sum((1, 2))),
                f"vrmse{end}": np.sqrt(squares.mean(2) / (variances + 1e-7)).mean(),
                f"rel_error{end}": np.sqrt(
                    [velocity, squares[:, 2].mean() / variances[:, 2].mean()]
                ).mean(),
            }
            for name, value in expected.items():
                stored = own[name].values.ravel()[: value.size]
                np.testing.assert_allclose(stored, value, rtol=1e-4, atol=1e-12)
        fluid = own.SDF.values > 0
        np.testing.assert_allclose(own.p_mean_hat.values[fluid], found[:, 2].mean(0), atol=1e-6)
        np.testing.assert_allclose(own.v_rms.values[fluid], truth[:, 1].std(0), atol=1e-6)
        errors, sizes = np.square(found.std(0) - truth.std(0)), truth.var(0)
        each = [errors[:2].sum() / sizes[:2].sum(), errors[2].sum() / sizes[2].sum()]
        assert own.rms_error == pytest.approx(np.sqrt(each).mean(), rel=1e-3)
    means = xr.load_dataset(next((wave_run / "inference").glob("inference_*.h5")))
    assert means.rel_l2_test.item() == pytest.approx(test.rel_l2.mean().item())
    assert means.samples_test.item() == 2


def test_validation_scores_the_rollouts_that_infer_makes(wave_run):
    best = load_results(wave_run).sel(rank=0, epochs=status(wave_run)["best_epoch"])
    rollouts = load_predictions(wave_run, "validation")
    for name in ("rel_error", "rel_error_persistence", "rel_l2"):
        assert best[f"{name}_validation"] == pytest.approx(rollouts[name].mean().item(), rel=1e-3)


def test_changing_the_frames_after_the_start_changes_no_prediction(wave_data, wave_run, tmp_path):
    other = shutil.copytree(wave_data, tmp_path / "other")

    def with_noise_from(frame):
        for path in (other / "test").iterdir():
            flow = xr.load_dataset(path)
            for name in TARGETS:
                flow[name][frame:] += np.random.default_rng(0).normal(size=flow[name][frame:].shape)
            flow.to_netcdf(path)
        return predicted(wave_run, f"from{frame}", "--start", 7, "--data_dir", other)

    before, after = predicted(wave_run, "before", "--start", 7), with_noise_from(7)
    for name in TARGETS:
        np.testing.assert_array_equal(after[f"{name}_hat"], before[f"{name}_hat"])
    assert (after.rel_error > 5 * before.rel_error).all()
    assert not with_noise_from(6).u_hat.isel(time=0).equals(before.u_hat.isel(time=0))


def test_a_rollout_goes_past_the_truth_and_its_blocks_leave_no_trace(wave_run, monkeypatch, capsys):
    long = predicted(wave_run, "long", "--start", 20, "--steps", 40)
    assert "with a truth for 10" in capsys.readouterr().out
    assert (list(long.frame_count), list(long.true_frame_count)) == ([40, 40], [10, 6])
    assert long.u_hat.notnull().all()
    assert long.rel_l2_by_step.notnull().sum("time").values.tolist() == [10, 6]
    monkeypatch.setattr("hpc_train.problems.rollouts.trajectories._BLOCK_VALUES", 3 * 3 * 256)
    xr.testing.assert_allclose(predicted(wave_run, "blocks", "--start", 20, "--steps", 40), long)

    blind = predicted(wave_run, "blind", "--start", 26, "--steps", 2)
    assert blind.rel_l2.isnull().values.tolist() == [False, True]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--start", 1], "must be at least 2"),
        (["--start", 27], r"flow7.nc has 26 frames.*needs the frames 25 to 26"),
        (["--start", 26], "Say how far to go with --steps"),
    ],
)
def test_a_start_that_cannot_work_is_refused(wave_run, words, message):
    with pytest.raises(InputError, match=message):
        predicted(wave_run, "out", *words)


def test_other_data_must_have_the_grid_and_the_time_step_of_the_run(wave_run, tmp_path):
    wave_set("fine", {"": [8]}, grid=(32, 32), walls=True)
    with pytest.raises(InputError, match="32 x 32 cells, and the run was trained on 16 x 16"):
        predicted(wave_run, "out", "--data_dir", "fine")
    (tmp_path / "slow").mkdir()
    waves(0, walls=True).isel(time=slice(None, None, 2)).to_netcdf("slow/flow.nc")
    with pytest.raises(InputError, match=r"0\.5 apart.*0\.25 apart"):
        predicted(wave_run, "out", "--data_dir", "slow")


def test_a_steady_run_refuses_steps(tiny):
    train(data_dir=tiny, run_dir="run", max_steps=1)
    with pytest.raises(InputError, match="steps is for rollouts"):
        infer("run", steps=5)


class Doubling(torch.nn.Module):
    """Once the input `size` is above its mean, the state grows without bound."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, inputs):
        return inputs[:, :1] * (self.weight + 1 + 2 * (inputs[:, -1:] > 0))


def test_a_rollout_that_blows_up_is_stopped_named_and_left_out(tmp_path, monkeypatch, capsys):
    (tmp_path / "doubling.py").write_text("import torch\n" + inspect.getsource(Doubling))
    monkeypatch.syspath_prepend(tmp_path)
    for split in ("train", "val"):
        (tmp_path / "data" / split).mkdir(parents=True)
        for seed, (name, size) in enumerate({"calm": 0.0, "wild": 1.0}.items()):
            waves(seed + 2 * len(split)).assign(size=size).to_netcdf(f"data/{split}/{name}.nc")
    options = {"inputs": "size", "targets": "u", "model_name": "doubling:Doubling", "max_steps": 1}
    train(data_dir="data", run_dir="run", **options)
    history = load_results("run").isel(rank=0, epochs=-1)
    assert history.blown_up_validation == 0.5
    assert history.rel_error_validation > 5
    assert "50% of the rollouts blew up, and count as 10" in capsys.readouterr().out

    scores = infer("run", trust_code=True)
    calm, wild = (load_predictions("run", "validation").isel(sample=n) for n in (0, 1))
    steps = int(wild.frame_count)
    said = capsys.readouterr().out
    assert "1 of 2 rollouts blew up" in said
    assert f"wild in step {steps + 1}. The scores leave them out" in said
    assert 0 < steps < 19
    assert wild.u_hat[:steps].notnull().all() and wild.u_hat[steps:].isnull().all()
    assert (wild.blown_up, calm.blown_up, scores["blown_up_validation"]) == (1, 0, 0.5)
    assert np.isnan(wild.rel_l2) and scores["rel_l2_validation"] == calm.rel_l2
