"""Reading a table of conditions: a header, and then one row for each condition."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpc_train.problems.conditions.names import is_angle, is_reynolds
from hpc_train.problems.conditions.values import ANGLE, REYNOLDS, Condition
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.tables.lines import (
    UNIT,
    TextLine,
    find_header,
    read_columns,
    read_lines,
    without_comments,
)
from hpc_train.util.tables.numbers import is_number
from hpc_train.util.tables.records import above_notes

MAX_BYTES = 2**22
_LABEL = re.compile(r"(?i)(case|condition|point|run)([ _]?(name|id))?|name|id|label")
_UNIT_CELL = re.compile(
    rf"(?i){UNIT.pattern}|[-°]?|deg\w*|rad\w*|[kmc]?[mswnk](?:\^?[23])?(?:/\S+)?|pa"
)
_ANGLE_UNIT = re.compile(r"(?i)[ _]*[(\[]?(?:(?<![a-z])(?:(rad)(?:ians?)?|deg(?:rees?)?)|°)[)\]]?$")


@dataclass
class ConditionTable:
    rows: list[Condition] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # One for each row that cannot be read.
    notes: list[str] = field(default_factory=list)


def read_conditions(path: Path, inputs: Sequence[str]) -> ConditionTable:
    """`inputs` are the names that --set takes. A column may also be an angle or Reynolds number."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError("it is larger than 4 MiB. Split it")
        table = _read(read_lines(content), inputs)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from None
    table.failures = [f"{path}: {text}." for text in table.failures]
    table.notes = [f"{path}: {text}" for text in table.notes]
    return table


def _read(lines: list[TextLine], inputs: Sequence[str]) -> ConditionTable:
    known = list(dict.fromkeys(("angle", *inputs)))
    place = find_header(lines, lambda names: any(_meaning(name, inputs) for name in names))
    if place is None:
        raise ValueError(
            f"it needs a line that names the columns, and rows below it. A column can be "
            f"{', '.join(known)}"
        )
    header, table = lines[place], ConditionTable()
    names, rows = header.names(), without_comments(lines[place + 1 :])
    if len(header.filled) == 1 < len(names) or _meaning(" ".join(names), inputs):
        names = [" ".join(names).strip()]  # One column, whose name has spaces.
    columns = {n: own for n, name in enumerate(names) if (own := _meaning(name, inputs))}
    if len(set(columns.values())) < len(columns):
        raise ValueError(f"line {header.number} names one thing in two columns; remove one")
    units = names
    if rows and all(_UNIT_CELL.fullmatch(rows[0].cell(n)) for n in columns):
        units, rows = [f"{name} {rows[0].cell(n)}" for n, name in enumerate(names)], rows[1:]
    if len(names) > 1:
        rows = above_notes(rows, header)
    if rows and rows[-1].is_summary():
        table.notes.append(f"Line {rows.pop().number} sums up the others, so it is left out.")
    for row in rows:
        row.check_width(len(names))
    label = next((n for n, name in enumerate(names) if _LABEL.fullmatch(name)), None)
    others = [name for n, name in enumerate(names) if name and n not in (*columns, label)]
    for name in others:
        if near := suggest(name, set(known) - {names[n] for n in columns}):
            raise ValueError(f"the run has no input {name}.{near} Rename or remove that column")
    if others:
        table.notes.append(f"Columns that are no inputs are left out: {', '.join(others)}.")

    sound = []
    for row in rows:
        if bad := [n for n in columns if not is_number(row.cell(n))]:
            found = f"{row.cell(bad[0])[:30]!r} for {names[bad[0]]}"
            table.failures.append(f"line {row.number} has {found}; write a number alone")
        else:
            sound.append(row)
    if not sound:
        raise ValueError(next(iter(table.failures), "it has no rows below the header; add them"))
    by_column = read_columns(sound, list(columns), [names[n] for n in columns])
    for (n, meaning), values in zip(columns.items(), by_column, strict=True):
        unit = _ANGLE_UNIT.search(units[n].strip())
        if unit and unit[1] and meaning == ANGLE:
            values[:] = [round(math.degrees(value), 10) for value in values]
        elif unit and meaning != ANGLE:
            table.notes.append(
                f"{meaning} is not converted: it has the unit that it had in training."
            )
    for row, *values in zip(sound, *by_column, strict=True):
        named = dict(zip(columns.values(), values, strict=True))
        table.rows.append(Condition(named, "" if label is None else row.cell(label)))
    return table


def _meaning(header: str, inputs: Sequence[str]) -> str | None:
    """The key of a condition that a column stands for. An input's name wins."""
    plain = UNIT.sub("", _ANGLE_UNIT.sub("", header.strip())).strip()
    by_lower = {name.lower(): name for name in inputs}
    for name in (header, plain):
        if own := name if name in inputs else by_lower.get(name.lower()):
            return REYNOLDS if is_reynolds(own) else own
    if is_reynolds(re.sub(r"(?i)[ _]number$", "", plain)):
        return REYNOLDS
    return ANGLE if is_angle(plain) else None
