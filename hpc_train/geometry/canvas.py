"""The grid that a geometry file is laid on, and where on it an outline goes."""

import itertools
import math
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from hpc_train.geometry.domain import DOMAIN, Obstacles
from hpc_train.geometry.grids import Array, Periodic, cell_positions
from hpc_train.geometry.shapes import Geometry, Polygon, Prism, Shape

# Obstacles keep this far from the domain's edge, so that the solver's coarsest grid is clear too.
_SOLVER_MARGIN = 0.1
# The means of the random airfoils: the chord in domain lengths, and the span in chords.
_CHORD, _SPAN = 1.25 / 4, 1.2


@dataclass(frozen=True)
class Pose:
    """Where an outline is placed. A value of None keeps what the file has."""

    angle: float | None = None  # In degrees, nose up: clockwise.
    chord: float | None = None  # The length along x before the turn.
    position: tuple[float, ...] | None = None  # Of the middle: x, y[, z].
    span: float | None = None  # Along z.

    def given(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Canvas:
    grid: tuple[int, ...]  # These three are on (z,) y, x.
    origin: tuple[float, ...]  # The first cell's centre.
    spacing: tuple[float, ...]
    margin: float = 0.0  # How far obstacles must stay from the edge; at least one cell.
    has_walls: bool = False  # Whether solids may touch the edge instead.
    airfoil: Pose = field(default_factory=Pose)  # An airfoil's place and size, if not the defaults.
    periodic: Periodic = ()  # On these axes, obstacles repeat, and may cross the edge.

    @property
    def axes(self) -> list[Array]:
        return cell_positions(self.origin, self.spacing, self.grid)

    @property
    def edges(self) -> tuple[Array, Array]:
        low = np.array(self.origin) - np.array(self.spacing) / 2
        return low, low + np.multiply(self.spacing, self.grid)

    def fitted(self, shape: tuple[int, ...], cells: tuple[int, ...] | None = None) -> list[Array]:
        """The cell centres of an array without coordinates, or of its resampling to `cells`.

        With the grid's proportions it covers the grid. Otherwise it has square cells, and is
        centred and as large as fits.
        """
        low, high = self.edges
        sizes = high - low
        if np.ptp(np.divide(shape, self.grid)) > 1e-9:
            sizes = np.multiply(shape, (sizes / shape).min())
        lines = zip((low + high) / 2, sizes, cells or shape, strict=True)
        return [middle + (np.arange(n) - (n - 1) / 2) * (size / n) for middle, size, n in lines]

    def usual(self, pose: Pose) -> Pose:
        """`pose`, filled in for an airfoil, whose file says nothing of size and place."""
        low, high = self.edges
        middle = tuple(((low + high) / 2)[::-1].tolist())
        default = Pose(0.0, _CHORD * float(high[-1] - low[-1]), middle)
        return replace(default, **self.airfoil.given() | pose.given())  # type: ignore[arg-type]

    def distance(self, geometry: Obstacles) -> Array:
        """To the nearest wall, which may be that of a copy one period away."""
        periods = np.multiply(self.spacing, self.grid)
        copies = [
            [centres + turn * periods[axis] for turn in ((0, -1, 1) if self.wraps(axis) else (0,))]
            for axis, centres in enumerate(self.axes)
        ]
        grids = (
            np.meshgrid(*axes, indexing="ij", copy=False) for axes in itertools.product(*copies)
        )
        nearest = reduce(np.minimum, (geometry.signed_distance(*axes[::-1]) for axes in grids))
        return nearest.astype(np.float32)

    def wraps(self, axis: int) -> bool:
        return bool(self.periodic) and self.periodic[axis]


def solver_canvas(dim: int, cells: int) -> Canvas:
    low, high = DOMAIN
    step = (high - low) / cells
    return Canvas((cells,) * dim, (low + step / 2,) * dim, (step,) * dim, _SOLVER_MARGIN)


def placed(
    rings: list[Array], canvas: Canvas, pose: Pose, is_airfoil: bool
) -> tuple[Geometry, Array]:
    """The bodies, and their corners as rows of ([z,] y, x). In 3-D they are drawn out along z."""
    every = np.concatenate(rings)
    length = float(np.ptp(every[:, 0]))
    middle = complex(*(every.min(axis=0) + every.max(axis=0)) / 2)
    if is_airfoil:  # The middle of the chord, whatever the camber.
        nose, tail = (every[every[:, 0] == end(every[:, 0])].mean(0) for end in (np.min, np.max))
        middle = complex(*(nose + tail) / 2)
        pose = canvas.usual(pose)
    chord = pose.chord or length
    turn = chord / length * np.exp(-1j * math.radians(pose.angle or 0))
    target = complex(*pose.position[:2]) if pose.position else middle
    moved = [target + turn * (ring[:, 0] + 1j * ring[:, 1] - middle) for ring in rings]
    shapes: list[Shape] = [Polygon.through(ring) for ring in moved]
    points = np.concatenate(moved)
    wall = np.column_stack([points.imag, points.real])
    if len(canvas.grid) == 3:
        z = (pose.position or ())[2:] or (float(np.mean(canvas.edges, axis=0)[0]),)
        half = (pose.span or _SPAN * chord) / 2
        shapes = [Prism((0, 0, z[0]), (0, 0, 0), shape, half) for shape in shapes]
        wall = np.vstack([np.insert(wall, 0, z[0] + side, axis=1) for side in (-half, half)])
    return Geometry(tuple(shapes)), wall
