"""Reading a shot's geometry as a distance that is positive in the fluid."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hpc_train.data.distance import signed_distance
from hpc_train.data.grids import Array
from hpc_train.data.layout import SDF, Layout
from hpc_train.data.shot_file import Shot, ShotFile
from hpc_train.data.solids import MASK_NAMES, fill_solids, fluid_side, is_mask, marked


@dataclass(frozen=True)
class Walls:
    """How a shot stores its geometry."""

    name: str
    is_mask: bool
    side: int  # The fluid's, as in `Layout.fluid_side`.
    shown: bool  # Whether the shot itself tells the side.


def read_distance(
    file: ShotFile,
    shot: Shot,
    layout: Layout,
    level: int,
    targets: Mapping[str, Array],
    walls: Walls | None,
) -> tuple[Array, Walls]:
    """The distance on one level. `walls` is what the shot's finest level gave, if that was read."""
    stored_level = level if layout.patched else None
    variable = file.walls(stored_level, or_mask=SDF in layout.inputs)
    variable = variable or file.require(SDF, stored_level)
    values = file.read(variable, layout.level_grid(level), shot, patched=layout.patched)
    if walls is None:
        name = variable.name.removesuffix(f"_lv{level}")
        mask = name.lower() in MASK_NAMES or is_mask(values)
        side = layout.fluid_side if layout.side_is_given else 0
        side = side or fluid_side(name, marked(values) if mask else values, targets)
        walls = Walls(name, mask, side or layout.fluid_side, bool(side))
    if walls.is_mask:
        spacing = file.arrangement(variable, layout.dim, patched=layout.patched).spacing
        solid = marked(values) != (walls.side > 0)
        return signed_distance(solid, spacing or 1.0).astype(np.float32), walls
    if walls.side < 0:
        values = -values
    return fill_solids(values) if np.isnan(values.min()) else values, walls
