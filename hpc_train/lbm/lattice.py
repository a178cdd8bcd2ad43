"""The D2Q9 lattice, with the incompressible equilibrium of He and Luo.

Populations are indexed (direction, y, x). They are stored as departures from the fluid at rest,
which keeps float32's digits for the flow, so `density` is a departure from 1 too.
"""

import numpy as np
from numpy.typing import NDArray

Field = NDArray[np.float32]

CX = np.array([0, 1, -1, 0, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 0, 1, -1, 1, -1, 1, -1])
OPPOSITE = np.array([0, 2, 1, 4, 3, 6, 5, 8, 7])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, dtype=np.float32)
SOUND_SPEED: float = 3**-0.5


def equilibrium(state: Field) -> Field:
    """Return the populations for a stack of (u, v, density)."""
    u, v, density = state
    isotropic = density - 1.5 * (u * u + v * v)
    f = np.empty((len(WEIGHTS), *u.shape), dtype=np.float32)
    for i, weight in enumerate(WEIGHTS):
        along = float(CX[i]) * u + float(CY[i]) * v
        f[i] = weight * (isotropic + 3 * along + 4.5 * along * along)
    return f


def moments(f: Field) -> Field:
    """Return the stack of (u, v, density)."""
    rising, falling = f[5] - f[6], f[8] - f[7]
    return np.stack([f[1] - f[2] + rising + falling, f[3] - f[4] + rising - falling, f.sum(axis=0)])
