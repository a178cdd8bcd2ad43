"""The wall faces of a mesh."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hpc_train.geometry.grids import Array


@dataclass(frozen=True)
class Polygons:
    """Cells or faces by their corners. A wall face in 2-D has two."""

    nodes: Array  # On (node, axis).
    sizes: Array  # The number of corners of each polygon.
    corners: Array  # Indices into `nodes`, polygon after polygon, in order round each.


@dataclass(frozen=True)
class Wall:
    centres: Array  # On (face, axis).
    normals: Array  # Of length 1, pointing into the fluid.
    areas: Array  # In 2-D, lengths.
    patches: Array | None = None  # For each face, an index into `patch_names`.
    patch_names: tuple[str, ...] = ()
    polygons: Polygons | None = None

    @classmethod
    def empty(cls, dim: int) -> Self:
        return cls(np.zeros((0, dim)), np.zeros((0, dim)), np.zeros(0))

    def __len__(self) -> int:
        return len(self.areas)
