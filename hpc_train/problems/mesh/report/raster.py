"""Values on a mesh as pixels, so that a picture's size does not follow the mesh's."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull, Delaunay, KDTree, QhullError

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.problems.mesh.report.window import Window, body_faces
from hpc_train.problems.painter import Plane

_MOST_POINTS = 100_000  # A mesh with more is thinned before it is triangulated or searched.
_SLACK = 0.1  # A neighbour may be this share farther than the nearest, which is far quicker.
_OVERLAP = 1.3  # Squares that stand in for faces without corners must leave no gaps.
_RIBBON = 0.02  # The width at which a wall is drawn in 2-D, as a share of the window.


@dataclass(frozen=True)
class _View(Plane):
    """A surface as seen along an axis."""

    side: str = ""

    @property
    def title(self) -> str:
        return f"seen from {self.side}"


@dataclass(frozen=True)
class Raster:
    """Each pixel as a weighted sum of a few of the values. An empty pixel has the weight NaN."""

    window: Window
    dim: int
    rows: Array  # On (pixel, term), as are the weights.
    weights: Array
    side: str = ""  # From where a surface is seen.
    nodes_of: Polygons | None = None  # The cells, if the values are on their nodes.

    def image(self, values: Array) -> Array:
        """On (y, x). In 3-D it is on (z, y, x), and one of these axes has the length 1."""
        values = self.nodes_of.mean(values) if self.nodes_of else values
        return self._shaped((values[self.rows] * self.weights).sum(1))

    def plane(self) -> Plane:
        frame, empty = self.window.frame(self.dim), self._shaped(np.isnan(self.weights[:, 0]))
        if self.side:
            return _View(frame, empty, None, self._normal, side=self.side)
        return Plane(frame, empty, None, self._normal)

    @property
    def _normal(self) -> int | None:
        """Among (z, y, x)."""
        return sum(self.window.axes) - 1 if self.dim == 3 else None

    def _shaped(self, pixels: Array) -> Array:
        image = pixels.reshape(self.window.shape)
        return image if self._normal is None else np.expand_dims(image, self._normal)


def flow_raster(mesh: MeshShot, window: Window) -> Raster:
    """The true cells if they are known. Else a triangulation, or in 3-D the nearest point."""
    if mesh.dim == 2 and (cells := mesh.cells):
        on_nodes = np.array_equal(cells.nodes, mesh.points)
        if on_nodes or len(cells.sizes) == len(mesh.points):
            rows = _top_polygons(cells, window)
            return Raster(window, 2, rows, _ones(rows), nodes_of=cells if on_nodes else None)
    pixels, near = window.centres(mesh.dim), _near(mesh.points, window)
    points = mesh.points[near]
    distances, nearest = KDTree(points, compact_nodes=False).query(pixels, eps=_SLACK)
    rows, weights = nearest[:, None], np.ones((len(pixels), 1))
    with suppress(QhullError):  # Points on one line enclose no area.
        if mesh.dim == 2:
            rows, weights = _triangulated(points, window)
        else:
            some = np.concatenate([points, mesh.points[:: -(-len(mesh.points) // _MOST_POINTS)]])
            hull = ConvexHull(some[:, window.axes]).vertices
            weights = _ones(_top_polygons(Polygons.regular(some, hull[None]), window))
    if len(wall := mesh.wall):
        to_wall, faces = KDTree(wall.centres, compact_nodes=False).query(pixels, eps=_SLACK)
        is_behind = ((pixels - wall.centres[faces]) * wall.normals[faces]).sum(1) < 0
        # Beyond a sharp edge, a pixel can be behind a face, but then a point is clearly nearer.
        weights[is_behind & (to_wall <= (1 + 2 * _SLACK) * distances)] = np.nan
    return Raster(window, mesh.dim, near[rows], weights)


def _triangulated(points: Array, window: Window) -> tuple[Array, Array]:
    """The corners of each pixel's triangle, and their weights for linear interpolation."""
    places = window.in_pixels(points)
    triangles = Delaunay(places).simplices
    top = _top_polygons(Polygons.regular(points, triangles), window)
    rows = triangles[top[:, 0]]
    arms = places[rows] - window.in_pixels(window.centres(2))[:, None]
    one, other = np.roll(arms, -1, axis=1), np.roll(arms, -2, axis=1)
    # A pixel on a triangle's edge may have its centre just outside.
    areas = (one[..., 0] * other[..., 1] - one[..., 1] * other[..., 0]).clip(1e-12)
    return rows, areas / areas.sum(1, keepdims=True) * _ones(top)


def wall_rasters(wall: Wall) -> list[Raster]:
    """In 3-D, the bodies from their two broadest sides. In 2-D, a band on the fluid's side."""
    if wall.centres.shape[1] == 2:
        window = Window.around(wall.centres, 0.08)
        along = wall.normals[:, ::-1] * [-0.5, 0.5] * wall.areas[:, None]
        out = wall.normals * _RIBBON * (window.high - window.low).max()
        band = _quadrangles(wall.centres, [-along, along, along + out, out - along])
        rows = _top_polygons(band, window)
        return [Raster(window, 2, rows, _ones(rows))]
    faces, rasters = body_faces(wall), []
    breadths = wall.areas[faces] @ np.abs(wall.normals[faces])
    normal = int(np.argmax(breadths * [1, 1.1, 1.2]))  # If in doubt, x stays in the picture.
    window = Window.around(wall.centres[faces], 0.08, ((1, 2), (0, 2), (0, 1))[normal])
    for sign, side in ((1, "+"), (-1, "-")):
        facing = faces[sign * wall.normals[faces, normal] > 0]
        if len(facing := facing[np.argsort(sign * wall.centres[facing, normal])]):
            shapes = wall.polygons.select(facing) if wall.polygons else _squares(wall, facing)
            top = _top_polygons(shapes, window)
            rasters.append(Raster(window, 3, facing[top], _ones(top), side + "xyz"[normal]))
    return rasters


def _near(points: Array, window: Window) -> Array:
    """The indices of the points, without those that a large mesh has far from the window."""
    if len(points) <= _MOST_POINTS:
        return np.arange(len(points))
    if points.shape[1] == 2:  # One point for every four pixels, and fewer outside the window.
        places = window.in_pixels(points)
        beyond = np.maximum(-places, places - window.counts).max(1).clip(0)
        places //= (steps := 2 ** np.ceil(np.log2(2 + beyond / 8)))[:, None]
        keys = (places * steps[:, None]).astype(np.int64) @ [1, 2**31]
        return np.asarray(np.unique(keys, return_index=True)[1])
    squares = (points[:, 2] - window.at) ** 2
    for axis, low, high in zip(window.axes, window.low, window.high, strict=True):
        squares += (points[:, axis] - points[:, axis].clip(low, high)) ** 2
    return np.asarray(squares.argpartition(_MOST_POINTS)[:_MOST_POINTS])


def _top_polygons(polygons: Polygons, window: Window) -> Array:
    """On (pixel, 1): the last polygon that covers each pixel, or -1."""
    corners, starts = window.in_pixels(polygons.nodes)[polygons.corners], polygons.starts
    low, high = np.minimum.reduceat(corners, starts), np.maximum.reduceat(corners, starts)
    seen = np.flatnonzero(((high >= 0) & (low < window.counts)).all(1))[::-1]
    # Among small polygons that touch the same pixels, only the last can show.
    boxes = np.hstack([low[seen], high[seen]]).astype(np.int64) @ 1024 ** np.arange(4)
    is_small = (high[seen] - low[seen]).max(1) < 2
    last = np.unique(boxes[is_small], return_index=True)[1]
    image = Image.new("I", window.shape[::-1], -1)
    draw = ImageDraw.Draw(image)
    for index in np.union1d(seen[~is_small], seen[is_small][last]).tolist():
        own = corners[starts[index] : starts[index] + polygons.sizes[index]]
        draw.polygon(own.ravel().tolist(), index)
    return np.asarray(image).reshape(-1, 1)


def _ones(rows: Array) -> Array:
    return np.where(rows < 0, np.nan, 1.0)


def _squares(wall: Wall, faces: Array) -> Polygons:
    normals = wall.normals[faces]
    first = np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)])
    first *= (_OVERLAP * np.sqrt(wall.areas[faces] / 2) / np.linalg.norm(first, axis=1))[:, None]
    second = np.cross(normals, first)
    return _quadrangles(wall.centres[faces], [first, second, -first, -second])


def _quadrangles(centres: Array, offsets: list[Array]) -> Polygons:
    nodes = (centres[:, None] + np.stack(offsets, axis=1)).reshape(-1, centres.shape[1])
    return Polygons.regular(nodes, np.arange(len(nodes)).reshape(-1, 4))
