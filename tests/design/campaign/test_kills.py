"""Campaigns as real processes: killed, stopped, started twice, and on two ranks."""

import signal
from pathlib import Path

import pytest
from support import PROGRAM, cli, family, finish, kill_all, start, status, table, wait_for
from toy_campaigns import solver_runs, toy_job, toy_solver

from hpc_train import load_results, load_surrogate
from hpc_train.runfiles.campaign import Campaign

pytestmark = pytest.mark.slow
COMMAND = ("study", "active", "job.yaml", "--parallel", 1, "--study_dir")


def outcome(folder):
    rows = [{**row, "seconds": None} for row in table(f"{folder}/cases.csv")]
    return rows, [own.errors for own in Campaign.read(Path(folder)).rounds]


def test_after_kills_at_every_stage_it_makes_the_same_choices_and_solves_nothing_twice():
    toy_job(max_cases=7, pool_size=8, max_steps=60, checkpoint_every_steps=10)
    cli(*COMMAND, "calm")
    wanted = solver_runs()
    Path("runs.txt").unlink()
    Path("hold.txt").write_text("case_0001")
    moments = [
        "cases/.probes/0",
        None,  # While the solver works on the second case.
        "round_000/output.txt",
        "round_000/checkpoints/*.pt",
        "cases/case_0007",  # While the pool is prepared.
        "round_001/inference/predictions*",
    ]
    for pattern in moments:
        process = start(*PROGRAM, *COMMAND, "study")
        if pattern:
            wait_for(lambda: any(Path("study").glob(pattern)), 240)  # noqa: B023
        else:
            wait_for(lambda: "case_0001" in solver_runs())
        kill_all(family(process))
        process.communicate()
        if not pattern:
            Path("hold.txt").unlink()
    assert load_surrogate("study").inputs
    cli(*COMMAND, "study")
    assert outcome("study") == outcome("calm")
    assert sorted(solver_runs()) == sorted([*wanted, "case_0001"])


def test_a_solver_outlives_a_killed_command_and_a_second_command_is_refused():
    toy_job(max_cases=3)
    Path("hold.txt").write_text("case_0001")
    process = start(*PROGRAM, *COMMAND, "study")
    wait_for(lambda: "case_0001" in solver_runs())
    assert "is in use by process" in cli(*COMMAND, "study", status=2)
    process.kill()
    Path("hold.txt").unlink()
    cli(*COMMAND, "study")
    assert solver_runs() == ["case_0000", "case_0001", "val_000"]


def test_a_hung_case_fails_and_a_signal_stops_the_training_of_two_ranks():
    toy_job(max_cases=4, initial_cases=3, solver=toy_solver(timeout=3), ranks=2, max_steps=10**6)
    Path("hold.txt").write_text("case_0001")
    process = start(*PROGRAM, *COMMAND, "study")
    wait_for(lambda: any(Path("study").glob("round_000/log_rst*")))
    process.send_signal(signal.SIGTERM)
    assert "Stopped (SIGTERM)" in finish(process)
    assert status(Path("study/round_000"))["state"] == "stopped"
    assert "reached max_cases" in cli(*COMMAND, "study", "--time_budget", 1)
    assert load_results("study/round_000").sizes["rank"] == 2
    assert "time limit" in table("study/cases.csv")[1]["reason"] and len(solver_runs()) == 4
