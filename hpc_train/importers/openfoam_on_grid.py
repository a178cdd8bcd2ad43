"""OpenFOAM cases, resampled on a uniform grid."""

from collections.abc import Iterator
from dataclasses import replace
from glob import escape
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv
from scipy.spatial import KDTree

from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.mesh_shots import openfoam
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.meshes.flow import MeshFlow
from hpc_train.importers.meshes.loading import Blocks
from hpc_train.importers.meshes.resampled import checked, on_grid
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, pick_step

CREDIT = ""
SUFFIXES = openfoam.SUFFIXES


def find(place: Path, settings: Settings) -> list[Source]:
    return checked(openfoam.find(place, settings), settings)


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    if settings.time_span:
        pick_step(0, settings)
    (case,) = openfoam.read(source, settings)
    walls = tuple(map(escape, case.shot.wall.patch_names)) or ("none",)
    flow = MeshFlow(source, replace(settings, walls=walls, rename={}), _blocks(case))
    sample = on_grid(flow, source.name, settings)
    sample.warnings |= {kind: text for kind, text in case.warnings.items() if kind != "no shear"}
    yield sample


def _blocks(case: MeshCase) -> Blocks:
    """The cells with the fields on their nodes, and each wall patch, in the shot's axes."""
    shot, wall, faces = case.shot, case.shot.wall, case.shot.wall.polygons
    assert case.build_mesh and faces and wall.patches is not None

    def lifted(nodes: Array) -> Array:
        return np.pad(nodes, ((0, 0), (0, 3 - shot.dim)))

    def cell_array(sizes: Array, corners: Array) -> pv.CellArray:
        return pv.CellArray.from_arrays(np.append(0, np.cumsum(sizes)), corners, deep=True)

    if cells := shot.cells:
        grid = pv.PolyData(lifted(cells.nodes), cell_array(cells.sizes, cells.corners))
    else:
        grid = case.build_mesh()
    grid.cell_data.update(shot.point_fields)
    grid = grid.cell_data_to_point_data()
    if len(wall):  # The mean of the cells at a wall is not the wall's velocity.
        nodes = KDTree(grid.points).query(lifted(faces.nodes))[1][faces.corners]
        for name in shot.point_fields.keys() & set(VELOCITY):
            own = shot.face_fields.get(f"{name}_wall", np.zeros(len(wall)))
            grid.point_data[name][nodes] = own[faces.owners]
    blocks: Blocks = [("", grid)]
    for index, name in enumerate(wall.patch_names):
        patch = faces.select(np.flatnonzero(wall.patches == index))
        kind: Any = {"lines" if shot.dim == 2 else "faces": cell_array(patch.sizes, patch.corners)}
        blocks.append((name, pv.PolyData(lifted(patch.nodes), **kind)))
    return blocks
