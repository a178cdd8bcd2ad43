"""`status.json`: a run's state and progress. It tells the outcome if a launcher hides it."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from hpc_train.util.atomic import check_format, try_read_json, write_atomic
from hpc_train.util.version import FORMAT_VERSION

State = Literal["running", "stopped", "finished", "failed"]


def write_status(path: Path, state: State, reason: str | None, **details: Any) -> None:
    status = {
        "format_version": FORMAT_VERSION,
        "state": state,
        "reason": reason,
        **details,
        "updated": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    write_atomic(path, json.dumps(status, indent=2, allow_nan=False) + "\n")


def read_status(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged. That is no error, as a run resumes without it."""
    if "format_version" not in (status := try_read_json(path)):
        return {}
    check_format(status["format_version"], path)
    return status


def amend_status(path: Path, state: State, reason: str, **details: Any) -> None:
    """Change the state, and keep what the file says of the run's progress."""
    known = {"epoch": 0, "step": 0} | read_status(path) | details
    for name in ("format_version", "state", "reason", "updated"):
        known.pop(name, None)
    write_status(path, state, reason, **known)


def best_weights(status: dict[str, Any]) -> str:
    """A text that identifies a run's best weights, without reading the checkpoint."""
    return f"step {status.get('best_step')}, score {status.get('best_score')}"
