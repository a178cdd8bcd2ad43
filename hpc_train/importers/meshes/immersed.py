"""Solids that the mesh covers, and that a distance or a mask among its arrays marks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import MASK_NAMES
from hpc_train.datasets.walls import is_mask
from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import NO_WALLS, VELOCITY, orient_distance, solid_of_mask
from hpc_train.importers.meshes.fields import Field
from hpc_train.importers.sources import SourceError

_VALID = "vtkValidPointMask"  # ParaView's resampling leaves it 0 where there was no mesh.


@dataclass(frozen=True)
class Immersed:
    level: Field  # Positive in the fluid, and 0 at the walls.
    is_distance: bool

    def solid_share(self, field: Field, mesh: Any) -> Array:
        """From 0 in the fluid to 1 in a solid, at the places where `field` has its values."""
        return replace(self.level, values=self.level.values <= 0).beside(field, mesh)

    def without_filling(self, field: Field, mesh: Any) -> Array:
        """`field` on the points, with the nearby fluid's values where solids hold a placeholder.

        Otherwise a pressure of 101325 would be interpolated with the 0 or NaN behind a wall.
        """
        solid = self.solid_share(field, mesh)
        buried = np.unique(field.values[solid > 0.999])
        # A body-fitted mesh may have a distance too, which is 0 on its walls only.
        if buried.size != 1 or (self.is_distance and not (self.level.at_cells(mesh) <= 0).any()):
            return field.at_points(mesh)
        known = ~np.isnan(field.values) & (field.values != buried[0]) | (solid == 0)
        weights = replace(field, values=known.astype(float))
        sums = replace(field, values=np.where(known, field.values, 0).astype(float))
        weight, total = weights.at_points(mesh), sums.at_points(mesh)
        spread_weight, spread_total = (Field(v, False, "").smoothed(mesh) for v in (weight, total))
        near = weight > 0
        total = np.where(near, total, spread_total)
        weight = np.where(near, weight, np.where(spread_weight > 0, spread_weight, 1))
        return np.asarray(total / weight, field.values.dtype)


def marks_solids(name: str) -> bool:
    """Whether an array of that name is a distance or a mask."""
    return name.upper() == SDF or name.lower() in MASK_NAMES or name == _VALID


def take_solids(
    mesh: Any, arrays: Mapping[str, Field], fields: dict[str, Field], side: int, notes: list[str]
) -> Immersed | None:
    """The distance, or else the solids of all masks. Such arrays are taken out of `fields`.

    `side` is as in `Settings.fluid_side`.
    """
    marks = {SDF: fields.pop(SDF)} if SDF in fields else {}
    for name, field in arrays.items():
        if field.values.ndim == 1 and (name.lower() in MASK_NAMES or name == _VALID):
            marks["fluid" if name == _VALID else name] = field
            fields.pop(name, None)
        elif name.upper() == SDF and field.values.dtype.kind in "iub":
            marks.setdefault(SDF, field)
    if side and not marks:
        raise SourceError(NO_WALLS)
    level = None
    for name, field in marks.items():
        flow = {n: fields[n].beside(field, mesh) for n in VELOCITY if n in fields}
        if name == SDF and not is_mask(field.values):
            distance = orient_distance(field.values, flow, notes, side)
            notes.append(f"{field.array} gives the distance to the solids within the mesh.")
            # Some solvers blank the distance in solids.
            return Immersed(replace(field, values=np.nan_to_num(distance)), is_distance=True)
        if level and not MASK_NAMES[name.lower()]:
            continue  # Beside another mask, only a name can tell what this one marks.
        solid = solid_of_mask(name, field.values, flow, 0 if level else side)
        if solid.any():
            notes.append(f"{field.array} is a mask, solid where it is {field.values[solid][0]:g}.")
            own = replace(field, values=0.5 - solid)
            level = level or own
            level = replace(level, values=np.minimum(level.values, own.beside(level, mesh)))
    return Immersed(level, is_distance=False) if level else None
