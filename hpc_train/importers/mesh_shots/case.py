"""A case in memory, and what the readers of all formats do to complete it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.openfoam.case import FoamCase
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import SHEAR, Reference
from hpc_train.geometry.wall import Wall
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.sources import SourceError
from hpc_train.util.netcdf import Attribute

_AT_REST = 1e-6  # Of the greatest speed in the case.
_VISCOUS_LAYER = 5.0  # The y+ up to which the velocity grows in proportion to the distance.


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
    foam: FoamCase | None = None
    foam_faces: Array | None = None  # The index of each wall face in `foam.mesh`.
    attributes: dict[str, Attribute] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # Each is printed once for the whole set.
    warnings: dict[str, str] = field(default_factory=dict)  # By kind; the shot records them too.
    force_error: float | None = None  # Against the solver's own coefficients, if it wrote any.
    fraction = 1.0  # The share of its source that is read once it is.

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

    def derive_shear(self, velocity: Array, distance: Array, viscosity: Array | float) -> None:
        """From the `velocity` relative to each face, at a `distance` from it."""
        wall, density = self.shot.wall, self.shot.reference.density
        shear = along_wall(velocity, wall) * (viscosity / distance)[:, None]
        self.set_shear(shear)
        self.attributes["shear"] = "derived"
        self.notes.append(
            "It has no wall shear stress, so that is derived from the velocity in the first cell "
            "and the viscosity."
        )
        y_plus = np.median(distance * np.sqrt(np.linalg.norm(shear, axis=1) * density) / viscosity)
        if y_plus > _VISCOUS_LAYER:
            self.warnings["coarse wall"] = (
                f"The first cell is at y+ = {y_plus:.0f}, so the derived shear stress is too low. "
                "Export the solver's own."
            )

    def warn_of_no_shear(self, remedy: str) -> None:
        self.warnings["no shear"] = (
            f"It has no wall shear stress, so only the pressure's force is known. {remedy}"
        )


def along_wall(vectors: Array, wall: Wall) -> Array:
    return np.asarray(vectors - (vectors * wall.normals).sum(1, keepdims=True) * wall.normals)


def with_stated(reference: Reference, stated: Mapping[str, float]) -> Reference:
    """`stated` are the values of --reference, which win over the case's own."""
    known: dict[str, Any] = {f.name: stated[f.name] for f in fields(Reference) if f.name in stated}
    if "angle" in stated:
        cos, sin = float(np.cos(angle := np.radians(stated["angle"]))), float(np.sin(angle))
        known |= {"drag_direction": (cos, sin, 0.0), "lift_direction": (-sin, cos, 0.0)}
    return replace(reference, **known)


def refuse_immersed(name: str) -> SourceError:
    return SourceError(
        f"{name} marks solids within the mesh, which so has no faces on their walls. Resample it "
        "with --format vtk and --grid."
    )
