"""Splitting general cells into simplices, in which a point can be found reliably.

VTK finds points in a polyhedron or a prism that lie well outside it, and its own splitting leaves
gaps in skewed ones, which would read as solids. It also misses points in higher-order cells.
"""

from typing import Any

import numpy as np
import pyvista as pv
from vtkmodules.vtkFiltersCore import vtkConvertToPolyhedra

from hpc_train.geometry.grids import Array

_SPLIT = (pv.CellType.POLYHEDRON, pv.CellType.WEDGE, pv.CellType.PYRAMID)


def searchable(cells: Any) -> Any:
    """The same volume and data, with only the kinds of cell that VTK searches well."""
    if any(kind == pv.CellType.POLYGON or not kind.is_linear for kind in cells.distinct_cell_types):
        return cells.triangulate()
    general = np.isin(cells.celltypes, _SPLIT)
    if not general.any():
        return cells
    converter = vtkConvertToPolyhedra()
    converter.SetInputData(cells.extract_cells(general))
    converter.Update()
    polyhedra: Any = pv.wrap(converter.GetOutput())
    corners, owners = _tetrahedra(polyhedra)
    split = pv.UnstructuredGrid({pv.CellType.TETRA: corners}, polyhedra.points)
    split.point_data.update(polyhedra.point_data)
    split.cell_data.update({name: values[owners] for name, values in polyhedra.cell_data.items()})
    if general.all():
        return split
    return pv.merge([cells.extract_cells(~general), split], merge_points=False)


def _tetrahedra(cells: Any) -> tuple[Array, Array]:
    """Cones from one corner of each polyhedron to its faces, and the cell that each is from."""
    starts, points = _arrays(cells.GetPolyhedronFaces())
    first_face, faces = _arrays(cells.GetPolyhedronFaceLocations())
    cell = np.repeat(np.arange(cells.n_cells), np.diff(first_face))
    apex = points[starts[faces[first_face[cell]]]]
    sizes = np.diff(starts)[faces]
    corners, owners = [], []
    for size in np.unique(sizes):
        chosen = sizes == size
        loops = points[starts[faces[chosen], None] + np.arange(size)]
        # Both neighbours fan a face out from the same point. A warped quadrilateral may be a
        # hexahedron's curved face too, which lies between its two triangulations.
        lowest = cells.points[loops].dot([1.0, np.e, np.pi]).argmin(axis=1)[:, None]
        loops = np.take_along_axis(loops, (lowest + np.arange(size)) % size, axis=1)
        triangles = [[0, n, n + 1] for n in range(1, size - 1)]
        if size == 4:
            triangles += [[1, 2, 3], [1, 3, 0]]
        for triangle in triangles:
            base = loops[:, triangle]
            solid = (base != apex[chosen, None]).all(axis=1)
            corners.append(np.column_stack([base, apex[chosen]])[solid])
            owners.append(cell[chosen][solid])
    return np.concatenate(corners), np.concatenate(owners)


def _arrays(cell_array: Any) -> tuple[Array, Array]:
    offsets, values = cell_array.GetOffsetsArray(), cell_array.GetConnectivityArray()
    return np.asarray(pv.convert_array(offsets)), np.asarray(pv.convert_array(values))
