"""Reading a shot's walls, from a distance or a mask of either sign."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hpc_train.datasets.files import Fault, Variable
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.shot_file import LEVEL_SUFFIX, MASK_NAMES, Shot, ShotFile
from hpc_train.geometry.grids import Array, Fields, Periodic, signed_distance
from hpc_train.util.quantities import quantities

SIDES = {"positive": 1, "negative": -1}
_PROBES = 256
_JUMP = 1.02  # A step of the distance is a jump above this many times the largest in the fluid.
_STILL = 0.1  # Immersed boundaries leave some speed in solids, but far less than this share.
_AT_REST = 0.02  # No cell of a fluid that a moving wall drags along is as slow as this share.


@dataclass(frozen=True)
class Walls:
    """How a shot's geometry is read."""

    name: str
    is_mask: bool
    side: int  # The fluid's, as in `Layout.fluid_side`.
    is_exception: bool = False  # The shot proves that it is stored unlike the set's first ones.

    @property
    def where(self) -> str:
        """Such as "where SDF is positive", for messages."""
        words = ("lower", "higher") if self.is_mask else ("negative", "positive")
        return f"where {self.name} is {words[self.side > 0]}"

    def distance(self, values: Array, spacing: Sequence[float] | None, periodic: Periodic) -> Array:
        """The distance that the stored `values` stand for, positive in the fluid."""
        if self.is_mask:
            solid = marked(values) != (self.side > 0)
            return signed_distance(solid, spacing or 1.0, periodic).astype(np.float32)
        values = -values if self.side < 0 else values
        return _fill_solids(values, periodic) if np.isnan(values.min()) else values

    def note(self) -> str | None:
        """A note for the user, unless this is an ordinary distance."""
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
        self.name = LEVEL_SUFFIX.sub("", variable.name)
        named = [side_by_name(n, values) for n in file.names_of(variable) if n in MASK_NAMES]
        self.is_mask = bool(named) or is_mask(values)
        self.kind = "mask" if self.is_mask else "distance"  # As in `Layout.walls`.
        self.higher = marked(values) if self.is_mask else values > 0
        self.stated_side = self._side_by_attribute(variable, values) or next(filter(None, named), 0)
        # The side if nothing else tells. A mask has none, unless it is like -1 and 1 named SDF.
        self.usual_side = int(
            not self.is_mask or (not named and np.nanmin(values) < 0 < np.nanmax(values))
        )
        self._is_clipped = not self.is_mask and not self.higher.any() and is_clipped(values)

    def with_side(self, side: int, *, is_exception: bool = False) -> Walls:
        return Walls(self.name, self.is_mask, side, is_exception)

    def shown_by(self, fields: Fields) -> int:
        """The side that the flow seems to be on, or 0."""
        return -1 if self._is_clipped else side_with_flow(self.higher, fields)

    def is_proven(self, side: int, fields: Fields) -> bool:
        """Whether the fluid can only be on `side`, which `fields` show."""
        solid = self.higher != (side > 0)
        is_blanked = bool(fields) and all(np.isnan(field[solid]).all() for field in fields.values())
        return self._is_clipped or is_blanked or is_at_rest(solid, fields)

    def refusal_text(self, shown: int) -> str:
        """Why the shot is refused. `shown` is the side that the flow seems to be on, or 0."""
        words = ("higher", "lower") if self.is_mask else ("positive", "negative")
        advice = (
            f"Pass --fluid_side positive if {self.name} is {words[0]} in the fluid, or negative if "
            f"it is {words[1]}; fluid_side in a dataset.yaml beside the shots does the same"
        )
        if not shown:
            return f"the flow does not show which side of the mask {self.name} is fluid. {advice}"
        return (
            f"the fluid should be {self.with_side(-shown).where}, but there the velocity "
            f"is nearly at rest or a target never varies, unlike on the other side. {advice}"
        )

    def _side_by_attribute(self, variable: Variable, values: Array) -> int:
        """From `fluid_side`, or from the first of CF's `flag_values` and `flag_meanings`."""
        if side := SIDES.get(str(variable.attribute("fluid_side")).lower()):
            return side
        meanings = str(variable.attribute("flag_meanings")).lower().split()
        flag = variable.attribute("flag_values")
        if not (self.is_mask and len(meanings) == 2 and isinstance(flag, np.number)):
            return 0
        side = MASK_NAMES.get(meanings[0]) or -MASK_NAMES.get(meanings[1], 0)
        flagged = values == flag
        is_higher = self.higher[flagged].any() if flagged.any() else not self.higher.any()
        return side if is_higher else -side


def read_stored(file: ShotFile, shot: Shot, layout: Layout, level: int) -> tuple[Variable, Array]:
    """The shot's distance or mask on one level, and its values."""
    stored_level = level if layout.patched else None
    variable = file.walls(stored_level) or file.require(SDF, stored_level)
    values = file.read(variable, layout.level_grid(level), shot, patched=layout.patched)
    return variable, sharpened(values) if layout.reading_revision > 1 else values


def read_evidence(
    file: ShotFile, shot: Shot, layout: Layout, targets: Fields | None = None
) -> dict[str, Array]:
    """The targets, and the velocity even if it is no target: it best shows where the fluid is."""

    def read(name: str) -> dict[str, Array]:
        found = file.find(name, layout.stored_level)
        return {name: file.read(found, layout.grid, shot, patched=layout.patched)} if found else {}

    fields = dict(targets or (pair for name in layout.fields for pair in read(name).items()))
    if not velocity_names(*fields):
        names = [*dict(layout.rename).values(), *(n.rpartition("/")[2] for n in file.field_names())]
        for name in velocity_names(*dict.fromkeys(names)):
            with suppress(Fault):  # It may be on another grid.
                fields |= read(name)
    return fields


def decide_walls(
    stored: StoredWalls, file: ShotFile, shot: Shot, layout: Layout, targets: Fields
) -> Walls:
    """A shot has the fluid on the same side as its set, unless it states or proves the other."""
    if layout.side_is_given:
        return stored.with_side(layout.fluid_side)
    targets = {name: values for name, values in targets.items() if name not in layout.numbers}
    is_like_set = layout.walls in ("", stored.kind)
    side = stored.stated_side or (layout.fluid_side if is_like_set else stored.usual_side)
    if side and stored.shown_by(targets) != -side:
        return stored.with_side(side)
    fields = read_evidence(file, shot, layout, targets)
    shown = stored.shown_by(fields)
    if side and shown != -side:
        return stored.with_side(side)
    if shown and not stored.stated_side and (not side or stored.is_proven(shown, fields)):
        return stored.with_side(shown, is_exception=True)
    raise Fault(stored.refusal_text(shown))


def is_mask(values: Array) -> bool:
    """Whether it has just two values, of which one may be NaN."""
    few = np.sort(values.ravel()[:: max(1, values.size // _PROBES) | 1])
    if np.count_nonzero(few[1:] > few[:-1]) > 1:
        return False
    return np.unique(np.nan_to_num(values)).size == 2


def marked(mask: Array) -> Array:
    """Where a mask is set: its higher value, a fraction above half, or a label above 0."""
    values = np.nan_to_num(mask)
    low, high = values.min(), values.max()
    if is_mask(values):
        return np.asarray(values == high)
    return np.asarray(values > 0.5 if low >= 0 and high <= 1 else values > 0)


def side_by_name(name: str, mask: Array) -> int:
    """+1 if the name makes the higher value fluid, or 0. Fortran may store true as -1."""
    values = np.nan_to_num(mask)
    return MASK_NAMES.get(name.lower(), 0) * (-1 if values.min() < 0 and values.max() <= 0 else 1)


def sharpened(values: Array) -> Array:
    """An anti-aliased mask of 0 to 255, with its wall at half. Any other array is kept as it is."""
    if values.max() != 255 or values.min() != 0:
        return values
    from scipy.ndimage import maximum_filter, minimum_filter  # Slow to import, and rarely needed.

    # Values in between fill most cells of a distance, and whole regions of an array of labels.
    between = (values > 0) & (values < 255)
    is_level = maximum_filter(values, 3) == minimum_filter(values, 3)
    if between.mean() > 0.5 or (values.ndim > 1 and (between & is_level).any()):
        return values
    return np.where(values > 127.5, values.max(), 0)


def cell_steps(values: Array) -> Array:
    """How much the values change from each cell to the next, along all axes."""
    steps = [np.diff(values, axis=axis).ravel() for axis in range(values.ndim)]
    return np.asarray(np.abs(np.concatenate(steps)))


def largest_steps(distance: Array) -> tuple[float, ...]:
    """Along each axis. Solids may hold no true distance, so jumps there are ignored."""
    found, of_fluid = [], np.where(distance > 0, distance, np.nan)
    for axis in range(distance.ndim):
        anywhere = np.abs(np.diff(distance, axis=axis)).max()
        in_fluid = np.fmax.reduce(np.abs(np.diff(of_fluid, axis=axis)), None, initial=0)
        found.append(float(in_fluid if 0 < in_fluid * _JUMP < anywhere else anywhere))
    return tuple(found)


@lru_cache(maxsize=16)  # It is called for every shot.
def velocity_names(*names: str) -> tuple[str, ...]:
    """Those of `names` that are components of the velocity or the momentum."""
    moving = (q for q in quantities(names) if q.is_vector and q.name in ("velocity", "momentum"))
    return tuple(names[column] for quantity in moving for column in quantity.columns)


def velocity_of(fields: Fields) -> dict[str, Array]:
    return {name: fields[name] for name in velocity_names(*fields)}


def side_with_flow(positive: Array, fields: Fields) -> int:
    """+1 if the flow is where `positive` is true, -1 if it is on the other side, 0 if unclear.

    Solids are nearly at rest. Failing that, they are the side that one value or NaN fills wholly:
    a temperature may be level in most of the fluid.
    """
    cells = [np.flatnonzero(positive), np.flatnonzero(~positive)]
    if not cells[0].size or not cells[1].size:
        return 0
    velocity = velocity_of(fields).values()
    probes = [some[:: -(-some.size // _PROBES)] for some in cells]
    here, there = (_mean_speed([part.ravel()[some] for part in velocity]) for some in probes)
    if by_speed := int(there < _STILL * here) - int(here < _STILL * there):
        return by_speed
    flat = [field.ravel() for field in fields.values()]
    return sum({_is_filled(field[cells[1]]) - _is_filled(field[cells[0]]) for field in flat})


def is_at_rest(side: Array, fields: Fields) -> bool:
    """Whether the velocity leaves no doubt: it moves elsewhere, and in no cell of `side`."""
    velocity = velocity_of(fields).values()
    moving = [part[side] for part in velocity if not _is_filled(part[side])]
    fastest = sum(float(np.abs(np.nan_to_num(part)).max()) for part in moving)
    return fastest < _AT_REST * _mean_speed([part[~side] for part in velocity])


def is_clipped(distance: Array) -> bool:
    """Whether it is negative in the fluid and 0 or NaN in solids, which leaves only one sign."""
    return bool(not (distance > 0).any() and 0 < np.count_nonzero(distance < 0) < distance.size)


def _mean_speed(components: Sequence[Array]) -> float:
    """A component that has one value in most cells is only filled in, and does not count."""
    speed = 0.0
    for part in components:
        median = np.partition(part, part.size // 2)[part.size // 2]
        if np.count_nonzero((part == median) | np.isnan(part)) / part.size <= 0.8:
            speed += float(np.abs(np.nan_to_num(part)).mean(dtype=float))
    return speed


def _is_filled(values: Array) -> bool:
    """Whether all values are the same or NaN."""
    return not np.fmin.reduce(values) < np.fmax.reduce(values)


def _fill_solids(sdf: Array, periodic: Periodic) -> Array:
    """Give values to a distance that is NaN inside solids. Other gaps stay NaN."""
    from scipy.ndimage import binary_dilation

    gaps, steps = np.isnan(sdf), cell_steps(sdf)
    if np.isnan(steps).all() or sdf[binary_dilation(gaps) & ~gaps].max() > 1.5 * np.nanmax(steps):
        return sdf  # The gap does not end at a wall.
    depth = signed_distance(gaps, float(np.nanquantile(steps, 0.9)), periodic)
    return np.where(gaps, depth, sdf).astype(np.float32)
