"""Resampling many time steps of one mesh, with weights that are found once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyvista as pv
from scipy.sparse import csr_array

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
        cells, _ = mesh.probe(points)
        self._weights = _weights(mesh, points, cells)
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


def _weights(mesh: Mesh, points: Array, cells: Array) -> Any:
    """The matrix from values at the mesh's nodes to those at `points`, which lie in `cells`.

    VTK does not hand out its weights. So each cell gets corners of its own, and a field for each
    corner that is 1 there and 0 at the others. Interpolating those gives the weights.
    """
    bare = mesh.cells.copy(deep=False)
    bare.clear_data()
    bare.point_data[_NODE], bare.cell_data[CELL] = np.arange(bare.n_points), np.arange(bare.n_cells)
    simple = searchable(bare.extract_cells(np.unique(cells[cells >= 0])))
    corners, offsets = np.asarray(simple.cell_connectivity), np.asarray(simple.cell_offsets)
    sizes, own_corners = np.diff(offsets), np.arange(len(corners))
    listed = np.insert(own_corners, offsets[:-1], sizes)  # Each cell's size, then its corners.
    apart = pv.UnstructuredGrid(listed, simple.celltypes, simple.points[corners])
    places = own_corners - np.repeat(offsets[:-1], sizes)
    apart.point_data.update({str(n): (places == n).astype(float) for n in range(sizes.max())})
    apart.cell_data[CELL] = np.arange(apart.n_cells)

    inside = np.flatnonzero(cells >= 0)
    found, shares = mesh.probe(points[inside], apart)
    assert (found >= 0).all()
    weights = np.stack([shares[str(n)] for n in range(sizes.max())], axis=1)
    rows, places = np.nonzero(weights)
    nodes = np.asarray(simple.point_data[_NODE])[corners[offsets[found[rows]] + places]]
    shape = len(points), bare.n_points
    return csr_array((weights[rows, places], (inside[rows], nodes)), shape=shape)
