"""The fields of one file, by the names and on the axes that training uses."""

import dataclasses
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, Self, TypeGuard

import numpy as np

from hpc_train.datasets.axes import Arrangement, Axes
from hpc_train.datasets.files import Fault, File, Variable, open_file
from hpc_train.datasets.frame_view import FrameView
from hpc_train.datasets.layout import SDF, Layout, derived_levels, grid_text
from hpc_train.geometry.grids import Array, Grid, join_patches
from hpc_train.geometry.same_domain import PlacedGrid
from hpc_train.util.errors import suggest

READING_REVISION = 2  # Of new runs; see `Layout.reading_revision`.
MAX_CELLS = 2**27
MIN_SIDE = 8
MAX_SAMPLES = 10**6
LEVEL_SUFFIX = re.compile(r"_lv\d+$")
_PLACES = re.compile(r"(patch_)?[xyzXYZ](_starts)?|sample|shot")
_MASK_WORDS = {"solid": -1, "obstacle": -1, "fluid": 1}
_MASK_FORMS = ("{}", "is_{}", "is{}", "{}_mask", "{}mask", "mask_{}")
# The names of masks, each with its fluid side: +1 is where it is not zero, and 0 is unknown.
MASK_NAMES = {
    "mask": 0,
    **{form.format(word): side for word, side in _MASK_WORDS.items() for form in _MASK_FORMS},
    "body_mask": -1,
}


@dataclass(frozen=True)
class Storage:
    """The part of a layout that differs between the resolutions of one set."""

    grid: Grid
    stored_levels: int  # It is 0 in the plain layout.
    spacing: tuple[float, ...] | None

    @classmethod
    def of(cls, layout: Layout) -> Self:
        return cls(layout.grid, layout.levels if layout.patched else 0, layout.spacing)


@dataclass(frozen=True, slots=True)
class Shot:
    """One flow: a whole file, or one of the `count` samples in a file."""

    path: Path
    name: str
    position: int = 0
    count: int = 1
    flow: Literal["needed", "optional", "ignored"] = "needed"
    # If it has another grid than its set's layout: how it is stored, and where it is resampled to.
    storage: Storage | None = dataclasses.field(default=None, compare=False)
    onto: PlacedGrid | None = dataclasses.field(default=None, compare=False)

    def layout(self, of_set: Layout) -> Layout:
        """The layout in which `as_stored` is read."""
        if not (own := self.storage):
            return of_set
        levels, patched = own.stored_levels or derived_levels(own.grid), bool(own.stored_levels)
        changes = {"grid": own.grid, "levels": levels, "patched": patched, "spacing": own.spacing}
        return replace(of_set, **changes)  # type: ignore[arg-type]

    def as_stored(self) -> Self:
        return replace(self, storage=None, onto=None)

    @property
    def place(self) -> str:
        """For messages, after the path."""
        return f", sample {self.position} ({self.name})" if self.count > 1 else ""

    def __str__(self) -> str:
        return f"{self.path}{self.place}"


class ShotFile:
    """An open file of shots. Use it inside `blaming`. No other field is mistaken for `fields`."""

    def __init__(
        self,
        path: Path,
        fields: Iterable[str] = (),
        rename: Mapping[str, str] | None = None,
        revision: int = READING_REVISION,
        numbers: Iterable[str] = (),
    ) -> None:
        self._numbers = set(numbers)  # Their letter case counts: Nu is not the viscosity nu.
        self._wanted = set(fields)
        self._rename = dict(rename or {})
        self._revision = revision
        self._use(open_file(path))

    def _use(self, file: File) -> None:
        self.file = file
        self.axes = Axes(file, self._wanted, self._rename, self._revision)
        self._found: dict[tuple[str, int | None], Variable | None] = {}
        self._names = cache(self.file.names)
        self._arranged: dict[str, Arrangement] = {}

    @classmethod
    def for_layout(cls, path: Path, layout: Layout) -> Self:
        fields = layout.given + layout.targets
        file = cls(path, fields, dict(layout.rename), layout.reading_revision, layout.numbers)
        if layout.has_time:
            with ExitStack() as on_failure:
                on_failure.callback(file.close)
                file.show_one_frame(layout.targets, layout.dim, assume_time=True)
                on_failure.pop_all()
        return file

    def show_one_frame(self, targets: Iterable[str], dim: int | None, assume_time: bool) -> None:
        """From now on, each trajectory in the file looks like a steady shot."""
        found = list(filter(None, map(self.find, targets)))
        self._use(FrameView(self.file, self.axes, found, dim, assume=assume_time))
        self.axes.looks_for_time = False

    def close(self) -> None:
        self.file.close()

    def find(self, field: str, level: int | None = None) -> Variable | None:
        """A renamed variable, or one of that name; in another letter case, or in a group."""
        if (field, level) not in self._found:
            self._found[field, level] = self._find(field, "" if level is None else f"_lv{level}")
        return self._found[field, level]

    def _find(self, field: str, suffix: str) -> Variable | None:
        sources = [old for old, new in self._rename.items() if new == field]
        if field not in self._rename:
            sources.append(field)
        for name in sources:
            if variable := self.file.variable(name + suffix):
                return variable
        taken = {name + suffix for name in self._wanted | self._rename.keys()}
        spelling = str if field in self._numbers else str.lower
        spellings = {spelling(name + suffix) for name in sources}
        # Looking through groups is slow, and patched files have none.
        for nested in (False,) if suffix else (False, True):
            near = [
                variable
                for name in self._names(nested=nested)
                if spelling(name.rpartition("/")[2]) in spellings and name not in taken
                if (variable := self.file.variable(name))
            ]
            if len(near) > 1:
                raise Fault(
                    f"both {near[0].name} and {near[1].name} could be the field {field}. Choose "
                    f"one, as in --rename {near[0].name.removesuffix(suffix)}={field}"
                )
            if near:
                return near[0]
        return None

    def require(self, field: str, level: int | None = None) -> Variable:
        if variable := self.find(field, level):
            return variable
        fields = self.field_names()
        name = field if level is None else f"{field}_lv{level}"
        advice = " Use --rename, or name others with --inputs and --targets."
        raise Fault(
            f"it has no field {name}; its fields are {', '.join(fields[:20]) or 'none'}."
            + ("" if field in fields else advice + suggest(field, fields))
        )

    def walls(self, level: int | None) -> Variable | None:
        """The distance, or a mask in its place."""
        return next(filter(None, (self.find(name, level) for name in (SDF, *MASK_NAMES))), None)

    def grid_field(self, layout: Layout) -> Variable | None:
        """The variable whose axes and coordinates are taken for the shot's."""
        if layout.fields:
            return self.find(layout.fields[0], layout.stored_level)
        return self.largest_input(layout.inputs, layout.stored_level)

    def storage(self, layout: Layout) -> Storage | None:
        """How the file stores the fields of `layout`, or None if it has none on a grid."""
        levels = max(map(self.levels, (*layout.fields[:1], *layout.given)), default=0)
        own = replace(layout, levels=levels or 1, patched=bool(levels))
        if not (variable := self.grid_field(own) or self.walls(own.stored_level)):
            return None
        grid = self.grid(variable, own.dim, patched=own.patched)
        return Storage(
            grid, levels, self.arrangement(variable, own.dim, patched=own.patched).spacing
        )

    def largest_input(self, inputs: Iterable[str], level: int | None) -> Variable | None:
        """Of the walls and the inputs that are fields. If any has an axis of samples, it has."""
        found = filter(_is_field, (self.walls(level), *(self.find(n, level) for n in inputs)))
        return max(found, key=lambda variable: math.prod(variable.shape), default=None)

    def is_number(self, target: str) -> bool:
        """Whether the target is one number per sample, in a variable or an attribute."""
        if self.levels(target) or _is_field(found := self.find(target)):
            return False
        names = self._stored_names(target)
        if found and not {found.name, found.name.rpartition("/")[2]}.isdisjoint(names):
            return True
        if any(name in self.file.attributes() for name in names):
            return True
        near = [found.name] if found else list(self.file.attributes())
        if other := next((n for n in near if found or n.lower() == target.lower()), None):
            raise Fault(
                f"it has no {target}, only the number {other}. If that is meant, name it so in "
                f"--targets, or pass --rename {other}={target}"
            )
        return False

    def has_number(self, name: str) -> bool:
        attributes = self.file.attributes()
        return bool(self.find(name)) or any(own in attributes for own in self._stored_names(name))

    def _stored_names(self, field: str) -> list[str]:
        return [old for old, new in self._rename.items() if new == field] + [field]

    def names_of(self, variable: Variable) -> list[str]:
        """In lower case: the name that the user gave it, if any, and its own."""
        stored = LEVEL_SUFFIX.sub("", variable.name)
        own = stored.rpartition("/")[2].lower()
        renamed = (new for old, new in self._rename.items() if old.lower() in (stored.lower(), own))
        return [*map(str.lower, renamed), own]

    def unused(self) -> list[Variable]:
        """The arrays of numbers that are no wanted field, and that the user has not renamed."""
        taken = {name.lower() for name in self._wanted | self._rename.keys()}
        found = []
        for name in self._names(nested=True):
            stored = LEVEL_SUFFIX.sub("", name).lower()
            if not {stored, stored.rpartition("/")[2]} & taken:
                with suppress(KeyError, Fault):  # A link to nothing.
                    found.append(self.file.variable(name))
        return [v for v in found if v and v.dtype.kind in "fiub" and 0 not in v.shape]

    def has_other_spacing(self, layout: Layout) -> bool:
        """Whether its coordinates give other cell sizes than the set's."""
        if layout.patched or not layout.spacing or not (target := self.grid_field(layout)):
            return False
        own = self.arrangement(target, layout.dim, patched=False).spacing
        return own is not None and not np.allclose(own, layout.spacing, rtol=0.01, atol=0)

    def levels(self, field: str) -> int:
        """How many levels the field is stored on: 0 in the plain layout."""
        count = 0
        while self.find(field, count):
            count += 1
        return count

    def field_names(self) -> list[str]:
        variables = filter(None, map(self.file.variable, self.file.names(nested=True)))
        names = (variable.name for variable in variables if len(variable.shape) > 1)
        return sorted({LEVEL_SUFFIX.sub("", name) for name in names if "_starts_" not in name})

    def other_names(self, fields: Iterable[str]) -> list[str]:
        """The variables, without level suffixes, that are neither `fields` nor coordinates."""
        used = filter(None, (self.find(name, level) for name in fields for level in (None, 0)))
        taken = {LEVEL_SUFFIX.sub("", variable.name) for variable in used} | {*fields}
        names = (LEVEL_SUFFIX.sub("", name) for name in self.file.names(nested=True))
        return [
            self._rename.get(name, name)
            for name in dict.fromkeys(names)
            if name not in taken and not _PLACES.fullmatch(name.rpartition("/")[2])
        ]

    def arrangement(self, variable: Variable, dim: int, *, patched: bool) -> Arrangement:
        if variable.name not in self._arranged:
            variable.check_real()
            # Refuse an absurd size before any coordinate is read.
            longest = sorted(variable.shape)[-2:]
            if max(longest, default=0) > MAX_CELLS or math.prod(longest) > MAX_CELLS * 1000:
                check_grid(variable.shape)
            found = self.axes.arrange(variable, dim, patched=patched)
            if math.prod(found.shape) > MAX_CELLS:
                check_grid(_joined(found.shape, dim))
            check_count(found.samples)
            self._arranged[variable.name] = found
        return self._arranged[variable.name]

    def grid(self, variable: Variable, dim: int, *, patched: bool) -> Grid:
        if patched:
            self.axes.check_uniform(variable)
        grid = _joined(self.arrangement(variable, dim, patched=patched).shape, dim)
        check_grid(grid)
        return grid

    def read(
        self, variable: Variable, grid: Grid, shot: Shot, *, patched: bool, dtype: type = np.float32
    ) -> Array:
        """One shot's values on `grid`. A variable without a sample axis serves all samples."""
        found = self.arrangement(variable, len(grid), patched=patched)
        if _joined(found.shape, len(grid)) != grid:
            raise Fault(
                f"{variable.name} has the shape {variable.stored_shape}, where the set has "
                f"{grid_text(grid)} cells"
            )
        values = found.apply(_values(variable, found.sample_axis, shot, dtype))
        return np.ascontiguousarray(join_patches(values) if values.ndim > len(grid) else values)

    def parameter(self, field: str, shot: Shot) -> float | None:
        """An input or a target of one number per sample, as a variable or a file attribute."""
        if variable := self.find(field):
            long = [axis for axis, side in enumerate(variable.shape) if side != 1]
            if len(long) > 1 or (long and shot.count == 1):
                return None
            value = _values(variable, long[0] if long else None, shot, np.float64).item()
        else:
            names, stored = self._stored_names(field), self.file.attributes()
            values = [stored[name] for name in names if name in stored]
            if not values and field not in self._numbers:
                lower = {k.lower(): v for k, v in stored.items() if k not in self._numbers}
                values = [lower[name.lower()] for name in names if name.lower() in lower]
            if not values:
                return None
            try:
                value = float(np.asarray(values[0]).item())
            except (TypeError, ValueError):
                raise Fault(f"its attribute {field} is not one number") from None
        if not math.isfinite(value):
            raise Fault(f"{field} is NaN, infinite or unwritten")
        return float(value)

    def number(self, target: str, shot: Shot) -> float:
        """A target of one number."""
        if (value := self.parameter(target, shot)) is not None:
            return value
        if variable := self.find(target):
            raise Fault(
                f"{variable.name} has the shape {variable.stored_shape}, but a field must be on "
                "(y, x) or (z, y, x), and a number needs one value per sample. The fields show "
                "one sample"
            )
        raise Fault(f"it has no number {target}, as a variable or an attribute")


def _is_field(variable: Variable | None) -> TypeGuard[Variable]:
    return variable is not None and sum(side != 1 for side in variable.shape) > 1


def _values(variable: Variable, sample_axis: int | None, shot: Shot, dtype: type) -> Array:
    if sample_axis is None:
        return variable.values(None, dtype)
    if (found := variable.shape[sample_axis]) != shot.count:
        raise Fault(
            f"{variable.name} has the shape {variable.stored_shape}, and so {found} samples where "
            f"{shot.count} {'was' if shot.count == 1 else 'were'} expected"
        )
    return variable.values((sample_axis, shot.position), dtype)


def _joined(shape: tuple[int, ...], dim: int) -> Grid:
    return shape if len(shape) == dim else tuple(shape[d] * shape[dim + d] for d in range(dim))


def check_grid(grid: Sequence[int], most_cells: int = MAX_CELLS) -> None:
    if min(grid) < MIN_SIDE or math.prod(grid) > most_cells:
        raise Fault(
            f"a grid of {grid_text(tuple(grid))} cells is outside the limits of at least "
            f"{MIN_SIDE} per side and at most {most_cells:,} in all."
        )


def check_count(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise Fault(f"it has {samples:,} samples, over the limit of {MAX_SAMPLES:,}. Split it.")
