"""What the report and the plots say of rollouts on a grid."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from report.conftest import page_of  # noqa: F401
from result_files import rows_of, share, study_of
from support import command, infer, status, table, train
from waves import SMALL, wave_set, waves

from hpc_train import InputError, load_predictions, plots
from hpc_train.problems.rollouts.report import by_step, sections, set_picture
from hpc_train.problems.unsteady import report as grid_report
from hpc_train.report import run_page
from hpc_train.report.findings import findings
from hpc_train.runfiles.history import read_rows, write_rows
from hpc_train.runfiles.run import Run
from hpc_train.util.plotting.sections import Section

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

UNSTABLE = """
import torch

class Unstable(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(()))

    def forward(self, inputs):  # The last input is a parameter, which switches the growth on.
        return self.bias + 2 * inputs[:, :1] * (inputs[:, -1:] > 0)
"""


@pytest.fixture
def report(page_of, monkeypatch):  # noqa: F811
    """A page without the pictures that take the most time."""
    for name in ("draw_frames", "draw_statistic", "draw_courses"):
        monkeypatch.setattr(sections, name, lambda *_: None)
    monkeypatch.setattr(run_page, "_time", lambda run: Section("Time"))
    monkeypatch.setattr(run_page, "_MOST_CURVES", 0)
    return page_of


def tiles(page):
    return {tile.label: tile.value for tile in page.tiles}


def words(page):
    tables = [own for section in page.sections for own in section.tables]
    parts = [page.verdict, page.tiles, page.findings, page.notes, [own.header for own in tables]]
    return str([*parts, *(section.text for section in page.sections)]).lower().replace("-", " ")


def lines(axes):
    return {line.get_label(): line.get_ydata() for line in axes.lines}


def test_the_verdict_and_the_tables_have_the_files_values(wave_run, report):
    page = report(wave_run, "--out", "a.html", "--scores", "scores.csv")
    test = load_predictions(wave_run)
    for label, end in (
        ("Test rel_error", ""),
        ("Persistence", "_persistence"),
        ("Time mean", "_time_mean"),
    ):
        expected = test[f"rel_error{end}"].values.mean()
        assert share(tiles(page)[label]) == pytest.approx(expected, 5e-3)
    assert "over 2 rollouts of up to 28 steps from frame 2" in page.verdict
    assert "mean field" not in words(page) and not page.notes
    windows = rows_of(page, "vrmse_windows")
    assert list(windows) == ["1", "6 to 12", "all, up to 28"]  # No rollout has 30 steps.
    expected = test.vrmse_persistence_by_step.values[:, 5:12].mean()
    assert float(windows["6 to 12"]["persistence"]) == pytest.approx(expected, 5e-3)
    listed = rows_of(page, "frequency_table")["flow7"]
    strouhal = test.strouhal_hat.sel(shot="flow7").item()
    assert float(listed["predicted"]) == pytest.approx(strouhal, 1e-3)
    row = next(row for row in table("scores.csv") if row["shot"] == "flow7")
    assert float(row["strouhal_hat"]) == strouhal


def test_the_plots_have_the_files_values(wave_run, monkeypatch):
    test = load_predictions(wave_run)
    drawn = lines(plots.error_by_step(wave_run, "vrmse").axes[0])
    for label, end in (("model", ""), ("persistence", "_persistence"), ("time mean", "_time_mean")):
        np.testing.assert_allclose(drawn[label], test[f"vrmse{end}_by_step"].mean("sample"))
    monkeypatch.setattr(by_step, "_MOST_POINTS", 7)
    expected = test.rel_error_by_step.coarsen(time=4).mean().mean("sample")
    np.testing.assert_allclose(lines(plots.error_by_step(wave_run).axes[0])["model"], expected)
    drawn = lines(plots.spectrum(wave_run).axes[0])["velocity: prediction"]
    np.testing.assert_allclose(drawn, test.spectrum_velocity_hat.mean("sample"))

    short = test.sel(shot="flow7").isel(time=slice(24))
    axes = plots.probe(wave_run, "flow7").axes[0]
    at = dict(part.split(" = ") for part in axes.get_title("left").split(", "))
    cell = short.sel({axis: float(text) for axis, text in at.items()}, method="nearest")
    np.testing.assert_array_equal(lines(axes)["prediction"], cell.u_hat)
    np.testing.assert_array_equal(lines(axes)["truth"], cell.u)
    images = [own for axes in plots.fields(wave_run, "flow7").axes for own in axes.images]
    last = short.isel(time=-1).where(short.SDF > 0)
    for image, field in zip(images[3:6], (last.u, last.u_hat, last.u_hat - last.u), strict=True):
        np.testing.assert_allclose(image.get_array().filled(np.nan), field, atol=1e-7)
    assert plots.profiles(wave_run).axes[0].lines
    for plot in (plots.seams, plots.wall, plots.forces):
        with pytest.raises(InputError, match="rollouts"):
            plot(wave_run)


def test_a_large_grid_is_averaged_and_keeps_its_place(wave_run, monkeypatch):
    monkeypatch.setattr(grid_report, "_LONGEST_SIDE", 8)
    test = load_predictions(wave_run).sel(shot="flow6")
    with closing(Run(wave_run).predicted["test"].predictions) as files:
        (view,) = grid_report.grid_views(files, "flow6")
        image, ((x, y), course) = view.image("u", 3), view.course("u", (7, 1))
    expected = test.u[3].where(test.SDF > 0).coarsen(x=2, y=2).mean()
    np.testing.assert_allclose(image, expected.where(~view.plane.solid), 1e-6)
    np.testing.assert_allclose(view.plane.axes["x"], expected.x)
    assert (x, y) == (2 / 16, 14 / 16)
    np.testing.assert_array_equal(course, test.u.sel(x=x, y=y))


@pytest.mark.slow
def test_before_inference_and_beside_a_run_that_has_it(wave_run, report):
    shutil.copytree(wave_run, "early", ignore=shutil.ignore_patterns("inference"))
    page, recorded = report("early"), status(wave_run)["best_values"]
    assert "during training" in page.verdict and "Time mean" not in tiles(page)
    expected = recorded["rel_error_persistence_test"]
    assert share(tiles(page)["Persistence"]) == pytest.approx(expected, 5e-3)
    assert "mean field" not in words(page) and "adds the player" in page.notes[0]
    shutil.copytree("early", "late")
    infer("late", start=8, steps=1)
    assert "time mean" not in report("late").verdict  # That of one frame is the frame itself.
    both = report("early", "late")
    errors = [row["test rel_error"] for row in rows_of(both, "runs").values()]
    assert errors == [tiles(page)["Test rel_error"]] * 2
    assert "Not all runs" in both.findings[0] and "mean field" not in words(both)
    assert "differ in their start" in report(wave_run, "late").findings[0]


def test_the_gap_to_the_short_training_rollouts_is_no_overfitting(wave_run):
    path = next(Path(shutil.copytree(wave_run, "run")).glob("flow_cnn_result_*.h5"))
    rows, attributes = read_rows(path)
    errors = ({"rel_error_train": 0.01 / n, "rel_error_validation": 0.1 * n} for n in range(1, 9))
    rows = {epoch: rows[0] | own for epoch, own in enumerate(errors)}
    write_rows(path, list(rows[0]), rows, attributes)
    assert "verfit" not in str(findings(Run(Path("run"))))


@pytest.mark.slow
def test_rollouts_without_a_truth(wave_run, report):
    command("infer", wave_run, "--splits", "test", "--out_dir", "out", "--start", 26, "--steps", 30)
    assert "over 1 rollout of up to 4 steps" in report("out").verdict  # The other one has ended.
    Path("data").mkdir()
    waves(0, 3, walls=True).to_netcdf("data/new.nc")
    words = ("--data_dir", "data", "--start", 3, "--steps", 30)
    command("infer", wave_run, "--out_dir", "new", *words)
    page = report("new")
    assert page.verdict == "These rollouts have no truth."
    assert [film.frames for film in page.sections[0].player.clips[0].fields[0].films] == [0, 30, 0]
    assert float(rows_of(page, "frequency_table")["new"]["predicted"]) == pytest.approx(0.125, 0.05)
    assert len(plots.fields("new").axes) == 2 * 6
    for plot in (plots.error_by_step, plots.error_distribution, plots.profiles):
        with pytest.raises(InputError, match="truth"):
            plot("new")


@pytest.fixture
def unstable(tmp_path, monkeypatch):
    """The options of a run whose rollouts `wild` blow up."""
    Path("unstable.py").write_text(UNSTABLE)
    monkeypatch.syspath_prepend(tmp_path)
    wave_set("data", {"train": [], "val": [], "test": []})
    names = ("train/calm", "train/wild", "val/calm1", "val/wild1", "test/wild2")
    for seed, name in enumerate(names):
        waves(seed).assign(size=float("wild" in name)).to_netcdf(f"data/{name}.nc")
    return {"inputs": "size", "targets": "u", "model_name": "unstable:Unstable", "max_steps": 1}


def test_blow_ups_lead_the_page_and_one_is_played(unstable, report):
    train(data_dir="data", run_dir="run", **unstable)
    assert "100% blew up and count as 1,000%" in report("run").verdict
    infer("run", trust_code=True)
    page, step = report("run"), int(load_predictions("run").frame_count.item()) + 1
    assert page.verdict.startswith("1 of 1 test rollout blew up. No test rollout is left")
    assert f"wild2 in step {step}." in page.findings[0] and "wild1 in step" in page.findings[1]
    assert tiles(page)["Blown up"] == "1 of 1"
    (clip,) = page.sections[0].player.clips
    assert len(clip.captions) == step - 1 and "The next step blows up" in clip.captions[-1]
    assert plots.probe("run").axes

    drawn = lines(plots.error_by_step("run", split="validation").axes[0])
    calm = load_predictions("run", "validation").sel(shot="calm1")
    np.testing.assert_allclose(drawn["model"], calm.rel_error_by_step)
    train(data_dir="data", run_dir="stable", **unstable | SMALL)
    infer("stable")
    assert "the fewest blow-ups, stable has the lowest" in report("run", "stable").verdict


@pytest.mark.slow
@pytest.mark.parametrize("is_stable", [True, False])
def test_a_studys_page(unstable, report, is_stable):
    study_of("study", "repeat", Path("data").absolute(), **unstable | (SMALL if is_stable else {}))
    page = report("study")
    assert page.verdict.startswith("The test" if is_stable else "Rollouts blew up in 2 of 2")
    assert ("Persistence" in tiles(page)) == is_stable and "mean field" not in words(page)
    assert ("wild2 in step" in str(page.findings)) != is_stable


def test_check_draws_frames_even_beside_a_bad_trajectory(monkeypatch):
    wave_set("data", {"train": [6, 9]}, walls=True)
    flow = waves(5, 6, walls=True)
    flow.assign(u=flow.u.where(flow.time < 1)).to_netcdf("data/train/bad.nc")
    drawn, paint = [], set_picture.paint
    monkeypatch.setattr(set_picture, "paint", lambda rows, _: drawn.extend(rows) or paint(rows[:1]))
    with pytest.raises(InputError, match="bad trajectories"):
        command("check", "data", "--plot", "set.png")
    assert Path("set.png").is_file()
    assert [row.title for row in drawn if row.title] == [
        "train: flow0; 6 frames",
        "train: flow1; 9 frames",
    ]
    expected = waves(0, 6, walls=True).v[[0, 1, 3, 5]]
    np.testing.assert_allclose([panel.values for panel in drawn[1].panels], expected, atol=1e-6)
