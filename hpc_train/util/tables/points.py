"""Tables of points, with a header that names x and y or with none."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import NoReturn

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

_AXIS = re.compile(r"(?:(?:points?|pos|position|coord|coordinate)[\W_]*)?([xyz])(?:[\W_].*)?")
_NO_ORDINATE = re.compile(r"\.{3,}|…+")  # As printed tables of airfoils mark a station without one.
_FRACTION = re.compile(r"[+-]?\d*+[.,]\d++")


@dataclass(frozen=True)
class Points:
    values: NDArray[np.float64]  # Rows of (x, y).
    line: int  # Where the table begins.


@dataclass(frozen=True)
class _TableShape:
    columns: list[int]  # The indices of those that hold numbers.
    names: list[str]
    width: int
    z: int | None = None  # The column that a header names so.


def read_points(content: bytes, notes: list[str]) -> list[Points]:
    """Each table of the file that has the columns of the first. `notes` gets what is left out."""
    lines = read_lines(content)
    body, shape = _below_header(lines) or _without_header(lines, notes)
    gaps = [line.number for line in body if _has_no_ordinate(line, shape)]
    if gaps:
        body = [line for line in body if not _has_no_ordinate(line, shape)]
        listed = ", ".join(map(str, gaps[:10]))
        notes.append(f"Lines with dots for y are left out: {listed}.")
    tables = []
    for rows in _tables(body, shape, {line.number for line in lines}, notes):
        usual_mark = "," if rows[0].separator == ";" else ""
        values = np.array(read_columns(rows, shape.columns, shape.names, usual_mark)).T
        tables.append(Points(_x_and_y(values, rows[0]), rows[0].number))
        if shape.z is not None and _varies(rows, shape.z, 1e-6 * np.ptp(values, axis=0).max()):
            notes.append(f"From line {rows[0].number}, z varies. Only x and y are used.")
    return tables


def holds_points(content: bytes) -> bool:
    """Whether it is a table, not prose: three lines in a row are mostly numbers."""
    counts = [(sum(map(is_number, ln.cells)), len(ln.filled)) for ln in read_lines(content)]
    return "yyy" in "".join("y" if own >= max(2, cells / 2) else "n" for own, cells in counts)


def _varies(rows: list[TextLine], column: int, rounding: float) -> bool:
    try:
        return bool(np.ptp(read_columns(rows, [column], ["z"])) > rounding)
    except ValueError:  # An unused column need not be readable.
        return len({row.cell(column) for row in rows}) > 1


def _axis_of(name: str) -> str | None:
    found = _AXIS.fullmatch(name.lower())
    return found[1] if found else None


def _axes(names: list[str]) -> list[int] | None:
    """The columns of x and y, if the names have one of each."""
    axes = list(map(_axis_of, names))
    return [axes.index(axis) for axis in "xy"] if axes.count("x") == axes.count("y") == 1 else None


def _below_header(lines: list[TextLine]) -> tuple[list[TextLine], _TableShape] | None:
    place = find_header(lines, lambda names: bool(_axes(names)))
    if place is None:
        return None
    header, body = lines[place], without_comments(lines[place + 1 :])
    names = header.names()
    columns = _axes(names) or []
    units = [UNIT.findall(names[column]) for column in columns]
    if body and body[0].is_text() and not re.search(r"\d", "".join(map(body[0].cell, columns))):
        units = [[cell] if (cell := body[0].cell(column)) else [] for column in columns]
        units = units if len(body[0].cells) == len(names) and body[0].separator != SPACE else []
        body = body[1:]
    first = next((line for line in body if not line.is_text()), None)
    if first is None:
        return None
    if first.separator == SPACE or first.separator != header.separator:
        names = [name for name in names if name]
        if len(first.filled) < len(names):
            return None  # A title, or a header that is split in another way than the numbers.
    if first.separator != header.separator or _is_aligned_by_tabs(body, names):
        body, names = list(map(_closed_up, body)), [name for name in names if name]
    lengths = {unit.strip("[]()") for own in units for unit in own} & {"mm", "cm", "m", "in", "ft"}
    if len(lengths) > 1:
        raise ValueError(f"it gives x and y in {' and '.join(sorted(lengths))}; use one unit")
    z = next((column for column, name in enumerate(names) if _axis_of(name) == "z"), None)
    return body, _TableShape(_axes(names) or [], ["x", "y"], len(names), z)


def _is_aligned_by_tabs(body: list[TextLine], names: list[str]) -> bool:
    """Whether tabs only align the numbers, so that one more or less makes no column."""
    rows, count = [line for line in body if line.is_all_numbers()], sum(map(bool, names))
    return bool(rows) and all(r.separator in "\t " and len(r.filled) == count for r in rows)


def _closed_up(line: TextLine) -> TextLine:
    return line._replace(cells=line.filled) if line.separator == "\t" else line


def _without_header(lines: list[TextLine], notes: list[str]) -> tuple[list[TextLine], _TableShape]:
    lines = [_closed_up(line) for line in lines if not line.is_comment]
    first = next((place for place, line in enumerate(lines) if line.is_all_numbers()), None)
    if first is None:  # Each point may have a name.
        kinds = pairwise([is_number(cell) for cell in line.cells] for line in lines)
        first = next(
            (n for n, (own, then) in enumerate(kinds) if own == then and sum(own) > 1), None
        )
    if first is None:
        return [], _TableShape([0, 1], ["x", "y"], 2)
    widths = [len(line.filled) for line in lines[first : first + 4]]
    if first and widths == [4, 2, 2, 2]:  # The plot window under the title of a file from MSES.
        first += 1
    row = lines[first]
    columns = [column for column, cell in enumerate(row.cells) if is_number(cell)]
    names = ["x", "y"] if len(columns) == 2 else [f"column {column + 1}" for column in columns]
    shape = _TableShape(columns, names, len(row.cells))
    while first and _is_faulty_first_row(lines[first - 1], shape):
        first -= 1
    title = lines[first - 1]
    y = title.cell(columns[1])
    if first and (_FRACTION.fullmatch(y) or (is_number(y) and title.separator != SPACE)):
        notes.append(f"Line {title.number}, {title.text}, is taken for a title.")
    return lines[first:], shape


def _is_faulty_first_row(line: TextLine, shape: _TableShape) -> bool:
    """Whether it is a row with a fault, not a title (`NACA 2412`) or a detail (`Chord,100`)."""
    cells = [line.cell(column) for column in shape.columns]
    if len(line.filled) > shape.width:
        fractions = sum(bool(_FRACTION.fullmatch(cell)) for cell in line.cells)
        return fractions > 1 and len(line.filled) == shape.width + 1
    if _FRACTION.fullmatch(cells[0]) or is_missing(cells[0]) or sum(map(is_number, cells)) > 1:
        return True
    if line.separator == SPACE and is_number(cells[0]):
        return is_missing(cells[1]) or _has_no_ordinate(line, shape)
    if line.separator == SPACE:
        return bool(_FRACTION.fullmatch(cells[1]) and re.match(r"[\W\d]|\w[.,]\d", cells[0]))
    if is_number(cells[0]):
        return len(line.cells) >= shape.width
    return is_number(cells[1]) and not re.fullmatch(r"[^\W\d]{2}(?:\D*|.*\D)", cells[0])


def _has_no_ordinate(line: TextLine, shape: _TableShape) -> bool:
    x, y = shape.columns[-2:]
    return bool(_NO_ORDINATE.fullmatch(line.cell(y))) and is_number(line.cell(x))


def _tables(
    body: list[TextLine], shape: _TableShape, used: set[int], notes: list[str]
) -> list[list[TextLine]]:
    """Text ends a table. Another may follow, after an empty line or under a header of its own."""
    tables: list[list[TextLine]] = []
    between: list[TextLine] = []
    for line in body:
        is_row = all(is_number(line.cell(column)) for column in shape.columns)
        follows_gap = line.number - 1 not in used
        if between and not (is_row and len(line.filled) <= shape.width):
            between.append(line)
            continue
        if not is_row and tables and _is_note(line, shape, tables[-1][-1], follows_gap):
            between.append(line)
            continue
        if between:
            if len(between) > 1 and _is_faulty_first_row(between[-1], shape):
                _refuse_row(between[-1], shape)
            has_header = any(_axes(own.names()) for own in between)
            if not has_header and between[0].number - 1 in used:
                raise ValueError(
                    f"line {between[0].number} has {between[0].text} among the points; correct "
                    "it, or begin it with # if it is a comment"
                )
        if not is_row:
            _refuse_row(line, shape)
        line.check_width(shape.width)
        if line.is_summary():
            raise ValueError(f"line {line.number} has {line.text}, which is no point; remove it")
        if between or not tables:
            tables.append([])
        tables[-1].append(line)
        between = []
    if between and _may_hold_points(between, tables[-1][-1]):
        notes.append(f"From line {between[0].number}, {between[0].text}, the text is left out.")
    return tables


def _refuse_row(line: TextLine, shape: _TableShape) -> NoReturn:
    read_columns([line], shape.columns, shape.names, ",")  # This names the cell.
    raise ValueError(f"line {line.number} has {line.text}, which is no point; correct it")


def _may_hold_points(notes: list[TextLine], last_row: TextLine) -> bool:
    """Whether notes begin like one more row, or have a table of other columns."""
    is_attached = notes[0].number == last_row.number + 1
    is_alike = len(notes[0].cells) == len(last_row.cells) and not notes[0].is_detail()
    return (is_attached and is_alike) or any(line.is_all_numbers() for line in notes)


def _is_note(line: TextLine, shape: _TableShape, last_row: TextLine, follows_gap: bool) -> bool:
    """Whether a line below the rows is text, as opposed to a row with a fault."""
    cells = [line.cell(column) for column in sorted(shape.columns)]
    if line.is_detail():
        return True
    if any(map(is_missing, cells)):
        return False
    if len(line.filled) > shape.width:  # Prose, unless a word or a comma has slipped into a row.
        numbers = sum(map(is_number, line.cells))
        return follows_gap or numbers < 2 or len(line.filled) > shape.width + 2
    if line.separator != last_row.separator and len(line.filled) > 1:
        if follows_gap:
            return not _FRACTION.fullmatch(line.filled[0])
        return not (is_number(line.filled[0]) or sum(map(is_number, line.cells)) > 1)
    if is_number(cells[0]):
        return follows_gap and cells[0].isdigit() and cells[1].isalpha()
    if any(map(is_number, cells)):
        return follows_gap and bool(re.match(r"[^\W\d]{2}", cells[0]))
    return follows_gap or not all(re.match(r"[+-]?[.,]?\d", cell) for cell in cells)


def _x_and_y(values: NDArray[np.float64], first: TextLine) -> NDArray[np.float64]:
    """The columns x and y, without a running number before them or a constant z after them."""
    width = values.shape[1]
    if values.shape[1] > 2 and not np.ptp(values[:, -1]):
        values = values[:, :-1]
    if values.shape[1] > 2 and (np.diff(values[:, 0]) == 1).all():
        values = values[:, 1:]
    if values.shape[1] > 2:
        raise ValueError(
            f"line {first.number} has {width} columns; keep x and y alone, or name them in a "
            "header. With decimal commas, separate the columns by semicolons"
        )
    return values
