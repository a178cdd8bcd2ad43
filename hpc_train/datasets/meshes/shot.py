"""One flow on its own points and wall faces."""

from dataclasses import dataclass, field

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import Reference, integrate_loads
from hpc_train.geometry.wall import Polygons, Wall

MAX_POINTS, MAX_FACES = 50_000_000, 10_000_000


@dataclass
class MeshShot:
    """A case that is not solved has no fields. Each field has one value per point, or per face."""

    points: Array  # On (point, axis): cell centres or nodes. A surface-only shot has none.
    wall: Wall  # A flow without walls has no faces.
    point_fields: dict[str, Array] = field(default_factory=dict)
    face_fields: dict[str, Array] = field(default_factory=dict)
    parameters: dict[str, float] = field(default_factory=dict)
    # Scalars that the solver computed, such as Cd. They are inputs only if the user names them.
    results: dict[str, float] = field(default_factory=dict)
    reference: Reference = field(default_factory=Reference)
    volumes: Array | None = None
    # For drawing, in 2-D: one polygon per point if those are cell centres, and otherwise polygons
    # whose nodes are the points.
    cells: Polygons | None = None

    @property
    def dim(self) -> int:
        return int(self.points.shape[1])

    @property
    def scalars(self) -> dict[str, float]:
        return self.parameters | self.results

    def loads(self) -> dict[str, float]:
        """The forces, moments and coefficients that its own wall fields give."""
        wall = self.wall
        sums = integrate_loads(
            wall.centres, wall.normals, wall.force_areas, self.face_fields, self.reference
        )
        return {name: float(value) for name, value in sums.items()}

    def value(self, name: str) -> Array:
        """The field or the scalar of that name. Raises KeyError if there is none."""
        return np.asarray((self.scalars | self.face_fields | self.point_fields)[name])
