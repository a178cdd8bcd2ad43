"""Reports on runs that are not of flows."""

from pathlib import Path

import pytest
from result_files import rows_of, share, shown, study_of
from support import command, infer, table, train

from hpc_train import InputError, load_predictions, plots
from hpc_train.problems.custom.problem import CustomProblem
from hpc_train.runfiles.headline import REL_L2_CAVEAT
from hpc_train.runfiles.history import read_rows, write_rows
from hpc_train.studies.conclusion import conclude
from hpc_train.util.plotting.sections import Section

TASK = {"task": "toys:Regression", "n_epochs": 2, "device": "cpu"}


@pytest.fixture
def run():
    train(run_dir="run", **TASK)
    infer("run")
    return Path("run")


def test_a_task_s_samples_are_ranked_by_their_loss(run, view):
    command("report", run, "--scores", "scores.csv")
    tab, expected = view(run / "report.html"), load_predictions(run).sortby("loss")
    worst = shown(tab, "worst")
    assert list(worst) == expected.shot.values[::-1][:10].tolist()
    assert float(next(iter(worst.values()))["loss"]) == pytest.approx(
        float(expected.loss[-1]), 5e-3
    )
    assert tab.locator("#error_distribution").count() and not tab.locator("#notes").count()
    rows = [row for row in table("scores.csv") if row["split"] == "test"]
    assert {row["shot"]: float(row["signed"]) for row in rows} == dict(
        zip(expected.shot.values, expected.signed.values, strict=True)
    )
    with pytest.raises(InputError, match="no fields on a grid"):
        plots.fields(run)


def test_the_run_s_problem_adds_its_sections_and_findings(run, page_of, monkeypatch):
    assert page_of(run).sections[0].title == "Errors"
    own = Section("Residuals", "They are small.", findings=["One stands out."])
    monkeypatch.setattr(CustomProblem, "report_sections", lambda problem, run: [own])
    page = page_of(run)
    assert page.sections[0] is own and "One stands out." in page.findings


def test_a_problem_that_is_not_installed_is_named_and_the_rest_is_reported(run, page_of):
    path = next(run.glob("flow_cnn_result_*.h5"))
    rows, attributes = read_rows(path)
    write_rows(path, list(rows[0]), rows, attributes | {"problem": "plasma"})
    page = page_of(run)
    assert "'plasma', which no installed package" in page.notes[0] and rows_of(page, "worst")


@pytest.mark.parametrize(("kind", "score"), [("cv", "loss"), ("ensemble", "rel_l2")])
def test_a_study_of_a_task(kind, score, page_of):
    """An ensemble has no loss, so its mean is scored against the truth."""
    conclude(study_of("study", kind, ".", **TASK))
    page = page_of("study", "--scores", "scores.csv")
    assert score in page.verdict and "infer" not in page.verdict and not page.notes
    assert (REL_L2_CAVEAT in page.verdict) == ("%" in page.tiles[0].value) == (kind == "ensemble")
    rows = [row for row in table("scores.csv") if row["split"] == "test"]
    errors = [float(row[score]) for row in rows if kind == "cv" or row["run"] == "ensemble"]
    worst = next(iter(rows_of(page, "worst").values()))[score]
    read = float if kind == "cv" else share
    assert read(worst.replace(",", "")) == pytest.approx(max(errors), 5e-3)
