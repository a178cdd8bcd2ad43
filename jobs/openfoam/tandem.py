"""Two elliptic cylinders, one behind the other. Each has an O-grid in a box of a Cartesian grid."""

from itertools import product

import numpy as np
from polymesh import DEPTH, Block, graded

RANGES = {
    "Re": (10, 60),
    "distance": (2.2, 4),
    "stagger": (-25, 25),
    "rear_length": (0.5, 1),
    "front_thickness": (0.35, 0.75),
    "rear_thickness": (0.35, 0.75),
    "front_alpha": (-20, 20),
    "rear_alpha": (-20, 20),
}
# A study draws from RANGES. A single case may lie outside them, as far as these limits.
LIMITS = {
    "Re": (1, 200),
    "distance": (1.9, 10),
    "stagger": (-45, 45),
    "rear_length": (0.3, 1),
    "front_thickness": (0.3, 1),
    "rear_thickness": (0.3, 1),
    "front_alpha": (-45, 45),
    "rear_alpha": (-45, 45),
}
SPLITS = {"train": 72, "val": 8, "test": 16}
REFERENCE_AREA = DEPTH  # The front body's length times the depth.
FAR_FIELD = 20  # From the boxes to the edge of the mesh.
BOX = 0.9  # Half the side of the box around each body.
BOX_CELLS = 16  # Along each side of a box.


def mesh(
    Re: float,
    distance: float,
    stagger: float,
    rear_length: float,
    front_thickness: float,
    rear_thickness: float,
    front_alpha: float,
    rear_alpha: float,
    refine: int = 1,
) -> list[Block]:
    """Meshes a front body of length 1 at the origin, and a rear body `distance` away.

    The line between their centres rises by `stagger` degrees. A thickness is a fraction of that
    body's length, and an alpha turns that body nose up. The mesh is the same at every `Re`.
    """
    # The grid is built with both centres on the x axis, and turned by the stagger at the end.
    spacing = 2 * BOX / BOX_CELLS
    box = np.linspace(-BOX, BOX, BOX_CELLS * refine + 1)
    gap_cells = max(1, round((distance - 2 * BOX) / spacing))
    gap = np.linspace(BOX, distance - BOX, gap_cells * refine + 1)
    outside = BOX + graded(FAR_FIELD, 1.2 * spacing, 14, refine)
    wake = BOX + graded(FAR_FIELD, 1.1 * spacing, 20, refine)
    columns = [-outside[::-1], box, gap, distance + box, distance + wake]
    rows = [-outside[::-1], box, outside]
    blocks = [
        Block(x[:, np.newaxis] + 1j * y)
        for (column, x), (row, y) in product(enumerate(columns), enumerate(rows))
        if (column, row) not in [(1, 1), (3, 1)]  # The two boxes.
    ]
    front = _o_grid(box, 1, front_thickness, front_alpha + stagger, refine)
    rear = _o_grid(box, rear_length, rear_thickness, rear_alpha + stagger, refine)
    blocks += [Block(front, wall="front"), Block(distance + rear, wall="rear")]
    turn = np.exp(1j * np.radians(stagger))
    return [Block(block.points * turn, block.wall) for block in blocks]


def _o_grid(
    box: np.ndarray, length: float, thickness: float, alpha: float, refine: int
) -> np.ndarray:
    """Fills the space between an ellipse and the square whose sides have the points `box`."""
    side = BOX + 1j * box[:-1]
    square = np.concatenate([side, side * 1j, -side, side * -1j, side[:1]])
    angle = np.linspace(0, 2 * np.pi, len(square)) - np.pi / 4 + np.radians(alpha)
    ellipse = length / 2 * (np.cos(angle) + 1j * thickness * np.sin(angle))
    ellipse *= np.exp(-1j * np.radians(alpha))
    return ellipse + graded(1, 0.03, 12, refine)[:, np.newaxis] * (square - ellipse)
