"""`Encoding`: all that a run has measured on its training shots to turn a case into numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.features import Lengths, describe_shape, local_features
from hpc_train.problems.mesh.layout import MeshLayout
from hpc_train.problems.mesh.scaling import ParameterScaling, TargetScaling
from hpc_train.problems.mesh.surface import Surface
from hpc_train.problems.mesh.tensor_shot import TensorShot, in_little_memory
from hpc_train.problems.mesh.tensor_wall import as_tensor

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
        return self.code_of_tensors([as_tensor(own) for own in parameters], surface).numpy()

    def code_of_tensors(self, parameters: Sequence[Tensor], surface: Surface | None) -> Tensor:
        """As `code`, with gradients, and by operations that can be exported."""
        scaling, parts = self.parameters, []
        # Each entry of `ParameterScaling.code` is linear in a parameter or in its logarithm.
        ends = zip(scaling.code(scaling.low), scaling.code(scaling.high), strict=True)
        entries = [(n, False) for n in scaling.varied] + [(n, True) for n in scaling.logarithmic]
        for (n, is_logarithm), (first, last) in zip(entries, ends, strict=True):
            three = (parameters[n], exact(scaling.low[n]), exact(scaling.high[n]))
            value, low, high = (own.log() if is_logarithm else own for own in three)
            parts.append((float(first) + float(last - first) * (value - low) / (high - low))[None])
        return torch.cat([*parts, self.shapes.code(surface), torch.ones(1).double()]).float()


def exact(number: float) -> Tensor:
    """ONNX would round a Python number to float32."""
    return torch.tensor(number, dtype=torch.float64)


def with_fields(local: Tensor, layout: MeshLayout, fields: Mapping[str, Tensor]) -> Tensor:
    """Adds a column for each input field. It is 0 for one that lies elsewhere, such as on faces."""
    absent = torch.zeros_like(local[:, :1])
    names = (*layout.inputs.points, *layout.inputs.faces)
    columns = [fields[name][:, None].float() if name in fields else absent for name in names]
    return torch.cat([local, *columns], 1)


class TensorFeatures:
    """Computes the features of any of one case's points and faces, on (row, feature)."""

    def __init__(self, shot: TensorShot, layout: MeshLayout, lengths: Lengths) -> None:
        self._shot, self._layout, self._lengths = shot, layout, lengths
        self.surface = shot.surface(lengths)

    def of_points(self, rows: Array) -> Tensor:
        fields = {name: self._shot.inputs[name][rows] for name in self._layout.inputs.points}
        return self.at(self._shot.points[rows], fields)

    def at(self, positions: Tensor, fields: Mapping[str, Tensor]) -> Tensor:
        """At any points, where the input fields have the values `fields`."""
        return with_fields(self._local(positions), self._layout, fields)

    def of_faces(self, rows: Array) -> Tensor:
        wall = self._shot.wall
        fields = {name: self._shot.inputs[name][rows] for name in self._layout.inputs.faces}
        local = self._local(wall.centres[rows], wall.normals[rows])
        return with_fields(local, self._layout, fields)

    def _local(self, positions: Tensor, normals: Tensor | None = None) -> Tensor:
        scaled, parts = self._lengths.scaled(positions), []
        compute = in_little_memory(local_features, len(positions))
        for start in range(0, max(1, len(positions)), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            own = None if normals is None else normals[rows]
            parts.append(compute(scaled[rows], self.surface, self._lengths, own))
        return torch.cat(parts)


class Features:
    """As `TensorFeatures`, for arrays."""

    def __init__(self, shot: MeshShot, layout: MeshLayout, lengths: Lengths) -> None:
        self.shot, self._names = shot, layout.inputs.points
        self._tensors = TensorFeatures(TensorShot.of(shot, layout), layout, lengths)
        self.surface = self._tensors.surface

    def of_points(self, rows: Array) -> Array:
        return self._tensors.of_points(rows).numpy()

    def at(self, positions: Array, fields: dict[str, Array]) -> Array:
        given = {name: as_tensor(fields[name]) for name in self._names}
        return self._tensors.at(as_tensor(positions), given).numpy()

    def of_faces(self, rows: Array) -> Array:
        return self._tensors.of_faces(rows).numpy()
