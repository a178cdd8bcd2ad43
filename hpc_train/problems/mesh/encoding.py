"""`Encoding`: all that a run has measured on its training shots to turn a case into numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.features import Lengths, describe_shape, local_features
from hpc_train.problems.mesh.layout import MeshLayout, columns
from hpc_train.problems.mesh.scaling import ParameterScaling, TargetScaling
from hpc_train.problems.mesh.surface import Surface

_ROWS_AT_ONCE = 512  # Their distances to the wall's integration points then fit in the cache.


@dataclass(frozen=True)
class ShapeBasis:
    """The principal components of the training shapes."""

    anchors: list[list[float]]
    mean: list[float]  # Of `describe_shape`.
    components: list[list[float]]  # On (component, entry), scaled for a variance of at most 1.

    @cached_property
    def _tensors(self) -> list[Tensor]:
        lists = (self.anchors, self.mean, self.components)
        return [torch.tensor(own, dtype=torch.float64) for own in lists]

    def code(self, surface: Surface | None) -> Tensor:
        if surface is None or not self.components:
            return torch.zeros(0, dtype=torch.float64)
        anchors, mean, components = self._tensors
        return components @ (describe_shape(surface, anchors) - mean)


@dataclass(frozen=True)
class Encoding:
    layout: MeshLayout
    lengths: Lengths
    parameters: ParameterScaling
    targets: TargetScaling
    shapes: ShapeBasis
    feature_means: list[float]
    feature_deviations: list[float]
    # The wall distance over which the velocity rises from 0. None if it need not be 0 on walls.
    boundary_layer: float | None

    @property
    def code_size(self) -> int:
        return 1 + len(self.targets.growth) + len(self.shapes.components)

    def code(self, parameters: Sequence[float], surface: Surface | None) -> Array:
        """Of one case: its parameters, its shape, and a 1, so that no code is empty."""
        parts = [self.parameters.code(parameters), self.shapes.code(surface).numpy(), np.ones(1)]
        return np.concatenate(parts).astype(np.float32)


class Features:
    """Computes the features of any of one case's points and faces, on (row, feature)."""

    def __init__(self, shot: MeshShot, layout: MeshLayout, lengths: Lengths) -> None:
        self.shot, self._inputs, self._lengths = shot, layout.inputs, lengths
        self.surface = lengths.surface(shot.wall)

    def of_points(self, rows: Array) -> Array:
        fields = {name: self.shot.point_fields[name][rows] for name in self._inputs.points}
        return self.at(self.shot.points[rows], fields)

    def at(self, positions: Array, fields: dict[str, Array]) -> Array:
        """At any points, where the input fields have the values `fields`."""
        given = columns(fields, self._inputs.points, len(positions))
        absent = np.zeros((len(positions), len(self._inputs.faces)))
        return np.hstack([self._local(positions), given, absent], dtype=np.float32)

    def of_faces(self, rows: Array) -> Array:
        wall = self.shot.wall
        fields = {name: self.shot.face_fields[name][rows] for name in self._inputs.faces}
        given = columns(fields, self._inputs.faces, len(rows))
        absent = np.zeros((len(rows), len(self._inputs.points)))
        local = self._local(wall.centres[rows], wall.normals[rows])
        return np.hstack([local, absent, given], dtype=np.float32)

    def _local(self, positions: Array, normals: Array | None = None) -> Array:
        scaled, parts = self._lengths.scaled(torch.from_numpy(positions)), []
        for start in range(0, max(1, len(positions)), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            own = None if normals is None else torch.from_numpy(normals[rows])
            parts.append(local_features(scaled[rows], self.surface, self._lengths, own).numpy())
        return np.concatenate(parts)
