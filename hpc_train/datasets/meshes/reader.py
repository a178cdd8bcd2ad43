"""Reading the file of a mesh shot, which a user may have written."""

from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.files import Fault, File, Variable, blaming, open_file
from hpc_train.datasets.meshes.frames import MeshVariables
from hpc_train.datasets.meshes.shot import MAX_FACES, MAX_POINTS, MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import SHEAR, WALL_PRESSURE, Reference
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.util.errors import InputError, suggest

_DRAWING = [f"{k}_{n}" for k in ("cell", "face") for n in ("nodes", "corner_count", "corners")]
GEOMETRY = {
    *(f"{prefix}{axis}" for prefix in ("", "face_", "normal_") for axis in "xyz"),
    *("area", "patch", "in_forces", "volume", "SDF", "point", "face", *_DRAWING),
}
_FLOW = ("u", "v", "w", "p", WALL_PRESSURE, *SHEAR)  # These are never passed over for their shape.


def is_mesh_shot(path: Path) -> bool:
    """Whether its coordinates are a list of points or faces, and not the axes of a grid."""
    with suppress(InputError), blaming(path), closing(open_file(path)) as file:
        if file.variable("face_x"):
            return True
        x, y = file.variable("x"), file.variable("y")
        if not x or not y or len(x.shape) != 1 or x.shape != y.shape:
            return False
        if x.axis_names()[0] or y.axis_names()[0]:
            return x.axis_names() == y.axis_names()
        others = filter(None, map(file.variable, file.names(nested=True)))
        return not any(other.shape.count(x.shape[0]) > 1 for other in others)
    return False


def read_mesh_shot(
    path: Path,
    wanted: Collection[str] | None = None,
    rename: Mapping[str, str] | None = None,
    *,
    drawing: bool = False,
    optional: Collection[str] = (),
    frame: int | None = None,
) -> MeshShot:
    """With the `wanted` fields, or with all, and every scalar. `drawing` reads the cells too.

    Fields that are `optional` are read as well, where the file has them. A trajectory's fields
    and numbers are those of `frame`, which is needed if any of its evolving fields is wanted.
    """
    with blaming(path, f", frame {frame}" if frame else ""), closing(open_file(path)) as file:
        found = _at_frame(MeshVariables(file, rename), frame, wanted)
        shot = _geometry(found)
        shot.reference = _reference(file)
        others = [name for name in found if name not in GEOMETRY]
        for name in others if wanted is None else (*wanted, *(n for n in optional if n in others)):
            if name not in others:
                known = f"it has {', '.join(others)}" if others else "it has only a geometry"
                raise Fault(f"it has no {name}; {known}.{suggest(name, others)}")
            if (place := _place(shot, name, found[name])) is not None:
                values = values_of(found[name])
                place[name] = values if values.size > 1 or _is_field(shot, place) else values.item()
            elif name in (_FLOW if wanted is None else wanted):
                raise Fault(
                    f"{name} has the shape {found[name].shape}. Store one number, or one per point "
                    f"({len(shot.points)}) or per face ({len(shot.wall)}), and each component of a "
                    "vector under its own name"
                )
        for name in (name for name in others if found[name].shape in ((), (1,))):
            place = None if name in shot.scalars else _place(shot, name, found[name])
            if place is None or _is_field(shot, place):
                continue
            if np.isfinite(value := found[name].values(dtype=np.float64).item()):
                place[name] = value
        if drawing:
            shot.cells = _polygons(found, "cell")
            shot.volumes = values_of(found["volume"]) if "volume" in found else None
    return shot


def _at_frame(
    variables: MeshVariables, frame: int | None, wanted: Collection[str] | None
) -> dict[str, Variable]:
    if moving := sorted(GEOMETRY.intersection(variables.time_axes)) if variables.frames > 1 else []:
        raise Fault(
            f"{moving[0]} has a time axis, and a mesh may not move. If it stays in place, store "
            "its geometry without that axis"
        )
    if frame is not None or variables.frames == 1:
        return variables.at(frame or 0)
    if evolving := [name for name in variables.evolving if wanted is None or name in wanted]:
        raise Fault(
            f"it is a trajectory: {evolving[0]} has {variables.frames} frames. A steady flow is "
            "needed here, so import one step with --time last"
        )
    return {name: own for name, own in variables.stored.items() if name not in variables.time_axes}


def _geometry(found: Mapping[str, Variable]) -> MeshShot:
    if "x" not in found and "face_x" not in found:
        raise Fault("it has neither x nor face_x, so it is no mesh shot like the others")
    # A slice of a 3-D set may keep its z, as one number.
    axes = "xyz" if any(name in found and found[name].shape for name in ("z", "face_z")) else "xy"
    points = _columns(found, list(axes), MAX_POINTS)
    names = [*(f"face_{a}" for a in axes), *(f"normal_{a}" for a in axes), "area"]
    centres, normals, areas = np.split(_columns(found, names, MAX_FACES), [len(axes), -1], axis=1)
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    if not (areas > 0).all() or not lengths.all():
        raise Fault("each face needs an area above 0, and a normal that is not zero")
    patches, patch_names = None, ""
    if (patch := found.get("patch")) and patch.dtype.kind in "iu" and patch.shape == (len(areas),):
        patches, patch_names = patch.raw(), str(patch.attribute("names") or "")
    polygons = _polygons(found, "face")
    if polygons and len(polygons.sizes) != len(areas):
        raise Fault("face_corner_count must have one entry per face")
    in_forces = values_of(found["in_forces"]) != 0 if "in_forces" in found else None
    if in_forces is not None and in_forces.shape != (len(areas),):
        raise Fault("in_forces must have one entry per face")
    named = tuple(patch_names.splitlines())
    wall = Wall(centres, normals / lengths, areas[:, 0], patches, named, polygons, in_forces)
    return MeshShot(points, wall)


def _columns(found: Mapping[str, Variable], names: list[str], limit: int) -> Array:
    """Variables that come together or not at all, side by side."""
    if not any(name in found for name in names):
        return np.zeros((0, len(names)))
    if missing := [name for name in names if name not in found]:
        raise Fault(f"it lacks {', '.join(missing)}, and needs all of {', '.join(names)}")
    shape = found[names[0]].shape
    if len(shape) != 1 or any(found[name].shape != shape for name in names):
        raise Fault(f"{', '.join(names)} must be lists of one length")
    if shape[0] > limit:
        raise Fault(f"{names[0]} has {shape[0]:,} values, and the limit is {limit:,}")
    return np.stack([values_of(found[name], np.float64) for name in names], axis=1)


def values_of(variable: Variable, dtype: type | None = None) -> Array:
    """In the stored precision, unless `dtype` names another. Gaps are refused."""
    values = variable.values(dtype=dtype or (np.float32 if variable.dtype == "f4" else np.float64))
    if gaps := np.count_nonzero(np.isnan(values)):
        raise Fault(f"{variable.name} has {gaps} values that are missing, NaN or infinite")
    return values


def _place(shot: MeshShot, name: str, variable: Variable) -> dict[str, Any] | None:
    """The entries of `shot` among which a variable belongs, if it is a field or a scalar."""
    if variable.dtype.kind not in "fiub":
        return None
    on_points, on_faces = (variable.shape == (len(own),) for own in (shot.points, shot.wall))
    if on_points and on_faces:  # There are as many faces as points.
        axis = variable.axis_names()[0]
        is_of_wall = "wall" in name or name.startswith("tau")
        on_points = axis == "point" if axis in ("point", "face") else not is_of_wall
    if on_points or on_faces:
        return shot.point_fields if on_points else shot.face_fields
    if variable.shape in ((), (1,)):
        return shot.results if variable.attribute("role") == "result" else shot.parameters
    return None


def _is_field(shot: MeshShot, place: dict[str, Any]) -> bool:
    return place is shot.point_fields or place is shot.face_fields


def _polygons(found: Mapping[str, Variable], kind: str) -> Polygons | None:
    names = [name for name in _DRAWING if name.startswith(kind)]
    if not all(name in found for name in names):
        return None
    nodes, sizes, corners = (found[name].raw() for name in names)
    if sizes.sum() != len(corners) or not 0 <= corners.min() <= corners.max() < len(nodes):
        raise Fault(f"{', '.join(names)} do not fit together")
    return Polygons(nodes.astype(float), sizes.astype(int), corners.astype(int))


def _reference(file: File) -> Reference:
    stated, known = file.attributes(), {}
    for own in fields(Reference):
        if (value := stated.get(name := f"reference_{own.name}")) is None:
            continue
        values, is_vector = np.ravel(value), isinstance(own.default, tuple)
        if (
            values.dtype.kind not in "fiu"
            or not np.isfinite(values).all()
            or len(values) not in ((2, 3) if is_vector else (1,))
        ):
            raise Fault(f"{name} must be {'two or three numbers' if is_vector else 'a number'}")
        if own.name.endswith(("_direction", "_axis")):
            if not (length := np.linalg.norm(values)):
                raise Fault(f"{name} must not be zero")
            values = values if np.isclose(length, 1) else values / length
        elif own.name in ("speed", "area", "length", "density") and values[0] < 0:
            raise Fault(f"{name} must not be negative")
        known[own.name] = (*map(float, values), 0.0)[:3] if is_vector else float(values[0])
    return Reference(**known)  # type: ignore[arg-type]
