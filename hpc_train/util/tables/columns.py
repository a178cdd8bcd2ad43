"""Long tables of numbers below a header, such as the points of a solution."""

import re
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hpc_train.util.tables.lines import (
    SPACE,
    UNIT,
    TextLine,
    find_header,
    read_columns,
    read_lines,
    without_comments,
)
from hpc_train.util.tables.numbers import is_missing, is_number
from hpc_train.util.tables.records import above_notes

_HEAD_BYTES = 2**14
MAX_CAREFUL_BYTES = 2**26  # A larger table must be plain, so that NumPy can read it.
_AXIS = re.compile(
    r"(?:(?:points?|pos|position|coord|coordinate)[\W_]*)?([xyz])(?:[\W_]*(?:coord\w*|pos\w*))?"
    r"|points[:_]([012])"  # As ParaView saves them.
)


def column_name(header: str) -> str:
    """Without its unit, and x, y or z for any usual name of a coordinate."""
    name = UNIT.sub("", header).strip()
    if found := _AXIS.fullmatch(name.lower()):
        return found[1] or "xyz"[int(found[2])]
    return re.sub(r":([012])$", lambda found: "_" + "xyz"[int(found[1])], name)


def read_named_columns(path: Path, notes: list[str]) -> dict[str, NDArray[np.float64]]:
    """The columns of numbers, of a table with x and y among them. Raises ValueError."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if len(head) == _HEAD_BYTES and (plain := _read_plain(path, head)):
        return plain
    if path.stat().st_size > MAX_CAREFUL_BYTES:
        raise ValueError(
            "it is larger than 64 MiB, so below its header it must hold finite numbers alone, with "
            "decimal points, separated by commas or spaces"
        )
    names, rows = _header_and_rows(read_lines(path.read_bytes()))
    for row in rows:
        row.check_width(len(names))
    numeric = [
        column
        for column, name in enumerate(names)
        if name and any(is_number(row.cell(column)) or is_missing(row.cell(column)) for row in rows)
    ]
    if texts := [name for column, name in enumerate(names) if name and column not in numeric]:
        notes.append(f"Columns without numbers are left out: {', '.join(texts)}.")
    names = [names[column] for column in numeric]
    return dict(zip(names, np.array(read_columns(rows, numeric, names)), strict=True))


def _header_and_rows(lines: list[TextLine]) -> tuple[list[str], list[TextLine]]:
    place = find_header(lines, lambda names: {"x", "y"} <= set(map(column_name, names)))
    if place is None:
        raise ValueError("it needs a line that names the columns, as in `x,y,u,v,p`, and rows")
    header, rows = lines[place], without_comments(lines[place + 1 :])
    names = [column_name(name) for name in header.names()]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"line {header.number} names {twice[0]} twice; rename one")
    if rows and not any(map(is_number, map(rows[0].cell, map(names.index, "xy")))):
        rows = rows[1:]  # A row of units.
    if not (rows := above_notes(rows, header)):
        raise ValueError(f"it has no rows below the header in line {header.number}; add them")
    return names, rows


def _read_plain(path: Path, head: bytes) -> dict[str, NDArray[np.float64]] | None:
    """None unless all its rows are plain numbers. The careful reader then names what is not."""
    try:
        names, (first, *_) = _header_and_rows(read_lines(head[: head.rfind(b"\n")]))
        if first.separator == ";":  # There, a point may set thousands apart.
            return None
        delimiter = None if first.separator == SPACE else first.separator
        # With comments allowed, a row that starts with #DIV/0! would pass for one.
        with warnings.catch_warnings(action="ignore"):
            values = np.loadtxt(
                path,
                comments=None,
                delimiter=delimiter,
                skiprows=first.number - 1,
                ndmin=2,
                encoding="latin-1",
            )
    except ValueError:
        return None
    if values.shape[1] != len(names) or not np.isfinite(values).all():
        return None
    return {name: column for name, column in zip(names, values.T, strict=True) if name}
