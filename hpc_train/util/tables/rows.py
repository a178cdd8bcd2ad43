"""Telling a table's rows from the header above them and the notes below them."""

import re
from collections.abc import Callable, Sequence

from hpc_train.util.tables.lines import SPACE, UNIT, Line
from hpc_train.util.tables.numbers import decimal_marks, is_missing, is_number, read_column


def is_text(line: Line) -> bool:
    return not any(is_number(cell) or is_missing(cell) for cell in line.cells)


def is_all_numbers(line: Line) -> bool:
    return not line.is_comment and len(line.filled) > 1 and all(map(is_number, line.filled))


def names_in(header: Line) -> list[str]:
    """Where spaces separate the columns, the `[m]` of `x [m]` is no column."""
    names: list[str] = []
    for cell in header.cells:
        if header.separator == SPACE and names and UNIT.fullmatch(cell):
            names[-1] += f" {cell}"
        else:
            names.append(cell)
    return names


def find_header(lines: list[Line], is_header: Callable[[list[str]], bool]) -> int | None:
    """The place of the widest line that `is_header`, above any line of numbers alone."""
    best, widest, has_rows = None, 1, False
    for place, line in enumerate(lines[:-1]):
        if is_all_numbers(line):
            break
        if not is_text(line):
            has_rows |= best is not None and not line.is_comment
        elif is_header(names := names_in(line)):
            width = sum(map(bool, names))
            if width > widest or (width == widest and not has_rows):
                best, widest, has_rows = place, width, False
    return best


def without_comments(lines: list[Line]) -> list[Line]:
    """In a first column of names, `#5` is a name and begins no comment."""
    rows = (line for line in lines if not line.is_comment and not is_text(line))
    first = next(rows, None)
    has_names = first is None or not is_number(first.cells[0])
    kept = []
    for line in lines:
        if not line.is_comment:
            kept.append(line)
        elif has_names and line.cells[0].isdigit() and any(map(is_number, line.cells[1:])):
            is_row = first is None or len(line.cells) == len(first.cells)
            if is_row and (first is None or first.cells[0]):
                kept.append(
                    Line(line.number, [f"#{line.cells[0]}", *line.cells[1:]], line.separator)
                )
    return kept


def check_width(row: Line, width: int) -> None:
    """Where spaces separate the columns, a missing cell would shift the others."""
    is_short = row.separator == SPACE and len(row.cells) < width
    if is_short or any(row.cells[width:]):
        remedy = (
            "Give every row the same columns"
            if row.separator != ","
            else "Quote a cell that has a comma; with decimal commas, separate by semicolons"
        )
        raise ValueError(
            f"line {row.number} has {len(row.cells)} columns, where {width} were expected: "
            f"{row.text}. {remedy}"
        )


def is_detail(line: Line) -> bool:
    """Such as `Thickness: 12 %`."""
    return re.match(r"[^\W\d][^:=]*[:=](\s|$)", line.filled[0]) is not None


def is_summary(row: Line) -> bool:
    pattern = r"(?i)(grand )?(totals?|sum|summe|gesamt|mean|average):?"
    return re.fullmatch(pattern, row.filled[0]) is not None


def read_columns(
    rows: list[Line], columns: Sequence[int], names: Sequence[str], usual_mark: str = ""
) -> list[list[float]]:
    """`usual_mark` is the decimal mark if no cell shows it."""
    cells = [[row.cell(column) for row in rows] for column in columns]
    marks = decimal_marks(cell for own in cells for cell in own if is_number(cell))
    if any(row.separator == ";" for row in rows) and any(map(_may_have_thousands, cells)):
        usual_mark = ","
    lines, marks = [row.number for row in rows], marks or set(usual_mark)
    return [read_column(own, lines, name, marks) for own, name in zip(cells, names, strict=True)]


def _may_have_thousands(cells: list[str]) -> bool:
    """As in 500 beside 1.000. A program that wrote three decimals would have written 500.000."""
    return any(map(str.isdigit, cells)) and any(re.fullmatch(r"\d+\.\d\d0", cell) for cell in cells)
