"""The process that copies a run to MLflow. Its arguments are the run and its fixed options' names.

A line on its input, or the input's end, tells it that the training has ended or was killed.
"""

import json
import os
import re
import signal
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from hpc_train.config.jobfile import read_yaml
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.training.tracking.mlflow_store import Point, StoredRun
from hpc_train.training.tracking.table import final_scores, hyperparameters
from hpc_train.util.errors import describe
from hpc_train.util.lock import RunLock

_PAUSE = 10.0  # Seconds between two looks at the run.
_LAST_SECONDS = 120  # How long it may outlive the training.
_STATES = {"finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}
_NOT_METRICS = ("event", "time", "seconds", "epoch", "step")


def points(paths: RunPaths, status: dict[str, Any]) -> Iterator[Point]:
    """The run's values up to its last checkpoint.

    MLflow cannot delete a point, and a run that resumes takes the later steps again.
    """
    if not (saved := re.search(r"step_(\d+)", status.get("checkpoint") or "")):
        return
    for line in paths.events.read_bytes().splitlines():
        with suppress(ValueError):  # The last line may be half written.
            event = json.loads(line)
            if event["step"] <= int(saved[1]):
                time = datetime.fromisoformat(event["time"]).timestamp()
                for name, value in _values(event).items():
                    yield Point(name, event["step"], value, time)
    time = datetime.fromisoformat(status["updated"]).timestamp()
    for name, value in final_scores(status.get("best_values", {})).items():
        yield Point(name, status["best_step"] or 0, value, time)


def _values(event: dict[str, Any]) -> dict[str, float]:
    """By the names that they have in TensorBoard."""
    values = {k: v for k, v in event.items() if k not in _NOT_METRICS and v is not None}
    if event["event"] == "step":
        return {f"step/{name}": value for name, value in values.items()}
    if event["event"] == "epoch":
        kept = {k: v for k, v in values.items() if "_train" in k or "balance_" in k}
        return kept | {"epoch": event["epoch"]}
    return values if event["event"] == "observation" else {}


def send(paths: RunPaths, fixed: Collection[str], ended: threading.Event) -> None:
    """Keep the store up to date until the training has `ended`. Print the cause of each failure."""
    stored, sent = None, None
    while True:
        is_last = ended.is_set()
        try:
            status = read_status(paths.status)
            state = _STATES.get(status.get("state", ""), "KILLED" if is_last else "RUNNING")
            if (news := (state, status.get("checkpoint"))) != sent:
                stored = stored or StoredRun(paths)
                # Until its first checkpoint, a run may be started again with other options.
                config = read_yaml(paths.config) if status.get("checkpoint") else {}
                # MLflow refuses to change a parameter, so an option that may change is a tag.
                params = hyperparameters({k: v for k, v in config.items() if k in fixed})
                tags = hyperparameters({k: v for k, v in config.items() if k not in fixed})
                stored.update(params, tags, points(paths, status), state)
                sent = news
        except Exception as error:
            stored = None  # A request that failed may have arrived, so ask what the store has.
            _report(error)
        if is_last:
            return
        ended.wait(_PAUSE)


def _report(error: Exception) -> None:
    """Without the password that a URI may hold."""
    cause = re.sub(r"://[^/\s]*@", "://", " ".join(describe(error).split()))
    with suppress(OSError):
        print(cause[:300], file=sys.__stdout__, flush=True)


def main(run: str, *fixed: str) -> None:
    paths, ended = RunPaths(Path(run)), threading.Event()

    def wait_for_the_end() -> None:
        os.read(0, 1)
        signal.alarm(_LAST_SECONDS)  # This ends the process, wherever it hangs.
        ended.set()

    # Slurm sends these to all of a job's processes. The training still saves, and tells its end.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=wait_for_the_end, daemon=True).start()
    lock = RunLock(paths.root / ".mlflow.lock")  # The last segment's sender may still be at work.
    try:
        lock.acquire(patience=2 * _LAST_SECONDS)
        send(paths, fixed, ended)
    except Exception as error:
        _report(error)
    finally:
        lock.release()


if __name__ == "__main__":
    sys.stdout = sys.stderr  # What MLflow or its plugins print is no failure.
    main(*sys.argv[1:])
    os._exit(0)  # The training waits for this exit, and MLflow's modules are slow to unload.
