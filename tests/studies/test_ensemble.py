import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy.stats import spearmanr
from support import cli, command, job_file, needs_horovod, plain_set, snapshot, table, train

from hpc_train import InputError, RunError


def fields(folder, split, suffix):
    files = sorted(Path(folder).glob(f"predictions_{split}_rank*.h5"))
    joined = xr.concat([xr.load_dataset(file) for file in files], "sample").sortby("shot")
    stacked = np.stack([joined[name + suffix] for name in "uv"], 1).astype(np.float64)
    return stacked, (joined.SDF.values > 0)[:, None].repeat(2, 1)


def norms(values):
    return np.sqrt(np.square(values).sum((1, 2, 3)))


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    """One member fails for good, and one only at its first start."""
    folder = tmp_path_factory.mktemp("ensemble")
    plain_set(folder / "data", 20)
    ratios = {"validation_ratio": 0.25, "test_ratio": 0.25}
    job = job_file(
        folder / "data", folder / "job.yaml", n_epochs=2, hooks=["toys:Faulty"], **ratios
    )
    study = ["study", "ensemble", job, "--study_dir", folder / "study", "--retries", 1]
    faults = {"BROKEN": "member_000", "FLAKY": "member_001"}
    output = cli(*study, "--members", "AMR_Net,unet,Pix2PixHD", "--seed", 7, env=faults, status=1)
    return folder / "study", study, output


def test_a_failed_member_is_retried_and_listed(ensemble):
    folder, _, output = ensemble
    rows = table(folder / "summary.csv")
    assert [(r["member"], r["seed"], r["state"], r["failures"]) for r in rows] == [
        ("member_000", "7", "failed", "2"),
        ("member_001", "8", "finished", "1"),
        ("member_002", "9", "finished", "0"),
        ("ensemble", "", "partial", ""),
    ]
    assert [row["model_name"] for row in rows] == ["AMR_Net", "UNet", "Pix2PixHD", ""]
    assert rows[0]["cause"] == "RuntimeError: =1+1 went wrong"
    assert "member_000 failed: RuntimeError" in output and "1 of 3 members failed" in output
    assert "member_001 failed, and is tried again: It ended with signal 9" in output


def test_the_ensembles_figures_follow_from_its_members_files(ensemble):
    folder, _, _ = ensemble
    row, summary = table(folder / "summary.csv")[-1], xr.load_dataset(folder / "summary.nc")
    for split in ("validation", "test"):
        hats = [fields(folder / f"member_00{n}/inference", split, "_hat")[0] for n in (1, 2)]
        truth, fluid = fields(folder / "member_001/inference", split, "")
        mean, spread = np.mean(hats, 0), np.std(hats, 0, ddof=1)
        errors = norms(mean - truth) / norms(truth)
        assert float(row[f"rel_l2_{split}"]) == pytest.approx(errors.mean(), rel=1e-9)
        np.testing.assert_allclose(fields(folder / "inference", split, "_hat")[0], mean, atol=1e-6)
        deviation = fields(folder / "inference", split, "_std")[0]
        for target in range(2):  # One factor a target.
            assert (
                np.ptp((deviation[:, target] / spread[:, target].clip(1e-30))[fluid[:, 0]]) < 1e-3
            )
        covered = (np.abs(mean - truth) <= 1.6448536 * deviation)[fluid].mean()
        assert summary.attrs[f"ensemble_coverage_{split}"] == pytest.approx(covered, abs=1e-3)
        assert split == "test" or covered == pytest.approx(0.9, abs=2e-3)
        ranking = spearmanr(norms(spread) / norms(mean), errors).statistic
        assert summary.attrs[f"ensemble_spearman_{split}"] == pytest.approx(ranking)


def test_infer_takes_an_ensemble(ensemble, capsys):
    folder = shutil.copytree(ensemble[0], Path("moved"))
    before = snapshot(folder)
    command("infer", folder, "--out_dir", "out", "--splits", "test", "train")
    assert snapshot(folder) == before and not list(Path("out").glob(".*"))
    for suffix in ("_hat", "_std"):
        stored = fields(folder / "inference", "test", suffix)[0]
        np.testing.assert_allclose(fields("out", "test", suffix)[0], stored, atol=1e-6)
    assert xr.load_dataset("out/inference_000.h5").samples_train == 10
    command("status", folder)
    assert "member_000 failed: RuntimeError" in capsys.readouterr().out

    command("infer", folder / "member_001", "--splits", "test", "train")  # It stays finished.
    shutil.rmtree(folder / "inference")
    with pytest.raises(RunError, match="1 of 3"):
        command("study", "summary", folder)
    assert table(folder / "summary.csv") == table(ensemble[0] / "summary.csv")
    np.testing.assert_allclose(fields(folder / "inference", "test", "_std")[0], stored, atol=1e-6)

    with pytest.raises(InputError, match="name a member"):
        command("infer", folder, "--load_nth_state_file", 0)
    train(run_dir=folder / "member_002", n_epochs=9)
    with pytest.raises(InputError, match="trained on since the ensemble was calibrated"):
        command("infer", folder)


@pytest.mark.slow
@needs_horovod
def test_a_repeat_retries_extends_and_restores_predictions(ensemble, tmp_path):
    folder = shutil.copytree(ensemble[0], Path("moved"))
    trained = snapshot(folder / "member_001/checkpoints")
    cli("infer", folder / "member_001", "--data_dir", plain_set(tmp_path / "other", 4))
    cli(*ensemble[1], "--study_dir", folder, "--members", 4)
    rows = table(folder / "summary.csv")
    assert [row["state"] for row in rows] == ["finished"] * 5 and rows[3]["seed"] == "10"
    assert snapshot(folder / "member_001/checkpoints") == trained
    cli("infer", folder, "--out_dir", "out", "--ranks", 2)
    score = xr.load_dataset("out/inference_000.h5").rel_l2_test.item()
    assert score == pytest.approx(float(rows[-1]["rel_l2_test"]), rel=1e-5)
