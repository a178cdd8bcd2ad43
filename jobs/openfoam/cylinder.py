"""A circular cylinder of diameter 1 that sheds vortices, on an O-grid, for pimpleFoam."""

import numpy as np
from polymesh import DEPTH, Block, graded

RANGES = {"Re": (60, 180)}
# A study draws from RANGES. A single case may lie outside them, as far as these limits.
LIMITS = {"Re": (1, 300)}
SPLITS = {"train": 6, "val": 1, "test": 2}
REFERENCE_AREA = DEPTH  # The diameter times the depth.
FAR_FIELD = 20  # The mesh's radius, in diameters.
SOLVER = "pimpleFoam"


def mesh(Re: float, refine: int = 1) -> list[Block]:
    """Meshes a cylinder at the origin. The mesh is the same at every `Re`."""
    radius = 0.5 + graded(FAR_FIELD - 0.5, 0.02, 48, refine)
    angle = np.linspace(0, 2 * np.pi, 72 * refine + 1)
    angle -= 0.5 * np.sin(angle)  # Draws lines into the wake.
    return [Block(radius[:, np.newaxis] * np.exp(1j * angle), wall="cylinder")]


def start_velocity(centres: np.ndarray) -> np.ndarray:
    """Returns u + iv at the points x + iy: the inflow, and a vortex behind the cylinder.

    A symmetric start would take hundreds of time units to begin shedding.
    """
    offset = centres - 1.5
    return 1 + 2j * offset * np.exp(-2 * np.abs(offset) ** 2)
