"""Boundary conditions, as the lattice links along which populations enter the fluid.

Cells are numbered on the grid with one layer of ghost cells. The inlet is at the start of x, the
outlet at its end, and the other sides are periodic.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hpc_train.solvers.lbm.lattice import Field, Lattice

Indices = NDArray[np.uint32]
Mask = NDArray[np.bool_]


class EdgeLinks(NamedTuple):
    sides: Indices  # Rows of (direction, ghost cell, its periodic image).
    inlet: Indices  # Rows of (direction, ghost cell, opposite direction, fluid cell).
    push: Field  # What the inlet adds to each of those, as bounce-back from a moving wall.
    inflow: float
    outlet: Indices  # Rows of (direction, ghost cell, its upstream neighbour in `last_cells`).
    last_cells: Indices
    last_density: Field  # Scratch space for the kernel.
    downstream: Field  # Each direction's x component.
    weights: Field
    is_unsteady: bool = False  # Whether vortices cross the outlet.


class WallLinks(NamedTuple):
    """No-slip walls, by the central linear interpolation of Ginzburg and d'Humieres.

    Unlike Bouzidi's rule, it puts the wall at the same place at every viscosity.
    """

    links: Indices  # Rows of (direction into the wall, opposite, fluid, solid, next fluid cell).
    slopes: Field  # The interpolation's weight, which is 0 for a wall halfway along the link.
    shares: Field  # Scratch space for the kernel.
    bounds: NDArray[np.uint64]  # Body k has the rows from `bounds[k]` to `bounds[k + 1]`.


def open_fluid(sdf: Field) -> Mask:
    """Mark the fluid that is joined to both inlet and outlet through cell faces.

    Nothing sets the pressure in an enclosed pocket, so the solver treats pockets as solid.
    """
    labels, _ = ndimage.label(sdf > 0)
    through = np.intersect1d(labels[..., 0], labels[..., -1])
    if not through.any():
        raise ValueError("No fluid joins the inlet to the outlet.")
    return np.isin(labels, through[through > 0])


def with_ghosts(field: NDArray[Any]) -> NDArray[Any]:
    """Add the ghost cells, which wrap around the sides and repeat both ends."""
    for axis, cells in enumerate(field.shape[:-1]):
        field = field.take(np.arange(-1, cells + 1), axis, mode="wrap")
    return np.concatenate([field[..., :1], field, field[..., -1:]], axis=-1)


def edge_links(lattice: Lattice, fluid: Mask, inflow: Callable[..., NDArray[Any]]) -> EdgeLinks:
    """`inflow` gives the speed at (y[, z]), counted in cells from the grid's corner."""
    edge = fluid.copy()
    edge[(slice(1, -1),) * fluid.ndim] = False
    sides, inlet, outlet, last = _edge_rows(lattice, edge.shape, np.packbits(edge).tobytes())
    # Sampling the profile where each link crosses the inlet sums it by Simpson's rule.
    cells = np.unravel_index(inlet[:, 1], [side + 2 for side in edge.shape])[-2::-1]
    across = zip(cells, np.array(lattice.velocities)[inlet[:, 0]].T[1:], strict=True)
    speeds = inflow(*(index - 0.5 + c / 2 for index, c in across))
    pushes = (6 * np.array(lattice.weights)[inlet[:, 0]] * speeds).astype(np.float32)
    return EdgeLinks(
        sides,
        inlet,
        pushes,
        float(pushes.sum(dtype=np.float64)),
        outlet,
        last,
        np.zeros(len(last), np.float32),
        np.array([c[0] for c in lattice.velocities], np.float32),
        np.array(lattice.weights, np.float32),
    )


@lru_cache(maxsize=8)  # Few obstacles touch an edge, so flows on the same grid share these.
def _edge_rows(
    lattice: Lattice, grid: tuple[int, ...], edge_bits: bytes
) -> tuple[Indices, Indices, Indices, Indices]:
    """Return `sides`, `inlet`, `outlet` and `last_cells`, given the fluid at the grid's edge."""
    bits = np.unpackbits(np.frombuffer(edge_bits, np.uint8), count=math.prod(grid))
    edge = bits.reshape(grid).astype(bool)
    ghost = np.pad(np.zeros_like(edge), 1, constant_values=True)
    shape, rim, wet = ghost.shape, np.flatnonzero(np.pad(edge, 1)), with_ghosts(edge).ravel()
    image = with_ghosts(np.arange(ghost.size).reshape(shape)[(slice(1, -1),) * edge.ndim]).ravel()
    last = rim[rim % shape[-1] == shape[-1] - 2]
    sides, inlet, outlet = [], [], []
    for i, shift in enumerate(lattice.shifts(shape)):
        source = rim[ghost.ravel()[rim - shift] & wet[rim - shift]] - shift
        column = source % shape[-1]
        before, after = source[column == 0], source[column == shape[-1] - 1]
        beside = source[(column > 0) & (column < shape[-1] - 1)]
        sides.append(_rows(i, beside, image[beside]))
        outlet.append(_rows(i, after, np.searchsorted(last, image[after])))
        inlet.append(_rows(i, before, lattice.opposite(i), before + shift))
    return np.vstack(sides), np.vstack(inlet), np.vstack(outlet), last.astype(np.uint32)


def wall_links(lattice: Lattice, sdf: Field, fluid: Mask) -> WallLinks:
    """Place a wall on each link from fluid to solid, where the distance changes sign."""
    solid, distance = ~with_ghosts(fluid), with_ghosts(sdf).ravel()
    bodies, count = ndimage.label(solid, np.ones((3,) * sdf.ndim))
    inner, blocked = np.flatnonzero(np.pad(fluid, 1)), solid.ravel()
    rows, slopes = [], []
    for i, shift in enumerate(lattice.shifts(solid.shape)):
        cell = inner[blocked[inner + shift]]
        here, there = distance[cell], distance[cell + shift]
        # An enclosed pocket counts as solid but has a positive distance, so its wall is halfway.
        q = here / (here + np.where(there > 0, here, -there))
        # A gap one cell wide has no second cell to interpolate from.
        narrow = blocked[cell - shift]
        behind = np.where(narrow, cell, cell - shift)
        rows.append(_rows(i, lattice.opposite(i), cell, cell + shift, behind))
        slopes.append(np.where(narrow, 0, (1 - 2 * q) / (1 + 2 * q)))
    links = np.concatenate(rows)
    body = bodies.ravel()[links[:, 3]] - 1
    order = np.argsort(body, kind="stable")
    return WallLinks(
        links[order],
        np.concatenate(slopes)[order].astype(np.float32),
        np.zeros(len(links), np.float32),
        np.searchsorted(body[order], np.arange(count + 1)).astype(np.uint64),
    )


def _rows(*columns: Any) -> Indices:
    rows = np.empty((np.broadcast(*columns).size, len(columns)), np.uint32)
    for k, column in enumerate(columns):
        rows[:, k] = column
    return rows
