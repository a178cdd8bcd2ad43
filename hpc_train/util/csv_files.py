"""CSV files for spreadsheets and scripts."""

import csv
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from hpc_train.util.atomic import atomic_path


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with new_csv(path, list(dict.fromkeys(name for row in rows for name in row))) as add:
        for row in rows:
            add(row)


@contextmanager
def new_csv(path: Path, names: Sequence[str]) -> Iterator[Callable[[Mapping[str, object]], object]]:
    """Yields a function that adds a row. The file appears when the block ends without an error."""
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, names))
        yield lambda row: writer.writerow([_cell(row.get(name)) for name in names])


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str):
        is_formula = value[:1] in ("\t", "\r") or value.lstrip()[:1] in ("=", "+", "-", "@")
        return f"'{value}" if is_formula else value
    return None if isinstance(value, float) and math.isnan(value) else value
