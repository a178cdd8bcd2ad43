"""A case's cells in their own two or three dimensions, and its fields at any point."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyvista as pv

from hpc_train.data.grids import Array
from hpc_train.data.importers.conventions import VELOCITY, renamed, with_usual_names
from hpc_train.data.importers.meshes.polyhedra import searchable
from hpc_train.data.importers.samples import SourceError

_PRECISION = 1e-6  # Of the mesh's size; its points are often float32.
_CHUNK = 2**20
_REMEDY = "Export the volume mesh, and keep other VTK files out of the source."
_CELL = "cell number"  # No field's name has a space.


class Mesh:
    """`cells` and `patches` stay in the file's axes, and hold the fields under our names."""

    def __init__(self, blocks: list[tuple[str, Any]], rename: Mapping[str, str]) -> None:
        self.notes: list[str] = []
        top = max(block.max_cell_dimensionality for _, block in blocks)
        if top < 2:
            raise SourceError(f"it holds only points or lines. {_REMEDY}")
        cells = _joined([b for _, b in blocks if b.max_cell_dimensionality == top], top)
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
        names = renamed(list(dict.fromkeys([*cells.point_data, *cells.cell_data])), rename)
        self.cells = self._on_points(cells, names)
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

    def probe(self, points: Array) -> tuple[Array, dict[str, Array]]:
        """The cell that holds each point, or -1, and the fields interpolated in it."""
        cell = np.full(len(points), -1)
        values = {name: np.zeros(len(points), np.float32) for name in self.cells.point_data}
        # A point that lies exactly on a face or an edge can be missed by both neighbours.
        for nudge in (0.0, 1.0, -1.0):
            missing = np.flatnonzero(cell < 0)
            for start in range(0, len(missing), _CHUNK):
                chosen = missing[start : start + _CHUNK]
                positions = np.tile(self.centre, (len(chosen), 1))
                offset = nudge * self.tiny * np.array([1.0, 0.7, 0.4])[: self.dim]
                positions[:, self.axes] = points[chosen] + offset
                found = pv.PolyData(positions).sample(
                    self._searched, tolerance=self.tiny, locator="static_cell"
                )
                valid = found.point_data["vtkValidPointMask"]
                cell[chosen] = np.where(valid, found.point_data[_CELL], -1)
                for name, array in values.items():
                    array[chosen] = found.point_data[name]
        return cell, values

    def _thin_axis(self, points: Array, low: Array, high: Array) -> int | None:
        """The axis along which the mesh is flat, or one cell thick."""
        for axis in (2, 1, 0):
            along = points[:, axis]
            gap = (
                along - low[axis]
                if self.flat
                else np.minimum(along - low[axis], high[axis] - along)
            )
            if gap.max() <= self.tiny:
                return axis
        if self.flat:
            raise SourceError(f"it is a surface that lies in no plane of two axes. {_REMEDY}")
        return None

    def _on_points(self, cells: Any, names: Mapping[str, str]) -> Any:
        """Point values come first: a solver has made them with its boundary conditions."""
        for name in set(cells.point_data) & set(cells.cell_data):
            del cells.cell_data[name]
        for data in (cells.point_data, cells.cell_data):
            for name in [name for name in data if data[name].dtype.kind != "f"]:
                del data[name]  # Whole numbers are labels, which interpolation would garble.
        if cells.cell_data:
            cells = cells.cell_data_to_point_data()
        fields = self._fields(cells.point_data, names, self.notes)
        cells.clear_data()
        cells.point_data.update(fields)
        cells.cell_data[_CELL] = np.arange(cells.n_cells)
        return cells

    def _with_velocity(self, patch: Any, names: Mapping[str, str]) -> Any:
        """On its faces, where OpenFOAM keeps the boundary condition itself."""
        patch = patch.extract_surface(algorithm="dataset_surface")
        if not any(name in patch.cell_data for name in names):
            patch = patch.point_data_to_cell_data()
        fields = self._fields(patch.cell_data, names, [])
        patch.clear_data()
        patch.cell_data.update({name: fields[name] for name in VELOCITY if name in fields})
        return patch

    def _fields(self, data: Any, names: Mapping[str, str], notes: list[str]) -> dict[str, Array]:
        fields = {}
        for stored, name in names.items():
            if stored not in data:
                continue
            values = np.asarray(data[stored])
            if values.ndim == 1:
                fields[name] = values
            elif values.shape[1] in (self.dim, 3):
                columns = self.axes if values.shape[1] == 3 else range(2)
                for axis, column in zip("xyz", columns, strict=False):
                    fields[f"{name}_{axis}"] = values[:, column]
            else:
                notes.append(f"{stored} is left out: it is neither a scalar nor a vector.")
        fields = with_usual_names(fields)
        if self.thin_axis in (0, 1) and all(name in fields for name in VELOCITY):
            # Components that came one by one are still in the file's axes.
            components = [fields.pop(name) for name in VELOCITY]
            fields |= {"u": components[self.axes[0]], "v": components[self.axes[1]]}
        # A solver's copy of the coordinates would take the axes' names.
        return {name: values for name, values in fields.items() if name not in ("x", "y", "z")}


def _joined(blocks: list[Any], dim: int) -> Any:
    """One grid, of the cells of `dim` dimensions."""
    grids = [block.cast_to_unstructured_grid() for block in blocks]
    cells = grids[0] if len(grids) == 1 else pv.merge(grids, merge_points=False)
    if cells.min_cell_dimensionality < dim:
        cells = cells.extract_cells_by_type(
            [kind for kind in cells.distinct_cell_types if kind.dimension == dim]
        )
    if not cells.n_points or np.max(cells.cell_connectivity) >= cells.n_points:
        raise SourceError("its cells use points that it lacks. Export it again.")
    return cells
