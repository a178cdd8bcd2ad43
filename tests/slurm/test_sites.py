"""Jobs on a real Slurm that is set up as some sites are, or that answers badly."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from support import (
    ENVIRONMENT,
    ROOT,
    cli,
    flags,
    job_file,
    needs_horovod,
    needs_slurm,
    queue,
    run,
    status,
    table,
    wait_for,
)

from hpc_train import load_results

pytestmark = [needs_horovod, needs_slurm, pytest.mark.usefixtures("cluster")]
slow = pytest.mark.slow

NO_EXPORT = {"SBATCH_EXPORT": "NONE"}
HELD = {"extra_flags": ["--hold"], "infer": True}


def script(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/bash\n{text}\n")
    Path(path).chmod(0o755)
    return Path(path).absolute()


def stand_in(name, text):
    """Variables under which `name` is this script. In it, `$real` is the real command."""
    folder = script(f"bin/{name}", f"real={shutil.which(name)}\n{text}").parent
    return {"PATH": f"{folder}:{ENVIRONMENT['PATH']}"}


def what_ranks_see(variable, slurm, **settings):
    """A submitted job's ranks print the variable, in place of training."""
    train = f'[[ $3 == train ]] && echo "seen ${variable}" >>seen && exit'
    python = script("python", f'{train}\nexec {shlex.quote(sys.executable)} "$@"')
    Path("site.yaml").write_text(yaml.safe_dump({"python": str(python)}))
    job = job_file(".", task="toys:Regression", slurm={"ntasks": 2} | slurm)
    cli("submit", job, "--site", "site.yaml", "--wait", status=1, **settings)
    return [line.removeprefix("seen ") for line in Path("seen").read_text().splitlines()]


@pytest.fixture
def exporting_site():
    """Its jobs find this checkout only through the site profile, which the ranks must get too."""
    names = [name for name in ENVIRONMENT if name.startswith(("PYTHONPATH", "OMPI_"))]
    Path("site.yaml").write_text(
        yaml.safe_dump({"environment": {n: ENVIRONMENT[n] for n in names}})
    )
    return ["--site", "site.yaml"]


@slow
def test_without_export_the_ranks_still_get_the_jobs_variables(tiny, exporting_site):
    slurm = {"ntasks": 2, "requeue": False, "infer": True}
    job = job_file(tiny, run_dir="run", hooks=["toys:Faulty"], max_steps=1, slurm=slurm)
    cli("submit", job, *exporting_site, "--wait", "--max_wall_time", 1, env=NO_EXPORT, timeout=400)
    assert (status(Path("run"))["state"], status(Path("run"))["segment"]) == ("finished", 1)
    assert "Horovod" in load_results("run").communicator and Path("run/inference").exists()


@slow
def test_a_study_without_export(tiny, exporting_site):
    job = job_file(tiny, n_epochs=1, hooks=["toys:Faulty"])
    study = ["study", "repeat", job, "--trials", 2, "--study_dir", "s", "--retries", 0]
    cli(*study, "--submit", "--wait", *exporting_site, env=NO_EXPORT, timeout=400)
    assert [row["state"] for row in table("s/summary.csv")] == ["finished"] * 2


@slow
def test_an_export_flag_beats_the_sites_variable():
    variables = NO_EXPORT | {"MINE": "kept"}
    assert what_ranks_see("MINE", {"extra_flags": ["--export=ALL"]}, env=variables) == ["kept"] * 2


@slow
def test_the_plain_scripts_without_export(tiny):
    def train(folder, *own, status=0):
        options = flags(data_dir=tiny, max_steps=1, max_wall_time=1)
        sbatch = ["sbatch", "--wait", "--no-requeue", "--output=log", *own]
        run(*sbatch, ROOT / "slurm/train.sbatch", folder, *options, env=NO_EXPORT, status=status)
        wait_for(lambda: not queue(), 300)

    train("lost", status=2)
    assert "use sbatch --export=ALL" in Path("log").read_text()
    train("exported", "--export=ALL")
    # As in a checkout, whose script of this name activates its .venv.
    exports = (f"export {name}={shlex.quote(ENVIRONMENT[name])}" for name in ("PATH", "PYTHONPATH"))
    script("slurm/environment.sh", "\n".join(exports))
    train("activated")
    for folder in (Path("exported"), Path("activated")):
        assert (status(folder)["state"], status(folder)["segment"]) == ("finished", 1)


@slow
@pytest.mark.parametrize(
    ("default", "library_needs", "chosen"),
    [
        ("none", "pmi2", "pmi2"),
        ("none", "cray_shasta", "cray_shasta"),
        ("pmi2", "pmi2 pmix", "pmi2"),
        ("pmi2", None, "pmix"),
        ("pmi2", "another", ""),
    ],
)
def test_the_mpi_plugin_is_one_that_the_library_starts_under(
    local_cluster, default, library_needs, chosen
):
    variables = {}
    if library_needs:  # Like MPICH, this one makes each task a world of its own otherwise.
        Path("library/mpi4py").mkdir(parents=True)
        Path("library/mpi4py/__init__.py").touch()
        Path("library/mpi4py/MPI.py").write_text(
            "import os, types\n"
            f"works = os.environ['SLURM_MPI_TYPE'] in {library_needs.split()}\n"
            "COMM_WORLD = types.SimpleNamespace(size=2 if works else 1)\n"
        )
        variables["PYTHONPATH"] = f"{Path('library').absolute()}:{ENVIRONMENT['PYTHONPATH']}"
    with local_cluster(LOCAL_CLUSTER_SETTINGS=f"MpiDefault={default}") as site:
        assert what_ranks_see("SLURM_MPI_TYPE", {}, env=site | variables) == [chosen] * 2
    log = next(Path().rglob("train-*.out")).read_text()
    assert ("starts under none of srun's plugins" in log) == (not chosen)


@slow
@pytest.mark.parametrize(
    ("extra_flags", "variables", "visible"),
    [
        (["--gpus-per-task=1"], {}, ["1,2", "1,2"]),
        (["--ntasks-per-gpu=1"], {}, ["1,2", "1,2"]),
        ([], {"SBATCH_GPUS_PER_TASK": "1"}, ["1,2", "1,2"]),
        (["--gpus-per-task=1", "--gpu-bind=per_task:1"], {}, ["1", "2"]),
    ],
)
def test_ranks_see_all_of_their_jobs_gpus_and_no_others(
    local_cluster, extra_flags, variables, visible
):
    with local_cluster(LOCAL_CLUSTER_GPUS="4", LOCAL_CLUSTER_CPUS="3") as site:
        run("sbatch", "--gpus=1", "--wrap", "sleep 600", env=site)
        wait_for(lambda: "RUNNING" in run("squeue", "-o", "%T", env=site))
        slurm = {"extra_flags": extra_flags}
        seen = what_ranks_see("CUDA_VISIBLE_DEVICES", slurm, env=site | variables)
    assert sorted(seen) == visible


def test_squeue_settings_do_not_hide_the_deadline():
    ask = "from hpc_train.distributed.slurm_client import job_seconds_left as left; print(left())"
    hiding = {"SQUEUE_STATES": "PENDING", "SQUEUE_USERS": "nobody", "SLURM_CLUSTERS": "other"}
    command = ["env", *map("=".join, hiding.items()), sys.executable, "-c", ask]
    assert 400 < float(run("srun", "--quiet", "--time=10", *command)) <= 600


@slow
def test_the_log_tells_an_unknown_deadline_from_none(tiny):
    train = ["train", *flags(data_dir=tiny, n_epochs=1), "--run_dir"]
    assert "time limit" not in cli(*train, "unlimited", under=["srun"])
    broken = stand_in("squeue", "echo 'squeue: error: it is broken' >&2; exit 1")
    cli(*train, "unknown", under=["srun", "--time=10"], env=broken)
    log = next(Path("unknown").glob("log_rst*")).read_text()
    assert "could not be found (squeue: error: it is broken)" in log


@slow
def test_a_job_whose_sbatch_timed_out_is_found(tiny):
    settings = Path(ENVIRONMENT["SLURM_CONF"]).read_text()
    Path("impatient.conf").write_text(f"{settings}MessageTimeout=1\n")
    controller = Path(ENVIRONMENT["LOCAL_CLUSTER_DIR"], "slurmctld.pid").read_text().strip()
    frozen = stand_in(
        "sbatch",
        f"kill -STOP {controller}; trap 'kill -CONT {controller}' EXIT\n"
        'SLURM_CONF=impatient.conf $real "$@" 2> >(tee -a errors >&2)',
    )
    cli("submit", job_file(tiny, run_dir="run", slurm=HELD), env=frozen)
    assert Path("errors").read_text().count("Socket timed out") == 2
    jobs = json.loads(Path("run/slurm/jobs.json").read_text())["jobs"]
    assert sorted(queue()) == sorted(jobs.values())
    assert f"afterok:{jobs['train']}" in run("squeue", "-j", jobs["infer"], "-o", "%E")


@slow
def test_a_request_that_was_lost_is_repeated_and_an_unknown_outcome_is_told(tiny):
    timeout = "echo 'Socket timed out on send/recv operation' >&2; exit 1"
    lossy = stand_in("sbatch", f'[[ -e lost ]] && exec $real "$@"; touch lost; {timeout}')
    job = job_file(tiny, slurm=HELD)
    cli("submit", job, "--run_dir", "run", env=lossy)
    assert len(queue()) == 2
    stand_in("sbatch", timeout)
    stand_in("squeue", "exit 1")
    output = cli("submit", job, "--run_dir", "unknown", env=lossy, status=1)
    assert "not known whether" in output and Path("unknown/slurm/job.yaml").exists()


@slow
def test_stop_outlasts_a_controller_that_is_away_at_first(tiny):
    cli("submit", job_file(tiny, run_dir="run", slurm=HELD))
    away = stand_in("scontrol", '[[ -e asked ]] && exec $real "$@"; touch asked; exit 1')
    cli("stop", "run", env=away)
    assert not queue()


@slow
def test_a_study_on_a_cluster_out_of_reach_is_not_said_to_have_stopped(tiny):
    job = job_file(tiny, slurm={"extra_flags": ["--begin=now+1hour"]})
    study = ["study", "repeat", job, "--trials", 2, "--study_dir", "s", "--submit"]
    cli(*study)
    ours, path = queue(), Path("s/slurm/jobs.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"cluster": "elsewhere"}))
    assert "cannot be reached" in cli("stop", "s", status=1) and queue() == ours
    assert "queue is unknown" in cli("status", "s")
    assert cli(*study).count("taken to have ended") == 1  # The folder may be from another site.


def test_a_job_of_the_same_number_on_another_cluster_is_left_alone(tiny):
    cli("submit", job_file(tiny, run_dir="run", slurm=HELD))
    ours, path = queue(), Path("run/slurm/jobs.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"cluster": "elsewhere"}))
    assert "cluster elsewhere, which cannot be reached" in cli("stop", "run", status=1)
    assert queue() == ours
    assert record.pop("cluster") == "local"
    path.write_text(json.dumps(record))  # As the first release wrote it.
    assert "earlier release" in cli("stop", "run", env={"SBATCH_CLUSTERS": "local,b"}, status=1)
    assert queue() == ours
    cli("stop", "run")
    assert not queue()


@slow
def test_jobs_are_not_taken_to_have_ended_while_the_database_is_away(tiny):
    job = job_file(tiny, run_dir="run", slurm=HELD)
    cli("submit", job)
    ours, path = queue(), Path("run/slurm/jobs.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"cluster": "elsewhere"}))
    with_database = stand_in("scontrol", '$real "$@" | sed s,storage/none,storage/slurmdbd,')
    assert "database does not answer" in cli("submit", job, env=with_database, status=1)
    assert queue() == ours


def test_a_submitted_training_ignores_state_file_dir(tiny):
    script = cli("submit", job_file(tiny, state_file_dir="other"), "--dry_run")
    assert "runs/AMR_Net" in script and "/other" not in script
