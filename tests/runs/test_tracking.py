"""TensorBoard's table of runs and MLflow, read back through their own programs."""

import json
import os
import re
import shutil
import socket
import sqlite3
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from support import PROGRAM, cli, events, finish, start, status, train, wait_for

from hpc_train.runfiles.paths import RunPaths
from hpc_train.training import notifier
from hpc_train.training.tracking import mlflow_sender

TOY = {"task": "toys:Regression", "hooks": "toys:Interrupt"}
TOY_FLAGS = ["--task", "toys:Regression", "--hooks", "toys:Interrupt", "--mlflow"]
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _own_store(monkeypatch):
    from support import ENVIRONMENT

    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delitem(ENVIRONMENT, name, raising=False)


def rows(query, database="mlflow.db"):
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        return connection.execute(query).fetchall()


def curve(name, run="run"):
    return rows(
        "select step, value from metrics join runs using (run_uuid) "
        f"where key = '{name}' and name = '{run}' order by step"
    )


def wait_for_senders():
    """On a busy machine, they may outlast a run's patience."""
    wait_for(lambda: not list(Path().glob("*/.mlflow.lock")), 130)


def assert_recorded(run="run"):
    wait_for_senders()
    assert curve("step/loss", run) == [(e["step"], e["loss"]) for e in events(run, "step")]
    scores = [(e["step"], e["loss_validation"]) for e in events(run, "observation")]
    assert curve("loss_validation", run) == scores
    best = status(Path(run))["best_values"]["loss_validation"]
    assert curve("best/loss_validation", run)[-1][1] == best


@slow
@pytest.mark.parametrize("fast", ["false", "true"])
def test_tensorboard_has_one_row_per_run_with_its_last_budget_and_best_scores(fast, monkeypatch):
    options = TOY | {"tensorboard": True, "n_epochs": 2}
    train(**options, run_dir="runs/a", task_args={"samples": 10})
    monkeypatch.setenv("STOP_AT", "4")
    train(**options, run_dir="runs/b", lr=0.5)
    monkeypatch.delenv("STOP_AT")
    train(run_dir="runs/b", **TOY)
    train(run_dir="runs/b", n_epochs=5, **TOY)
    shutil.copytree("runs/a", "runs/same")

    where = ["--logdir", "runs", "--host", "127.0.0.1", "--port", 0, "--load_fast", fast]
    server = start(sys.executable, "-m", "tensorboard.main", *where)
    address = next(filter(None, (re.search(r"http://127\S+/", line) for line in server.stdout)))[0]
    query = json.dumps({"sliceSize": 10, "allowedStatuses": ["STATUS_SUCCESS"]}).encode()
    url = f"{address}data/plugin/hparams/session_groups"
    request = Request(url, query, {"Content-Type": "application/json"})
    table = {}

    def is_loaded():
        time.sleep(0.3)
        answer = json.load(build_opener(ProxyHandler({})).open(request, timeout=30))
        table.update({row["name"].split("/")[0]: row for row in answer["sessionGroups"]})
        return len(table) == 3

    wait_for(is_loaded)
    columns = {name: row["hparams"] for name, row in table.items()}
    assert (columns["a"]["n_epochs"], columns["a"]["task_args.samples"]) == (2, 10)
    assert (columns["b"]["n_epochs"], columns["b"]["lr"]) == (5, 0.5)
    for name, row in table.items():
        scores = {metric["name"]["tag"]: metric["value"] for metric in row["metricValues"]}
        best = status(Path("runs", name))["best_values"]
        assert len(row["sessions"]) == 1
        assert {key: scores[f"best/{key}"] for key in best} == pytest.approx(best)


def test_tensorboard_gets_the_options_and_the_best_scores():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    train(**TOY, run_dir="run", n_epochs=2, lr=0.5, tensorboard=True)
    logged = EventAccumulator("run/tensorboard").Reload()
    content = logged.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert parse_session_start_info_plugin_data(content).hparams["lr"].number_value == 0.5
    best = status(Path("run"))["best_values"]["loss_validation"]
    assert logged.Scalars("best/loss_validation")[-1].value == pytest.approx(best)


@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_training_outlives_tensorboard(fault, capsys, monkeypatch):
    from tensorboard.summary.writer.record_writer import RecordWriter

    over = threading.Event()

    def write(self, data):
        if fault == "hangs":
            over.wait()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(RecordWriter, "write", write)
    monkeypatch.setattr(notifier, "WAIT_WHEN_FINISHED", 0.1)
    train(**TOY, run_dir="run", n_epochs=6, histograms_every="1 steps")
    over.set()
    assert status(Path("run"))["state"] == "finished"
    assert capsys.readouterr().out.count("Warning: TensorBoard") == 1


def test_mlflow_gets_no_point_that_a_resumed_run_would_take_again():
    train(**TOY, run_dir="run", n_epochs=3)
    saved_earlier = status(Path("run")) | {"checkpoint": "step_00000004.pt", "best_values": {}}
    points = list(mlflow_sender.points(RunPaths(Path("run")), saved_earlier))
    assert [point.step for point in points if point.name == "step/loss"] == [1, 2, 3, 4]
    assert [point.step for point in points if point.name == "loss_validation"] == [3]


@slow
def test_mlflow_logs_to_a_folder_that_the_user_names(monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("my store").absolute().as_uri())
    monkeypatch.setattr(notifier, "WAIT_WHEN_FINISHED", 90)
    train(**TOY, run_dir="run", n_epochs=2, mlflow=True)
    assert "Warning" not in capsys.readouterr().out and not Path("mlflow.db").exists()
    (losses,) = Path("my store").glob("*/*/metrics/step/loss")
    logged = [float(line.split()[1]) for line in losses.read_text().splitlines()]
    assert logged == [event["loss"] for event in events("run", "step")]


@slow
def test_mlflow_continues_one_record_through_a_kill_an_extension_and_a_move():
    words = ["train", *TOY_FLAGS, "--run_dir", "run", "--checkpoint_every_steps", 4]
    cli(*words, "--n_epochs", 4, env={"KILL_AT": "11"}, status=-9)
    wait_for(
        lambda: Path("mlflow.db").exists() and rows("select status from runs") == [("KILLED",)]
    )
    saved = int(status(Path("run"))["checkpoint"][-11:-3])
    assert curve("step/loss")[-1][0] == saved < events("run", "step")[-1]["step"]
    Path("elsewhere").mkdir()
    cli(*words, "--run_dir", "../run", "--max_steps", 20, cwd="elsewhere")
    assert_recorded()
    assert rows("select name, status from runs") == [("run", "FINISHED")]
    tags, params = (dict(rows(f"select key, value from {kind}")) for kind in ("tags", "params"))
    assert (tags["max_steps"], params["task"]) == ("20", "toys:Regression")
    assert "n_epochs" not in tags | params and os.listdir("elsewhere") == []

    shutil.copytree("run", "copy")
    cli(*words, "--run_dir", "copy")  # It has nothing to train, and is sent all the same.
    assert_recorded("copy")
    os.rename("run", "moved")
    cli(*words, "--run_dir", "moved")
    wait_for_senders()
    assert rows("select name from runs order by name") == [("copy",), ("run",)]


@slow
def test_runs_that_start_together_share_a_new_store():
    folder = Path("a b%41?").absolute()
    folder.mkdir()
    os.chdir(folder)
    words = [*PROGRAM, "train", *TOY_FLAGS, "--n_epochs", 3]
    for process in [start(*words, "--run_dir", f"r{seed}", "--seed", seed) for seed in range(3)]:
        finish(process, timeout=300)
    wait_for_senders()
    assert os.listdir(folder.parent) == [folder.name]
    assert rows("select status from runs") == [("FINISHED",)] * 3
    for seed in range(3):
        assert_recorded(f"r{seed}")


@slow
@pytest.mark.parametrize("fault", ["hangs", "refuses", "damaged"])
def test_training_outlives_mlflow(fault, monkeypatch, capsys):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if fault == "hangs":
            server.listen()
        uri = f"http://me:secret@127.0.0.1:{server.getsockname()[1]}"
        Path("bad.db").write_text("no database" * 100)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///bad.db" if fault == "damaged" else uri)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        train(**TOY, run_dir="run", n_epochs=3, mlflow=True)
        waited = time.time() - Path("run/status.json").stat().st_mtime
    output = capsys.readouterr().out
    assert output.count("Warning: MLflow") == 1 and "secret" not in output
    assert status(Path("run"))["state"] == "finished" and waited < 35

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    cli("train", *TOY_FLAGS, "--run_dir", "run")
    assert_recorded()
