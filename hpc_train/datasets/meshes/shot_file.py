"""Writing the file of a mesh shot."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Polygons
from hpc_train.util.netcdf import Attribute, add_variable, new_netcdf


def write_mesh_shot(path: Path, shot: MeshShot, attributes: Mapping[str, Attribute]) -> None:
    """Values keep their precision. Reference values become attributes such as `reference_area`."""
    with new_mesh_shot(path, shot, attributes):
        pass


@contextmanager
def new_mesh_shot(path: Path, shot: MeshShot, attributes: Mapping[str, Attribute]) -> Iterator[Any]:
    """As `write_mesh_shot`, and yields the open file for more variables."""
    wall = shot.wall
    known = {f"reference_{k}": v for k, v in asdict(shot.reference).items() if v is not None}
    on_points = dict(zip("xyz", shot.points.T, strict=False)) | shot.point_fields
    on_faces = {f"face_{a}": v for a, v in zip("xyz", wall.centres.T, strict=False)}
    on_faces |= {f"normal_{a}": v for a, v in zip("xyz", wall.normals.T, strict=False)}
    on_faces |= {"area": wall.areas} | shot.face_fields
    if shot.volumes is not None:
        on_points["volume"] = shot.volumes
    if wall.in_forces is not None:
        on_faces["in_forces"] = wall.in_forces.astype("i1")
    with new_netcdf(path, {**attributes, **known}) as file:
        for name, values in on_points.items() if len(shot.points) else ():
            add_variable(file, name, ("point",), values)
        for name, values in on_faces.items() if len(wall) else ():
            add_variable(file, name, ("face",), values)
        if wall.patches is not None and len(wall):
            names = "\n".join(wall.patch_names)
            add_variable(file, "patch", ("face",), wall.patches.astype("i4"), names=names)
        for name, value in shot.parameters.items():
            add_variable(file, name, (), np.array(value, "f8"))
        for name, value in shot.results.items():
            add_variable(file, name, (), np.array(value, "f8"), role="result")
        for kind, polygons in (("cell", shot.cells), ("face", wall.polygons)):
            for name, (dimensions, values) in _polygon_variables(kind, polygons).items():
                add_variable(file, name, dimensions, values)
        yield file


def _polygon_variables(
    kind: str, polygons: Polygons | None
) -> dict[str, tuple[tuple[str, ...], Array]]:
    if polygons is None or not len(polygons.sizes):
        return {}
    return {
        f"{kind}_nodes": ((f"{kind}_node", "axis"), polygons.nodes),
        f"{kind}_corner_count": ((kind,), polygons.sizes.astype("i4")),
        f"{kind}_corners": ((f"{kind}_corner",), polygons.corners.astype("i4")),
    }
