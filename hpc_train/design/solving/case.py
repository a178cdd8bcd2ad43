"""A case's folder, and the record in it from which any process can take the next step."""

import json
import math
import os
import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from hpc_train.importers.prepared import PARAMETERS_FILE
from hpc_train.runfiles.solver_case import NOTES, CaseRecord, State, log_tail, read_case_record
from hpc_train.runfiles.stored import to_stored, write_record
from hpc_train.util.atomic import make_folder, try_read_json, write_atomic
from hpc_train.util.errors import InputError


class Case:
    """All in its folder belongs to the user's commands, but for the hidden folder `notes`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.name = self.folder.name
        self.notes = self.folder / NOTES
        self.shot = self.notes / "shot.h5"  # It exists once the case is solved.
        self._given = self.notes / "given"  # The files that the case began with.

    @classmethod
    def create(cls, folder: Path, values: Mapping[str, float], shape: Path | None = None) -> Self:
        """A case that exists with the same values and shape is left as it is."""
        case = cls(folder)
        for name, value in values.items():
            if not isinstance(value, int | float) or not math.isfinite(value):
                raise InputError(f"The parameter {name} is {value!r}, and must be a number.")
        files = {PARAMETERS_FILE: (json.dumps(dict(values), indent=2) + "\n").encode()}
        if shape:
            files[f"shape{shape.suffix.lower()}"] = shape.read_bytes()
        if case.exists:
            shapes = [path.read_bytes() for path in case._given.glob("shape.*")]
            if case.values != dict(values) or shapes != [*files.values()][1:]:
                raise InputError(f"{folder} holds a case with other values or another shape.")
            return case
        if folder.is_dir() and not case.notes.is_dir() and set(os.listdir(folder)) - set(files):
            raise InputError(f"{folder} holds other files. A case needs a folder of its own.")
        make_folder(case._given)
        for name, content in files.items():
            write_atomic(case._given / name, content)
            (folder / name).write_bytes(content)
        write_record(case.notes / "case.json", to_stored(CaseRecord()))
        return case

    def __repr__(self) -> str:
        return f"Case({str(self.folder)!r})"

    @property
    def exists(self) -> bool:
        return (self.notes / "case.json").exists()

    @property
    def values(self) -> dict[str, float]:
        return dict(json.loads((self._given / PARAMETERS_FILE).read_bytes()))

    @property
    def record(self) -> CaseRecord:
        return read_case_record(self.folder)

    @property
    def state(self) -> State:
        return self.record.state

    @property
    def log(self) -> Path:
        """That of the command that was started last."""
        return self.folder / self.record.log

    def log_tail(self, lines: int = 15) -> str:
        return log_tail(self.log, lines)

    def results(self) -> dict[str, float]:
        """The forces and coefficients of a solved case, and the numbers in its results.json."""
        return dict(self.record.results)

    def update(self, **changes: Any) -> None:
        write_record(self.notes / "case.json", to_stored(replace(self.record, **changes)))

    def fail(self, reason: str) -> None:
        self.update(state="failed", reason=reason)

    def clear(self) -> None:
        """Leave only the files that the case began with. A solver's last log is set aside."""
        if (log := self.folder / "log.run").exists():
            log.replace(self.notes / "earlier.log")
        for path in set(self.folder.iterdir()) - {self.notes}:
            _remove(path)
        for path in self._given.glob("[!.]*"):
            shutil.copyfile(path, self.folder / path.name)

    def files(self) -> dict[str, list[int]]:
        """The size and the time of each file that the commands can see."""
        found = {}
        for parent, folders, names in os.walk(self.folder):
            folders[:] = [name for name in folders if not name.startswith(".")]
            for path in (Path(parent, name) for name in names):
                status = path.lstat()
                found[str(path.relative_to(self.folder))] = [status.st_size, status.st_mtime_ns]
        return found

    def note_prepared(self, names: Collection[str] | None = None) -> None:
        """These files, and by default all, are no results of the solver unless it changes them."""
        files = {n: own for n, own in self.files().items() if names is None or n in names}
        write_atomic(self.notes / "prepared.json", json.dumps(files))

    def written(self) -> list[str]:
        """The files that are new or changed since the case was prepared."""
        before = try_read_json(self.notes / "prepared.json")
        return [name for name, status in self.files().items() if before.get(name) != status]


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink()
        return
    path.chmod(0o700)  # A copy of a read-only template is read-only too.
    for inner in path.iterdir():
        _remove(inner)
    path.rmdir()
