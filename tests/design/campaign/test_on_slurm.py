"""Campaigns on a real Slurm."""

import json
import os
import shutil
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml
from support import (
    ENVIRONMENT,
    PROGRAM,
    ROOT,
    command,
    family,
    finish,
    needs_slurm,
    queue,
    run,
    start,
    status,
    steps_done,
    table,
    wait_for,
)

from hpc_train import InputError, RunError
from hpc_train.design.solving import Case
from hpc_train.distributed import slurm_client
from hpc_train.distributed.launch import is_alive
from hpc_train.runfiles.campaign import Campaign

pytestmark = needs_slurm
slow = pytest.mark.slow
FOLDER = Path("campaign")
ACTIVE = ["study", "active", "job.yaml", "--study_dir", FOLDER]
PATIENCE = 600


@pytest.fixture
def slurm(local_cluster, monkeypatch):
    """Starts a cluster with further settings, for the commands in this process too."""

    @contextmanager
    def started(settings=""):
        with local_cluster(LOCAL_CLUSTER_SETTINGS=settings) as variables:
            for name, value in (ENVIRONMENT | variables).items():
                monkeypatch.setitem(ENVIRONMENT, name, value)
                monkeypatch.setenv(name, value)
            monkeypatch.setattr(slurm_client, "_settings", {})
            yield

    return started


def write_job(launcher=(), **changes):
    toy = [sys.executable, "-S", str(Path(__file__).with_name("toy_solver.py"))]
    solver = {"prepare": [*toy, "prepare", os.getcwd()], "format": "points"}
    job = {
        "cases": {"radius": {"low": 0.5, "high": 1}, "speed": {"low": 1, "high": 4}},
        "solver": solver | {"run": [*launcher, *toy, "run", os.getcwd()]},
        "initial_cases": 2,
        "validation_cases": 1,
        "max_cases": 3,
        "max_steps": 2,
        "slurm": {"time": 20},
    }
    Path("job.yaml").write_text(yaml.safe_dump(job | changes))


def solver_runs():
    return Counter(Path("runs.txt").read_text().split() if Path("runs.txt").exists() else ())


def record():
    return json.loads((FOLDER / "slurm/jobs.json").read_text())


def task_of(name):
    return f"{record()['jobs']['solve']}_{record()['cases'].index(name)}"


def states():
    return {row["case"]: row["state"] for row in table(FOLDER / "cases.csv")}


def kill(job):
    """With all that it has started, and without warning, as when its node fails."""
    listing = run("scontrol", "show", "job", job)
    number = listing.partition("JobId=")[2].split()[0]
    wanted = {"SLURM_JOB_ID": number, "SLURM_CONF": ENVIRONMENT["SLURM_CONF"]}
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if wanted.items() <= process.environ().items():
                found.append(process)
    assert found
    for process in sorted(found, key=lambda own: own.create_time()):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def wait_until_begun(name, times=1):
    wait_for(lambda: solver_runs()[name] == times, PATIENCE)


@slow
def test_a_campaign_runs_in_the_queue_and_a_repeated_command_doubles_nothing(slurm, capsys):
    Path("a b'c %j").mkdir()
    os.chdir("a b'c %j")
    write_job()
    with slurm():
        command(*ACTIVE)
        assert len(queue()) == 1 and not (FOLDER / "cases").exists()
        with pytest.raises(InputError, match="already queued"):
            command(*ACTIVE, "--local")
        with pytest.raises(InputError, match="with other options"):
            command(*ACTIVE, "--max_cases", 5)
        command(*ACTIVE, "--wait")
        assert not queue()
    assert list(states().values()) == ["solved"] * 3 and list(solver_runs().values()) == [1] * 3
    capsys.readouterr()
    command("status", FOLDER)
    assert "State: finished" in capsys.readouterr().out


def test_each_kind_of_job_has_its_own_resources(capsys):
    training = {"gpus_per_node": 2, "mem": "90G", "partition": "gpu", "account": "flows", "time": 5}
    training["extra_flags"] = ["--qos=long", "--exclusive"]
    solving = {"nodes": 2, "ntasks": 8, "partition": "cpu", "time": "2:00:00"}
    write_job(slurm=training | {"solver": solving, "choose": {"mem": "8G"}})
    command(*ACTIVE, "--dry_run")
    texts = capsys.readouterr().out.split("#!/bin/bash")[1:]
    choose, solve, train = ({w for w in text.split() if w.startswith("--")} for text in texts)
    assert {"--nodes=2", "--ntasks=8", "--partition=cpu", "--time=2:00:00"} <= solve
    assert {"--nodes=1", "--ntasks=4", "--partition=cpu", "--time=5", "--mem=8G"} <= choose
    assert {"--account=flows", "--qos=long"} <= choose & solve & train
    hardware = {"--gpus-per-node=2", "--mem=90G", "--exclusive", "--ntasks=2"}
    assert hardware <= train and not hardware & (choose | solve) and not FOLDER.exists()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"solver": {"tiem": 5}}, "slurm: solver: unknown option 'tiem'.*time"),
        ({"solver": {"partition": "a\nb"}}, "newline"),
        ({"solver": {"ntasks": 2}}, "starts 4 ranks"),
        ({}, "sbatch was not found.*--local"),
    ],
)
def test_a_job_that_cannot_be_queued_solves_nothing_here(section, message, monkeypatch):
    write_job(["mpirun", "-np", "4"], slurm=section)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=message):
        command(*ACTIVE)
    assert not FOLDER.exists()


@slow
def test_status_and_stop_cover_a_local_campaign_and_the_solver_that_a_kill_leaves(capsys):
    write_job()
    Path("hold.txt").write_text("case_0000")
    for times, is_killed in enumerate((False, True), 1):
        process = start(*PROGRAM, *ACTIVE, "--local", "--parallel", 1)
        wait_until_begun("case_0000", times)
        processes = family(process)
        command("status", FOLDER)
        assert f"running, as process {process.pid}" in capsys.readouterr().out
        if is_killed:
            process.kill()
            process.wait()
        command("stop", FOLDER)
        assert "has stopped" in capsys.readouterr().out
        finish(process, -9 if is_killed else 0)
        assert not any(map(is_alive, processes))
    command("stop", FOLDER)
    assert "Nothing is running" in capsys.readouterr().out


@slow
def test_it_goes_on_by_itself_after_kills_and_pre_emption_in_small_arrays(slurm):
    counts = {"initial_cases": 3, "cases_per_round": 1, "max_cases": 5, "pool_size": 2}
    write_job(**counts, max_steps=150, slurm={"solver": {"partition": "scavenger"}})
    Path("hold.txt").write_text("case_0000 case_0001")
    with slurm("MaxArraySize=3"):
        command(*ACTIVE, "--parallel", 1)
        wait_until_begun("case_0000")
        run("sbatch", "--partition=urgent", "--ntasks=2", "--wrap=true", "--output=/dev/null")
        for times in (1, 2, 3):
            wait_until_begun("case_0001", times)
            kill(task_of("case_0001"))
            Path("hold.txt").write_text("case_0001")
        wait_for(lambda: (FOLDER / "round_000/run.lock").exists(), PATIENCE)
        kill(record()["jobs"]["train"])
        wait_for(lambda: Campaign.read(FOLDER).trained_rounds(), PATIENCE)
        wait_for(lambda: list(record()["jobs"]) == ["choose", "next"], PATIENCE)
        kill(record()["jobs"]["choose"])
        wait_for(lambda: not queue(), PATIENCE)
    assert Campaign.read(FOLDER).finished and len(states()) == 5
    assert [name for name, state in states().items() if state == "failed"] == ["case_0001"]
    assert "killed 3 times" in Case(FOLDER / "cases/case_0001").record.reason
    assert solver_runs() == dict.fromkeys(states(), 1) | {"case_0000": 2, "case_0001": 3}


@slow
def test_it_stays_ended_after_stop_or_scancel_until_the_command_is_repeated(slurm, capsys):
    write_job()
    Path("hold.txt").write_text("case_0001")
    with slurm():
        command(*ACTIVE)
        command("stop", FOLDER)  # While its first job waits or starts.
        assert not queue() and not solver_runs()

        command(*ACTIVE, "--parallel", 1)
        wait_until_begun("case_0001")
        command("status", FOLDER)
        assert "1 solved, 0 failed, 1 begun and 1 waiting" in capsys.readouterr().out
        command("stop", FOLDER)
        assert not queue() and "has stopped" in capsys.readouterr().out

        command(*ACTIVE)
        wait_until_begun("case_0001", 2)
        run("scancel", task := task_of("case_0001"))
        wait_for(lambda: not queue(), PATIENCE)
        command("status", FOLDER)
        assert f"Job {task} was cancelled" in capsys.readouterr().out

        command(*ACTIVE)
        wait_until_begun("case_0001", 3)
        run("scancel", record()["jobs"]["next"], record()["jobs"]["train"])
        command(*ACTIVE)  # It adds a successor, and leaves the running solver alone.
        Path("hold.txt").unlink()
        wait_for(lambda: not queue(), PATIENCE)
    assert Campaign.read(FOLDER).finished and list(states().values()) == ["solved"] * 3
    assert solver_runs() == dict.fromkeys(states(), 1) | {"case_0001": 3}


@slow
def test_requeueing_a_stopped_training_and_cancelling_everything_lose_no_work(slurm):
    write_job(max_steps=10**6)
    Path("hold.txt").write_text("case_0001")
    trained = FOLDER / "round_000"
    with slurm():
        command(*ACTIVE, "--parallel", 1)
        wait_until_begun("case_0001")
        run("sbatch", "--partition=urgent", "--ntasks=2", "--wrap=true", "--output=/dev/null")
        wait_until_begun("case_0001", 2)
        run("scancel", *record()["jobs"].values())
        command(*ACTIVE)  # While the cancelled task is still ending.
        Path("hold.txt").unlink()
        wait_for(lambda: steps_done(trained), PATIENCE)
        command("stop", FOLDER)
        assert not queue() and status(trained)["state"] == "stopped"
        saved = steps_done(trained)
        assert status(trained)["checkpoint"].endswith(f"{saved}.pt")

        command(*ACTIVE)
        wait_for(lambda: steps_done(trained) > saved, PATIENCE)
        run("scancel", job := record()["jobs"]["train"])
        wait_for(lambda: not queue(), PATIENCE)
    assert f"Job {job} was cancelled" in record()["note"] and status(trained)["segment"] == 1
    assert solver_runs() == dict.fromkeys(states(), 1) | {"case_0001": 3}


@slow
def test_faults_of_the_set_up_end_it_with_their_cause(slurm):
    with slurm():
        write_job(slurm={"solver": {"partition": "nowhere"}})
        with pytest.raises(InputError, match=r"(?i)invalid partition"):
            command(*ACTIVE)
        write_job(initial_cases=5, max_cases=6)
        Path("site.yaml").write_text("setup: [exit 1]")
        with pytest.raises(RunError, match="failed before they could start"):
            command(*ACTIVE, "--wait", "--site", "site.yaml")
        Path("fail_run.txt").write_text("all")
        with pytest.raises(RunError, match=r"(?s)first 4 cases all failed.*no licence"):
            command(*ACTIVE, "--wait", "--parallel", 1)
        assert len(solver_runs()) == 4 and not queue()


@slow
@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_a_solver_and_the_training_run_on_several_tasks(slurm, launcher):
    only_first = 'n=${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}; touch rank$n; [ $n = 1 ] || exec "$@"'
    Path("first.sh").write_text(only_first)
    ranks = 2 if launcher == "srun" else 1
    write_job([launcher, "sh", "first.sh"], slurm={"ntasks": ranks, "solver": {"ntasks": 2}})
    with slurm():
        command(*ACTIVE, "--wait")
    assert len(list(FOLDER.glob("cases/*/rank[01]"))) == 6
    assert json.loads((FOLDER / "round_000/status.json").read_text())["ranks"] == ranks


FAULTY_OPENFOAM = """
name=$(basename "$PWD")
echo $name >> "$1/runs.txt"
case $name in
case_0001) rm 0/U ;;
case_0002) echo "Waiting for a licence"; sleep 3000 ;;
case_0003) [ -e "$1/killed" ] || sleep 3000 ;;
esac
exec simpleFoam
"""


def run_faulty_airfoils(**sizes):
    """On the cluster that is running. One case fails, one hangs, and one's job is killed."""
    Path("solve.sh").write_text(FAULTY_OPENFOAM)
    cases = {
        "Re": {"low": 20, "high": 400, "log": True},
        "alpha": {"low": -4, "high": 12},
        "thickness": {"low": 0.08, "high": 0.2},
        "camber": {"low": 0, "high": 0.06},
    }
    solver = {
        "prepare": [sys.executable, str(ROOT / "jobs/openfoam/prepare_case.py"), "airfoil"],
        "run": ["sh", "solve.sh", os.getcwd()],
        "format": "openfoam",
    }
    job = {"cases": cases, "solver": solver, "slurm": {"time": 20, "solver": {"time": 10}}}
    Path("job.yaml").write_text(yaml.safe_dump(job | sizes))
    command(*ACTIVE)
    wait_until_begun("case_0002")
    run("scontrol", "update", f"jobid={task_of('case_0002')}", "TimeLimit=1")  # To wait less.
    wait_until_begun("case_0003")
    Path("killed").touch()
    kill(task_of("case_0003"))
    command(*ACTIVE, "--wait")

    failed = {row["case"]: row["reason"] for row in table(FOLDER / "cases.csv") if row["reason"]}
    assert Campaign.read(FOLDER).finished and len(states()) == sizes["max_cases"] and not queue()
    assert "status 1" in failed["case_0001"] and "time limit" in failed["case_0002"]
    assert "FOAM FATAL" in Case(FOLDER / "cases/case_0001").log_tail()
    assert "Waiting for a licence" in Case(FOLDER / "cases/case_0002").log_tail()
    assert states()["case_0003"] == "solved"
    assert solver_runs() == dict.fromkeys(states(), 1) | {"case_0003": 2}
    assert len(list(FOLDER.glob("data/*/shot_*"))) == len(states()) - len(failed)


@slow
@pytest.mark.skipif(not shutil.which("simpleFoam"), reason="needs OpenFOAM")
def test_the_airfoil_campaign_ends_through_a_kill_a_failed_case_and_a_hung_one(slurm):
    counts = {"initial_cases": 5, "validation_cases": 1, "cases_per_round": 2, "max_cases": 8}
    with slurm():
        run_faulty_airfoils(**counts, pool_size=4, max_steps=30)
    assert len(Campaign.read(FOLDER).trained_rounds()) == 2
    command("predict", FOLDER, FOLDER / "cases/case_0000", "--out", "predicted.csv")
    assert float(table("predicted.csv")[0]["Cd"]) > 0
