"""Outlines from text: polygons as CSV, and airfoils in Selig's or Lednicer's layout."""

import codecs
import csv
import re

import numpy as np

from hpc_train.data.grids import Array

MAX_POINTS = 5000
MAX_BYTES = 2**22
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eEdD][+-]?\d+)?")
_AXIS = re.compile(r"(?:(?:points?|pos|position|coord|coordinate)[\W_]*)?([xy])(?:[\W_].*)?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV\b|[A-Z/0]{3,8}[!?])")
# Real airfoils' trailing edges often cross. A loop with this share of the bounding box is no such.
_SMALLEST_LOOP = 0.005
_SAME = 1e-9  # Of the extent. Computed corners, such as sin(0) and sin(2 pi), differ by rounding.

Line = tuple[int, list[str]]  # Its number, and its cells.


def read_polygons(content: bytes) -> list[Array]:
    """Rows of (x, y) for each body. A return to a body's first corner ends it."""
    points, rings, start = _distinct(_points(content)), [], 0
    rounding = _rounding(points)
    for row in range(len(points)):
        if row > start + 2 and np.abs(points[row] - points[start]).max() <= rounding:
            rings.append(points[start:row])
            start = row + 1
    if start < len(points):
        rings.append(points[start:])
    return [_checked(ring) for ring in rings]


def read_airfoil(content: bytes) -> Array:
    """Rows of (x, y) round the section, in the file's unit."""
    points = _points(content)
    counts, rest = points[0], points[1:]
    is_whole = (counts >= 2).all() and (counts == counts.round()).all()
    if is_whole and counts.sum() == len(rest):
        upper = int(counts[0])
    elif is_whole and len(rest) and counts[0] > 1.5 * rest[:, 0].max():
        raise ValueError(
            f"it announces {counts[0]:g} upper and {counts[1]:g} lower points, but has "
            f"{len(rest)} in all; correct the counts, or restore the missing lines"
        )
    else:
        # Lednicer's order without his counts: both surfaces run from the nose to the tail.
        rest, steps = points, np.diff(points[:, 0])
        back = np.flatnonzero(steps < -0.9 * np.ptp(points[:, 0]))
        is_split = len(back) == 1 and back[0] < len(steps) - 2 and (steps < 0).mean() < 0.2
        upper = int(back[0]) + 1 if is_split else 0
    ring = _checked(_distinct(np.concatenate([rest[:upper][::-1], rest[upper:]])))
    if abs(ring[0, 0] - ring[-1, 0]) > 0.25 * np.ptp(ring[:, 0]):
        raise ValueError(
            f"its outline begins at x = {ring[0, 0]:g} and ends at x = {ring[-1, 0]:g}, so a part "
            "is missing; list both surfaces, from the tail round the nose to the tail"
        )
    return ring


def _points(content: bytes) -> Array:
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than 4 MiB; an outline has at most {MAX_POINTS:,} points")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    text = text.replace("\u2212", "-").replace("\x1a", "")
    lines = [
        (n, cells) for n, line in enumerate(text.splitlines(), 1) if any(cells := _cells(line))
    ]
    body, columns = _below_header(lines) or _without_header(lines)
    rows = [[cells[c] if c < len(cells) else "" for c in columns] for _, cells in body]
    while rows and _is_text(rows[-1]):  # Notes at the end.
        rows.pop()
    for (number, _), row in zip(body, rows, strict=False):
        for axis, cell in zip("xy", row, strict=True):
            if not _NUMBER.fullmatch(cell):
                raise ValueError(
                    f"line {number} has {cell[:30]!r} for {axis}; write a number, or remove it"
                )
    if not 3 <= len(rows) <= MAX_POINTS:
        raise ValueError(
            f"it has {len(rows):,} points; an outline needs 3 to {MAX_POINTS:,}, one x and y a line"
        )
    points = np.array([[_value(cell) for cell in row] for row in rows])
    if np.abs(points).max() > 1e30:
        raise ValueError("it has a coordinate beyond 1e30; correct that")
    return points


def _cells(line: str) -> list[str]:
    """A comma is a decimal one wherever something else separates the columns."""
    if not _SPREADSHEET_ERROR.search(line):  # Which is no comment.
        line = re.sub(r"(?<=[\d\s])[#!].*|^\s*#(?!\s*[xX]\b).*", "", line).lstrip("#")
    words = line.split()
    if words and all(map(_NUMBER.fullmatch, words)) and len(words) > 1 and "\t" not in line:
        return words
    for mark in ";|\t,":
        if mark in line.strip():
            try:
                cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True))
            except csv.Error:
                return [line]
            cells = [cell.strip().strip("'") for cell in cells]
            return (
                [cell for cell in cells if cell] if mark == "\t" and not line[0].strip() else cells
            )
    return words


def _below_header(lines: list[Line]) -> tuple[list[Line], list[int]] | None:
    """The lines under one that names the columns x and y, and those columns."""
    for row, (_, cells) in enumerate(lines[:-1]):
        if all(map(_NUMBER.fullmatch, cells)) and len(cells) > 1:
            return None
        axes = [found and found[1] for found in (_AXIS.fullmatch(c.lower()) for c in cells)]
        if axes.count("x") != 1 or axes.count("y") != 1:
            continue
        body = lines[row + 1 :]
        if _is_text(body[0][1]):  # Units.
            body = body[1:]
        if not body or len(_filled(body[0][1])) < len(_filled(cells)) <= len(cells) != len(
            body[0][1]
        ):
            return None  # A title, or a header that is split in another way than the numbers.
        _check_widths(body, len(cells))
        return body, [axes.index("x"), axes.index("y")]
    return None


def _without_header(lines: list[Line]) -> tuple[list[Line], list[int]]:
    """From the first line of numbers on. A running number and a constant z are left out."""
    lines = [(number, _filled(cells)) for number, cells in lines]
    numeric = [len(cells) > 1 and all(map(_NUMBER.fullmatch, cells)) for _, cells in lines]
    if not any(numeric):
        return [], [0, 1]
    first = numeric.index(True)
    if len(lines[first][1]) == 4 and all(len(c) == 2 for _, c in lines[first + 1 : first + 4]):
        first += bool(first)  # The plot window under the title of a file from MSES.
    elif first and _is_spoilt_point(lines[first - 1][1]):
        first -= 1
    body = lines[first:]
    width = max(2, len(body[0][1])) if body else 2
    _check_widths(body, width)
    whole = [cells for _, cells in body if len(cells) == width]
    table = np.array(
        [[_value(c) for c in row] for row in whole if all(map(_NUMBER.fullmatch, row))]
    )
    columns = list(range(max(2, width)))
    if len(columns) > 2 and len(table) and not np.ptp(table[:, -1]):
        columns.pop()
    if len(columns) > 2 and len(table) and (np.diff(table[:, 0]) == 1).all():
        columns.pop(0)
    if len(columns) > 2:
        raise ValueError(
            f"line {body[0][0]} has {width} columns; keep x and y alone, or name them in a header. "
            "With decimal commas, separate the columns by semicolons"
        )
    return body, columns


def _is_text(cells: list[str]) -> bool:
    return not any(_NUMBER.fullmatch(cell) or _SPREADSHEET_ERROR.match(cell) for cell in cells)


def _is_spoilt_point(cells: list[str]) -> bool:
    """As opposed to a title, such as "NACA 2412"."""
    is_number = re.fullmatch(r"[+-]?\d*[.,]\d+|nan|n/?a", cells[0].lower())
    return bool(is_number or _SPREADSHEET_ERROR.match(cells[0]))


def _check_widths(body: list[Line], width: int) -> None:
    for number, cells in body:
        if any(cells[width:]) and _NUMBER.fullmatch(cells[0]):
            raise ValueError(
                f"line {number} has {len(cells)} columns, where {width} were expected. With "
                "decimal commas, separate the columns by semicolons"
            )


def _filled(cells: list[str]) -> list[str]:
    """Without the empty columns that a spreadsheet leaves at either side."""
    used = [column for column, cell in enumerate(cells) if cell]
    return cells[used[0] : used[-1] + 1]


def _value(cell: str) -> float:
    return float(cell.lower().replace(",", ".").replace("d", "e"))


def _rounding(points: Array) -> float:
    return _SAME * float(np.ptp(points, axis=0).max())


def _distinct(points: Array) -> Array:
    steps = np.abs(np.diff(points, axis=0)).max(axis=1)
    return np.asarray(points[np.append(True, steps > _rounding(points))])


def _checked(ring: Array) -> Array:
    """Refuses an outline that has no inside, or whose corners are out of order."""
    if len(ring) < 3 or np.linalg.matrix_rank(ring - ring[0]) < 2:
        raise ValueError("it shows no obstacle; an outline needs three corners not in one line")
    starts = (ring[:, 0] - ring[0, 0]) + 1j * (ring[:, 1] - ring[0, 1])
    edges = np.roll(starts, -1) - starts
    swept = np.cumsum(_cross(starts, edges))
    least = 2 * _SMALLEST_LOOP * np.ptp(ring, axis=0).prod()
    for one, (start, edge) in enumerate(zip(starts, edges, strict=True)):
        others = np.arange(one + 2, len(ring) - (one == 0))
        gaps, skew = starts[others] - start, _cross(edge, edges[others])
        with np.errstate(divide="ignore", invalid="ignore"):
            here, there = _cross(gaps, edges[others]) / skew, _cross(gaps, edge) / skew
        crossing = (np.abs(here - 0.5) < 0.5 - 1e-9) & (np.abs(there - 0.5) < 0.5 - 1e-9)
        others, at = others[crossing], start + here[crossing] * edge
        loops = swept[others - 1] - swept[one] + _cross(starts[others] - start - edge, at)
        if (large := np.minimum(np.abs(loops), np.abs(swept[-1] - loops)) > least).any():
            place = at[large][0] + complex(*ring[0])
            raise ValueError(
                f"its outline crosses itself at ({place.real:.3g}, {place.imag:.3g}); list the "
                "corners in order round the body, and repeat the first before another body begins"
            )
    return ring


def _cross(one: Array, other: Array) -> Array:
    return np.asarray((np.conj(one) * other).imag)
