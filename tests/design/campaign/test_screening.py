"""Results that would spoil the data set in silence. Most tests here stop before the training."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import cli, plain_fields, table, wait_for, write_h5
from toy_campaigns import RANGES, run_toy, solver_runs, toy_job, toy_solver

from hpc_train import InputError, RunError, load_surrogate
from hpc_train.cli.campaign import read_request
from hpc_train.datasets.find_files import read_manifest
from hpc_train.design.campaign import local, steps
from hpc_train.design.campaign.on_slurm import chain, review
from hpc_train.design.campaign.request import resolve, saving
from hpc_train.design.solving import Case
from hpc_train.runfiles.campaign import Campaign
from hpc_train.runfiles.paths import RunPaths

FIRST_ROUND = {"max_cases": 5, "initial_cases": 4}
GRID_SOLVER = """
import json, sys, numpy as np
radius, speed = json.load(open("parameters.json")).values()
sdf = np.hypot(*np.mgrid[-2:2:16j, -2:2:16j]) - radius
np.savez(sys.argv[1], **({"SDF": sdf} if sys.argv[1] == "prepare" else {"u": speed * sdf}))
"""


@pytest.fixture
def untrained(monkeypatch):
    """The campaign stops where its first training would start."""
    monkeypatch.setattr(local._LocalCampaign, "_train", lambda own, _: setattr(own, "_reason", "-"))


def reasons(folder="study"):
    return {row["case"]: row["reason"] for row in table(f"{folder}/cases.csv") if row["reason"]}


def shots(folder="study"):
    return {path.stem.removeprefix("shot_") for path in Path(folder).glob("data/*/*.h5")}


def test_a_case_that_diverges_or_lacks_a_target_is_left_out(untrained):
    Path("diverge.txt").write_text("case_0000")
    run = " ".join(toy_solver()["run"])
    run += """; case $PWD in *case_0002) ;; *) echo '{"Nu": 3}' > results.json ;; esac"""
    run_toy(**FIRST_ROUND, solver=toy_solver(run=run), targets="u,v,Nu")
    assert reasons().keys() == {"case_0000", "case_0002"}
    assert reasons()["case_0000"].startswith("It has diverged: its fields reach 1.6e+09")
    assert reasons()["case_0002"] == "It has no Nu, which the training needs."
    assert shots() == {"case_0001", "case_0003", "val_000"}


@pytest.mark.slow
def test_a_solver_that_ignores_its_parameters_halts_it_until_that_is_mended(untrained):
    Path("deaf.txt").write_text("all")
    job = {"max_cases": 6, "initial_cases": 5, "solver": toy_solver(inputs="speed")}
    with pytest.raises(RunError, match=r"first 4 cases all failed.*same flow.*parameters\.json"):
        run_toy(parallel=1, **job)
    assert len(solver_runs()) == 4 and not shots()
    Path("deaf.txt").unlink()
    run_toy(**job)
    assert len(shots()) == 6 and not reasons()


@pytest.mark.slow
def test_a_case_counts_while_its_file_is_in_the_data_set():
    run_toy(**FIRST_ROUND)
    shot = Path("study/data/train/shot_case_0001.h5")
    shot.rename("aside.h5")
    assert len(run_toy(max_cases=6).solved("train")) == 4
    assert reasons() == {"case_0001": "Its file was removed from the data set."}
    Path("aside.h5").rename(shot)
    assert len(run_toy(max_cases=7).solved("train")) == 6 and not reasons()
    shutil.rmtree("study/data")
    with pytest.raises(InputError, match="is gone"):
        run_toy(max_cases=8)
    assert len(solver_runs()) == 7


def test_only_the_finished_runs_of_another_campaign_are_taken_over(untrained):
    Path("crash.txt").write_text("case_0001")
    prepare = " ".join(toy_solver()["prepare"]) + " && mv flow.csv mesh.csv"
    solver = toy_solver(prepare=prepare, inputs="speed")
    run_toy("first", **FIRST_ROUND, solver=solver)
    second = run_toy(data_dir="first/cases", max_cases=1, solver=solver)
    taken = [case.name.split("_", 2)[2] for case in second.existing]
    assert taken == ["case_0000", "case_0002", "case_0003", "val_000"]


def test_an_existing_set_without_a_manifest_gets_the_parameters_as_inputs(untrained):
    for number, split in enumerate(("train", "train", "val")):
        fields = plain_fields(number) | {"speed": np.float32(number)}
        write_h5(Path("earlier", split, f"shot_{number}.h5"), fields)
    cases = RANGES | {"speed": {"low": -1, "high": 4}}
    run_toy(cases=cases, data_dir="earlier", solver=toy_solver(inputs="speed"))
    assert read_manifest(Path("study/data"))["inputs"] == ["SDF", "speed"]


@pytest.mark.slow
def test_results_without_the_geometry_make_every_parameter_an_input():
    Path("grid.py").write_text(GRID_SOLVER)
    solver = {step: [sys.executable, "grid.py", step] for step in ("prepare", "run")}
    assert run_toy(solver=solver | {"format": "npz"}, model_args=None).finished
    assert set(load_surrogate("study").inputs) == {"radius", "speed"}


@pytest.mark.slow
def test_the_trainings_warnings_are_shown_once_and_mlflow_gets_the_rounds_later():
    toy_job(mlflow=True)
    Path("mlflow.db").write_text("no database" * 100)
    output = cli("study", "active", "job.yaml", "--study_dir", "study")
    assert output.count("Warning: MLflow's record") == 1 and "reached max_cases" in output
    Path("mlflow.db").unlink()
    cli("study", "active", "job.yaml", "--study_dir", "study")
    wait_for(lambda: not any(Path("study").glob("*/.mlflow.lock")), 130)
    with closing(sqlite3.connect("mlflow.db")) as store:
        runs = store.execute("select name, status from runs order by name").fetchall()
    assert runs == [("study/round_000", "FINISHED"), ("study/round_001", "FINISHED")]


def test_a_kill_while_failed_cases_are_read_again_does_not_bring_the_wrong_option_back():
    with pytest.raises(RunError, match="wrote no other"):
        run_toy(solver=toy_solver(output="other.csv", inputs="speed"))
    request = read_request(toy_job(solver=toy_solver(inputs="speed")), Path("study"), {})
    assert steps.solver_of(resolve(request)).retry(Case(Path("study/cases/val_000"))) == "solved"
    with saving(request) as (campaign, _):
        assert "output" not in campaign.solver
    assert {Case(folder).state for folder in Path("study/cases").iterdir()} == {"solved"}


@pytest.mark.parametrize(("has_run", "state"), [(True, "solving"), (False, "failed")])
def test_a_task_that_runs_out_of_time_after_its_solver_keeps_the_case(has_run, state, monkeypatch):
    monkeypatch.setattr(chain.queue, "look_up", lambda *_, **__: {})
    campaign = Campaign(Path.cwd(), {}, {}, {}, {})
    (case := Case.create(campaign.cases_dir / "case_0", {})).update(
        state="solving", has_run=has_run
    )
    chain.note_ending(RunPaths(campaign.root), "7_0", chain.Ending("out of time"))
    review.review(campaign, chain.Chain(jobs={"solve": "7"}, cases=["case_0"]), ["7_0"])
    assert case.state == state
