"""Reading one case: its mesh, its volume fields and its walls. Nothing here knows of a grid."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from hpc_train.datasets.walls import is_mask
from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.meshes.faces import Faces, boundary_faces, immersed_faces, join
from hpc_train.importers.meshes.loading import Blocks, field_names, load_case
from hpc_train.importers.meshes.mesh import Mesh, with_fields
from hpc_train.importers.meshes.walls import WallChoice
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError

_STAGNATION_POINTS = 4
_NO_MOTION = "The fluid is at rest everywhere, so it shows no walls. --walls names them."
_STILL_FLUID = (
    "The velocity is 0 at places within the mesh, which count as fluid. If they are a solid, mark "
    "it in an array named solid; if a thin wall, export it as a patch."
)
_WALL_FIELD = re.compile(r"wall.?(shear|heat)|y.?plus|skin.?friction|heat.?flux", re.IGNORECASE)


class MeshFlow:
    """`walls` are faces of the boundary or of patches; `immersed_walls` lie within the mesh."""

    def __init__(self, source: Source, settings: Settings, blocks: Blocks | None = None) -> None:
        """`blocks` are the source's, if another reader than PyVista's has read it."""
        blocks, further = (blocks, {}) if blocks else load_case(source)
        self.mesh = mesh = Mesh(with_fields(blocks, further) if further else blocks, settings)
        self.notes = notes = list(mesh.notes)
        if further:
            names = [n for some in further.values() for _, own in some for n in field_names(own)]
            notes.append(f"The files beside it give {', '.join(dict.fromkeys(names))}.")
        has_velocity = all(name in mesh.fields for name in VELOCITY[: mesh.dim])
        self.boundary = boundary_faces(mesh)
        found = WallChoice(mesh, self.boundary, source.path, settings.walls)
        self.walls, self.warnings = join(list(found.patches.values()), mesh.dim), found.warnings
        self.inner_points = _inner_points(mesh, join([self.boundary, self.walls], mesh.dim))
        if left_out := _leave_out_wall_fields(mesh, self.inner_points):
            notes.append(f"These have values on the boundary only, and are left out: {left_out}.")
        if not mesh.fields and settings.with_fields:
            raise SourceError("it has no field of floating-point numbers. Is it the mesh alone?")
        if settings.walls is None:
            if not has_velocity:
                _refuse_unknown_vector(mesh)
            elif not any(mesh.fields[n].values.any() for n in VELOCITY if n in mesh.fields):
                self.warnings["no motion"] = _NO_MOTION
            if _has_unmarked_solid(mesh, self.inner_points):
                self.warnings["still fluid"] = _STILL_FLUID
        targets = [name for name in (*VELOCITY[: mesh.dim], "p") if name in mesh.fields]
        self.targets = targets if "u" in targets else list(mesh.fields)
        self.immersed_walls = immersed_faces(mesh)
        notes += found.notes


def _inner_points(mesh: Mesh, boundary: Faces) -> Array:
    """Which of the mesh's points are on none of these faces."""
    corners = np.unique(boundary.corners.reshape(-1, mesh.dim), axis=0)
    points = np.asarray(mesh.cells.points, float)[:, mesh.axes]
    return np.asarray(np.isinf(KDTree(corners).query(points, distance_upper_bound=mesh.tiny)[0]))


def _leave_out_wall_fields(mesh: Mesh, inner: Array) -> str:
    """Solvers store a wall's stress or heat flux as a volume field that is 0 inside."""
    left_out = []
    for array in dict.fromkeys(field.array for field in mesh.fields.values()):
        fields = {name: field for name, field in mesh.fields.items() if field.array == array}
        used = np.any([np.nan_to_num(field.values) != 0 for field in fields.values()], axis=0)
        within = used if next(iter(fields.values())).on_cells else used[inner]
        empty = within.size and not within.any() and not fields.keys() & {*VELOCITY, "p"}
        # A field that is 0 everywhere, such as a source term, may have values in the next case.
        if empty and (used.any() or _WALL_FIELD.search(array)):
            left_out.append(array)
            for name in fields:
                del mesh.fields[name], mesh.cells.point_data[name]
    return ", ".join(left_out)


def _has_unmarked_solid(mesh: Mesh, inner_points: Array) -> bool:
    """Whether the fluid is at rest away from the walls. It is an error if an array marks where."""
    cells, components = mesh.cells, [mesh.fields[n] for n in VELOCITY if n in mesh.fields]
    if len(components) < 2:
        return False
    speeds = [np.nan_to_num(part.beside(components[0], cells)) for part in components]
    motion = replace(components[0], values=np.any(speeds, axis=0))
    counted = np.ones(len(motion.values), bool) if motion.on_cells else inner_points
    if mesh.immersed:  # A solver may put its walls a cell away from those of the distance.
        near = replace(motion, values=mesh.immersed.solid_share(motion, cells))
        counted = counted & (near.smoothed(cells) == 0)
    within = motion.values[counted]
    if np.count_nonzero(~within) <= _STAGNATION_POINTS or not within.any():
        return False
    for field in () if mesh.immersed else mesh.arrays.values():
        if field.values.ndim == 1 and field.values.dtype.kind in "iubf" and is_mask(field.values):
            values, moves = np.nan_to_num(field.values), motion.beside(field, cells) > 0
            for value, name in ((values.max(), "solid"), (values.min(), "fluid")):
                if moves[values == value].mean() < 0.5 and moves[values != value].mean() > 0.9:
                    raise SourceError(
                        f"the fluid is at rest where {field.array} is {value:g}. If that is a "
                        f"solid, pass --rename {field.array}={name}. If not, name the walls with "
                        "--walls."
                    )
    return True


def _refuse_unknown_vector(mesh: Mesh) -> None:
    components = Counter(field.array for field in mesh.fields.values())
    if vectors := [array for array, count in components.items() if count > 1]:
        raise SourceError(
            f"it has no array that is known as the velocity, which would show the walls. If one "
            f"of {', '.join(vectors)} is, pass --rename {vectors[0]}=U or the like. If not, name "
            "the walls with --walls."
        )
