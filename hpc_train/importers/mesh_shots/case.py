"""A case in memory, and what the readers of all formats do to complete it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.openfoam.case import FoamCase
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import SHEAR, Reference
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.frames import FramePlan
from hpc_train.importers.sources import SourceError
from hpc_train.util.errors import suggest
from hpc_train.util.netcdf import Attribute

_AT_REST = 1e-6  # Of the greatest speed in the case.


@dataclass
class MeshCase:
    """A shot, with what ties it to its source."""

    name: str
    shot: MeshShot
    axes: list[int]  # The source's axes that are the shot's x, y and in 3-D z.
    # Builds the source's volume mesh for PyVista, in the source's axes and without fields. Its
    # cells, or its points unless `on_cells`, are the shot's points. None if it has no such mesh.
    build_mesh: Callable[[], Any] | None = None
    on_cells: bool = False
    # Which of its points those are, if not all: the front ones of a mesh that is one cell thick.
    source_points: Array | None = None
    foam: FoamCase | None = None
    foam_faces: Array | None = None  # The index of each wall face in `foam.mesh`.
    attributes: dict[str, Attribute] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # Each is printed once for the whole set.
    warnings: dict[str, str] = field(default_factory=dict)  # By kind; the shot records them too.
    force_error: float | None = None  # Against the solver's own coefficients, if it wrote any.
    is_shear_reversed: bool | None = None  # Decided once, for all time steps.
    series: "MeshSeries | None" = None  # Of a trajectory. `shot` then has its last step's fields.
    fraction = 1.0  # The share of its source that is read once it is.

    def without_fields(self) -> "MeshCase":
        """The same mesh, for the fields of another time step."""
        shot = replace(self.shot, point_fields={}, face_fields={}, results={})
        return replace(self, shot=shot, attributes={}, notes=[], warnings={}, force_error=None)

    def vectors(self, fields: Mapping[str, Array], names: Sequence[str]) -> Array | None:
        """The components in the shot's dimensions, side by side, if `fields` has them all."""
        names = names[: self.shot.dim]
        if not all(name in fields for name in names):
            return None
        return np.stack([fields[name] for name in names], axis=1).astype(np.float64)

    def set_shear(self, shear: Array) -> None:
        self.shot.face_fields |= dict(zip(SHEAR, shear.T, strict=False))

    def set_wall_velocity(self, velocity: Array) -> None:
        """Keeps it as u_wall and so on, but only if a wall moves."""
        flow = self.vectors(self.shot.point_fields, VELOCITY)
        if flow is not None and (np.abs(velocity) > _AT_REST * np.abs(flow).max()).any():
            names = [f"{name}_wall" for name in VELOCITY[: self.shot.dim]]
            self.shot.face_fields |= dict(zip(names, velocity.T, strict=True))
            self.notes.append(f"The fluid moves on a wall, so {', '.join(names)} are kept.")

    def warn_of_no_shear(self, remedy: str) -> None:
        self.warnings["no shear"] = (
            f"It has no wall shear stress, so only the pressure's force is known. {remedy}"
        )


@dataclass
class MeshSeries:
    """The time steps of a case. Each is read when it is asked for."""

    plan: FramePlan
    times: Sequence[float]  # Of all stored steps, by index.
    read: Callable[[int], MeshCase]  # Its shot's `results` are numbers of that step alone.
    notes: Sequence[str] = ()  # On the steps that are left out, and why.


def with_stated(reference: Reference, stated: Mapping[str, float]) -> Reference:
    """`stated` are the values of --reference, which win over the case's own."""
    known: dict[str, Any] = {f.name: stated[f.name] for f in fields(Reference) if f.name in stated}
    if "angle" in stated:
        cos, sin = float(np.cos(angle := np.radians(stated["angle"]))), float(np.sin(angle))
        known |= {"drag_direction": (cos, sin, 0.0), "lift_direction": (-sin, cos, 0.0)}
    return replace(reference, **known)


def named_patches(patterns: tuple[str, ...], patches: list[str]) -> list[str]:
    """Those that --walls names, in their own order."""
    patterns = () if patterns == ("none",) else patterns
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in patches):
            raise SourceError(
                f"--walls names {pattern}, but its patches are {', '.join(patches)}."
                + suggest(pattern, patches)
            )
    return [name for name in patches if any(fnmatchcase(name, own) for own in patterns)]
