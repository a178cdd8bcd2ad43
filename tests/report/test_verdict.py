"""Whatever shows a score judges each quantity, whatever its unit and its offset."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from result_files import share, shown, study_of
from support import command, infer, plain_fields, status, table, train, write_h5

from hpc_train import InputError, load_predictions, plots
from hpc_train.report.findings import findings
from hpc_train.report.run_page import notes
from hpc_train.report.verdict import verdict
from hpc_train.runfiles.history import read_rows, write_rows
from hpc_train.runfiles.run import Run
from hpc_train.studies.conclusion import conclude
from hpc_train.studies.member import members
from hpc_train.studies.space import parse_space
from hpc_train.studies.summary import summary_text

# The pressure's factor and offset.
PRESSURES = {
    "gauge": (1, 0),
    "absolute": (1, 101325),
    "faint": (1e-3, 101325),
    "huge": (1e19, 3e19),
}
SMALL = {"targets": ["u", "v", "p"], "model_name": "UNet", "mirror": "none", "device": "cpu"}
UNTRAINED = SMALL | {"max_steps": 1, "lr": 1e-12}


def write_set(folder, kind, at_rest=()):
    factor, offset = PRESSURES[kind]
    for seed, split in enumerate(["train"] * 8 + ["val"] * 3 + ["test"] * 3):
        fields = {name: field.astype(float) for name, field in plain_fields(seed).items()}
        if seed in at_rest:
            fields["u"] = fields["v"] = 0 * fields["u"]
        pressure = np.linspace(-1, 1, 16) * fields["u"] - fields["v"] ** 2
        fields["p"] = (factor * pressure + offset) * (fields["SDF"] > 0)
        write_h5(folder / split / f"shot{seed:02}.h5", fields)
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Read-only. Models that have learnt nothing."""
    folder = tmp_path_factory.mktemp("verdicts")
    for kind in PRESSURES:
        train(data_dir=write_set(folder / "sets" / kind, kind), run_dir=folder / kind, **UNTRAINED)
        infer(folder / kind)
    train(data_dir=folder / "sets/absolute", run_dir=folder / "old", score_revision=1, **UNTRAINED)
    infer(folder / "old")
    return folder


def as_released(run):
    """Take from the inference files all that the release did not write."""
    for path in Path(run).glob("inference/predictions_*.h5"):
        content = xr.load_dataset(path)
        del content.attrs["typical_sizes"]
        content.drop_vars([name for name in content if "rel_error" in name]).to_netcdf(path)
    for path in Path(run).glob("inference/inference_*.h5"):
        rows, head = read_rows(path)
        write_rows(path, [n for n in next(iter(rows.values())) if "rel_error" not in n], rows, head)
    return run


def shares(text):
    return [float(value) for value in re.findall(r"([\d.]+)%", text)]


def assert_learnt_nothing(page):
    for quantity in ("velocity", "p"):
        assert re.search(rf"For {quantity}: [\d.]+%, no better than the mean field", page.verdict)
    assert "times" not in page.verdict and any("no better" in text for text in page.findings)


def test_a_model_that_has_learnt_nothing_gets_one_verdict_for_any_unit_and_offset(runs):
    gauge, *others = every = [Run(runs / kind) for kind in PRESSURES]
    for run in every:
        assert_learnt_nothing(SimpleNamespace(verdict=verdict(run), findings=findings(run)))
    for run in others:
        assert shares(verdict(run)) == pytest.approx(shares(verdict(gauge)), 1e-2)
        assert run.scored["test"].ranked == gauge.scored["test"].ranked and not notes(run)


@pytest.mark.parametrize("plot", [plots.spectrum, plots.seams])
def test_plots_of_the_error_do_not_see_units_and_offsets(runs, plot):
    gauge, *others = ([a.get_ydata() for a in plot(runs / k).axes[0].lines] for k in PRESSURES)
    for lines in others:
        np.testing.assert_allclose(np.concatenate(lines), np.concatenate(gauge), 1e-3)


def test_colours_span_a_faint_variation_and_not_the_solids_zero(runs):
    images = [image for axes in plots.fields(runs / "faint").axes for image in axes.images]
    (low, high), (_, error) = images[6].get_clim(), images[8].get_clim()
    assert 101324.99 < low < high - 1e-3 < 101325.01 and 1e-4 < error < 1e-2


def test_a_good_velocity_does_not_hide_a_useless_pressure(runs, view):
    run = shutil.copytree(runs / "absolute", Path("run"))
    text, best = (run / "status.json").read_text(), status(run)["best_values"]
    better = {"rel_error_test_velocity": 0.001, "rel_error_test": best["rel_error_test_p"] / 2}
    for name, value in better.items():
        text = text.replace(f'"{name}": {best[name]}', f'"{name}": {value}')
    (run / "status.json").write_text(text)
    command("report", run)
    tab = view(run / "report.html")
    text = tab.inner_text("#verdict")
    assert re.search(r"velocity: 0.100%, \d+ times better.*For p: [\d.]+%, no better", text)
    assert "For p, the model does no better than the mean field" in tab.inner_text("#findings")
    pressure = shown(tab, "quantities")["p"]
    assert share(pressure["rel_error"]) == pytest.approx(best["rel_error_test_p"], 5e-3)
    assert "drag_error (error of the pressure drag, without friction)" in shown(tab, "scores")
    assert "lift_error is the error of the pressure lift, without" in tab.inner_text("main")


def test_released_files_get_the_honest_verdict_or_none(runs, page_of, capsys):
    run = shutil.copytree(runs / "old", Path("old"))
    assert status(run)["best_score"] < 1e-4
    own = Run(run)
    inferred = SimpleNamespace(verdict=verdict(own), findings=findings(own))
    assert_learnt_nothing(inferred)
    assert "chosen by rel_l2" in notes(own)[0]
    expected = load_predictions(run).rel_error.values

    page = page_of(as_released(run), "--scores", "scores.csv")
    assert_learnt_nothing(page)
    assert shares(page.verdict)[0] == shares(inferred.verdict)[0]
    rows = [row for row in table("scores.csv") if row["split"] == "test"]
    assert [float(row["rel_error"]) for row in rows] == pytest.approx(expected, 1e-4)
    assert "computed from their fields" in page.notes[1]
    assert "drag_error is the error of the pressure drag, without" in capsys.readouterr().out

    shutil.rmtree(run / "inference")
    page = page_of(run)
    assert "That is no verdict" in page.verdict and "`hpc-train infer`" in page.verdict
    assert "mean field" not in page.verdict and "baseline" not in str(page.tiles)
    command("status", run)
    assert "depends on the targets' units" in capsys.readouterr().out


def test_runs_are_ranked_on_like_figures_only(runs, trained, page_of):
    old = shutil.copytree(runs / "old", Path("old"))
    train(data_dir=runs / "sets/absolute", run_dir="new", max_steps=8, **SMALL)
    assert page_of(old, "new").verdict.startswith("new has the lowest validation rel_error")
    assert page_of(as_released(old), "new").verdict.startswith("new has the lowest")
    shutil.rmtree(old / "inference")
    assert page_of(old, "new").verdict.startswith("These runs are not ranked")
    assert "no error in common" in page_of("new", trained).verdict  # That one has no pressure.


def test_logs_status_and_tensorboard_say_what_their_scores_are(runs, capsys):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_file_loader")
    watched = {"metrics": ["drag_error"], "tensorboard": True, "early_stop_metric": "drag_error"}
    train(data_dir=runs / "sets/absolute", run_dir="run", **watched, **UNTRAINED)
    meaning, log = "error of the pressure drag, without friction", capsys.readouterr().out
    assert re.search(r"Epoch 0: rel_error train .*validation \S+ \(velocity \S+, p 1", log)
    assert f"drag_error is the {meaning}" in log and f"drag_error_validation ({meaning})" in log
    command("status", "run")
    assert f"drag_error_validation ({meaning})" in capsys.readouterr().out
    command("status", runs / "absolute")
    assert re.search(r"rel_error_validation \S+ \(velocity \S+, p 1", capsys.readouterr().out)
    events = reader.EventFileLoader(str(next(Path("run/tensorboard").iterdir()))).Load()
    values = {value.tag: value for event in events for value in event.summary.value}
    assert meaning in values["drag_error_test"].metadata.summary_description
    assert "rel_error_validation_p" in values


def test_watching_embedding_and_reporting_samples_at_rest_with_a_faint_pressure():
    pytest.importorskip("sklearn")
    data = write_set(Path("set"), "faint", at_rest=(0, 8, 11))
    watched = {"monitors": ["mass_flux", {"name": "probe", "x": 0.95}], "figures_every": 1}
    train(data_dir=data, run_dir="run", inferencer_every=1, **watched, **UNTRAINED)
    infer("run")
    assert Run(Path("run")).curve("probe_p")[1] == pytest.approx(101325, abs=1e-2)
    watched = xr.load_dataset(next(Path("run/inferencer").iterdir()))
    assert 0 < abs(watched.p_hat.where(watched.SDF > 0) - 101325).max() < 1e-3
    assert len(Run(Path("run")).scored["test"].ranked) == 3
    assert np.isfinite(plots.seams("run").axes[0].lines[0].get_ydata()).all()
    assert plots.fields("run", "shot11").axes and plots.profiles("run", "shot11").axes
    command("embed", "run", "--splits", "test", "--device", "cpu")
    assert Path("run/embedding/embedding_000_rel_error.png").exists()
    found, expected = xr.load_dataset("run/embedding/embedding_000.nc"), load_predictions("run")
    for name in ("rel_error", "rel_error_p", "rel_l2_u"):
        np.testing.assert_allclose(found[name], expected[name], 1e-4)


def test_an_ensemble_s_scores_and_calibration_survive_units_and_offsets(runs):
    found = {}
    for kind in ("gauge", "faint", "huge"):
        study = study_of(kind, "ensemble", runs / "sets" / kind, max_steps=3, **SMALL)
        summary = conclude(study)
        found[kind] = {k: v for k, v in summary.ensemble.scores.items() if "rel_l2" not in k}
        assert found[kind] == pytest.approx(found["gauge"], 1e-2)
        assert found[kind]["coverage_validation"] == pytest.approx(0.9, abs=5e-3)
    own, factor = load_predictions("faint"), PRESSURES["faint"][0]
    gauge, fluid = load_predictions("gauge"), own.SDF > 0
    np.testing.assert_allclose(own.spread, gauge.spread, 1e-2)
    np.testing.assert_allclose(own.p_std.mean() / factor, gauge.p_std.mean(), 1e-2)
    errors = np.sqrt(((own.p_hat - own.p).where(fluid) ** 2).mean(("y", "x")))
    np.testing.assert_allclose(own.rel_error_p, errors / own.p.where(fluid).std(("y", "x")), 1e-4)
    rows = table("faint/summary.csv")
    assert list(rows[0])[3:6] == ["rel_l2_train", "rel_l2_validation", "rel_l2_test"]
    assert float(rows[-1]["rel_error_test"]) == pytest.approx(own.rel_error.mean())
    assert {"statistics_rel_l2_test", "statistics_rel_error_test"} <= set(
        xr.load_dataset("faint/summary.nc")
    )
    assert "rel_error_test" in summary_text(summary) and "rel_l2" not in summary_text(summary)


@pytest.mark.parametrize(
    ("kind", "revision"),
    [("cv", 2), ("cv", 1), pytest.param("ensemble", 1, marks=pytest.mark.slow)],
)
def test_a_study_of_models_that_have_learnt_nothing(runs, page_of, kind, revision):
    study = study_of("study", kind, runs / "sets/absolute", score_revision=revision, **UNTRAINED)
    summary = conclude(study)
    assert summary.scores[1] == ("rel_error_validation" if revision == 2 else "rel_l2_validation")
    assert ("depends on the targets' units" in summary_text(summary)) == (revision == 1)
    if revision == 1:
        for folder in (study.root, *(member.paths.root for member in members(study))):
            as_released(folder)
    assert_learnt_nothing(page_of("study"))


@pytest.mark.parametrize("revision", [1, 2])
def test_a_search_ranks_by_its_own_rule_and_says_which(runs, page_of, revision):
    study_of("study", "search", runs / "sets/absolute", score_revision=revision, **UNTRAINED)
    page = page_of("study")
    if revision == 2:
        assert_learnt_nothing(page)
    else:
        assert "validation rel_l2" in page.verdict and "units and offsets" in page.verdict
        assert "baseline" not in str(page.tiles)


def test_a_variation_that_the_old_rule_loses_is_named(runs):
    train(data_dir=runs / "sets/faint", run_dir="run", score_revision=1, **UNTRAINED)
    infer("run")
    assert any("leaves out p" in text for text in findings(Run(as_released(Path("run")))))


def test_the_score_rule_cannot_be_searched():
    with pytest.raises(InputError, match="changes what the trials are compared on"):
        parse_space({"score_revision": [1, 2]}, {})
