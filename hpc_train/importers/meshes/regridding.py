"""Resampling many time steps of one mesh, with weights that are found once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from vtkmodules.vtkCommonCore import reference

from hpc_train.geometry.grids import Array
from hpc_train.importers.meshes.loading import Blocks
from hpc_train.importers.meshes.mesh import CELL, Mesh
from hpc_train.importers.meshes.polyhedra import searchable
from hpc_train.importers.meshes.resampling import at_cell_centres, grid_points

_NODE = "node number"


class Regridder:
    """Gives each step the values that `resample` would."""

    def __init__(self, mesh: Mesh, coordinates: Mapping[str, Array]) -> None:
        self._mesh, self._shape = mesh, tuple(map(len, coordinates.values()))
        points = grid_points(coordinates)
        cells, self._weights = _weights(mesh, points)
        self._centred = np.flatnonzero(at_cell_centres(mesh, points, cells))
        self._cells = cells[self._centred]

    def __call__(self, blocks: Blocks) -> dict[str, Array]:
        fields, found = self._mesh.fields_of(blocks), {}
        for name, on_points in self._mesh.point_values(fields).items():
            values = (self._weights @ on_points).astype(on_points.dtype)
            if fields[name].on_cells:
                values[self._centred] = fields[name].values[self._cells]
            found[name] = values.reshape(self._shape)
        return found


def _weights(mesh: Mesh, points: Array) -> tuple[Array, Any]:
    """Each point's cell, or -1, and the matrix that interpolates from the mesh's nodes."""
    bare = mesh.cells.copy(deep=False)
    bare.clear_data()
    bare.point_data[_NODE], bare.cell_data[CELL] = np.arange(bare.n_points), np.arange(bare.n_cells)
    simple = searchable(bare)
    nodes = np.array(simple.point_data[_NODE])[simple.cell_connectivity]
    owners, offsets = np.array(simple.cell_data[CELL]), np.asarray(simple.cell_offsets)
    simple.clear_data()
    simple.cell_data[CELL] = np.arange(simple.n_cells)
    found, _ = mesh.probe(points, simple)

    inside = np.flatnonzero(found >= 0)
    positions = np.tile(mesh.centre, (len(points), 1))
    positions[:, mesh.axes] = points
    sizes = np.diff(offsets)[found[inside]]
    weights = np.zeros((len(inside), sizes.max()))
    # VTK gives its weights only point by point, and with more results that are of no use here.
    unused = [0.0] * 3, reference(0), [0.0] * 3, reference(0.0)
    for row, (point, size) in enumerate(zip(inside, sizes, strict=True)):
        cell, own = simple.GetCell(found[point]), [0.0] * size
        cell.EvaluatePosition(positions[point].tolist(), *unused, own)
        weights[row, :size] = own
    rows, places = np.nonzero(weights)
    entries = inside[rows], nodes[offsets[found[inside[rows]]] + places]
    matrix = csr_array((weights[rows, places], entries), shape=(len(points), bare.n_points))
    return np.where(found >= 0, owners[found], -1), matrix
