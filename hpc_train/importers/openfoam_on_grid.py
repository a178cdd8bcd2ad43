"""OpenFOAM cases, resampled on a uniform grid."""

from collections.abc import Iterator
from dataclasses import replace
from glob import escape
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv
from scipy.spatial import KDTree

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Polygons
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.frames import ImportedTrajectory
from hpc_train.importers.mesh_shots import openfoam
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.meshes.flow import MeshFlow
from hpc_train.importers.meshes.loading import Blocks
from hpc_train.importers.meshes.regridding import Regridder
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source
from hpc_train.importers.vtk_on_grid import add_reference, checked, on_grid

CREDIT = ""
SUFFIXES = openfoam.SUFFIXES
_LOADS = ("Cd", "Cl", "Cm", "force_x", "force_y", "force_z")  # From the mesh's own wall.
_PRECISION = 1e-6  # Of the mesh's size.


def find(place: Path, settings: Settings) -> list[Source]:
    return checked(openfoam.find(place, settings), settings)


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    (case,) = openfoam.read(source, settings)
    walls = tuple(map(escape, case.shot.wall.patch_names)) or ("none",)
    mesh = _VtkMesh(case)
    blocks = [*mesh.with_fields(case.shot), *mesh.patches]
    flow = MeshFlow(source, replace(settings, walls=walls, rename={}), blocks)
    sample = on_grid(flow, source.name, settings)
    sample.warnings |= {kind: text for kind, text in case.warnings.items() if kind != "no shear"}
    if not (series := case.series):
        if not settings.with_fields:
            sample.fields = {
                n: np.array(v) for n, v in case.shot.parameters.items()
            } | sample.fields
        yield sample
        return
    sample.notes += series.notes
    add_reference(sample, case.shot.reference.length, case.shot.reference.speed)
    regrid = Regridder(flow.mesh, sample.coordinates)
    loads = [name for name in case.shot.loads() if name in _LOADS and name not in sample.fields]

    def read_step(index: int) -> dict[str, Array]:
        shot = series.read(index).shot
        own = shot.loads()
        return regrid(mesh.with_fields(shot)) | {name: np.array(own[name]) for name in loads}

    stated = {}
    if settings.parameters is None and settings.inputs is None:
        stated = {n: value for n, value in case.shot.parameters.items() if n not in sample.fields}
        sample.fields |= {name: np.array(value) for name, value in stated.items()}
    yield ImportedTrajectory.like(
        sample, series.plan, read_step, periodic=_periodic(case, settings), stated=stated
    )


def _periodic(case: MeshCase, settings: Settings) -> list[str]:
    """The axes whose two ends are cyclic patches, if the grid reaches from one to the other."""
    assert case.foam
    mesh, found = case.foam.mesh, []
    is_cyclic = np.zeros(len(mesh.owner), bool)
    for patch in mesh.patches.values():
        is_cyclic[patch.faces] = patch.kind.startswith("cyclic")
    for number, axis in enumerate(case.axes):
        nodes, centres = mesh.faces.nodes[:, axis], mesh.face_geometry[0][:, axis]
        ends, tiny = (nodes.min(), nodes.max()), _PRECISION * np.ptp(nodes)
        sides = [is_cyclic[np.abs(centres - end) < tiny] for end in ends]
        bounds = settings.bounds[number] if settings.bounds else ends
        if all(own.size and own.all() for own in sides) and np.allclose(
            bounds, ends, 0, 100 * tiny
        ):
            found.append("xyz"[number])
    return found


class _VtkMesh:
    """A case's cells and wall patches for PyVista, in the shot's axes."""

    def __init__(self, case: MeshCase) -> None:
        shot, wall, faces = case.shot, case.shot.wall, case.shot.wall.polygons
        assert case.build_mesh and faces and wall.patches is not None

        def lifted(nodes: Array) -> Array:
            return np.pad(nodes, ((0, 0), (0, 3 - shot.dim)))

        def cell_array(own: Polygons) -> pv.CellArray:
            offsets = np.append(0, np.cumsum(own.sizes))
            return pv.CellArray.from_arrays(offsets, own.corners, deep=True)

        if cells := shot.cells:
            self._grid = pv.PolyData(lifted(cells.nodes), cell_array(cells))
        else:
            self._grid = case.build_mesh()
        self._owners = faces.owners
        self._wall_nodes = KDTree(self._grid.points).query(lifted(faces.nodes))[1][faces.corners]
        self.patches: Blocks = []
        for index, name in enumerate(wall.patch_names):
            patch = faces.select(np.flatnonzero(wall.patches == index))
            kind: Any = {"lines" if shot.dim == 2 else "faces": cell_array(patch)}
            self.patches.append((name, pv.PolyData(lifted(patch.nodes), **kind)))

    def with_fields(self, shot: MeshShot) -> Blocks:
        """The cells, with the fields of `shot` on their nodes."""
        self._grid.cell_data.update(shot.point_fields)
        grid = self._grid.cell_data_to_point_data()
        # The mean of the cells at a wall is not the wall's velocity.
        for name in shot.point_fields.keys() & set(VELOCITY) if len(shot.wall) else ():
            own = shot.face_fields.get(f"{name}_wall", np.zeros(len(shot.wall)))
            grid.point_data[name][self._wall_nodes] = own[self._owners]
        return [("", grid)]
