"""No-slip walls, by the linear interpolated bounce-back of Bouzidi, Firdaouss and Lallemand."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hpc_train.lbm.jit import compiled
from hpc_train.lbm.lattice import CX, CY, OPPOSITE, Field


def open_fluid(sdf: Field) -> NDArray[np.bool_]:
    """Mark the fluid that is joined to the inlet through cell faces.

    Nothing sets the pressure in an enclosed pocket, so the solver treats pockets as solid.
    """
    fluid = sdf > 0
    if not (fluid[[0, -1]].all() and fluid[:, [0, -1]].all()):
        raise ValueError("An obstacle touches the edge of the domain; move it or make it smaller.")
    labels, _ = ndimage.label(fluid)
    return np.asarray(labels == labels[0, 0])


def wall_links(sdf: Field, fluid: NDArray[np.bool_]) -> tuple[NDArray[np.uint32], Field]:
    """List the links from fluid into a wall, for populations with one layer of ghost cells.

    Each link has three flat indices (the population to set, and the two it is blended from) and
    the share of the second source.
    """
    sdf, solid = np.pad(sdf, 1, mode="edge"), np.pad(~fluid, 1)
    inner, distance, size = np.flatnonzero(np.pad(fluid, 1)), sdf.ravel(), sdf.size
    blocked = solid.ravel()
    links, shares = [], []
    for i in range(1, len(CX)):
        shift, back = CY[i] * sdf.shape[1] + CX[i], OPPOSITE[i]
        cell = inner[blocked[inner + shift]]
        here, there = distance[cell], distance[cell + shift]
        # The wall's place along the link. A pocket has a positive distance: its wall is halfway.
        q = here / (here + np.where(there > 0, here, -there))
        # A gap one cell wide has no second cell to interpolate from.
        q[(q < 0.5) & blocked[cell - shift]] = 0.5
        near = q < 0.5
        second = np.where(near, i * size + cell - shift, back * size + cell)
        links.append(np.stack([back * size + cell + shift, i * size + cell, second], axis=1))
        shares.append(np.where(near, 1 - 2 * q, 1 - 0.5 / np.maximum(q, 0.5)))
    return np.concatenate(links).astype(np.uint32), np.concatenate(shares).astype(np.float32)


@compiled
def bounce_back(f: Field, links: NDArray[np.uint32], shares: Field) -> None:
    """Put the reflected populations in the solid cells, from where the fluid pulls them."""
    flat = f.reshape(-1)
    for k in range(len(shares)):
        outgoing = flat[links[k, 1]]
        flat[links[k, 0]] = outgoing + shares[k] * (flat[links[k, 2]] - outgoing)
