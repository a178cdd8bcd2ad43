"""The report and the plots of runs on meshes."""

import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from mesh_flows import mesh_set, surface_only, without_wall
from scipy.stats import spearmanr
from support import command, infer, run, train

from hpc_train import InputError, load_predictions, load_results, plots
from hpc_train.geometry.loads import Reference
from hpc_train.problems.mesh import samples
from hpc_train.problems.mesh.report import window
from hpc_train.report.run_page import run_page
from hpc_train.runfiles.run import Run

UNTRAINED = {"run_dir": "run", "max_steps": 1, "lr": 1e-9, "model_args": "width=8,depth=1"}


@pytest.fixture(autouse=True)
def few_pixels(monkeypatch):
    monkeypatch.setattr(window, "_PIXELS", 64)


def page_of(folder):
    return run_page(Run(Path(folder)))


def rows_of(page, name):
    table = next(t for section in page.sections for t in section.tables if t.name == name)
    return {row[0]: dict(zip(table.header, row, strict=True)) for row in table.rows}


def test_the_page_has_the_fields_the_wall_and_the_forces(ball_run):
    page, found = page_of(ball_run), load_predictions(ball_run, "test")
    assert {"forces", "wall", "fields_best", "fields_worst"} <= {p.name for p in page.plots()}
    assert re.search(r"For tau: [\d.]+%, [\d.]+ times better than the mean field", page.verdict)
    assert "A regression on speed alone is off by" in page.verdict and not page.notes
    drag = rows_of(page, "loads")["Cd"]
    for column, values in (("network", found.Cd_hat), ("regression", found.Cd_regression)):
        error = float(abs(values / found.Cd - 1).mean())
        assert float(drag[column].rstrip("%")) == pytest.approx(100 * error, 5e-3)
    assert "point_count" not in next(iter(rows_of(page, "worst").values()))


@pytest.mark.slow
def test_the_report_needs_neither_torch_nor_the_data(ball_run):
    shutil.copytree(ball_run, "run")
    for path in Path("run/inference").glob("predictions_*"):
        found = xr.load_dataset(path)
        found.assign_attrs(data_dir="gone").to_netcdf(path)
    script = "import sys; from hpc_train import plots\n"
    script += "plots.fields('run'); plots.wall('run'); plots.forces('run')\n"
    run(sys.executable, "-c", script + "assert 'torch' not in sys.modules")


def test_the_plots_show_the_files_values(ball_run):
    found = load_predictions(ball_run, "validation")
    panel = plots.forces(ball_run, "validation").axes[0]
    np.testing.assert_allclose(panel.lines[0].get_xydata(), np.c_[found.Cd, found.Cd_hat])
    assert f"{spearmanr(found.Cd, found.Cd_hat).statistic:.3f}" in panel.get_title("left")
    pressure, friction = plots.wall(ball_run, found.shot.item(0), "validation").axes
    speed, radius = found.speed.item(0), np.hypot(found.face_x, found.face_y).item(0)
    x, drawn = friction.lines[0].get_xydata()[:-1].T
    assert (pressure.get_ylabel(), friction.get_ylabel()) == ("Cp", "Cf")
    sine = np.sqrt((1 - (x / radius) ** 2).clip(0))
    np.testing.assert_allclose(drawn, 0.2 / speed / radius * sine, atol=1e-6)
    for plot in (plots.profiles, plots.spectrum, plots.seams):
        with pytest.raises(InputError, match=r"For meshes, there are plots\.fields"):
            plot(ball_run)


def test_the_baselines_come_from_the_training_shots_alone(balls, ball_run):
    training = [xr.load_dataset(path) for path in sorted(balls.glob("train/*.nc"))]
    level = np.mean([shot.p.mean() for shot in training])
    tests = [xr.load_dataset(path).p for path in balls.glob("test/*.nc")]
    error = np.mean([np.sqrt(((p - level) ** 2).mean()) / p.std() for p in tests])
    assert load_results(ball_run).rel_error_mean_field_test_p == pytest.approx(error, 1e-5)

    def reversed_pressure(shot):
        return replace(shot, face_fields=shot.face_fields | {"p_wall": -shot.face_fields["p_wall"]})

    shutil.copytree(ball_run, "run")
    infer("run", data_dir=mesh_set(Path("other"), change=reversed_pressure))
    own, other = load_predictions(ball_run), load_predictions("run")
    assert (own.Cd != other.Cd).all() and (own.Cd_regression == other.Cd_regression).all()
    page = page_of("run")
    assert "of other data" in page.notes[0] and "regression" not in page.verdict


def test_an_untrained_model_is_called_no_better(balls, monkeypatch):
    monkeypatch.setattr(samples, "SCORED_ROWS", 20)  # Training then scores other rows than `infer`.
    train(data_dir=balls, **UNTRAINED)
    page = page_of("run")
    faulted = re.findall(
        r"For (.+?), the model (?:does no better|has learnt little)", str(page.findings)
    )
    assert set(", ".join(faulted).split(", ")) == {"velocity", "p", "p_wall", "tau"}
    assert "For velocity: 1" in page.verdict and "no predictions yet" in page.notes[0]
    infer("run")
    page = page_of("run")
    assert "the network does not earn its cost" in page.verdict and not page.notes
    assert any("no better than the training shots' mean" in text for text in page.findings)


def bare(shot):
    return replace(surface_only(shot), parameters={}, reference=Reference())


@pytest.mark.parametrize(
    ("dim", "change", "targets", "drawn", "said"),
    [
        (3, lambda shot: shot, "u,p_wall", {"fields_best", "wall_best", "forces"}, "Cd_pressure"),
        (2, bare, None, {"wall", "forces"}, "no parameters for a regression"),
        (2, without_wall, "p", {"fields_best"}, "mean field"),
        (2, lambda shot: shot, "u", {"fields_best"}, "mean field"),
        (2, lambda shot: shot, "Nu", {"forces"}, "for Nu the network does not earn"),
    ],
)
def test_a_page_has_what_its_run_predicts(dim, change, targets, drawn, said):
    data = mesh_set(Path("data"), (5, 0, 1), dim, change)
    train(data_dir=data, targets=targets, **UNTRAINED)
    infer("run")
    page = page_of("run")
    names = {plot.name.replace("worst", "best") for plot in page.plots()}
    assert names & {"fields_best", "wall_best", "wall", "forces"} == drawn
    assert said in page.verdict and not page.notes
    if "forces" not in drawn:
        for plot in (plots.wall, plots.forces):
            with pytest.raises(InputError, match="hold no"):
                plot("run")


def test_check_draws_a_set_and_passes_over_a_bad_shot():
    data = mesh_set(Path("data"), (2,))
    (data / "case02.nc").write_bytes(b"no shot")
    command("check", mesh_set(Path("good"), (3,), 3), "--plot", "good.png")
    with pytest.raises(InputError, match="case02"):
        command("check", data, "--plot", "set.png")
    assert all(Path(name).stat().st_size > 20_000 for name in ("good.png", "set.png"))
