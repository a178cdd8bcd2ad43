"""Every way of stopping, under real launchers."""

import json
import signal
import sys
import threading

import pytest
from support import (
    PROGRAM,
    assert_same_run,
    cli,
    family,
    finish,
    flags,
    last_checkpoint,
    launcher,
    needs_horovod,
    rank_process,
    run,
    snapshot,
    start,
    status,
    steps_done,
    train,
    train_on_ranks,
    wait_for,
    wait_for_training,
)

from hpc_train import InputError, RunError, get_trainer
from hpc_train.util import lock

# At a constant rate, a run can be compared with one of any other length.
ENDLESS = {
    "n_epochs": 10**6,
    "scheduler": "constant",
    "warmup": 0,
    "batch_size": 2,
    "device": "cpu",
}


def start_training(name, data, folder, **options):
    before = steps_done(folder)
    words = ["train", *flags(data_dir=data, run_dir=folder, **ENDLESS | options)]
    if name in ("one", "ranks"):
        process = start(*PROGRAM, *words, "--ranks", 1 if name == "one" else 2)
    else:
        process = start(*launcher(name, 2), *PROGRAM, *words)
    wait_for_training(folder, before)
    return process


@needs_horovod
@pytest.mark.parametrize("every", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_each_way_of_stopping_saves_and_loses_nothing(tiny, tmp_path, every):
    folder = tmp_path / "run"
    ways = [
        ("ranks", signal.SIGINT, "SIGINT", 0),
        ("ranks", signal.SIGTERM, "SIGTERM", 0),
        ("mpirun", signal.SIGUSR1, "SIGUSR1", 0),
        ("horovod-mpi", signal.SIGTERM, "the launcher has ended", None),
        ("horovod-gloo", "command", "hpc-train stop", 0),
        ("torch", "clock", "max_wall_time", 0),
    ][::every]
    for name, way, reason, exit_status in ways:
        limit = {"max_wall_time": 7} if way == "clock" else {}
        if way == "clock":
            words = flags(data_dir=tiny, run_dir=folder, **ENDLESS | limit)
            process = start(*launcher(name, 2), *PROGRAM, "train", *words)
        else:
            process = start_training(name, tiny, folder)
        if way == "command":
            assert "has stopped at step" in cli("stop", folder)
        elif way != "clock":
            process.send_signal(way)
        assert "Repeat the command to continue" in finish(process, exit_status)
        assert (status(folder)["state"], status(folder)["reason"]) == ("stopped", reason)
        assert last_checkpoint(folder)["position"]["step"] == status(folder)["step"]
        assert not (folder / "run.lock").exists() and not (folder / "stop.json").exists()
    end = ENDLESS | {"data_dir": tiny, "max_steps": steps_done(folder) + 1}
    train_on_ranks([end | {"run_dir": name} for name in ("run", "whole")], launcher("mpirun", 2))
    assert_same_run(folder, tmp_path / "whole")


@pytest.mark.slow
def test_a_signal_to_the_whole_job_spares_the_loader_workers(tiny, tmp_path):
    process = start(*PROGRAM, "train", *flags(data_dir=tiny, run_dir="run", loading="stream"))
    wait_for(lambda: len(family(process)) >= 4)  # The workers are still importing torch.
    for member in family(process):
        member.terminate()
    assert "Traceback" not in finish(process)
    assert status(tmp_path / "run")["reason"] == "SIGTERM"


@needs_horovod
@pytest.mark.slow
@pytest.mark.slow
def test_a_second_ctrl_c_exits_at_once_and_a_second_job_is_refused(tiny, tmp_path):
    process = start_training("ranks", tiny, tmp_path / "run")
    assert "is in use by process" in cli("train", "--run_dir", "run", status=2)
    assert status(tmp_path / "run")["state"] == "running"
    frozen = rank_process(process, 1)
    frozen.suspend()  # So that the orderly stop cannot finish.
    process.send_signal(signal.SIGINT)
    while "Press Ctrl-C again" not in process.stdout.readline():
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    assert "Interrupted" in finish(process, 1, timeout=30)
    wait_for(lambda: not frozen.is_running() or frozen.status() == "zombie")


@needs_horovod
def test_ranks_do_not_outlive_their_killed_parent(tiny, tmp_path):
    process = start_training("ranks", tiny, tmp_path / "run")
    process.kill()
    finish(process, None, timeout=30)  # The pipe closes when the last of them has gone.


@needs_horovod
@pytest.mark.parametrize(
    ("name", "fate", "message"),
    [
        ("ranks", signal.SIGKILL, "killed by signal 9"),
        pytest.param(
            "ranks",
            signal.SIGSTOP,
            "Another rank is dead or has stalled for 3 s",
            marks=pytest.mark.slow,
        ),
        pytest.param("horovod-gloo", signal.SIGSTOP, "has stalled", marks=pytest.mark.slow),
        pytest.param("torch", signal.SIGSTOP, "has stalled", marks=pytest.mark.slow),
    ],
)
def test_a_dead_or_frozen_rank_ends_the_job(tiny, tmp_path, name, fate, message):
    process = start_training(name, tiny, tmp_path / "run", stall_timeout=3)
    rank_process(process, 1).send_signal(fate)
    assert message in finish(process, 1 if name == "ranks" else None, timeout=60)


STALLING = """
import sys, time
from hpc_train import get_trainer
from hpc_train.problems.steady.task import FlowTask

def hanging_read(*_):
    time.sleep(999)

trainer = get_trainer("AMR_Net")(data_dir=sys.argv[1], run_dir="run", stall_timeout=3)
if trainer.rank == 1:
    FlowTask.augment = hanging_read
trainer.fit()
"""


@pytest.mark.slow
@needs_horovod
def test_a_stalled_rank_says_where(tiny, tmp_path):
    (tmp_path / "script.py").write_text(STALLING)
    run(*launcher("mpirun", 2), sys.executable, "script.py", tiny, status=1)
    assert status(tmp_path / "run")["state"] == "failed"
    assert "rank 1: Stalled for 3 s at" in status(tmp_path / "run")["reason"]
    assert "in hanging_read" in status(tmp_path / "run")["reason"]


def test_a_signal_during_start_up_stops_before_training(tiny, tmp_path):
    script = "import signal; from hpc_train.cli.main import main\n"
    script += "from hpc_train.distributed.stop_signals import catch_signals\n"
    script += "catch_signals(); signal.raise_signal(signal.SIGTERM); main()"
    output = run(sys.executable, "-c", script, "train", "--data_dir", tiny, "--run_dir", "run")
    assert "Stopped (SIGTERM) before training began" in output
    assert (status(tmp_path / "run")["state"], status(tmp_path / "run")["step"]) == ("stopped", 0)
    handler = signal.getsignal(signal.SIGINT)
    train(data_dir=tiny, run_dir="run", n_epochs=1)
    assert signal.getsignal(signal.SIGINT) is handler


def test_another_hosts_lock_counts_only_while_it_beats(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "STALE_SECONDS", 1.0)
    path, done = tmp_path / "run.lock", threading.Event()

    def beat(number=0):
        while not done.wait(0.05):
            number += 1
            with path.open("r+") as file:
                file.write(json.dumps({"token": "t", "host": "far", "pid": 7, "beat": number}))

    path.touch()
    (holder := threading.Thread(target=beat)).start()
    with pytest.raises(InputError, match="in use by process 7 on far"):
        lock.RunLock(path).acquire(patience=0.3)
    done.set()
    holder.join()
    (mine := lock.RunLock(path)).acquire()
    assert mine.check() and lock.is_held(path)
    mine.release()
    assert not path.exists()


@pytest.mark.parametrize("call", ["fit", "finalize"])
def test_a_trainer_that_has_lost_its_folder_writes_no_more(tiny, tmp_path, call):
    first = get_trainer("AMR_Net")(data_dir=tiny, run_dir="run", n_epochs=10**6)
    first.step(0)
    train(run_dir="run", max_steps=9)  # As when a notebook's cell is run again.
    before = snapshot(tmp_path / "run")
    with pytest.raises(RunError, match="has taken over"):
        getattr(first, call)()
    assert snapshot(tmp_path / "run") == before
