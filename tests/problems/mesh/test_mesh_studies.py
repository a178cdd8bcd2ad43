"""Cross-validation, ensembles and searches on meshes."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
from support import cli, command, job_file, status, table

from hpc_train import load_predictions, load_results, load_surrogate
from hpc_train.report.study_page import study_page, study_runs
from hpc_train.studies.study import Study

QUICK = {"max_steps": 30, "sample_points": 32, "model_args": "width=16,depth=1"}


def studied(data, *arguments, **options):
    cli("study", *arguments, job_file(data, **QUICK, **options), "--study_dir", "study")
    study = Study.read(Path("study"))
    return table("study/summary.csv"), study_page(study, study_runs(study))


@pytest.mark.slow
def test_an_ensemble_has_ragged_spreads_and_calibrated_forces(balls):
    rows, page = studied(balls, "ensemble", "--members", 2, early_stop_metric="Cd_error")
    joint = load_predictions("study", "validation")
    one, other = (load_predictions(f"study/member_00{n}", "validation") for n in (0, 1))
    for name in ("u", "p_wall", "Cp", "force_x", "Cd"):
        pair = one[f"{name}_hat"].values, other[f"{name}_hat"].values
        np.testing.assert_allclose(joint[f"{name}_hat"], np.mean(pair, 0), atol=1e-6)
        assert np.corrcoef(joint[f"{name}_std"], abs(pair[0] - pair[1]))[0, 1] > 0.9999
        inside = abs(joint[f"{name}_hat"] - joint[name]) <= 1.645 * joint[f"{name}_std"]
        assert inside.mean() == pytest.approx(1 if inside.size == 5 else 0.9, abs=0.02)
    for name in ("x", "area", "speed", "point_count", "Cd_regression"):
        np.testing.assert_array_equal(joint[name], one[name])
    first = joint.isel(sample=0, face=slice(joint.face_count.item(0)))
    pressure = np.sqrt(((first.p_wall_hat - first.p_wall) ** 2).mean()) / first.p_wall.std()
    assert first.rel_error_p_wall.item() == pytest.approx(pressure.item(), 1e-4)
    drag = abs(joint.Cd_hat / joint.Cd - 1).mean().item()
    assert float(rows[-1]["Cd_error_validation"]) == pytest.approx(drag)
    assert {"calibration", "forces", "wall", "fields_worst"} <= {p.name for p in page.plots()}
    assert "times better than the mean field" in page.verdict and not page.notes
    called = load_surrogate("study")(min((balls / "val").iterdir()))
    assert joint.estimated_error.item(0) == pytest.approx(called["estimated_error"], 1e-3)
    width = called["Cd_high"] - called["Cd_low"]
    assert (joint.Cd_high - joint.Cd_low).item(0) == pytest.approx(width, 0.1)
    command("infer", "study", "--out_dir", "again", "--device", "cpu")
    np.testing.assert_allclose(load_predictions("again", "validation").Cd_std, joint.Cd_std, 1e-3)


@pytest.mark.slow
def test_folds_score_each_shots_forces_once(balls):
    _, page = studied(balls, "cv", "--folds", 2, early_stop_metric="force_error")
    rows = table("study/out_of_fold.csv")
    assert len(rows) == len({row["shot"] for row in rows}) == 18
    summary = xr.load_dataset("study/summary.nc")
    assert summary.out_of_fold_Cd_error.long_name == "relative error of the drag coefficient"
    means = summary.out_of_fold_force_error.groupby(summary.out_of_fold_fold).mean()
    np.testing.assert_allclose(means, summary.force_error_test, 1e-3)
    assert page.verdict.startswith("The held-out force_error") and "Their rel_error" in page.verdict


@pytest.mark.slow
def test_a_search_minimises_the_error_that_picks_the_best_weights(balls):
    space = {"lr": [1e-5, 1e-2]}
    rows, page = studied(balls, "search", "--trials", 2, early_stop_metric="Cl_error", search=space)
    best = min(rows, key=lambda row: float(row["Cl_error_validation"]))
    errors = load_results(f"study/{best['member']}").Cl_error_validation
    assert status(Path("study", best["member"]))["best_score"] == pytest.approx(errors.min().item())
    assert errors.units == "1" and errors.long_name.startswith("absolute error of the lift")
    assert yaml.safe_load(Path("study/best.yaml").read_text())["lr"] == float(best["lr"])
    notes = yaml.safe_load(Path("study", best["member"], "member.json").read_text())
    assert notes["costs"]["10"] == pytest.approx(errors.dropna("epochs").values[0, -1])
    assert page.verdict.startswith(f"{best['member']} is the best trial, with a validation Cl_e")
