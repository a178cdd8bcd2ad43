"""Reading cells as numbers, with a decimal point or comma."""

import math
import re
from collections.abc import Iterable

DECIMAL = r"[+-]?(?:\d++(?:\.\d*+|,\d++)?+|[.,]\d++)(?:[eEdD][+-]?\d++)?+"
_DECIMAL = re.compile(DECIMAL)
# Thousands set apart by one mark, and perhaps decimals after another.
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<group>[.,' \xa0\u202f\u2019])\d{3}(?:(?P=group)\d{3})*+"
    r"(?:(?!(?P=group))(?P<decimal>[.,])\d++)?"
)
_NUMBER = re.compile(rf"{DECIMAL}|\({DECIMAL}\)|{_GROUPED.pattern}")
_MISSING = re.compile(
    r"(?i:[+-]?(?:nan|inf(?:inity)?)|n/?a|null)|#(?:N/A|NV|[A-Z/0]{3,8}[!?])|###+"
)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    """Whether the cell stands for a missing number, as `NaN` and `#N/A` do."""
    return _MISSING.fullmatch(cell) is not None


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that a table shows: `0,125` shows its mark, and `1,250` does not."""
    marks: set[str] = set()
    for cell in cells:
        if not (grouped := _GROUPED.fullmatch(cell.strip("()"))):
            marks.update(mark for mark in ".," if mark in cell)
        elif grouped["decimal"]:
            marks.add(grouped["decimal"])
    return marks


def read_column(cells: list[str], lines: list[int], name: str, marks: set[str]) -> list[float]:
    """`marks` are the `decimal_marks` of the whole table."""
    has_minus = any(cell.startswith(("-", "(-")) for cell in cells)
    # Beside 1.234,5 the point in 1.500 sets thousands apart.
    found = (_GROUPED.fullmatch(cell) for cell in cells)
    groups = {own["group"] for own in found if own and not _DECIMAL.fullmatch(own[0])}
    values = []
    for cell, line in zip(cells, lines, strict=True):
        try:
            values.append(_value(cell, marks, groups, has_minus))
        except ValueError as remedy:
            raise ValueError(f"line {line} has {cell[:30]!r} for {name}; {remedy}") from None
    return values


def _value(cell: str, marks: set[str], groups: set[str], has_minus: bool) -> float:
    if not is_number(cell):
        raise ValueError("write a number alone, or remove the line")
    if cell[0] == "(":  # Airfoil tables bracket a nominal value, and accountants a negative one.
        if not has_minus:
            raise ValueError("brackets may mean a negative number, so write it without them")
        cell = cell[1:-1]
    if grouped := _GROUPED.fullmatch(cell):
        mark = grouped["group"]
        if not _DECIMAL.fullmatch(cell) or (mark in groups and mark not in marks):
            cell = cell.replace(mark, "")
        elif not (marks == {mark} or (mark == "." and marks != {","})):
            whole, decimal = cell.replace(mark, ""), f"{cell}0"
            raise ValueError(f"that can be read in two ways, so write {whole} or {decimal}")
    value = float(cell.lower().replace(",", ".").replace("d", "e"))
    if not math.isfinite(value):
        raise ValueError("that is too large, so correct it")
    return value
