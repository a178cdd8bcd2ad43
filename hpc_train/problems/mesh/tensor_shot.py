"""A case as tensors. Every prediction starts from one, whether or not it needs gradients."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Self, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.loads import Reference
from hpc_train.problems.mesh.features import Lengths
from hpc_train.problems.mesh.layout import MeshLayout
from hpc_train.problems.mesh.surface import Surface
from hpc_train.problems.mesh.tensor_wall import TensorWall, as_tensor

T = TypeVar("T")
_ROWS_KEPT = 4096  # Each row keeps about 100 kB for the backward pass.


@dataclass(frozen=True)
class TensorShot:
    """All tensors are float64 and on the CPU."""

    points: Tensor
    wall: TensorWall
    inputs: Mapping[str, Tensor]  # The run's input fields and parameters.
    reference: Reference  # Its values may be tensors too.
    like: TensorWall | None = None  # A wall with the same faces elsewhere; see `Surface.of_wall`.
    _surfaces: dict[str, Surface | None] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, shot: MeshShot, layout: MeshLayout) -> Self:
        given = shot.scalars | shot.face_fields | shot.point_fields
        inputs = {name: as_tensor(given[name]) for name in layout.inputs.all if name in given}
        return cls(as_tensor(shot.points), TensorWall.of(shot.wall), inputs, shot.reference)

    def surface(self, lengths: Lengths) -> Surface | None:
        """The members of an ensemble share it."""
        if (key := repr(lengths)) not in self._surfaces:
            like = lengths.surface(self.like) if self.like else None
            self._surfaces[key] = lengths.surface(self.wall, like)
        return self._surfaces[key]


def in_little_memory(function: Callable[..., T], rows: int) -> Callable[..., T]:
    """For many rows, the backward pass computes `function` again, instead of keeping its steps."""
    if rows <= _ROWS_KEPT or not torch.is_grad_enabled():
        return function
    return partial(checkpoint, function, use_reentrant=False)
