"""Anchors: fixed places at which all meshes are compared, and interpolation to and from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.features import Lengths

# Scaled positions of points, and of faces. A face also has its normal, times `_NORMAL_LENGTH`, so
# that the two sides of a thin wall are not neighbours.
Places = tuple[Array, Array]
_NORMAL_LENGTH = 0.1
_MOST_ANCHORS = (8192, 2048)  # Among the points, and among the faces.
_NEIGHBOURS = {2: (8, 2), 3: (12, 4)}  # By dimension: of a point, and of a face.
_SAME_PLACE = 1e-3  # Of the distance to the farthest neighbour. It covers rounded coordinates.
_MOST_EXTRAPOLATION = 2.0  # The sum of the weights' changes that make an interpolation linear.
_ROWS_AT_ONCE = 65536


class Stencil(NamedTuple):
    """Each wanted place's value is a weighted sum over some of the known places."""

    rows: Array  # On `(wanted place, neighbour)`.
    weights: Array
    gaps: Array  # From 0, at a known place, to 1 far from all of them.


def places_of(shot: MeshShot, counts: tuple[int, int], lengths: Lengths) -> Places:
    points, centres = (
        (own[:count] - np.array(lengths.origin)) / lengths.unit
        for own, count in zip((shot.points, shot.wall.centres), counts, strict=True)
    )
    return points, np.hstack([centres, _NORMAL_LENGTH * shot.wall.normals[: counts[1]]])


def choose_anchors(meshes: Sequence[Places]) -> Places:
    """Places of these meshes, as many as the largest has, which follow their density.

    Where all have one mesh that is not too large, each of its places is an anchor.
    """
    chosen = []
    for own, most in zip(zip(*meshes, strict=True), _MOST_ANCHORS, strict=True):
        pool, count = np.unique(np.concatenate(own), axis=0), min(most, max(map(len, own)))
        if len(pool) > count:
            # A tree lists neighbours side by side, so even steps along it leave no holes.
            order = KDTree(pool, leafsize=1).indices
            pool = pool[order[np.arange(count) * len(pool) // count]]
        chosen.append(pool)
    return chosen[0], chosen[1]


def stencil(known: Places, wanted: Places) -> Stencil:
    """Points are interpolated from points, and faces from faces. Rows count the points first."""
    counts = _NEIGHBOURS[known[0].shape[1]]
    rows = np.zeros((sum(map(len, wanted)), max(counts)), np.int64)
    weights, gaps, done = np.zeros(rows.shape, np.float32), np.zeros(len(rows), np.float32), 0
    for source, target, count, first in zip(known, wanted, counts, (0, len(known[0])), strict=True):
        tree, ranks = KDTree(source), range(1, min(count, len(source)) + 1)
        for start in range(0, len(target), _ROWS_AT_ONCE):
            places = target[start : start + _ROWS_AT_ONCE]
            near, own = tree.query(places, list(ranks))[1], slice(done, done + len(places))
            rows[own, : len(ranks)] = first + near
            weights[own, : len(ranks)], gaps[own] = _weights(source[near] - places[:, None])
            done = own.stop
    used = max(counts) if gaps.any() else 1
    return Stencil(rows[:, :used].copy(), weights[:, :used].copy(), gaps)


def _weights(offsets: Array) -> tuple[Array, Array]:
    """For neighbours at `offsets` on `(place, neighbour, axis)`, the nearest first.

    They are weighted by their inverse square distance, and then so that a linear field is exact.
    """
    distances = np.linalg.norm(offsets, axis=2)
    reach = distances[:, -1:].clip(1e-30)
    offsets, distances = offsets / reach[..., None], distances / reach
    weights = distances.clip(_SAME_PLACE) ** -2
    weights /= weights.sum(1, keepdims=True)
    centre = (weights[..., None] * offsets).sum(1, keepdims=True)
    spokes = offsets - centre
    spread = (weights[..., None] * spokes).swapaxes(1, 2) @ spokes + 1e-7 * np.eye(offsets.shape[2])
    change = -weights * (spokes @ np.linalg.solve(spread, centre.swapaxes(1, 2)))[..., 0]
    weights += change / (np.abs(change).sum(1, keepdims=True) / _MOST_EXTRAPOLATION).clip(1)
    is_known = distances[:, 0] < _SAME_PLACE
    weights[is_known] = np.eye(1, offsets.shape[1])
    return weights, np.tanh(4 * distances[:, 0]) * ~is_known


def interpolated(values: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """From `(batch, channel, known place)`, with a stencil for each sample of the batch."""
    near = values.gather(2, rows.flatten(1)[:, None].expand(-1, values.shape[1], -1))
    return torch.sum(near.unflatten(2, (-1, rows.shape[2])) * weights[:, None], 3)
