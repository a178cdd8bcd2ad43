"""`--clusters`, on two real clusters that share an accounting database and their job numbers."""

import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import (
    ENVIRONMENT,
    PROGRAM,
    cli,
    finish,
    job_file,
    needs_horovod,
    needs_slurm,
    queue,
    run,
    start,
    status,
    table,
    wait_for,
    wait_for_training,
)

PATH = f"{os.environ['PATH']}:/usr/sbin"
pytestmark = [
    pytest.mark.slow,
    needs_horovod,
    needs_slurm,
    pytest.mark.skipif(
        not all(shutil.which(name, path=PATH) for name in ("slurmdbd", "mariadbd")),
        reason="needs Debian's slurmdbd and mariadb-server",
    ),
]
ENDLESS = {"n_epochs": 10**6, "scheduler": "constant", "warmup": 0}


@pytest.fixture(scope="module")
def database():
    """The lines of slurm.conf that join a cluster to it."""
    user = getpass.getuser()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        variables = {"SLURM_CONF": f"{folder}/slurm.conf", "MYSQL_UNIX_PORT": f"{folder}/sql"}
        log = stack.enter_context((folder / "log").open("w"))

        def serve(*command):
            environment = os.environ | variables | {"PATH": PATH}
            daemon = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            stack.enter_context(daemon)
            stack.callback(daemon.terminate)

        (folder / "key").write_bytes(os.urandom(1024))
        (folder / "slurmdbd.conf").write_text(
            f"AuthInfo=socket={folder}/munge\nDbdHost=localhost\nDbdPort={port}\n"
            f"CommunicationParameters=NoInAddrAny\nPidFile={folder}/slurmdbd.pid\n"
            f"SlurmUser={user}\nStorageType=accounting_storage/mysql\nStorageUser={user}\n"
        )
        for name in ("key", "slurmdbd.conf"):
            (folder / name).chmod(0o600)
        files = (f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed"))
        serve("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        storage = ["--no-defaults", f"--datadir={folder}/data", f"--user={user}"]
        run("mariadb-install-db", *storage)
        serve("mariadbd", *storage, "--skip-networking", f"--socket={folder}/sql")
        wait_for((folder / "sql").exists)
        serve("slurmdbd", "-D")
        wait_for(lambda: re.search(r"slurmdbd version \S+ started", (folder / "log").read_text()))
        yield (
            "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=127.0.0.1\n"
            f"AccountingStoragePort={port}\nAccountingStoragePass={folder}/munge"
        )


@pytest.fixture(scope="module")
def clusters(database, local_cluster):
    """Commands go to `near` by default. Its held jobs have the numbers that `far` will give out."""
    with (
        local_cluster(LOCAL_CLUSTER_NAME="near", LOCAL_CLUSTER_SETTINGS=database) as near,
        local_cluster(LOCAL_CLUSTER_NAME="far", LOCAL_CLUSTER_SETTINGS=database) as far,
    ):
        for _ in range(40):
            run("sbatch", "--hold", "--wrap", "true", env=near)
        yield near, far


@pytest.fixture(autouse=True)
def far(clusters, monkeypatch):
    near, far = clusters
    for name, value in near.items():
        monkeypatch.setitem(ENVIRONMENT, name, value)
    before = run("squeue", "-o", "%i %T %r %E")
    yield far
    run("scancel", f"--user={getpass.getuser()}", env=far)
    wait_for(lambda: not far_queue())
    assert run("squeue", "-o", "%i %T %r %E") == before


def far_queue():
    return re.findall(r"^\d\S*", run("squeue", "-M", "far", "-h", "-o", "%i"), re.MULTILINE)


@pytest.mark.parametrize(
    ("extra_flags", "variables"),
    [
        (["--clusters=far"], {"SBATCH_CLUSTERS": "near"}),
        (["-M far"], {}),
        ([], {"SBATCH_CLUSTERS": "far"}),
        ([], {"SLURM_CLUSTERS": "far"}),
    ],
)
def test_status_and_stop_find_the_jobs(tiny, extra_flags, variables):
    job = job_file(tiny, run_dir="run", slurm={"extra_flags": ["--hold", *extra_flags], "infer": 1})
    assert "on cluster far" in cli("submit", job, env=variables)
    assert len(far_queue()) == 2 and set(far_queue()) < set(queue())
    assert re.search("cluster: +far.*PENDING", cli("status", "run"), re.DOTALL)
    assert "already queued" in cli("submit", job, status=2)
    cli("stop", "run")
    assert not far_queue()


def test_a_record_of_the_first_release_gets_its_cluster_from_the_script(tiny):
    cli("submit", job_file(tiny, run_dir="run", slurm={"extra_flags": ["--hold", "-M far"]}))
    path = Path("run/slurm/jobs.json")
    path.write_text(
        json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "cluster"})
    )
    cli("stop", "run")
    assert not far_queue()


def test_a_run_is_stopped_from_another_clusters_login_node(tiny, far):
    job = job_file(tiny, run_dir="run", slurm={"infer": True}, **ENDLESS)
    waiting = start(*PROGRAM, "submit", job, "--wait", env=far)
    wait_for_training(Path("run"))
    assert "RUNNING" in cli("status", "run")
    assert "has stopped" in cli("stop", "run")
    finish(waiting)
    assert not far_queue()


@pytest.mark.parametrize("requeue", [True, False])
def test_all_jobs_of_a_run_stay_on_the_cluster_that_slurm_chose(tiny, requeue):
    # Only `far` can start the first job. Once it runs, `near` would start the next ones sooner.
    run("scontrol", "update", "partition=main", "state=inactive")
    slurm = {"extra_flags": ["--clusters=near,far"], "requeue": requeue, "infer": True, "time": 9}
    job = job_file(tiny, run_dir="run", max_steps=1, max_wall_time=1, slurm=slurm)
    waiting = start(*PROGRAM, "submit", job, "--wait")
    try:
        wait_for(Path("run/slurm/jobs.json").exists)
    finally:
        run("scontrol", "update", "partition=main", "state=up")
    assert "could not be found" not in finish(waiting, timeout=400)
    assert (status(Path("run"))["state"], status(Path("run"))["segment"]) == ("finished", 1)
    assert Path("run/inference").exists()


def test_a_study_is_stopped_and_continued(tiny):
    study = ["study", "repeat", job_file(tiny, n_epochs=1), "--trials", 2, "--study_dir", "s"]
    run("scontrol", "-M", "far", "update", "partition=main", "state=down")
    try:
        cli(*study, "--submit", env={"SBATCH_CLUSTERS": "far"})
        assert "3 pending" in cli("status", "s")
        assert "PENDING" in cli("status", "s/trial_001")
        assert "has stopped" in cli("stop", "s")
        assert not far_queue()
    finally:
        run("scontrol", "-M", "far", "update", "partition=main", "state=up")
    cli(*study, "--submit", "--wait", env={"SBATCH_CLUSTERS": "far"}, timeout=400)
    assert [row["state"] for row in table("s/summary.csv")] == ["finished"] * 2


def test_an_sbatch_that_timed_out_is_looked_for_on_its_cluster(tiny):
    timeout = "echo 'Socket timed out on send/recv operation' >&2; exit 1"
    Path("sbatch").write_text(f'#!/bin/sh\n{shutil.which("sbatch")} "$@" >/dev/null; {timeout}\n')
    Path("sbatch").chmod(0o755)
    variables = {"PATH": f"{Path.cwd()}:{ENVIRONMENT['PATH']}", "SBATCH_CLUSTERS": "far"}
    cli("submit", job_file(tiny, run_dir="run", slurm={"extra_flags": "--hold"}), env=variables)
    record = json.loads(Path("run/slurm/jobs.json").read_text())
    assert (record["cluster"], [record["jobs"]["train"]]) == ("far", far_queue())
