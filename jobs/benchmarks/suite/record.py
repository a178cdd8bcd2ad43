"""The measurements, one JSON line each, so that an interrupted benchmark continues."""

import json
import subprocess
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpc_train.util.atomic import check_format, write_atomic
from hpc_train.util.errors import InputError
from hpc_train.util.version import FORMAT_VERSION

Values = dict[str, Any]


def budgets(conditions: Mapping[str, Any]) -> dict[str, float]:
    """The seconds of training in each kind of run. By default they are 300, 60, 120 and 600."""
    long, short = conditions["long_seconds"], conditions["short_seconds"]
    return {"long": long, "short": short, "airfoils": 0.4 * long, "rollout": 2 * long}


class Record:
    def __init__(self, path: Path, conditions: Mapping[str, Any]) -> None:
        self.conditions, self._path, self._code = dict(conditions), path, _code_version()
        self.entries: list[dict[str, Any]] = []
        for line in path.read_text().splitlines() if path.exists() else ():
            with suppress(json.JSONDecodeError):  # A kill may have cut a line.
                self.entries.append(json.loads(line))
        for entry in self.entries:
            check_format(entry["format_version"], path)
            for name, value in entry["conditions"].items():
                if value != conditions.get(name):
                    raise InputError(
                        f"{path} was measured with {name} {value}, not {conditions.get(name)}. "
                        "Repeat that, or choose another --out."
                    )

    def of(self, row: str) -> dict[int, Values]:
        """By repeat."""
        return {entry["repeat"]: entry["values"] for entry in self.entries if entry["row"] == row}

    def add(self, row: str, repeat: int, values: Values, *, busy: bool = False) -> None:
        entry = {"format_version": FORMAT_VERSION, "row": row, "repeat": repeat, "values": values}
        entry |= {"busy": busy, "code": self._code, "conditions": self.conditions}
        self.entries.append(entry)
        self._write()

    def forget(self, rows: Collection[str]) -> None:
        self.entries = [entry for entry in self.entries if entry["row"] not in rows]
        self._write()

    def warn_of_other_code(self) -> None:
        if rows := sorted({entry["row"] for entry in self.entries if entry["code"] != self._code}):
            print(f"Warning: measured at another commit: {', '.join(rows)}. --again repeats rows.")

    def _write(self) -> None:
        write_atomic(self._path, "".join(f"{json.dumps(entry)}\n" for entry in self.entries))


def _code_version() -> str:
    with suppress(OSError, subprocess.CalledProcessError):
        command, here = ["git", "describe", "--always", "--dirty"], Path(__file__).parent
        return (
            subprocess.check_output(command, cwd=here, stderr=subprocess.DEVNULL).decode().strip()
        )
    return "unknown"
