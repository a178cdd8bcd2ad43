"""Measuring the `Encoding` of a new run on its training shots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch

from hpc_train.config.values import split_items
from hpc_train.datasets.find_files import read_manifest
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.encoding import Encoding, Features, ShapeBasis
from hpc_train.problems.mesh.features import Lengths, describe_shape
from hpc_train.problems.mesh.layout import WALL_VELOCITY, MeshLayout, columns
from hpc_train.problems.mesh.mesh_set import MeshSet
from hpc_train.problems.mesh.scaling import ParameterScaling, TargetScaling
from hpc_train.problems.mesh.surface import MAX_SOURCES, Surface
from hpc_train.util.errors import InputError

T = TypeVar("T")
_SHOTS_FOR_LENGTHS, SHOTS_FOR_SHAPES, _ROWS = 16, 512, 2048
_ANCHORS, _MOST_COMPONENTS = 48, 24
# Components below this share of the largest are scaled up less, and those far below it are dropped.
# They may stem from the meshes, and not from the shapes.
_FAINT, _NOISE = 0.05, 0.003
_SAME_SHAPES = 1e-3  # Walls whose descriptions differ by less than this share are one shape.
# A feature of the geometry may barely vary in training, as on round bodies that are far apart. Were
# it scaled up without limit, a slightly new shape would make the network blow up.
_LEAST_DEVIATION = 0.1
_MOVING = 0.8  # Where the flow at a wall reaches this share of the top speed, the wall moves.


@dataclass(frozen=True)
class _Sizes:
    """Of one shot, in its own units."""

    low: Array  # The corners of the box round its wall.
    high: Array
    spacing: float = 0.0  # Between the wall's integration points.
    edge: float = 0.0  # Of its larger faces.
    first_cell: float = 0.0
    boundary_layer: float = 0.0
    wall_moves: bool = False
    wall_points: Array | None = None


def measure_encoding(data: MeshSet, reading: ShotReading, no_slip: bool | None) -> Encoding:
    """All ranks must call it, and get the same result, however many they are."""
    layout, train = data.layout, data.splits["train"]
    summaries = [data.summaries[shot] for shot in train]
    stated = reading.comm.on_root(lambda: read_manifest(data.options.data_dir)).get("linear") or ()
    linear = [n for n, name in enumerate(layout.inputs.scalars) if name in split_items(stated)]
    parameters = replace(ParameterScaling.of(summaries), linear=linear)
    codes = np.array([parameters.code(own.parameters) for own in summaries])

    def each(most: int, work: Callable[[MeshShot], T]) -> list[T]:
        some: list[Shot] = train[:: -(-len(train) // most)]
        return reading.gathered("Measuring", some, lambda shot: work(data.read(shot)))

    sizes = each(_SHOTS_FOR_LENGTHS, lambda shot: _sizes(shot, layout))
    lengths = _lengths(sizes)
    anchors = _anchors(sizes, lengths)
    found = each(SHOTS_FOR_SHAPES, lambda shot: _moments(shot, layout, lengths, anchors))

    def combine() -> Encoding:
        means, variances, shapes = (np.array(own) for own in zip(*found, strict=True))
        deviations = np.sqrt(variances.mean(0) + means.var(0))
        levels = np.abs(means.mean(0))
        # The geometry's features are of the order 1, and some vanish but for rounding on a plate.
        geometric = len(levels) - len(layout.inputs.points) - len(layout.inputs.faces)
        levels[:geometric] = levels[:geometric].clip(1)
        is_constant = deviations <= 1e-6 * levels
        deviations[:geometric] = deviations[:geometric].clip(_LEAST_DEVIATION)
        return Encoding(
            layout,
            lengths,
            parameters,
            TargetScaling.of(layout, summaries, codes),
            _shape_basis(anchors, shapes),
            means.mean(0).tolist(),
            np.where(is_constant, 1, deviations).tolist(),
            _boundary_layer(sizes, layout, lengths, no_slip),
        )

    return reading.comm.on_root(combine)


def _some(count: int, most: int = _ROWS) -> Array:
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)


def _sizes(shot: MeshShot, layout: MeshLayout) -> _Sizes:
    wall, dim = shot.wall, shot.dim
    if not len(wall):
        return _Sizes(shot.points.min(0), shot.points.max(0))
    edge = float(np.quantile(wall.areas, 0.9) ** (1 / (dim - 1)))
    merged = float((wall.areas.sum() / MAX_SOURCES) ** (1 / (dim - 1)))
    surface = Surface.of_wall(wall, np.zeros(dim), 1.0, np.inf)
    corners = surface.elements.flatten(0, 1).numpy()
    sizes = _Sizes(
        corners.min(0),
        corners.max(0),
        spacing=max(edge / 3 if dim == 2 else edge, merged),
        edge=edge,
        first_cell=edge / 4,
        wall_points=wall.centres[_some(len(wall), _ANCHORS)],
    )
    rows = _some(len(shot.points) if layout.has_points else 0, 4 * _ROWS)
    points = torch.from_numpy(shot.points[rows])
    distances = (points - surface.nearest(points)[0]).norm(dim=1).numpy()
    names = [layout.targets.points[column] for column in layout.velocity]
    fields = {name: shot.point_fields[name][rows] for name in names}
    speeds = np.linalg.norm(columns(fields, names, len(rows)), axis=1)
    on_wall = distances <= 1e-5 * edge
    # Nodes at rest are on the wall too, though rounding or its curvature may set them just off it.
    off_wall = ~on_wall & (speeds > 0 if speeds.any() else True)
    if not off_wall.any():
        return sizes
    sizes = replace(sizes, first_cell=float(np.quantile(distances[off_wall], 0.01)))
    near = off_wall & (speeds > 0) & (distances <= np.quantile(distances[off_wall], 0.1))
    if not near.any():
        return sizes
    usual = np.sqrt(np.mean(speeds**2))
    at_wall = speeds[on_wall] if on_wall.any() else speeds[distances <= sizes.first_cell]
    limit = 1e-3 * usual if on_wall.any() else _MOVING * speeds.max()
    is_stated = any(own.any() for name, own in shot.face_fields.items() if name in WALL_VELOCITY)
    return replace(
        sizes,
        boundary_layer=float(np.median(distances[near] * usual / speeds[near])),
        wall_moves=is_stated or bool(at_wall.max() > limit),
    )


def _lengths(sizes: Sequence[_Sizes]) -> Lengths:
    unit = float(np.median([(own.high - own.low).max() for own in sizes])) or 1.0
    origin = np.mean([(own.low + own.high) / 2 for own in sizes], axis=0)
    first_cell, spacing, edge = (
        float(np.median([getattr(own, name) for own in sizes])) / unit
        for name in ("first_cell", "spacing", "edge")
    )
    finest = float(np.clip(1.5 * spacing, 0.01, 0.2))
    return Lengths(origin.tolist(), unit, first_cell, finest, max(3 * edge, 0.02))


def _boundary_layer(
    sizes: Sequence[_Sizes], layout: MeshLayout, lengths: Lengths, no_slip: bool | None
) -> float | None:
    found = [own.boundary_layer for own in sizes if own.boundary_layer]
    if no_slip and not found:
        raise InputError("no_slip needs a wall, and a velocity among the targets. Leave it out.")
    if no_slip is None:
        no_slip = bool(found) and not any(own.wall_moves for own in sizes)
    return float(np.median(found)) / lengths.unit if no_slip else None


def _anchors(sizes: Sequence[_Sizes], lengths: Lengths) -> Array:
    """Points on the training walls, each as far as possible from those before it."""
    walls = [own.wall_points for own in sizes if own.wall_points is not None]
    if not walls:
        return np.zeros((0, len(lengths.origin)))
    points = (np.concatenate(walls) - lengths.origin) / lengths.unit
    chosen, distances = [], np.linalg.norm(points - points.mean(0), axis=1)
    for _ in range(min(_ANCHORS, len(points))):
        chosen.append(points[distances.argmax()])
        to_latest = np.linalg.norm(points - chosen[-1], axis=1)
        distances = np.minimum(distances, to_latest) if len(chosen) > 1 else to_latest
    return np.array(chosen)


def _moments(
    shot: MeshShot, layout: MeshLayout, lengths: Lengths, anchors: Array
) -> tuple[Array, Array, Array]:
    """The mean and the variance of each feature, and the description of the shape."""
    features = Features(shot, layout, lengths)
    parts = [features.of_points(_some(len(shot.points), 384))] if layout.has_points else []
    parts += [features.of_faces(_some(len(shot.wall), 128))] if layout.has_wall else []
    rows = np.concatenate(parts or [features.at(shot.points[:1], {})], dtype=float)
    surface, shape = features.surface, np.zeros(0)
    if surface:
        shape = describe_shape(surface, torch.from_numpy(anchors)).numpy()
    return rows.mean(0), rows.var(0), shape


def _shape_basis(anchors: Array, shapes: Array) -> ShapeBasis:
    empty = ShapeBasis(anchors.tolist(), shapes.mean(0).tolist(), [])
    return replace(empty, components=new_components(shapes, empty))


def new_components(shapes: Array, basis: ShapeBasis) -> list[list[float]]:
    """The principal components of what the components of `basis` leave undescribed."""
    centred = (shapes - shapes.mean(0)) / np.sqrt(len(shapes))
    largest = np.linalg.svd(centred, False)[1].max(initial=0)
    if basis.components:
        known = basis.components / np.linalg.norm(basis.components, axis=1, keepdims=True)
        centred = centred - centred @ known.T @ known
    _, deviations, directions = np.linalg.svd(centred, False)
    least = max(_NOISE * largest, _SAME_SHAPES * float(np.linalg.norm(basis.mean)))
    count = min(_MOST_COMPONENTS - len(basis.components), np.count_nonzero(deviations > least))
    scales = np.hypot(deviations[:count], _FAINT * largest)
    return list((directions[:count] / scales[:, None]).tolist())
