"""The rows that a result file does not hold yet: one line of JSON per epoch, in a file beside it.

Appending a line costs the same in every epoch, unlike rewriting the result file. A journal needs no
fsync, because its result file is rewritten before each checkpoint is saved.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hpc_train.runfiles.stored import from_stored, to_stored
from hpc_train.util.errors import InputError, RunError


@dataclass(frozen=True)
class Entry:
    epoch: int
    values: dict[str, float]
    seconds: float  # The segment's duration so far.


class Journal:
    def __init__(self, result_file: Path) -> None:
        self.path = result_file.with_name(f".{result_file.stem}.jsonl")

    @staticmethod
    def result_files_in(folder: Path) -> list[Path]:
        """The result files that have a journal."""
        journals = sorted(folder.glob(".flow_cnn_result_*.jsonl"))
        return [path.with_name(f"{path.stem[1:]}.h5") for path in journals]

    def append(self, entry: Entry) -> None:
        try:
            with self.path.open("a") as file:
                file.write(f"{json.dumps(to_stored(entry))}\n")
        except OSError as error:
            raise RunError(f"Cannot write {self.path}: {error.strerror}.") from error

    def read(self) -> list[Entry]:
        """The entries before the first broken line, which a kill or a running writer may leave."""
        entries = []
        with suppress(OSError, ValueError, InputError):
            for line in self.path.read_bytes().splitlines():
                entries.append(from_stored(Entry, json.loads(line), self.path))
        return entries

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
