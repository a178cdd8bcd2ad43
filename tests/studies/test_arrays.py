"""Studies on a real Slurm."""

import json
from pathlib import Path

import pytest
from support import (
    PROGRAM,
    cli,
    finish,
    job_file,
    needs_horovod,
    needs_slurm,
    queue,
    run,
    snapshot,
    start,
    status,
    table,
    wait_for,
    wait_for_training,
)

pytestmark = [needs_horovod, needs_slurm, pytest.mark.usefixtures("cluster")]
slow = pytest.mark.slow


def results(folder):
    return [row | {"seconds": ""} for row in table(Path(folder, "summary.csv"))]


@slow
@pytest.mark.parametrize(
    "words",
    [
        "repeat --trials 2 --new_splits",
        "cv --folds 3 --ranks 2",
        "ensemble --members 3",
        "search --trials 8 --parallel 1 --n_epochs 5",
    ],
)
def test_an_array_gives_what_this_machine_gives(tiny, words):
    kind, *rest = words.split()
    study = ["study", kind, job_file(tiny, n_epochs=2), *rest, "--study_dir"]
    folder = "a b'c $HOME %j"
    cli(*study, folder, "--submit")
    wait_for(lambda: not queue(), 400)  # Without --wait, only the summary job can have written it.
    cli(*study, "here", timeout=400)
    assert results(folder) == results("here")
    assert {row["state"] for row in results(folder)} - {"pruned"} == {"finished"}
    assert len({row["rel_l2_validation"] for row in results(folder)}) == len(results(folder))


@slow
@pytest.mark.parametrize("requeue", [True, False])
def test_members_requeue_and_fail_on_their_own(tiny, requeue):
    job = job_file(tiny, n_epochs=60, hooks=["toys:Faulty"], slurm={"requeue": requeue})
    study = ["study", "repeat", job, "--trials", 3, "--retries", 1, "--study_dir"]
    queued = ["--submit", "--wait", "--max_wall_time", 9]
    output = cli(*study, "s", *queued, env={"BROKEN": "trial_000"}, status=1, timeout=600)
    assert "trial_000 failed: RuntimeError" in output
    assert [(row["state"], row["failures"]) for row in results("s")] == [
        ("failed", "2"),
        *[("finished", "0")] * 2,
    ]
    for name in ("trial_001", "trial_002"):
        assert status(Path("s", name))["segment"] > 0
    summary = json.loads(Path("s/slurm/jobs.json").read_text())["jobs"]["summary"]
    assert Path(f"s/slurm/summary-{summary}.out").read_text().count(" finished ") == 2

    before = snapshot(Path("s/trial_002"))
    cli(*study, "s", "--submit", "--wait", timeout=400)
    cli(*study, "here", timeout=400)
    assert results("s") == results("here") and snapshot(Path("s/trial_002")) == before


@slow
def test_an_array_is_limited_stopped_cancelled_and_continued(tiny):
    study = ["study", "repeat", job_file(tiny, n_epochs=80), "--trials", 3, "--study_dir", "s"]
    waiting = start(*PROGRAM, *study, "--submit", "--wait", "--parallel", 1)
    wait_for_training(Path("s/trial_000"))
    assert "3 pending, 1 running" in cli("status", "s")
    assert "PENDING" in cli("status", "s/trial_002")
    assert "already queued" in cli(*study, status=2)
    assert "has stopped" in cli("stop", "s")
    finish(waiting)
    assert [row["state"] for row in results("s")] == ["stopped", "waiting", "waiting"]

    cli(*study, "--submit")
    wait_for_training(Path("s/trial_001"))
    run("scancel", json.loads(Path("s/slurm/jobs.json").read_text())["jobs"]["members"])
    wait_for(lambda: not queue())
    cli(*study, "--submit", "--wait", timeout=400)
    assert [(r["state"], r["epochs_done"], r["failures"]) for r in results("s")] == [
        ("finished", "80", "0")
    ] * 3
