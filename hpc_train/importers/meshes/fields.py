"""A mesh's arrays as scalar fields under our names, on its points or on its cells."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import VELOCITY, with_usual_names

_MOMENTUM = re.compile(
    r"(?:momentum|rho_?u|rho_?v|rho_?velocity)_?([xyz])|([xyz])[-_]?momentum|rho_?([uvw])"
)
_DENSITY = ("density", "rho")


@dataclass(frozen=True)
class Field:
    values: Array
    on_cells: bool
    array: str  # The name of the file's array, which the components of a vector share.

    def at_points(self, mesh: Any) -> Array:
        """The values, or for a field on cells the mean of the cells around each point."""
        return _averaged(mesh, self.values, to_cells=False) if self.on_cells else self.values

    def at_cells(self, mesh: Any) -> Array:
        """The values, or for a field on points the mean of each cell's points."""
        return self.values if self.on_cells else _averaged(mesh, self.values, to_cells=True)

    def smoothed(self, mesh: Any) -> Array:
        """The values averaged from points to cells and back, or from cells to points and back."""
        there = _averaged(mesh, self.values, to_cells=not self.on_cells)
        return _averaged(mesh, there, to_cells=self.on_cells)

    def beside(self, other: "Field", mesh: Any) -> Array:
        """The values at the places where `other` has its own."""
        return self.at_cells(mesh) if other.on_cells else self.at_points(mesh)


def stored_arrays(mesh: Any, names: Mapping[str, str], *, prefer_cells: bool) -> dict[str, Field]:
    """The arrays that `names` has, under their new names. An array may be stored both ways."""
    arrays = {}
    for stored, name in names.items():
        on_points, on_cells = stored in mesh.point_data, stored in mesh.cell_data
        on_cells = on_cells and (prefer_cells or not on_points)
        if on_points or on_cells:
            values = np.asarray((mesh.cell_data if on_cells else mesh.point_data)[stored])
            arrays[name] = Field(values, on_cells, stored)
    return arrays


def scalar_fields(
    mesh: Any, arrays: Mapping[str, Field], axes: list[int], notes: list[str]
) -> dict[str, Field]:
    """`axes` are those of the file that become x, y and in 3-D z."""
    fields = {}
    for name, field in arrays.items():
        values = field.values
        if values.dtype.kind != "f":
            continue  # Whole numbers are labels, which interpolation would garble.
        if values.ndim == 1:
            fields[name] = field
        elif values.shape[1] in (len(axes), 3):
            for axis, column in zip("xyz", axes if values.shape[1] == 3 else (0, 1), strict=False):
                fields[f"{name}_{axis}"] = Field(values[:, column], field.on_cells, field.array)
        else:
            notes.append(f"{field.array} is left out: it is neither a scalar nor a vector.")
    usual = with_usual_names({name: field.values for name, field in fields.items()})
    fields = dict(zip(usual, fields.values(), strict=True))
    if not {"u", "v"} <= fields.keys():
        fields |= _velocity_from_momentum(mesh, fields, notes)
    if axes[:2] != [0, 1] and all(name in fields for name in VELOCITY):
        # Components that came one by one are still in the file's axes.
        components = [fields.pop(name) for name in VELOCITY]
        fields |= {"u": components[axes[0]], "v": components[axes[1]]}
    # A solver's copy of the coordinates would take the axes' names.
    return {name: field for name, field in fields.items() if name not in ("x", "y", "z")}


def _velocity_from_momentum(
    mesh: Any, fields: Mapping[str, Field], notes: list[str]
) -> dict[str, Field]:
    density = next((field for name, field in fields.items() if name.lower() in _DENSITY), None)
    velocity = {}
    for name, field in fields.items():
        if density and (found := _MOMENTUM.fullmatch(name.lower())):
            component = found[3] or VELOCITY["xyz".index(found[1] or found[2])]
            with np.errstate(divide="ignore", invalid="ignore"):
                values = field.values / density.beside(field, mesh)
            velocity[component] = Field(values, field.on_cells, field.array)
    if density and velocity:
        momentum = ", ".join(dict.fromkeys(field.array for field in velocity.values()))
        notes.append(f"The velocity is {momentum} divided by {density.array}.")
    return velocity


def _averaged(mesh: Any, values: Array, *, to_cells: bool) -> Array:
    bare = mesh.copy(deep=False)
    bare.clear_data()
    (bare.point_data if to_cells else bare.cell_data)["values"] = values.astype(np.float64)
    moved = bare.point_data_to_cell_data() if to_cells else bare.cell_data_to_point_data()
    return np.asarray(moved["values"], values.dtype if values.dtype.kind == "f" else np.float64)
