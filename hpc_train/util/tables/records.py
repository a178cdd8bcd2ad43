"""Tables with a header, in which each row has a name and numbers."""

import re
import unicodedata
from collections import Counter
from itertools import pairwise

from hpc_train.util.tables.lines import (
    SPACE,
    UNIT,
    TextLine,
    find_header,
    read_columns,
    read_lines,
    without_comments,
)
from hpc_train.util.tables.numbers import DECIMAL, is_missing, is_number

_NAMES = re.compile(r"(?i)(case|run|file|folder)([ _]?(name|id))?|name|id")
_NOTES = re.compile(r"(?i)(note|comment|remark|description)s?")
_UNITS_LABEL = re.compile(rf"(?i)|units?:?|{UNIT.pattern}")
_SI = r"[kMcmµ]?(?:m|s|g|K|N|W|J|Pa|Hz)\^?[23²³]?"
_UNIT = re.compile(
    rf"{UNIT.pattern}|[-1%]?|°[CF]?|deg(?:rees?)?|rad|bar|rpm|none"
    rf"|(?:1|{_SI})(?:[/ *·]{_SI})*"
)
# A number with a unit or a stray sign. A column of these is refused, and not left out.
_QUANTITY = re.compile(rf"[~<>$€£]?{DECIMAL} ?(?:[^\W\d]|[°%/^-])[\w°%/^]{{0,5}}")


def read_records(content: bytes, notes: list[str]) -> dict[str, dict[str, float]]:
    """Each row's numbers, by its name in NFC. `notes` gets the columns that are left out."""
    lines = read_lines(content)
    place = find_header(lines, lambda names: any(map(_NAMES.fullmatch, names)))
    other = _header_above_rows(lines)
    if place is None or (other is not None and len(lines[other].filled) > len(lines[place].filled)):
        place = other
    if place is None:
        raise ValueError(
            "it needs a line that names the columns, as in `case,Re,angle`, and rows below it"
        )
    header = lines[place]
    names, rows = header.names(), without_comments(lines[place + 1 :])
    key = _name_column(names, rows)
    if rows and _is_units(rows[0], key):
        rows = rows[1:]
    rows = above_notes(rows, header)
    if not rows:
        raise ValueError(f"it has no rows below the header in line {header.number}; add them")
    for row in rows:
        row.check_width(len(names))
    columns = _number_columns(names, rows, key, header.number, notes)
    # A slash cannot be in a variable's name, so a unit such as [m/s] is dropped.
    names = [UNIT.sub("", names[c]).strip() if "/" in names[c] else names[c] for c in columns]
    if len(set(names)) < len(names):
        raise ValueError(f"line {header.number} must name each column once; rename one")
    records: dict[str, dict[str, float]] = {}
    for row, *values in zip(rows, *read_columns(rows, columns, names), strict=True):
        name = unicodedata.normalize("NFC", row.cell(key))
        if name in records:
            raise ValueError(f"line {row.number} repeats the case {name}; keep one")
        records[name] = dict(zip(names, values, strict=True))
    return records


def _header_above_rows(lines: list[TextLine]) -> int | None:
    """The line of text that is most like a header, above the first row of the usual width."""
    counts = [0 if line.is_comment else sum(map(is_number, line.cells[1:])) for line in lines]
    if not any(counts):
        return 0 if len(lines) > 1 and len(lines[0].filled) > 1 else None
    starts = [place for place, count in enumerate(counts) if count]
    width = Counter(len(lines[place].cells) for place in starts[::-1]).most_common(1)[0][0]
    first = max(starts, key=lambda n: (len(lines[n].cells) == width, counts[n], -n))
    above = [
        place
        for place, line in enumerate(lines[:first])
        if line.is_text() and len(line.filled) >= counts[first] and len(line.cells) > 1
    ]
    return max(
        above,
        key=lambda place: (
            lines[place].separator == lines[first].separator,
            not lines[place].is_comment,
            not all(map(_UNIT.fullmatch, lines[place].cells[1:])),
            -abs(len(lines[place].names()) - width),
            len(lines[place].filled),
            place,
        ),
        default=None,
    )


def _name_column(names: list[str], rows: list[TextLine]) -> int:
    """The column of the rows' names: one headed so, or else the first. Text beats numbers."""
    rows = [row for row in rows if not row.is_text()]
    used = [c for c, name in enumerate(names) if not _NOTES.fullmatch(name)]
    first = [c for c in used if any(row.cell(c) for row in rows)][:1]
    choices = [c for c in used if _NAMES.fullmatch(names[c])] + first
    texts = [c for c in choices if not all(is_number(row.cell(c) or "0") for row in rows)]
    return next(iter(texts + choices), 0)


def _is_units(line: TextLine, key: int) -> bool:
    """Whether it gives the columns' units. A 1 is the unit of a pure number, or else a value."""
    others = [cell for column, cell in enumerate(line.cells) if column != key]
    are_units = bool(set(others) - {"", "-", "1"}) and all(map(_UNIT.fullmatch, others))
    if _UNITS_LABEL.fullmatch(line.cell(key)):
        return all(cell == "1" or not is_number(cell) for cell in others)
    if line.cell(key) == "-":  # It may also be a case's name.
        return line.is_text() or are_units
    return line.is_text() and are_units


def above_notes(lines: list[TextLine], header: TextLine) -> list[TextLine]:
    """The rows, without the notes or the sum that follow the table."""

    def is_split_alike(line: TextLine) -> bool:
        is_plain = line.is_all_numbers() or line.separator == lines[0].separator
        return len(line.cells) > 1 and (line.separator == header.separator or is_plain)

    for place, (above, line) in enumerate(pairwise(lines), 1):
        follows_gap = line.number > above.number + 1
        is_prose = line.is_text() or (
            line.separator == SPACE and len(line.cells) != len(above.cells)
        )
        is_short = len(line.filled) < len(above.filled)
        if (
            is_split_alike(line)
            and not (follows_gap and is_prose)
            and not (line.is_detail() and is_short)
        ):
            continue
        rest = (own for own in lines[place + 1 :] if is_split_alike(own) and not own.is_text())
        if any(len(own.cells) == len(above.cells) and not own.is_detail() for own in rest):
            raise ValueError(
                f"line {line.number} has {line.text}, and more rows follow; keep one table, and "
                "begin each note in it with #"
            )
        return lines[:place]
    is_sum = lines and lines[-1].is_summary() and not all(lines[-1].cells)
    return lines[:-1] if is_sum else lines


def _number_columns(
    names: list[str], rows: list[TextLine], key: int, line: int, notes: list[str]
) -> list[int]:
    columns, texts = [], []
    for column, name in enumerate(names):
        cells = [cell for row in rows if (cell := row.cell(column))]
        if column == key or not (cells or name):
            continue
        has_numbers = any(map(is_number, cells)) or (
            bool(cells) and all(is_missing(cell) or _QUANTITY.fullmatch(cell) for cell in cells)
        )
        is_numbering = not name and all(cell.isdigit() for cell in cells) and column < key
        if not has_numbers or (_NOTES.fullmatch(name) and not all(map(is_number, cells))):
            texts.append(column)
        elif name:
            columns.append(column)
        elif not is_numbering:
            raise ValueError(f"line {line} has no name for column {column + 1}; give it one")
    if not (columns or texts):
        raise ValueError(f"line {line} must name each column, as in `case,Re,angle`")
    if columns and texts:
        listed = ", ".join(names[column] or f"column {column + 1}" for column in texts)
        notes.append(f"Columns without numbers are left out: {listed}.")
    return columns or texts  # Reading text as a number names the first such cell.
