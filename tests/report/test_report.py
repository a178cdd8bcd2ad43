import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import xarray as xr
from result_files import rows_of, share, shown, write_run
from support import cli, command, infer, job_file, run, status, table, train

from hpc_train import InputError, load_predictions, load_results
from hpc_train.report.findings import findings
from hpc_train.report.page import Page
from hpc_train.report.study_page import _add_spread
from hpc_train.report.study_plots import draw_members
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.run import Run
from hpc_train.runfiles.status import amend_status
from hpc_train.studies.summary import Summary, describe

ODD = "_<b>$^$ & 流れ"


def test_a_run_s_page_has_the_files_values_and_needs_no_torch(copy, view):
    script = "import sys; sys.modules['torch'] = None; import hpc_train.plots; "
    script += "from hpc_train.cli.main import main; main()"
    run(sys.executable, "-c", script, "report", copy, "--scores", "out/scores.csv")
    tab = view(copy / "report.html")
    inferred = xr.load_dataset(next(copy.glob("inference/inference_*.h5"))).squeeze()
    error, baseline, best, _, restarts, state = tab.locator("#tiles .value").all_inner_texts()
    assert share(error) == pytest.approx(float(inferred.rel_l2_test), 5e-3)
    assert share(baseline) == pytest.approx(float(inferred.rel_l2_mean_field_test), 5e-3)
    assert (int(best), restarts, state) == (status(copy)["best_epoch"], "1", "finished")
    wall = shown(tab, "scores")["near_wall_error"]["validation"]
    assert share(wall) == pytest.approx(float(inferred.near_wall_error_validation), 5e-3)
    saving = float(load_results(copy).seconds_checkpoint.sum())
    assert shown(tab, "ranks")["0"]["checkpoint [s]"] == f"{saving:.2f}"
    assert not tab.locator("#notes").count() and tab.locator("#fields_worst, #seams").count() == 2
    rows = [row for row in table("out/scores.csv") if row["split"] == "validation"]
    expected = load_predictions(copy, "validation").rel_l2.values.tolist()
    assert [float(row["rel_l2"]) for row in rows] == expected


def test_runs_side_by_side_with_names_that_stay_text(view):
    write_run(ODD, 2, pace=10.0, lr=0.1, seed=1, data_dir="<i>flows</i>")
    write_run("wide", 8, row=lambda rank, e: {"rel_l2_validation": 0.01}, pace=30.0, lr=0.2, seed=1)
    write_run("other", 4, optimizer="lbfgs", seed=1)
    command("report", ODD, "wide", "other", "--figures", "figures")
    tab = view(Path("report.html"))
    assert tab.inner_text("#verdict").startswith("wide has the lowest validation rel_l2")
    assert not tab.locator("b, i").count()
    options = shown(tab, "differences")
    assert options["data_dir"][ODD] == "<i>flows</i>" and "seed" not in options
    scaling = shown(tab, "scaling_0")
    assert list(scaling) == [ODD, "wide"]
    assert (scaling["wide"]["speed-up"], scaling["wide"]["efficiency"]) == ("3.00", "75%")
    for name in tab.evaluate("[...document.querySelectorAll('figure')].map(f => f.id)"):
        assert Path(f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert Path(f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_faulty_rank_files_are_named_and_the_rest_is_reported(page_of):
    paths = write_run("run", 4)
    paths.result(0, 0).write_bytes(paths.result(0, 0).read_bytes()[:500])
    paths.result(2, 0).unlink()
    page = page_of("run")
    assert "rank0_rst000.h5 is damaged" in page.notes[0]
    assert "rank2_rst000.h5 is missing" in page.notes[1] and "infer` adds" in page.notes[2]
    assert list(rows_of(page, "ranks")) == ["1", "3"] and "10.0%" in page.verdict
    assert rows_of(page, "ranks")["3"]["compute [s]"] == "14.40"


def test_a_run_that_was_killed_in_its_first_epoch(page_of):
    amend_status(write_run("run", epochs=0).status, "running", None)
    page = page_of("run")
    assert page.verdict == "No weights have been scored yet."
    assert page.tiles[-1].value == "interrupted"


def test_predictions_of_other_data_or_weights_leave_the_verdict_alone(copy, data, page_of):
    own = f"{100 * status(copy)['best_values']['rel_l2_test']:#.3g}%"
    shutil.copy(next(data.glob("train/*.h5")), next(data.glob("test/*.h5")))
    infer(copy, data_dir=data)
    page = page_of(copy)
    assert len(page.notes) == 1 and "test predictions are of other data" in page.notes[0]
    other = xr.load_dataset(next(copy.glob("inference/inference_*.h5"))).rel_l2_mean_field_test
    assert own in page.verdict and Run(copy).baseline("test") != other.item()
    amend_status(copy / "status.json", "finished", "", best_epoch=9, best_step=99)
    page = page_of(copy)
    assert own in page.verdict and "not of the best weights" in page.notes[0]


def test_a_task_of_the_user_s_own(page_of):
    train(task="toys:Regression", run_dir="run", n_epochs=2)
    page = page_of("run")
    assert page.verdict == f"Test loss: {status(Path('run'))['best_values']['loss_test']:#.3g}."
    assert "signed" in rows_of(page, "scores") and "no predictions yet" in page.notes[0]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (lambda rank, e: {}, None),
        (lambda rank, e: {"seconds_train_Lv2": 0.2 + (rank == 2)}, "Rank 2 on node0 is slow"),
        (lambda rank, e: {"seconds_data_wait_train": 1.0}, "The loader starves the model"),
        (lambda rank, e: {"seconds_allreduce": 2.0}, "Allreduce"),
        (
            lambda rank, e: {"rel_l2_validation": 0.2 + abs(e - 2) / 50},
            "Overfitting: since epoch 2",
        ),
    ],
)
def test_findings(row, expected):
    found = findings(Run(write_run("run", 3, row=row).root))
    assert [text[: len(expected or "")] for text in found] == [expected] * bool(expected)


def test_hooks_and_other_time_are_shares_of_the_wall_time(page_of):
    idle = {f"seconds_train_Lv{level}": 0.0 for level in range(3)}
    paths = write_run("run", row=lambda rank, e: idle)  # Of 16 s, the phases take 11.28.
    paths.events.write_text('{"event": "end", "step": 8, "seconds_hooks": 4.0}\n')
    amend_status(paths.status, "finished", "", seconds=14.0)
    page = page_of("run")
    own = rows_of(page, "ranks")["0"]
    assert (own["monitoring [s]"], own["other [s]"]) == ("4.00", "0.72")
    assert "with its hooks, takes 25% of the time" in page.findings[0]
    tile = next(tile for tile in page.tiles if tile.label == "Time")
    assert tile.value == rows_of(page, "segments")["0"]["time"] == "16.0 s"


def test_repeats_show_their_spread_and_a_loss_to_the_baseline():
    errors, names = [0.500, 0.501, 0.503], [f"rel_l2_{split}" for split in SPLITS]
    rows = [{"member": "run", "state": "finished"} | dict.fromkeys(names, e) for e in errors]
    study, own = SimpleNamespace(kind="repeat", prefix="trial", size=3), describe(errors)
    summary = Summary(study, rows, names, dict.fromkeys(names, own), None, None)
    for baseline, count in ((0.6, 0), (0.4, 1)):
        page, member = Page("", "", "", [], []), SimpleNamespace(name="run", quantities=[])
        member.metric, member.has_rollouts = "rel_l2", False
        member.baseline = dict.fromkeys(SPLITS, baseline).get
        _add_spread(page, summary, "rel_l2", [member])
        assert sum("no better than the mean" in text for text in page.findings) == count
    axes = draw_members(summary, "rel_l2").axes[2]
    low, high = axes.get_ylim()
    assert 0.49 < low < own["ci95_low"] < own["ci95_high"] < high < 0.51 and axes.patches


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "is not a folder"),
        (["."], "Did you mean run"),
        (["run", "--out", "run/status.json"], "ends in .html"),
        (["run", "--scores", "scores.csv"], "needs prediction files"),
    ],
)
def test_refusals(arguments, message):
    write_run("run", epochs=1)
    with pytest.raises(InputError, match=message):
        command("report", *arguments)
    assert not list(Path().rglob("*.html"))


@pytest.mark.slow
def test_64_ranks_and_1000_epochs(view):
    write_run("run", 64, 1000, lambda rank, e: {"seconds_train_Lv2": 0.2 + (rank == 41)})
    command("report", "run")
    tab = view(Path("run/report.html"))
    assert "Rank 41 on node10 is slow" in tab.inner_text("#findings")
    assert tab.locator("#ranks tbody tr").count() == 64
    assert Path("run/report.html").stat().st_size < 5e6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "size", "plots"),
    [
        ("cv", "--folds=2", "#spread, #out_of_fold"),
        ("ensemble", "--members=2", "#calibration, #fields_worst"),
        ("search", "--trials=6", "#search, #importance"),
    ],
)
def test_a_study_s_page(tiny, view, kind, size, plots):
    if kind == "search":
        pytest.importorskip("optuna", reason="needs the extra `search`")
    cli("study", kind, job_file(tiny, n_epochs=1), size, "--study_dir", "study", timeout=280)
    command("report", "study")
    tab = view(Path("study/report.html"))
    assert tab.locator(plots).count() == 2 and not tab.locator("#notes").count()
    for row in table("study/summary.csv"):
        error = shown(tab, "members")[row["member"]]["rel_l2_validation"]
        assert share(error) == pytest.approx(float(row["rel_l2_validation"]), 5e-3)
