"""A case's prediction as one .vtu file: the volume's cells, and then its patches' faces."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv
from scipy.spatial import KDTree
from vtkmodules.vtkFiltersCore import vtkAppendFilter
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridWriter

from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import SHEAR, WALL_PRESSURE
from hpc_train.geometry.wall import Polygons
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.util.atomic import atomic_path
from hpc_train.util.version import FORMAT_VERSION


def write_vtu(path: Path, case: MeshCase, found: Mapping[str, Any], encoding: Encoding) -> None:
    """The cell array `patch` is -1 in the volume, and otherwise an index into `patch_names`.

    A value is NaN where it has no meaning, as a wall's shear has none in the volume.
    """
    shot, layout = case.shot, encoding.layout
    volume, on_cells = _volume(case)
    boundary, patches, names, owners = _boundary(case, volume)
    counts = (volume.n_cells, volume.n_points)
    grid = _joined(volume, boundary)
    wall = slice(counts[0], counts[0] + len(shot.wall))
    grid.cell_data["patch"] = np.append(np.full(counts[0], -1, np.int32), patches.astype(np.int32))
    grid.field_data["patch_names"] = [
        name.encode("ascii", "backslashreplace").decode() for name in names
    ] or [""]
    # Where the flow's value on the wall is known, the wall shows it too.
    at_wall = {"p": found.get(WALL_PRESSURE, np.nan)}
    at_wall |= dict.fromkeys(VELOCITY, 0.0) if encoding.boundary_layer else {}
    for name, values in found.items():
        if not np.ndim(values):
            grid.field_data[name] = [values]
        elif name.removesuffix("_std") not in layout.targets.points:
            grid.cell_data[name] = _filled(grid.n_cells, wall, values)
        elif len(values) and on_cells:
            own = _filled(grid.n_cells, slice(counts[0]), values)
            own[wall], own[wall.stop :] = at_wall.get(name, np.nan), values[owners]
            grid.cell_data[name] = own
        elif len(values):
            grid.point_data[name] = _filled(
                grid.n_points, slice(counts[1]), _on_nodes(case, volume, values)
            )
    for data in (grid.cell_data, grid.point_data):
        for name, parts in (("velocity", VELOCITY[: shot.dim]), ("tau", SHEAR[: shot.dim])):
            if all(part in data for part in parts):
                data[name] = _in_space(np.stack([data[part] for part in parts], 1), case.axes)
    grid.field_data["format_version"] = [FORMAT_VERSION]
    grid.set_active_scalars(None)
    with atomic_path(path) as temporary, pv.vtk_verbosity("off"):
        writer = vtkXMLUnstructuredGridWriter()
        writer.SetFileName(str(temporary))
        writer.SetInputData(grid)
        writer.SetHeaderTypeToUInt64()
        writer.SetCompressorTypeToLZ4()
        if not writer.Write() or writer.GetErrorCode():
            raise OSError("VTK could not write it")


def _filled(count: int, place: slice, values: Array) -> Array:
    whole = np.full(count, np.nan)
    whole[place] = values
    return whole


def _in_space(vectors: Array, axes: list[int], across: float = 0.0) -> Array:
    """From the shot's axes to the source's three."""
    whole = np.full((len(vectors), 3), across)
    whole[:, axes] = vectors
    return whole


def _on_nodes(case: MeshCase, volume: Any, values: Array) -> Array:
    """In a mesh that is one cell thick, each node at the back repeats the one in front of it."""
    if case.source_points is None:
        return values
    return np.asarray(values[KDTree(case.shot.points).query(volume.points[:, case.axes])[1]])


def _volume(case: MeshCase) -> tuple[Any, bool]:
    """The input's own mesh, and whether the shot's points are its cells and not its nodes."""
    shot = case.shot
    if case.build_mesh:
        return case.build_mesh(), case.on_cells
    if not shot.cells:
        return _vertices(_in_space(shot.points, case.axes)), False
    return _polygons(shot.cells, case.axes), not np.array_equal(shot.cells.nodes, shot.points)


def _boundary(case: MeshCase, volume: Any) -> tuple[Any, Array, list[str], Array]:
    """The wall's faces and then any others; the patch of each; the names; the others' cells."""
    wall, none = case.shot.wall, np.zeros(0, int)
    patches = np.zeros(len(wall), int) if wall.patches is None else wall.patches
    names = list(wall.patch_names) or [f"wall{n or ''}" for n in range(patches.max(initial=-1) + 1)]
    if case.foam and case.foam_faces is not None:
        mesh = case.foam.mesh
        others = [
            patch
            for patch in mesh.patches.values()
            if patch.name not in names and not patch.kind.startswith(("empty", "processor"))
        ]
        faces = np.concatenate([none, *(patch.faces for patch in others)])
        numbers = np.repeat(len(names) + np.arange(len(others)), [len(p.faces) for p in others])
        polygons = mesh.faces.select(np.append(case.foam_faces, faces)).without_unused_nodes()
        names += [patch.name for patch in others]
        return _polygons(polygons, [0, 1, 2]), np.append(patches, numbers), names, mesh.owner[faces]
    if not (wall.polygons and len(wall)):
        return _vertices(_in_space(wall.centres, case.axes)), patches, names, none
    across = next((volume.center[a] for a in range(3) if a not in case.axes and volume.n_points), 0)
    return _polygons(wall.polygons, case.axes, across), patches, names, none


def _vertices(points: Array) -> Any:
    return pv.PolyData(points) if len(points) else pv.PolyData()


def _polygons(polygons: Polygons, axes: list[int], across: float = 0.0) -> Any:
    cells = np.insert(polygons.corners.astype(np.int64), polygons.starts, polygons.sizes)
    kinds = np.where(polygons.sizes == 2, pv.CellType.LINE, pv.CellType.POLYGON).astype(np.uint8)
    return pv.UnstructuredGrid(cells, kinds, _in_space(polygons.nodes, axes, float(across)))


def _joined(*parts: Any) -> Any:
    """Unlike PyVista's `merge`, it keeps the order of the parts in every version."""
    append = vtkAppendFilter()
    append.SetOutputPointsPrecision(append.DOUBLE_PRECISION)
    for part in parts:
        append.AddInputData(part)
    append.Update()
    return pv.wrap(append.GetOutput())
