"""Copied run folders, and the paths in job files."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import STARTED, command, job_file, plain_set, snapshot, status, train

from hpc_train import InputError
from hpc_train.cli import training
from hpc_train.cli.job_files import read_job
from hpc_train.runfiles.paths import RunPaths
from hpc_train.slurm.record import Record
from hpc_train.util import lock

SMALL = {"model_name": "toys:Normalised", "max_steps": 1}
HOLDER = """
import sys, pathlib
from hpc_train.util import lock
lock.BEAT_SECONDS = 0.02
lock.RunLock(pathlib.Path("a/run.lock")).acquire()
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def _signals_stay_pytests(monkeypatch):
    monkeypatch.setattr(training, "catch_signals", lambda for_good: None)


def test_the_config_of_a_copy_does_not_train_the_original(tmp_path):
    train(data_dir=plain_set(tmp_path / "data"), run_dir="a", **SMALL)
    shutil.copytree("a", "b")
    before = snapshot(tmp_path / "a")
    for words in (["train"], ["submit", "--dry_run"]):
        with pytest.raises(InputError, match=rf"run_dir is {tmp_path}/a.*--run_dir {tmp_path}/b"):
            command(*words, "b/config.yaml", "--max_steps", 2)
    command("train", "b/config.yaml", "--max_steps", 2, "--run_dir", "b")
    command("train", "b/config.yaml", "--max_steps", 3)
    assert status(tmp_path / "b")["step"] == 3 and snapshot(tmp_path / "a") == before
    Path("link").symlink_to("a")
    command("train", "link/config.yaml", "--max_steps", 2)
    assert status(tmp_path / "a")["step"] == 2


@pytest.fixture
def live(monkeypatch):
    """The folder `a`, whose lock another process holds."""
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.3)
    Path("a").mkdir()
    root = Path(lock.__file__).parents[2]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"PYTHONPATH": str(root)}
    with subprocess.Popen([sys.executable, "-c", HOLDER], env=environment, **pipes) as holder:
        STARTED.append(holder)
        holder.stdout.readline()
        yield Path("a").absolute()


def test_a_copy_of_a_live_run_is_free(live):
    copy = shutil.copytree(live, live.with_name("b")) / "run.lock"
    assert not lock.is_held(copy)
    (mine := lock.RunLock(copy)).acquire(patience=0)
    mine.release()
    assert lock.is_held(live / "run.lock")


@pytest.mark.parametrize("way", ["link", "renumbered"])
def test_a_live_run_is_in_use_by_any_path(live, way):
    path = live.with_name("other") / "run.lock"
    if way == "link":
        path.parent.symlink_to(live)
    else:  # As under a second mount that gives the same folder another inode.
        path.parent.mkdir()
        path.hardlink_to(live / "run.lock")
    assert lock.is_held(path)
    with pytest.raises(InputError, match="is in use"):
        lock.RunLock(path).acquire(patience=0)


def test_another_hosts_run_is_in_use_and_its_copy_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.01)
    Path("a").mkdir()
    holder = {"token": "t", "host": "far", "pid": 7, "folder": Path("a").stat().st_ino}
    Path("a/run.lock").write_text(json.dumps(holder))
    shutil.copytree("a", "b")
    assert lock.is_held(tmp_path / "a/run.lock") and not lock.is_held(tmp_path / "b/run.lock")


def test_a_copy_has_none_of_the_originals_slurm_jobs(tmp_path):
    Record(jobs={"train": "7"}).write(RunPaths(tmp_path / "a"))
    shutil.copytree("a", "b")
    Path("link").symlink_to("a")
    jobs = [Record.read(RunPaths(tmp_path / name)).jobs for name in ("a", "link", "b")]
    assert jobs == [{"train": "7"}, {"train": "7"}, {}]


def read(flags=None, **values):
    Path("job.yaml").write_text(yaml.safe_dump(values))
    return read_job(Path("job.yaml"), flags or {}, ignore_ranks=False)


def test_paths_expand_and_stage_to_waits_for_the_node(monkeypatch):
    monkeypatch.setenv("SCRATCH", "/s,1")
    monkeypatch.setenv("HOME", "/h")
    options, sections = read(
        data_dir="$SCRATCH/data",
        run_dir="~/a$$b",
        inferencer="${SCRATCH}_new",
        state_file_dir="/x$SCRATCH",
        init_from="$SCRATCH/a:head,~/b",
        stage_to="$ON_THE_NODE",
        search={"init_from": ["$SCRATCH/c"]},
    )
    assert options.given() == {
        "data_dir": "/s,1/data",
        "run_dir": "/h/a$b",
        "inferencer": "/s,1_new",
        "state_file_dir": "/x/s,1",
        "init_from": ["/s,1/a:head", "/h/b"],
        "stage_to": "$ON_THE_NODE",
    }
    assert sections["search"] == {"init_from": ["/s,1/c"]}


def test_paths_in_the_slurm_section_expand(monkeypatch, capsys):
    monkeypatch.setenv("SCRATCH", "/s")
    Path("site.yaml").write_text("python: $SCRATCH/bin/python")
    flags = ["--error=$SCRATCH/%j.err", "--comment=costs $SCRATCH"]
    command(
        "submit", job_file("data", slurm={"extra_flags": flags}), "--site=site.yaml", "--dry_run"
    )
    script = capsys.readouterr().out
    for text in ("--error=/s/%j.err\n", '--comment="costs $SCRATCH"', "(/s/bin/python -m"):
        assert text in script


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("$NOT_SET/run", r"job.yaml: run_dir: the variable \$NOT_SET .* is not set"),
        ("${EMPTY}/run", r"\$EMPTY .* is not set"),
        ("${NOT_SET:-/tmp}/run", r"only \$NAME or"),
        ("~no_such_user/run", "no home folder is known for ~no_such_user"),
    ],
)
def test_a_path_that_cannot_be_expanded_is_refused(monkeypatch, path, message):
    monkeypatch.setenv("EMPTY", "")
    with pytest.raises(InputError, match=message):
        read(run_dir=path)
    assert read({"run_dir": "/given"}, run_dir=path)[0].run_dir == Path("/given")


def test_a_stored_run_keeps_the_dollars_in_its_paths(tmp_path):
    train(data_dir=plain_set(tmp_path / "$HOME data"), run_dir="a$NOT_SET", **SMALL)
    command("train", "a$NOT_SET/config.yaml", "--max_steps", 2)
    shutil.copy("a$NOT_SET/config.yaml", "job.yaml")
    command("train", "job.yaml", "--max_steps", 3)
    assert status(tmp_path / "a$NOT_SET")["step"] == 3
