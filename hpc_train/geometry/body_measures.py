"""A body's angle, size and place, measured on its wall, on a mesh or on a grid."""

import math
from collections.abc import Sequence

import numpy as np

from hpc_train.geometry.grids import Array

ANGLE = "angle"
_ROUND = 0.6  # A body whose width is over this share of its length has no clear direction.


def measure_body(centres: Array, areas: Array) -> dict[str, float]:
    """From the centres of the wall's faces, as rows of (x, y[, z]), and their areas.

    `angle` is that of the long axis in the x-y plane, in degrees, nose up for a flow along x. A
    round body has none. `length` and `width` are along that axis and across it, and `thickness` and
    `camber` are shares of the length. All come from moments of the wall, so they hardly depend on
    the mesh, and are near the nominal values without being equal to them.
    """
    if len(areas) < 4 or not (area := float(areas.sum())) > 0:
        return {}
    weights = areas.astype(float) / area
    middle = weights @ centres
    places = (centres[:, 0] - middle[0]) + 1j * (centres[:, 1] - middle[1])
    turn = float(np.angle(weights @ places**2)) / 2
    turned = places * np.exp(-1j * turn)
    # A plate's length is the root of 12 times its standard deviation.
    if not (length := math.sqrt(12 * weights @ turned.real**2)):
        return {}
    along, across = turned.real / length, turned.imag / length
    powers, roots = np.vander(along, 3), np.sqrt(weights)
    mean_line = np.linalg.lstsq(powers * roots[:, None], across * roots, rcond=None)[0]
    width = math.sqrt(12 * weights @ across**2)
    return {
        **({ANGLE: -math.degrees(turn)} if width < _ROUND else {}),
        "length": length,
        "width": width * length,
        "thickness": math.sqrt(8 * weights @ (across - powers @ mean_line) ** 2),
        "camber": float(-mean_line[0] / 4),
        "area": area,
        **{axis: float(at) for axis, at in zip("xyz", middle, strict=False)},
    }


def measure_on_grid(distance: Array, axes: Sequence[Array]) -> dict[str, float]:
    """As `measure_body`, of a signed distance. `axes` are the cell centres on (z,) y, x."""
    steps = np.array([axis[1] - axis[0] for axis in axes])
    fluid, centres, areas = distance > 0, [], []
    for axis, ahead in enumerate(np.eye(distance.ndim, dtype=int)):
        # The wall passes between each of these cells and the next one along the axis.
        cells = np.argwhere(np.diff(fluid, axis=axis))
        here, there = distance[tuple(cells.T)], distance[tuple((cells + ahead).T)]
        centres.append((cells + (here / (here - there))[:, None] * ahead) * steps)
        slopes = np.abs(_gradient(distance, cells) + _gradient(distance, cells + ahead)) / steps
        slopes[:, axis] = 2 * np.abs(there - here) / steps[axis]
        # The faces between cells form a staircase, whose projection on the wall is the wall's area.
        areas.append(slopes[:, axis] / np.linalg.norm(slopes, axis=1) * steps.prod() / steps[axis])
    origin = np.array([axis[0] for axis in axes])
    return measure_body((origin + np.concatenate(centres))[:, ::-1], np.concatenate(areas))


def _gradient(field: Array, cells: Array) -> Array:
    """By central differences, per cell, on (cell, axis)."""
    last = np.array(field.shape) - 1

    def at(shift: Array) -> Array:
        return np.asarray(field[tuple(np.clip(cells + shift, 0, last).T)], float)

    return np.stack([(at(own) - at(-own)) / 2 for own in np.eye(field.ndim, dtype=int)], axis=1)
