"""A kind of problem from another package works in every command, with no change to this one."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import xarray as xr
from support import ENVIRONMENT, cli, command, job_file, status, table

from hpc_train.problems import registry
from hpc_train.util.errors import InputError

PACKAGE = Path(__file__).parent / "outside"
STRETCHES = np.linspace(-1, 1, 24)


@pytest.fixture(autouse=True)
def _springs_are_installed(monkeypatch):
    monkeypatch.syspath_prepend(PACKAGE)
    path = os.pathsep.join([ENVIRONMENT["PYTHONPATH"], str(PACKAGE)])
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", path)
    registry._from_other_packages.cache_clear()
    Path("data").mkdir()
    rows = "".join(f"{stretch},{2 * stretch + 1}\n" for stretch in STRETCHES)
    Path("data/springs.csv").write_text(f"stretch,force\n{rows}")
    yield
    registry._from_other_packages.cache_clear()


def test_check_train_infer_predict_export_and_report(capfd):
    command("check", "data")
    assert "24 springs are sound." in capfd.readouterr().out

    command("train", job_file("data", n_epochs=40, batch_size=2))
    run = Path("runs/springs")
    assert status(run)["state"] == "finished"
    assert registry.problem_of_run(run).name == "springs"

    command("infer", run)
    (path,) = run.glob("inference/predictions_test_*")
    found = xr.load_dataset(path)
    np.testing.assert_allclose(found.force, 2 * STRETCHES[2::3] + 1, atol=1e-6)
    np.testing.assert_allclose(found.force_hat, found.force, atol=0.05)

    Path("new.csv").write_text("stretch\n0.25\n-0.5\n")
    command("predict", run, "new.csv", "--out", "forces.csv")
    forces = [float(row["force_hat"]) for row in table("forces.csv")]
    assert forces == pytest.approx([1.5, 0], abs=0.05)

    command("export", run, "--out", "springs.onnx")
    session = onnxruntime.InferenceSession("springs.onnx")
    (exported,) = session.run(None, {"stretch": np.float32([0.25, -0.5])})
    assert exported == pytest.approx(forces, abs=1e-5)

    command("report", run)
    (page,) = run.rglob("*.html")
    assert "The force grows with the stretch." in page.read_text()
    assert "springs · 2 parameters" in page.read_text()


def test_a_cross_validation_holds_each_sample_out_once():
    cli("study", "cv", job_file("data", n_epochs=1), "--folds", 2, "--study_dir", "cv")
    assert [row["state"] for row in table("cv/summary.csv")] == ["finished"] * 2
    held_out = [row["shot"] for row in table("cv/out_of_fold.csv")]
    assert held_out == [f"{split}_{n:06}" for split in ("train", "validation") for n in range(8)]


def test_it_takes_task_args_and_no_option_of_another_kind():
    with pytest.raises(InputError, match="mirror: not an option of springs"):
        command("train", job_file("data", mirror="y"))
    command("train", job_file("data", n_epochs=1, task_args={"bias": False}))
    assert "Linear, 1 parameters" in Path("runs/springs/log_rst000.txt").read_text()


def test_a_run_whose_package_is_gone_says_so(monkeypatch):
    command("train", job_file("data", n_epochs=1))
    monkeypatch.setattr(registry, "entry_points", lambda group: [])
    registry._from_other_packages.cache_clear()
    with pytest.raises(InputError, match="'springs', which no installed package provides"):
        command("infer", "runs/springs")


def test_a_kind_reads_and_writes_its_own_files_in_predict(monkeypatch):
    from spring_chains import ChainPredictor
    from springs import SpringProblem

    command("train", job_file("data", n_epochs=40, batch_size=2))
    monkeypatch.setattr(SpringProblem, "predictor", lambda _, *given: ChainPredictor(*given))
    chains = {"short.txt": [0.5, 0], "long.txt": [-1, 0.25, 1]}
    Path("chains").mkdir()
    for name, stretches in chains.items():
        np.savetxt(f"chains/{name}", stretches)
    command("predict", "runs/springs", "chains", "--out", "beside")
    for name, stretches in chains.items():
        forces = np.loadtxt(Path("chains", name).with_suffix(".force"))
        np.testing.assert_allclose(forces, 2 * np.array(stretches) + 1, atol=0.05)
    with pytest.raises(InputError, match="--angle does not apply to chains"):
        command("predict", "runs/springs", "chains", "--out", "beside", "--angle", 0)
    with pytest.raises(InputError, match="chains cannot be exported"):
        command("export", "runs/springs", "--out", "chains.pt2")
