"""Putting the fields of several files on one mesh, for solvers that write a file a field."""

from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv

from hpc_train.importers.meshes.loading import Blocks, field_names
from hpc_train.importers.meshes.mesh import joined
from hpc_train.importers.meshes.polyhedra import searchable
from hpc_train.importers.samples import SourceError

_PRECISION = 1e-5  # Of the mesh's size.


def with_fields(blocks: Blocks, others: dict[Path, Blocks]) -> Blocks:
    top = max(block.max_cell_dimensionality for _, block in blocks)
    meshes = [
        joined([block for _, block in some if block.max_cell_dimensionality == top], top)
        for some in (blocks, *others.values())
    ]
    # Finite elements of a higher order have more points, and the others' fields lose nothing there.
    finest = max(meshes, key=lambda mesh: mesh.n_points)
    for mesh in meshes:
        if mesh is finest:
            continue
        if twice := set(field_names(mesh)) & set(field_names(finest)):
            raise SourceError(f"two of the files beside it hold {min(twice)}. Keep one.")
        if not _copy_fields(mesh, finest):
            raise SourceError(
                f"{', '.join(path.name for path in others)} beside it would give it more fields, "
                "but the meshes differ. Put each flow's files in a folder of their own."
            )
    return [("", finest), *(block for block in blocks if block[1].max_cell_dimensionality < top)]


def _copy_fields(source: Any, target: Any) -> bool:
    """Returns whether the two cover the same volume."""
    tolerance = _PRECISION * target.length
    if not np.allclose(source.bounds, target.bounds, rtol=0, atol=100 * tolerance):
        return False
    same = np.array_equal(source.points, target.points) and np.array_equal(
        source.cell_connectivity, target.cell_connectivity
    )
    for data, into in (
        (source.point_data, target.point_data),
        (source.cell_data, target.cell_data),
    ):
        names = [name for name in field_names(source) if name in data]
        if names and not same:
            on_cells = data.association == pv.FieldAssociation.CELL
            places = pv.PolyData(target.cell_centers().points if on_cells else target.points)
            data = places.sample(searchable(source), tolerance=tolerance).point_data
            if not data["vtkValidPointMask"].all():
                return False
        into.update({name: data[name] for name in names})
    return True
