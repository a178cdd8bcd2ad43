"""The record in the folder of a case that a solver is run on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hpc_train.runfiles.stored import from_stored
from hpc_train.util.atomic import read_json

State = Literal["new", "prepared", "solving", "solved", "failed"]
NOTES = ".solver"  # The folder in a case that holds the record.
_TAIL_BYTES = 4000


@dataclass(frozen=True)
class CaseRecord:
    state: State = "new"
    reason: str = ""  # Why it failed.
    log: str = "log.prepare"  # The name of the latest log, in the case's folder.
    runs: int = 0  # How often the solver was started.
    seconds: float = 0.0  # The time of its last run.
    has_run: bool = False  # Whether that run ended well, so that its files can be read again.
    results: dict[str, float] = field(default_factory=dict)  # Such as Cd.
    notes: list[str] = field(default_factory=list)  # What the importer decided.
    warnings: dict[str, str] = field(default_factory=dict)  # By kind.


def read_case_record(folder: Path) -> CaseRecord:
    path = folder / NOTES / "case.json"
    return from_stored(CaseRecord, read_json(path), path)


def log_tail(log: Path, lines: int) -> str:
    """The last lines that are not blank, or nothing if there is no log."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    return "\n".join([line for line in text.splitlines() if line.strip()][-lines:])
