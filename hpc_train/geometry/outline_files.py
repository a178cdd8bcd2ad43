"""Outlines from tables of points: polygons, and airfoils in Selig's or Lednicer's layout."""

from contextlib import suppress
from itertools import pairwise

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.util.tables.points import Points, read_points

MAX_POINTS = 5000
MAX_BYTES = 2**22
# Real airfoils' trailing edges often cross. A loop with this share of the bounding box is an error.
_SMALLEST_LOOP = 0.005
_SAME = 1e-9  # Of the extent. Computed corners, such as sin(0) and sin(2 pi), differ by rounding.


def read_polygons(content: bytes, notes: list[str] | None = None) -> list[Array]:
    """Rows of (x, y) for each body. `notes` gets a sentence for whatever is left out."""
    tables = _tables(content, notes)
    for table, following in pairwise(tables):
        if np.abs(_rings(table.values)[-1][0] - table.values[-1]).max() > _rounding(table.values):
            raise ValueError(
                f"a second table begins in line {following.line}. If it goes on with the outline, "
                "remove the text above it; if it is another body, end the first with its first "
                "corner"
            )
    return [_checked(ring) for table in tables for ring in _rings(table.values)]


def _rings(points: Array) -> list[Array]:
    """A return to a body's first corner ends it."""
    points, rings, start = _distinct(points), [], 0
    rounding = _rounding(points)
    for row in range(len(points)):
        if row > start + 2 and np.abs(points[row] - points[start]).max() <= rounding:
            rings.append(points[start:row])
            start = row + 1
    if start < len(points):
        rings.append(points[start:])
    return rings


def read_airfoil(content: bytes, notes: list[str] | None = None) -> Array:
    """Rows of (x, y) round the section, in the file's unit."""
    tables = _tables(content, notes)
    are_surfaces = len(tables) == 2 and all(_runs_one_way(table.values) for table in tables)
    if len(tables) > 1 and not are_surfaces:
        raise ValueError(
            f"a second table begins in line {tables[1].line}; keep one section, with no text "
            "among its points"
        )
    points = np.concatenate([table.values for table in tables])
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


def read_section(content: bytes, notes: list[str] | None = None) -> Array:
    """As `read_airfoil`, with a sharp trailing edge only once. So every edge has a length."""
    ring = read_airfoil(content, notes)
    return ring[:-1] if np.abs(ring[0] - ring[-1]).max() <= _rounding(ring) else ring


def chord_of(section: Array) -> float:
    """The distance from its nose to its tail. If it is tilted, that is more than it spans in x."""
    x = section[:, 0]
    return float(np.linalg.norm(section[x == x.max()].mean(0) - section[x == x.min()].mean(0)))


def is_section(content: bytes) -> bool:
    """Whether it is an airfoil as collections have them: slender, with x from 0 to 1 or 100."""
    with suppress(ValueError):
        ring = read_airfoil(content)
        (nose, _), (chord, height) = ring.min(axis=0), np.ptp(ring, axis=0)
        is_usual = np.isclose(chord, (1, 100), rtol=0.02).any() and abs(nose) < 0.02 * chord
        return bool(is_usual and height < 0.7 * chord and len(ring) > 6)
    return False


def _tables(content: bytes, notes: list[str] | None) -> list[Points]:
    """Without the camber and chord lines that airfoil programs list below a section."""
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than 4 MiB; an outline has at most {MAX_POINTS:,} points")
    notes = [] if notes is None else notes
    tables: list[Points] = []
    for table in read_points(content, notes):
        if np.abs(table.values).max() > 1e30:
            raise ValueError("it has a coordinate beyond 1e30; correct that")
        if tables and _is_line_through(table.values, tables[0].values):
            notes.append(f"The table from line {table.line} is no body, and is left out.")
        else:
            tables.append(table)
    if not 3 <= (count := sum(len(table.values) for table in tables)) <= MAX_POINTS:
        cause = "" if count else ", since no line has two numbers"
        raise ValueError(
            f"it has {count:,} points{cause}; an outline needs 3 to {MAX_POINTS:,}, one x and y "
            "per line"
        )
    return tables


def _is_line_through(line: Array, body: Array) -> bool:
    """From end to end of a whole outline, and within its bounding box."""
    length = np.ptp(body[:, 0])
    low, high = body.min(axis=0) - 0.05 * length, body.max(axis=0) + 0.05 * length
    is_whole = not _runs_one_way(body) and abs(body[0, 0] - body[-1, 0]) < 0.05 * length
    is_within = ((line >= low) & (line <= high)).all() and np.ptp(line[:, 0]) > 0.9 * length
    return bool(is_whole and is_within and _runs_one_way(line))


def _runs_one_way(points: Array) -> bool:
    """Along x. A camber line may turn back a little at the nose."""
    return bool(np.abs(np.diff(points[:, 0])).sum() <= 1.05 * np.ptp(points[:, 0]))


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
