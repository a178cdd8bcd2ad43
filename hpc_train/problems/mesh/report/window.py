"""The part of a mesh that a picture shows, and its pixels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Wall

_PIXELS, _FEWEST_PIXELS = 480, 48  # Along the longer side, and along the shorter.
_POINTS_LOOKED_AT, _PROBES = 20_000, 2000
_VARIES = 0.25  # Of a field's largest departure from its usual value.
_REACH = 1.2  # The window ends within so many body lengths from the bodies.
_LEAST_ASPECT = 0.5


@dataclass(frozen=True)
class Window:
    """A rectangle in the plane of two `axes`. In 3-D, it lies `at` some place on the third."""

    low: Array  # These two are along the horizontal axis, and then along the upright one.
    high: Array
    axes: tuple[int, int] = (0, 1)
    at: float = 0.0

    @classmethod
    def around(cls, positions: Array, margin: float, axes: tuple[int, int] = (0, 1)) -> Self:
        low, high = (end(positions[:, axes], axis=0) for end in (np.min, np.max))
        size = (high - low).max() or 1.0
        half = np.maximum(high - low, _LEAST_ASPECT * size) / 2 + margin * size
        return cls((low + high) / 2 - half, (low + high) / 2 + half, axes)

    @property
    def counts(self) -> Array:
        """Of the pixels."""
        sides = self.high - self.low
        return np.asarray(np.maximum(_PIXELS * sides / sides.max(), _FEWEST_PIXELS), int)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.counts[1]), int(self.counts[0])

    def in_pixels(self, positions: Array) -> Array:
        return np.asarray(
            (positions[:, self.axes] - self.low) / (self.high - self.low) * self.counts
        )

    def centres(self, dim: int) -> Array:
        """Of all pixels, on (pixel, axis)."""
        rows, columns = np.indices(self.shape).reshape(2, -1) + 0.5
        centres = np.full((len(rows), dim), self.at)
        steps = (self.high - self.low) / self.counts
        centres[:, self.axes] = self.low + np.stack([columns, rows], axis=1) * steps
        return centres

    def frame(self, dim: int) -> Frame:
        """The pixels as a grid, which in 3-D is one cell thick."""
        origin, spacing = np.full(dim, self.at), np.ones(dim)
        spacing[[*self.axes]] = steps = (self.high - self.low) / self.counts
        origin[[*self.axes]] = self.low + steps / 2
        return Frame(tuple(origin[::-1]), tuple(spacing[::-1]), is_located=True)


def body_faces(wall: Wall) -> Array:
    """The faces that count in the forces, which leaves out a wind tunnel's; or else all."""
    counted = np.flatnonzero(wall.force_areas)
    return counted if len(counted) else np.arange(len(wall))


def flow_window(mesh: MeshShot, fields: Iterable[Array]) -> Window:
    """It holds the bodies and the flow that varies near them. In 3-D it cuts them at one z."""
    step = -(-len(mesh.points) // _POINTS_LOOKED_AT)
    points, faces = mesh.points[::step], body_faces(mesh.wall)
    shown = points[_varying(points, (values[::step] for values in fields))]
    middle = np.median(shown[:, -1])
    if len(faces):
        body, areas = mesh.wall.centres[faces], mesh.wall.areas[faces]
        reach = _REACH * np.ptp(body, axis=0).max()
        shown = np.concatenate([body, shown.clip(body.min(0) - reach, body.max(0) + reach)])
        order = body[:, -1].argsort()
        halves = np.searchsorted(areas[order].cumsum(), areas.sum() * np.array([0.499, 0.501]))
        middle = body[order[halves], -1].mean()  # Half of the wall's area lies on each side.
    wanted = Window.around(shown, 0.08)
    corners = [mesh.points, mesh.wall.centres, *([mesh.cells.nodes] if mesh.cells else [])]
    ends = [end(own[:, :2], axis=0) for own in corners if len(own) for end in (np.min, np.max)]
    low, high = np.maximum(wanted.low, np.min(ends, 0)), np.minimum(wanted.high, np.max(ends, 0))
    if not (low < high).all():  # All points lie on one line.
        low, high = wanted.low, wanted.high
    return Window(low, high, at=float(middle))


def _varying(points: Array, fields: Iterable[Array]) -> Array:
    """Which points differ from the usual flow. If none does, all count."""
    # Points crowd near walls, so the usual value is taken at places spread evenly over the domain.
    places = np.random.default_rng(0).uniform(
        points.min(0), points.max(0), (_PROBES, points.shape[1])
    )
    probes, varies = KDTree(points).query(places)[1], np.zeros(len(points), bool)
    for values in fields:
        departures = np.abs(values - np.median(values[probes]))
        varies |= departures > _VARIES * departures.max()
    return varies if varies.sum() > 2 else np.ones(len(points), bool)
