"""Reading a shot's geometry as a distance that is positive in the fluid."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from hpc_train.datasets.files import Fault, Variable
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.datasets.solids import (
    MASK_NAMES,
    fill_solids,
    has_negative_sign_only,
    is_at_rest,
    is_mask,
    marked,
    side_by_name,
    side_with_flow,
    velocity_names,
)
from hpc_train.geometry.distance import signed_distance
from hpc_train.geometry.grids import Array

SIDES = {"positive": 1, "negative": -1}
MASK, DISTANCE = "mask", "distance"  # As in `Layout.walls`.


@dataclass(frozen=True)
class Walls:
    """How a shot's geometry is read."""

    name: str
    is_mask: bool
    side: int  # The fluid's, as in `Layout.fluid_side`.
    is_exception: bool = False  # The shot proves that it is stored unlike the set's first ones.

    def remark(self) -> str | None:
        lead = "unlike in the first shots, " if self.is_exception else ""
        if self.is_mask:
            fluid = "higher" if self.side > 0 else "lower"
            meaning = f"a mask with fluid where it is {fluid}"
            return f"{lead}{self.name} is {meaning}; SDF is derived from it"
        if self.side < 0:
            return f"{lead}{self.name} is negative in the fluid, so its sign is reversed"
        return f"{lead}{self.name} is positive in the fluid" if lead else None


class StoredWalls:
    """A distance or a mask as a shot stores it, and what the file states of its sides."""

    def __init__(self, file: ShotFile, variable: Variable, values: Array) -> None:
        self.name = re.sub(r"_lv\d+$", "", variable.name)
        self.values = values
        named = [
            side_by_name(name, values) for name in file.names_of(variable) if name in MASK_NAMES
        ]
        self.is_mask = bool(named) or is_mask(values)
        self.higher = marked(values) if self.is_mask else values > 0
        self.stated = self._side_by_attribute(variable) or next(filter(None, named), 0)
        if self.is_mask and not named and np.nanmin(values) < 0 < np.nanmax(values):
            self.usual = 1  # Such as -1 and 1 under the name SDF.
        else:
            self.usual = 0 if self.is_mask else 1  # The side if nothing else tells.

    @property
    def kind(self) -> str:
        return MASK if self.is_mask else DISTANCE

    def shown_by(self, fields: Mapping[str, Array]) -> int:
        """The side that the flow seems to be on, or 0."""
        return -1 if self._is_clipped() else side_with_flow(self.higher, fields)

    def is_proven(self, side: int, fields: Mapping[str, Array]) -> bool:
        """Whether the fluid can only be on `side`, which `fields` show."""
        solid = self.higher != (side > 0)
        is_blanked = bool(fields) and all(np.isnan(field[solid]).all() for field in fields.values())
        return self._is_clipped() or is_blanked or is_at_rest(solid, fields)

    def dispute(self, shown: int) -> str:
        """The reason for a refusal. `shown` is the side that the flow seems to be on, or 0."""
        words = ("higher", "lower") if self.is_mask else ("positive", "negative")
        advice = (
            f"Pass --fluid_side positive if {self.name} is {words[0]} in the fluid, or negative if "
            f"it is {words[1]}; fluid_side in a dataset.yaml beside the shots does the same"
        )
        if not shown:
            return f"the flow does not show which side of the mask {self.name} is fluid. {advice}"
        return (
            f"the fluid should be where {self.name} is {words[shown > 0]}, but there the velocity "
            f"is nearly at rest or a target never varies, unlike on the other side. {advice}"
        )

    def _is_clipped(self) -> bool:
        return not self.is_mask and not self.higher.any() and has_negative_sign_only(self.values)

    def _side_by_attribute(self, variable: Variable) -> int:
        """From `fluid_side`, or from the first of CF's `flag_values` and `flag_meanings`."""
        if side := SIDES.get(str(variable.attribute("fluid_side")).lower()):
            return side
        meanings = str(variable.attribute("flag_meanings")).lower().split()
        flag = variable.attribute("flag_values")
        if not (self.is_mask and len(meanings) == 2 and isinstance(flag, np.number)):
            return 0
        side = MASK_NAMES.get(meanings[0]) or -MASK_NAMES.get(meanings[1], 0)
        flagged = self.values == flag
        is_higher = self.higher[flagged].any() if flagged.any() else not self.higher.any()
        return side if is_higher else -side


def read_stored(file: ShotFile, shot: Shot, layout: Layout, level: int) -> tuple[Variable, Array]:
    stored_level = level if layout.patched else None
    variable = file.walls(stored_level, or_mask=True) or file.require(SDF, stored_level)
    return variable, file.read(variable, layout.level_grid(level), shot, patched=layout.patched)


def with_velocity(
    file: ShotFile, shot: Shot, layout: Layout, targets: Mapping[str, Array]
) -> dict[str, Array]:
    """The file's velocity is the best evidence of the fluid's side, also where it is no target."""
    fields = dict(targets)
    level = layout.levels - 1 if layout.patched else None
    names = [*dict(layout.rename).values(), *(n.rpartition("/")[2] for n in file.field_names())]
    for name in () if velocity_names(targets) else velocity_names(dict.fromkeys(names)):
        with suppress(Fault):  # It may be on another grid.
            if variable := file.find(name, level):
                fields[name] = file.read(variable, layout.grid, shot, patched=layout.patched)
    return fields


def read_distance(
    file: ShotFile,
    shot: Shot,
    layout: Layout,
    level: int,
    targets: Mapping[str, Array],
    walls: Walls | None,
) -> tuple[Array, Walls]:
    """The distance on one level. `walls` is what the shot's finest level gave, if that was read."""
    variable, values = read_stored(file, shot, layout, level)
    walls = walls or _walls_of(StoredWalls(file, variable, values), file, shot, layout, targets)
    if walls.is_mask:
        spacing = file.arrangement(variable, layout.dim, patched=layout.patched).spacing
        solid = marked(values) != (walls.side > 0)
        return signed_distance(solid, spacing or 1.0).astype(np.float32), walls
    if walls.side < 0:
        values = -values
    return fill_solids(values) if np.isnan(values.min()) else values, walls


def _walls_of(
    stored: StoredWalls, file: ShotFile, shot: Shot, layout: Layout, targets: Mapping[str, Array]
) -> Walls:
    """A shot follows its set, unless it states or proves another side."""
    if layout.side_is_given:
        return Walls(stored.name, stored.is_mask, layout.fluid_side)
    is_like_set = layout.walls in ("", stored.kind)
    side = stored.stated or (layout.fluid_side if is_like_set else stored.usual)
    if side and stored.shown_by(targets) != -side:
        return Walls(stored.name, stored.is_mask, side)
    fields = with_velocity(file, shot, layout, targets)
    shown = stored.shown_by(fields)
    if side and shown != -side:
        return Walls(stored.name, stored.is_mask, side)
    if shown and not stored.stated and (not side or stored.is_proven(shown, fields)):
        return Walls(stored.name, stored.is_mask, shown, is_exception=True)
    raise Fault(stored.dispute(shown))
