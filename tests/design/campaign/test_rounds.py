"""Whole campaigns, which train in the test's own process."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from support import ROOT, command, snapshot, table
from toy_campaigns import RANGES, run_toy, solver_runs, toy_job, toy_solver

from hpc_train import InputError, load_surrogate
from hpc_train.cli.campaign import read_request
from hpc_train.design.campaign.request import resolve
from hpc_train.runfiles.campaign import Campaign
from hpc_train.util.errors import RunError

slow = pytest.mark.slow


def states(folder="study"):
    return {row["case"]: row["state"] for row in table(f"{folder}/cases.csv")}


def shots(folder):
    return sorted(path.stem.removeprefix("shot_") for path in Path(folder).glob("*.h5"))


def test_failures_count_and_a_moved_campaign_predicts_and_is_extended(capsys):
    Path("fail_run.txt").write_text("val_000")
    campaign = run_toy()
    rows = table("study/cases.csv")
    assert [(row["round"], row["split"], row["state"]) for row in rows] == [
        *[("0", "train", "solved")] * 2,
        ("0", "validation", "failed"),
        ("1", "train", "solved"),
        ("1", "validation", "solved"),
    ]
    assert (
        sorted(solver_runs())
        == sorted(states())
        == sorted(p.name for p in Path("study/cases").iterdir())
    )
    given = json.loads(Path("study/cases/case_0001/parameters.json").read_text())
    assert given == {name: float(rows[1][name]) for name in RANGES}
    assert "no licence" in Path("study/cases/val_000/log.run").read_text()
    assert campaign.inputs == ["speed"] and shots("study/data/val") == ["val_001"]
    assert campaign.rounds[1].errors["rel_error"] == pytest.approx(campaign.cases()[-1].error)
    assert "[5/5]" in capsys.readouterr().out

    moved = Path("study").rename("moved").absolute()
    command("predict", moved, moved / "data/val/shot_val_001.h5", "--out", "loads.vtu")
    assert "round_001" in capsys.readouterr().out
    run_toy("moved")
    assert len(solver_runs()) == 5
    longer = run_toy("moved", max_cases=6, strategy="sobol")
    assert len(set(solver_runs())) == len(solver_runs()) == 6
    assert shots("moved/data/val") == ["val_001"] and len(shots("moved/data/train")) == 4
    options = yaml.safe_load((longer.latest_run() / "config.yaml").read_text())
    assert options["init_from"] == [str(moved / "round_001")] and options["max_steps"] == 2
    assert options["weight_decay"] == 1

    before = snapshot(moved)
    for change, message in [
        ({"cases": RANGES | {"radius": {"low": 0.5, "high": 2}}}, "cases: radius: .* now"),
        ({"solver": toy_solver(run=["true"])}, "solver: run: .* now"),
        ({"seed": 1}, "seed: 0 in the campaign, 1 now"),
        ({"model_args": "width=9"}, "model_args"),
    ]:
        with pytest.raises(InputError, match=message):
            run_toy("moved", max_cases=8, **change)
    assert snapshot(moved) == before


@slow
def test_it_halts_with_the_log_if_the_first_cases_fail_and_goes_on_once_mended():
    Path("fail_run.txt").write_text("all")
    job = {"max_cases": 7, "initial_cases": 5, "validation_cases": 1, "target_error": 100}
    with pytest.raises(RunError, match=r"(?s)first 4 cases all failed.*no licence for case_0000"):
        run_toy(parallel=1, **job)
    assert len(solver_runs()) == 4
    with pytest.raises(InputError, match="has not finished its first round"):
        load_surrogate("study")
    Path("fail_run.txt").unlink()
    campaign = run_toy(parallel=1, **job)
    assert solver_runs()[4] == "case_0004"
    assert list(states().values()) == ["solved"] * 6
    assert campaign.finished == "reached target_error" and not campaign.halted


def test_one_failed_round_of_first_cases_halts_it():
    Path("fail_prepare.txt").write_text("all")
    with pytest.raises(RunError, match=r"(?s)first 3 cases all failed.*no licence"):
        run_toy()
    assert set(states().values()) == {"failed"} and not solver_runs()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_case": 4}, "unknown option 'max_case'.*max_cases"),
        ({"strategy": "sobel"}, "strategy is sobel"),
        ({"initial_cases": 9}, "more than max_cases"),
        ({"validation_cases": 4}, "needs 2 or more"),
        ({"validation_cases": 0, "target_error": 0.1}, "measured on validation_cases"),
        ({"cases": None}, "no `cases`"),
        ({"cases": {"Re": {"low": 20, "high": 400}}, "solver": None}, "Re is 400, but must be"),
        ({"optimizer": "lbfgs", "use_adasum": True}, "use_adasum"),
        ({"data_dir": "nowhere"}, "existing cases"),
        ({"init_from": "nowhere"}, "does not exist"),
        ({"solver": {"run": ["no-such-solver"], "format": "vtk"}}, "no-such-solver"),
    ],
)
def test_a_bad_job_is_refused_before_anything_is_written(change, message):
    with pytest.raises(InputError, match=message):
        run_toy(**change)
    assert not Path("study").exists()


@pytest.mark.parametrize("job", sorted(ROOT.glob("jobs/campaign*.yaml")), ids=lambda job: job.stem)
def test_the_shipped_jobs_are_accepted(job):
    assert "Re" in resolve(read_request(job, None, {})).ranges


def test_a_dry_run_prepares_one_case_elsewhere_and_solves_none(capsys):
    command("study", "active", toy_job(), "--study_dir", "study", "--dry_run")
    assert "has a geometry" in capsys.readouterr().out
    Path("fail_prepare.txt").write_text("all")
    with pytest.raises(InputError, match="no licence"):
        command("study", "active", "job.yaml", "--study_dir", "study", "--dry_run")
    assert not solver_runs() and not Path("study").exists()
    with pytest.raises(InputError, match="study active"):
        command("train", "job.yaml")


@slow
def test_a_wrong_output_is_mended_without_solving_again():
    with pytest.raises(RunError, match="wrote no other"):
        run_toy(solver=toy_solver(output="other.csv"))
    run_toy()
    assert len(solver_runs()) == len(states()) == 5


@slow
@pytest.mark.parametrize("source", ["first", "first/cases"])
def test_existing_cases_are_trained_on_and_not_solved_again(source):
    first = run_toy("first", strategy="sobol")
    before = snapshot(Path("first"))
    second = run_toy(data_dir=source, strategy="sobol", max_cases=3)
    assert snapshot(Path("first")) == before and len(second.existing) == 5
    assert len(set(solver_runs())) == len(solver_runs()) == 8
    assert all(case.error for case in second.solved("train"))
    assert (
        len(shots("study/data/train")) == len(second.solved("train")) > len(first.solved("train"))
    )
    shutil.rmtree("first")
    assert run_toy(data_dir=source, max_cases=4).rounds[-1].solver_runs == 4


@slow
def test_an_existing_set_must_have_the_inputs_that_the_geometry_hides():
    run_toy("first", max_cases=3, solver=toy_solver(inputs="none"))
    with pytest.raises(InputError, match="speed varies in the campaign"):
        run_toy(data_dir="first")
    assert len(solver_runs()) == 3


@slow
def test_it_ends_when_every_combination_is_tried():
    campaign = run_toy(cases={"radius": [0.5, 0.6, 0.7], "speed": [1, 2]}, max_cases=9)
    assert (
        len({tuple(case.values.values()) for case in campaign.cases()}) == len(solver_runs()) == 6
    )
    assert "every combination" in campaign.finished


@slow
def test_a_parameter_may_turn_negative_after_the_first_cases_were_positive():
    cases = RANGES | {"speed": {"low": -1, "high": 6}}
    campaign = run_toy(
        cases=cases, max_cases=10, initial_cases=2, cases_per_round=6, seed=8, strategy="sobol"
    )
    low, high = sorted(case.values["speed"] for case in campaign.solved("train", 0))
    assert 0 < 2 * low < high and min(case.values["speed"] for case in campaign.solved("train")) < 0


@slow
def test_without_prepare_every_parameter_is_an_input():
    campaign = run_toy(solver=toy_solver(prepare=[]))
    assert campaign.inputs == ["radius", "speed"] and campaign.finished


@slow
def test_a_round_that_cannot_train_keeps_its_cases_for_other_options():
    with pytest.raises(InputError, match="pressure"):
        run_toy(targets="pressure")
    assert run_toy().finished and len(solver_runs()) == 5


@slow
def test_the_built_in_solver_gives_a_model_on_a_grid():
    cases = {"Re": {"low": 5, "high": 10}, "alpha": {"low": 0, "high": 10}}
    campaign = run_toy(cases=cases, solver={"grid": "32x32"}, model_args=None)
    assert [case.state for case in campaign.cases()] == ["solved"] * 5
    assert Campaign.read(Path("study")).rounds[1].errors["rel_error"] > 0
    Path("study").rename("moved")
    assert {"SDF", "Re"} == set(load_surrogate("moved").inputs)
    command("check", "moved/data")
    command("infer", "moved")
    command("export", "moved", "--out", "model.pt2")
    command("predict", "moved", "moved/data/val", "--out", "flows.nc")
