"""A case's cells in their own two or three dimensions, and its fields at any point."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv

from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import VELOCITY, renamed
from hpc_train.importers.meshes.fields import Field, scalar_fields, stored_arrays
from hpc_train.importers.meshes.immersed import marks_solids, take_solids
from hpc_train.importers.meshes.loading import Blocks, field_names
from hpc_train.importers.meshes.polyhedra import searchable
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import SourceError

_PRECISION = 1e-6  # Of the mesh's size; its points are often float32.
_CHUNK = 2**20
_REMEDY = "Export the volume mesh, and keep other VTK files out of the source."
# No field's name has a space.
CELL = "cell number"
LEVEL = "fluid level"
_MATCHING = 1e-5  # Of the mesh's size: how far the points of two files of one case may differ.


class Mesh:
    """A case's cells and patches, in the file's axes, with the fields under our names.

    `fields` are as the file has them, on points or on cells. `cells` has them all on its points.
    """

    def __init__(self, blocks: list[tuple[str, Any]], settings: Settings) -> None:
        self.notes: list[str] = []
        top = max(block.max_cell_dimensionality for _, block in blocks)
        if top < 2:
            raise SourceError(f"it holds only points or lines. {_REMEDY}")
        cells = joined([b for _, b in blocks if b.max_cell_dimensionality == top], top)
        low, high = np.reshape(cells.bounds, (3, 2)).T
        if not np.isfinite(cells.points).all():
            raise SourceError("some of its points are NaN or infinite. Export it again.")
        rounding = np.spacing(np.abs(cells.points).max())  # Matters far from the origin.
        self.tiny = _PRECISION * float(np.linalg.norm(high - low)) + 2 * float(rounding)
        self.flat = top == 2
        self.thin_axis = self._thin_axis(cells.points, low, high)
        self.axes = [axis for axis in range(3) if axis != self.thin_axis]
        self.dim = len(self.axes)
        self.low, self.high, self.centre = low[self.axes], high[self.axes], (low + high) / 2
        if self.thin_axis in (0, 1):
            first, second = ("xyz"[axis] for axis in self.axes)
            self.notes.append(f"The mesh's {first} and {second} become x and y.")
        names = renamed(list(dict.fromkeys([*cells.point_data, *cells.cell_data])), settings.rename)
        # Point values come first: a solver has made them with its boundary conditions.
        self.arrays, self._names = stored_arrays(cells, names, prefer_cells=False), names
        self.fields = scalar_fields(cells, self.arrays, self.axes, self.notes)
        self.immersed = take_solids(
            cells, self.arrays, self.fields, settings.fluid_side, self.notes
        )
        self.cells = cells
        self._put_on_points()
        self._searched = searchable(self.cells)
        self.patches = [
            (name, self._with_velocity(block, names))
            for name, block in blocks
            if block.max_cell_dimensionality == top - 1
        ]

    def extent(self) -> str:
        return "on " + ",".join(f"{a:g}:{b:g}" for a, b in zip(self.low, self.high, strict=True))

    def velocity(self, data: Any) -> Array | None:
        """The components in the mesh's dimensions, from point or cell data."""
        names = VELOCITY[: self.dim]
        if not all(name in data for name in names):
            return None
        return np.stack([np.asarray(data[name], float) for name in names], axis=1)

    def cell_centres(self) -> Array:
        return np.asarray(self.cells.cell_centers(vertex=False).points, float)[:, self.axes]

    def fields_of(self, blocks: Blocks) -> dict[str, Field]:
        """Its `fields` at another time step, whose blocks have the same cells."""
        top = 2 if self.flat else 3
        cells = joined([block for _, block in blocks if block.max_cell_dimensionality == top], top)
        arrays = stored_arrays(cells, self._names, prefer_cells=False)
        for name in filter(marks_solids, self.arrays):
            if not np.array_equal(arrays[name].values, self.arrays[name].values, equal_nan=True):
                raise SourceError(
                    f"{name} marks its solids, and is not that of the last step. A trajectory "
                    f"needs solids that stay in place. If it marks none, pass --rename {name}=NEW."
                )
        fields = scalar_fields(cells, arrays, self.axes, [])
        return {name: fields[name] for name in self.fields}

    def point_values(self, fields: Mapping[str, Field]) -> dict[str, Array]:
        """The values on the mesh's points, between which `probe` interpolates."""
        data, cells = {}, self.cells
        for name, field in fields.items():
            if self.immersed and name in VELOCITY:  # The 0 in a solid is its true velocity.
                solid = self.immersed.solid_share(field, cells) > 0
                values = np.where(solid & np.isnan(field.values), 0, field.values)
                data[name] = replace(field, values=values).at_points(cells)
            elif self.immersed:
                data[name] = self.immersed.without_filling(field, cells)
            else:
                data[name] = field.at_points(cells)
        return data

    def probe(self, points: Array, within: Any = None) -> tuple[Array, dict[str, Array]]:
        """The cell that holds each point, or -1, and the fields interpolated in it.

        `within` are other cells to search, with their numbers in the array `CELL`.
        """
        cell = np.full(len(points), -1)
        data = (self.cells if within is None else within).point_data
        searched = self._searched if within is None else within
        values = {name: np.zeros(len(points), data[name].dtype) for name in data}
        # A point that lies exactly on a face or an edge can be missed by both neighbours.
        for nudge in (0.0, 1.0, -1.0):
            missing = np.flatnonzero(cell < 0)
            for start in range(0, len(missing), _CHUNK):
                chosen = missing[start : start + _CHUNK]
                positions = np.tile(self.centre, (len(chosen), 1))
                offset = nudge * self.tiny * np.array([1.0, 0.7, 0.4])[: self.dim]
                positions[:, self.axes] = points[chosen] + offset
                found = pv.PolyData(positions).sample(
                    searched, tolerance=self.tiny, locator="static_cell"
                )
                valid = found.point_data["vtkValidPointMask"]
                cell[chosen] = np.where(valid, found.point_data[CELL], -1)
                for name, array in values.items():
                    array[chosen] = found.point_data[name]
        return cell, values

    def _thin_axis(self, points: Array, low: Array, high: Array) -> int | None:
        """The axis along which the mesh is flat, or one cell thick."""
        for axis in (2, 1, 0):
            above, below = points[:, axis] - low[axis], high[axis] - points[:, axis]
            if (above if self.flat else np.minimum(above, below)).max() <= self.tiny:
                return axis
        if self.flat:
            raise SourceError(f"it is a surface that lies in no plane of two axes. {_REMEDY}")
        return None

    def _put_on_points(self) -> None:
        cells = self.cells
        cells.clear_data()
        data = self.point_values(self.fields)
        if self.immersed:
            data[LEVEL] = self.immersed.level.at_points(cells)
        cells.point_data.update(data)
        cells.cell_data[CELL] = np.arange(cells.n_cells)

    def _with_velocity(self, patch: Any, names: Mapping[str, str]) -> Any:
        """Values on its faces come first: there OpenFOAM keeps the boundary condition itself."""
        patch = patch.extract_surface(algorithm="dataset_surface")
        fields = scalar_fields(patch, stored_arrays(patch, names, prefer_cells=True), self.axes, [])
        patch.clear_data()
        for name in fields.keys() & VELOCITY:
            field = fields[name]
            (patch.cell_data if field.on_cells else patch.point_data)[name] = field.values
        return patch


def joined(blocks: list[Any], dim: int) -> Any:
    """One grid, of the cells of `dim` dimensions."""
    grids = [block.cast_to_unstructured_grid() for block in blocks]
    cells = grids[0] if len(grids) == 1 else pv.merge(grids, merge_points=False)
    if cells.min_cell_dimensionality < dim:
        kinds = [kind for kind in cells.distinct_cell_types if kind.dimension == dim]
        cells = cells.extract_cells_by_type(kinds)
    if not cells.n_points or np.max(cells.cell_connectivity) >= cells.n_points:
        raise SourceError("its cells use points that it lacks. Export it again.")
    return cells


def with_fields(blocks: Blocks, others: dict[Path, Blocks]) -> Blocks:
    """Put the fields of `others` on the mesh, for solvers that write one file per field."""
    top = max(block.max_cell_dimensionality for _, block in blocks)
    meshes = [
        joined([block for _, block in some if block.max_cell_dimensionality == top], top)
        for some in (blocks, *others.values())
    ]
    # Finite elements of a higher order have more points, and the others' fields lose nothing there.
    finest = max(meshes, key=lambda mesh: mesh.n_points)
    for mesh in (mesh for mesh in meshes if mesh is not finest):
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
    tolerance = _MATCHING * target.length
    if not np.allclose(source.bounds, target.bounds, rtol=0, atol=100 * tolerance):
        return False
    same = np.array_equal(source.points, target.points)
    same = same and np.array_equal(source.cell_connectivity, target.cell_connectivity)
    for on_cells in (False, True):
        data, into = (mesh.cell_data if on_cells else mesh.point_data for mesh in (source, target))
        names = [name for name in field_names(source) if name in data]
        if names and not same:
            places = pv.PolyData(target.cell_centers().points if on_cells else target.points)
            data = places.sample(searchable(source), tolerance=tolerance).point_data
            if not data["vtkValidPointMask"].all():
                return False
        into.update({name: data[name] for name in names})
    return True
