"""Any airfoil in a .dat file, on the O-grid that the family `airfoil` has.

The inverse of Joukowski's map takes the outline to a curve that is nearly a circle, and the method
of Theodorsen and Garrick finds the map from a true circle to that curve. An outline has only one
such conformal map, so a Joukowski section gets its family's own mesh.
"""

import sys
from pathlib import Path

import airfoil
import numpy as np
from polymesh import Block
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize_scalar

FILE = "shape.dat"
RANGES = {name: airfoil.RANGES[name] for name in ("Re", "alpha")}
LIMITS = {name: airfoil.LIMITS[name] for name in RANGES}
REFERENCE_AREA = airfoil.REFERENCE_AREA
FEWEST_POINTS = 16
WIDEST_EDGE = 0.02  # A blunt trailing edge is closed, if it is at most so many chords thick.
CLOSED_OVER = 0.2  # The length over which it is thinned for that.
MOST_BULGE = 0.01  # How far the smooth wall may lie from the file's straight edges.
MOST_OVERLAP = 0.0005  # Rounding makes the two sides of a cusp cross a little.
MODES = 1024  # Points round the circle. Half as many terms describe the map.


def mesh(Re: float, alpha: float, path: Path, refine: int = 1) -> list[Block]:
    """Meshes the outline, turned nose up by `alpha` degrees about its quarter chord, (0.25, 0)."""
    try:
        points = read_outline(path)
        to_airfoil, scale = conformal_map(points)
        _require_near(to_airfoil(np.exp(2j * np.pi * np.linspace(0, 1, 400))), points)
        (block,) = airfoil.o_grid(to_airfoil, scale, Re, alpha, refine)
        _require_sound(block.points)
    except ValueError as error:
        raise ValueError(f"{path} cannot be meshed: {error}.") from None
    return [block]


def read_outline(path: Path) -> np.ndarray:
    """Returns x + iy from a sharp trailing edge over the top, round the nose and back to it."""
    # Imported here, so that the other families need only NumPy and SciPy.
    from hpc_train.geometry.outline_files import read_airfoil

    points = read_airfoil(path.read_bytes()) @ np.array([1, 1j])
    if abs(points.real.max() - 100) < 5:  # In percent of the chord.
        points /= 100
    nose, tail = points.real.min(), points.real.max()
    if abs(nose) > 0.05 or abs(tail - 1) > 0.05:
        raise ValueError(f"x runs from {nose:.3g} to {tail:.3g}, and must run from 0 to 1")
    if len(points) < FEWEST_POINTS:
        raise ValueError(f"it has {len(points)} points, and needs at least {FEWEST_POINTS}")
    if min(points[0].real, points[-1].real) < 0.8:
        raise ValueError("its points must begin and end at the trailing edge")
    if _cross(points, np.roll(points, -1)).sum() < 0:
        points = points[::-1]
    upper, lower = np.split(points, [points.real.argmin()])
    thickness = upper.imag - np.interp(upper.real, lower.real, lower.imag)
    if len(crossed := upper.real[(thickness < -MOST_OVERLAP) & (upper.real > 0.1)]):
        raise ValueError(f"its upper surface is below its lower one at x = {crossed[-1]:.2f}")
    return _sharpened(points, path)


def _sharpened(points: np.ndarray, path: Path) -> np.ndarray:
    def is_across(step: complex) -> bool:
        return abs(step.real) < 0.3 * abs(step.imag)

    # Some files draw the base of a blunt edge, and some do not return to a sharp one.
    first, last = (int(is_across(points[n] - points[n + 1])) for n in (0, -2))
    points = points[first : len(points) - last]
    gap = points[0] - points[-1]
    if abs(gap.real) > abs(gap.imag):
        return np.r_[points, points[0]] if gap.real > 0 else np.r_[points[-1], points]
    if abs(gap) > WIDEST_EDGE:
        raise ValueError(
            f"its trailing edge is {abs(gap):.1%} of the chord thick, and may be {WIDEST_EDGE:.0%}"
        )
    if abs(gap) > 1e-4:
        print(
            f"The trailing edge in {path} is {abs(gap):.2%} thick. It is closed.", file=sys.stderr
        )
    is_upper = np.arange(len(points)) < points.real.argmin()
    to_edge = np.where(is_upper, points[0].real, points[-1].real) - points.real
    share = (1 - to_edge / CLOSED_OVER).clip(0, 1) ** 2
    return points - np.where(is_upper, 0.5, -0.5) * gap * share


def conformal_map(points: np.ndarray) -> tuple[airfoil.ConformalMap, float]:
    """As `airfoil.joukowski`, for a smooth curve through the points of `read_outline`."""
    tail, focus = points[0], _nose_focus(points)
    # So near a cusp, the rounding of a file's numbers would be taken for its shape.
    inner = points[np.abs(points - tail) > 1e-4]
    ratios = (inner - tail) / (inner - focus)
    phases = np.unwrap(np.angle(ratios))
    phases -= 2 * np.pi * np.round(phases[inner.real.argmin()] / (2 * np.pi))
    roots = np.sqrt(np.abs(ratios)) * np.exp(0.5j * phases)
    curve = np.r_[1, (1 + roots) / (1 - roots), 1]

    # The curve is described by the logarithm of its radius, over the angle from the trailing edge.
    strips = _cross(curve[:-1], curve[1:])
    centre = (strips * (curve[:-1] + curve[1:])).sum() / (3 * strips.sum())
    spokes = (curve - centre) / (1 - centre)
    angles = np.unwrap(np.angle(spokes))
    if (np.diff(angles) <= 0).any() or not np.isclose(angles[-1], 2 * np.pi):
        raise ValueError("it has a fold, a step or a sharp nose; give a smooth airfoil")
    log_radius = CubicSpline(angles, np.log(np.abs(spokes)))
    terms = _theodorsen(log_radius)

    def to_airfoil(points: np.ndarray) -> np.ndarray:
        logs = np.log(points) + np.polynomial.polynomial.polyval(1 / points, terms)
        # The series ends, and so only comes near the curve. The wall must lie exactly on it.
        turns = np.where(np.isclose(points, 1, 0, 1e-12), 0, logs.imag % (2 * np.pi))
        logs = np.where(np.abs(points) < 1 + 1e-12, log_radius(turns) + 1j * turns, logs)
        circles = centre + (1 - centre) * np.exp(logs)
        return (tail + focus) / 2 + (tail - focus) / 4 * (circles + 1 / circles)

    return to_airfoil, abs((tail - focus) / 4 * (1 - centre) * np.exp(terms[0]))


def _nose_focus(points: np.ndarray) -> complex:
    """Returns the point half way from the nose to its centre of curvature."""
    along = np.r_[0, np.abs(np.diff(points)).cumsum()]
    curve = CubicSpline(along, points)
    corner = int(np.abs(points - points[0]).argmax())
    bounds = (along[corner - 1], along[corner + 1])
    place = minimize_scalar(
        lambda at: -abs(curve(at) - points[0]), bounds=bounds, options={"xatol": 1e-10}
    ).x
    # A circle through three points. A spline's own curvature would follow any rounding.
    a, nose, c = curve(place + np.array([-0.008, 0, 0.008]))
    radius = abs((nose - a) * (c - nose) * (a - c) / (2 * _cross(nose - a, c - nose)))
    return nose + min(radius, 0.3) / 2 * 1j * (c - a) / abs(c - a)


def _theodorsen(log_radius: CubicSpline) -> np.ndarray:
    """Returns the terms of the power series f, such that z exp(f(1 / z)) is the curve at |z| = 1.

    On the circle, f's real part is the log of the radius, and its imaginary part a shift of the
    angle. Each determines the other, so they are found in turns.
    """
    even = np.linspace(0, 2 * np.pi, MODES, endpoint=False)
    shift = np.zeros(MODES)
    for _ in range(1000):
        terms = 2 * np.fft.ifft(log_radius((even + shift) % (2 * np.pi)))[: MODES // 2]
        terms[0] = terms[0].real / 2 - 1j * terms[1:].sum().imag  # The point 1 stays in place.
        change = np.fft.fft(terms, MODES).imag - shift
        if np.abs(change).max() < 1e-12:
            return terms
        shift += change / 2  # Whole steps diverge for an outline that is far from Joukowski's.
    raise ValueError("it is too far from an airfoil's form, with a round nose and a thin tail")


def _require_near(wall: np.ndarray, points: np.ndarray) -> None:
    starts, edges = points[:-1], np.diff(points)
    along = ((wall[:, np.newaxis] - starts) / edges).real.clip(0, 1)
    distances = np.abs(starts + along * edges - wall[:, np.newaxis]).min(axis=1)
    if distances.max() > MOST_BULGE:
        raise ValueError(
            f"a smooth curve through its points leaves them by {distances.max():.1%} of the chord "
            f"near x = {wall[distances.argmax()].real:.2f}; give more points there"
        )


def _require_sound(grid: np.ndarray) -> None:
    """No cell may be inside out, and the wall's two sides must stay apart."""
    areas = _cross(grid[1:, 1:] - grid[:-1, :-1], grid[:-1, 1:] - grid[1:, :-1])
    wall = grid[0, :-1]
    if not (areas > 0).all():
        raise ValueError("some cells would be inside out; give a smoother outline")
    if np.count_nonzero(np.abs(wall - wall[:, np.newaxis]) < 1e-8) > len(wall):
        raise ValueError("its upper and lower surfaces touch before the trailing edge")


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (np.conj(first) * second).imag
