"""The table that gives each case its numbers: a header, then a row a case, its name first."""

import csv
import io
import math
from functools import lru_cache
from pathlib import Path

import numpy as np

from hpc_train.data.grids import Array
from hpc_train.data.importers.limits import check_bytes
from hpc_train.data.importers.samples import SourceError, reading
from hpc_train.errors import suggest


def case_parameters(table: Path | None, case: str) -> dict[str, Array]:
    if table is None:
        return {}
    with reading(table):
        status = table.stat()
        check_bytes(status.st_size, "the table", "Is it the right file?")
        rows = _rows(table.resolve(), status.st_mtime_ns, status.st_size)
        if case not in rows:
            raise SourceError(f"it has no row for the case {case}. Add one.{suggest(case, rows)}")
    return {name: np.array(value) for name, value in rows[case].items()}


@lru_cache(maxsize=1)
def _rows(table: Path, *_version: int) -> dict[str, dict[str, float]]:
    text = table.read_text(encoding="utf-8-sig", errors="replace")
    delimiter = ";" if ";" in text.partition("\n")[0] else ","
    try:
        lines = [
            [c.strip() for c in row] for row in csv.reader(io.StringIO(text), delimiter=delimiter)
        ]
    except csv.Error as error:
        raise SourceError(f"it is not a CSV file: {error}.") from None
    names = lines[0][1:] if lines else []
    if not names or not all(names) or len(set(names)) < len(names):
        raise SourceError("its first line must name each column once, as in `case,Re,angle`.")
    rows = {}
    for number, line in enumerate(lines[1:], 2):
        if not any(line):
            continue
        try:
            values = dict(zip(names, map(float, line[1:]), strict=True))
        except ValueError:
            values = {}
        if not values or not all(map(math.isfinite, values.values())):
            raise SourceError(f"line {number} must hold a case, then a number for each column.")
        if line[0] in rows:
            raise SourceError(f"line {number} repeats the case {line[0]}. Keep one.")
        rows[line[0]] = values
    return rows
