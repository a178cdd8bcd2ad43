"""CSV files for spreadsheets and scripts."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpc_train.util.atomic import write_atomic


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)
    write_atomic(path, text.getvalue().encode(errors="backslashreplace"))


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str):
        is_formula = value[:1] in ("\t", "\r") or value.lstrip()[:1] in ("=", "+", "-", "@")
        return f"'{value}" if is_formula else value
    return None if isinstance(value, float) and math.isnan(value) else value
