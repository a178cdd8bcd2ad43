"""Reading one case: its mesh, its volume fields and its walls. Nothing here knows of a grid."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.meshes.faces import Faces, boundary_faces, immersed_faces, join
from hpc_train.importers.meshes.immersed import has_unmarked_solid
from hpc_train.importers.meshes.loading import field_names, load_case
from hpc_train.importers.meshes.mesh import Mesh, with_fields
from hpc_train.importers.meshes.walls import find_walls
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError

_WALL_FIELD = re.compile(r"wall.?(shear|heat)|y.?plus|skin.?friction|heat.?flux", re.IGNORECASE)


@dataclass(frozen=True)
class MeshFlow:
    mesh: Mesh
    boundary: Faces
    walls: Faces  # Of the boundary and the patches.
    immersed_walls: Faces
    inner_points: Array  # Which of the mesh's points are on neither the boundary nor a wall.
    targets: list[str]
    notes: list[str]
    warnings: dict[str, str]


def read_flow(source: Source, settings: Settings) -> MeshFlow:
    blocks, further = load_case(source)
    mesh = Mesh(with_fields(blocks, further) if further else blocks, settings)
    notes = list(mesh.notes)
    if further:
        names = [n for some in further.values() for _, block in some for n in field_names(block)]
        notes.append(f"The files beside it give {', '.join(dict.fromkeys(names))}.")
    has_velocity = all(name in mesh.fields for name in VELOCITY[: mesh.dim])
    boundary = boundary_faces(mesh)
    found = find_walls(mesh, boundary, source.path, settings.walls)
    walls = join(list(found.patches.values()), mesh.dim)
    inner = _inner_points(mesh, join([boundary, walls], mesh.dim))
    if left_out := _leave_out_wall_fields(mesh, inner):
        notes.append(f"These have values on the boundary only, and are left out: {left_out}.")
    if not mesh.fields:
        raise SourceError("it has no field of floating-point numbers. Is it the mesh alone?")
    if settings.walls is None and not has_velocity:
        _refuse_unknown_vector(mesh)
    warnings = dict(found.warnings)
    velocity = [mesh.fields[name].values for name in VELOCITY if name in mesh.fields]
    if settings.walls is None and has_velocity and not any(part.any() for part in velocity):
        warnings["no motion"] = (
            "The fluid is at rest everywhere, so it shows no walls. --walls names them."
        )
    unstated = settings.walls is None
    if unstated and has_unmarked_solid(mesh.cells, mesh.arrays, mesh.fields, inner, mesh.immersed):
        warnings["still fluid"] = (
            "The velocity is 0 at places within the mesh, which count as fluid. If they are a "
            "solid, mark it in an array named solid; if a thin wall, export it as a patch."
        )
    targets = [name for name in (*VELOCITY[: mesh.dim], "p") if name in mesh.fields]
    targets = targets if "u" in targets else list(mesh.fields)
    return MeshFlow(
        mesh, boundary, walls, immersed_faces(mesh), inner, targets, notes + found.notes, warnings
    )


def _inner_points(mesh: Mesh, boundary: Faces) -> Array:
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
                mesh.leave_out(name)
    return ", ".join(left_out)


def _refuse_unknown_vector(mesh: Mesh) -> None:
    components = Counter(field.array for field in mesh.fields.values())
    if vectors := [array for array, count in components.items() if count > 1]:
        raise SourceError(
            f"it has no array that is known as the velocity, which would show the walls. If one "
            f"of {', '.join(vectors)} is, pass --rename {vectors[0]}=U or the like. If not, name "
            "the walls with --walls."
        )
