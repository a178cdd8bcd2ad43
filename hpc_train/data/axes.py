"""What each axis of a stored field is, and how to bring the field onto ascending (z, y, x)."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hpc_train.data.files import Fault, File, Variable
from hpc_train.data.grids import AXES, Array, axis_names

SAMPLE, TIME = "sample", "time"
# Each pattern is tried on each word of a name, such as `cell_x`, `xCell` or `Time (s)`.
_ROLES = {
    r"[in]?([xyz])(?:[cdis0-9]|axis|cells?|coord\w*|dim|grid|pos)?|(?:dim|grid)([xyz])": r"\1\2",
    r"lon(gitude)?|col(umn)?s?|width": "x",
    r"lat(itude)?|rows?": "y",
    r"n?t|n?(time|timestep|step|frame|iter|iteration)s?": TIME,
    r"n?(sample|shot|snapshot|case|batch|member|run|sim|simulation|realization|flow)s?": SAMPLE,
}
_COORDINATE = re.compile(r"([xyz])(c|[_-]?coord\w*)?")
_GRID_GROUPS = ("grid", "mesh", "coords", "coordinates", "dimensions")
_CLOCKS = ("t", "time", "times", "Time", "iteration")
_UNEVEN = 0.05  # Of a cell: coordinates that were printed with few digits are still uniform.


@dataclass(frozen=True)
class Arrangement:
    """Of one variable. Axes are counted as they are stored."""

    order: tuple[int, ...]  # The axes in space, as they are wanted.
    shape: tuple[int, ...]  # Their lengths.
    sample_axis: int | None
    samples: int
    descending: tuple[int, ...] = ()  # Positions in `order`.
    spacing: tuple[float, ...] | None = None
    origin: tuple[float, ...] | None = None  # The lowest coordinates.

    def apply(self, values: Array) -> Array:
        """`values` has a length of 1 on all other axes."""
        others = [axis for axis in range(values.ndim) if axis not in self.order]
        values = values.transpose([*others, *self.order]).reshape(self.shape)
        return np.flip(values, self.descending) if self.descending else values


_OF_PATCHES: dict[object, Arrangement] = {}


@lru_cache(maxsize=256)
def role_of(name: str) -> str | None:
    plain = re.sub(r"\(.*\)|\[.*\]|_lv\d+$", "", name.rpartition("/")[2])
    words = re.findall(r"[a-z0-9]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", plain).lower())
    matches = ((re.fullmatch(pattern, w), role) for pattern, role in _ROLES.items() for w in words)
    role = next((match.expand(role) for match, role in matches if match), None)
    return f"patch_{role}" if role and "patch" in words else role


class _Line(NamedTuple):
    """A uniform coordinate."""

    along: int
    step: float
    low: float


class Axes:
    """Of one open file. Its coordinates are read once."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._steps: dict[str, _Line] = {}

    def long_axes(self, variable: Variable) -> dict[int, str | None]:
        """The role, where names tell it, of each axis that is longer than 1."""
        if 0 in variable.shape:
            raise Fault(f"{variable.name} is empty")
        names = variable.axis_names()
        roles = {
            axis: role_of(name) or self._declared_role(name)
            for axis, name in enumerate(names)
            if variable.shape[axis] > 1
        }
        if None in roles.values():
            self._place_coordinates(variable, roles)
        for axis, role in roles.items():
            if role == TIME:
                raise Fault(
                    f"{variable.name} holds {variable.shape[axis]} time steps on the axis "
                    f"'{names[axis] or axis}', and a shot is one steady flow. Keep one step, or "
                    "call the axis 'sample' if each is a flow of its own"
                )
        # MATLAB stores its first index last.
        return dict(reversed(roles.items())) if variable.attribute("MATLAB_class") else roles

    def check_uniform(self, variable: Variable) -> None:
        """Refuses a stretched coordinate, also of patches."""
        self._named_lines(variable, self.long_axes(variable))

    def arrange(self, variable: Variable, dim: int, *, patched: bool) -> Arrangement:
        if not patched:
            return self._arrange(variable, dim, patched=False)
        # Patches have no coordinates to read, so all files of a set give the same answer.
        key = variable.shape, variable.axis_names(), dim, variable.attribute("MATLAB_class")
        if key not in _OF_PATCHES:
            _OF_PATCHES[key] = self._arrange(variable, dim, patched=True)
        return _OF_PATCHES[key]

    def _arrange(self, variable: Variable, dim: int, *, patched: bool) -> Arrangement:
        wanted = list(axis_names(dim))
        roles = self.long_axes(variable)
        if patched:
            wanted = [f"patch_{axis}" for axis in wanted] + wanted
            if len(roles) <= dim + 1:  # Level 0 is one patch.
                wanted = wanted[dim:]
        sample_axis = next((axis for axis, role in roles.items() if role == SAMPLE), None)
        if sample_axis is None and len(roles) == len(wanted) + 1:
            # An axis with a name of its own, such as `component`, must lead to count samples.
            leading, names = next(iter(roles)), variable.axis_names()
            free = (a for a, role in roles.items() if not role and (a == leading or not names[a]))
            sample_axis = next(free, None)
        roles.pop(-1 if sample_axis is None else sample_axis, None)
        if len(roles) != len(wanted):
            raise Fault(
                f"{variable.name} has the shape {variable.shape}, but must be on "
                f"({', '.join(wanted)})"
            )
        steps = {} if patched else self._locate(variable, roles, wanted)
        order = _ordered(variable, roles, wanted)
        known = [steps[axis] for axis in order if axis in steps]
        return Arrangement(
            order,
            tuple(variable.shape[axis] for axis in order),
            sample_axis,
            1 if sample_axis is None else variable.shape[sample_axis],
            tuple(
                place for place, axis in enumerate(order) if axis in steps and steps[axis].step < 0
            ),
            tuple(abs(line.step) for line in known) if len(known) == dim else None,
            tuple(line.low for line in known) if len(known) == dim else None,
        )

    def _declared_role(self, name: str) -> str | None:
        coordinate = self._file.variable(name) if name else None
        declared = str(coordinate and coordinate.attribute("axis")).lower()
        return {"t": TIME}.get(declared, declared if declared in AXES else None)

    def _named_lines(self, variable: Variable, roles: dict[int, str | None]) -> dict[int, _Line]:
        names, lines = variable.axis_names(), {}
        for axis in (axis for axis, role in roles.items() if role != SAMPLE):
            coordinate = self._file.variable(names[axis]) if names[axis] else None
            fits = coordinate and coordinate.shape == (variable.shape[axis],)
            if coordinate and fits and coordinate.dtype.kind in "fiu":
                lines[axis] = self._step(coordinate)
        return lines

    def _locate(
        self, variable: Variable, roles: dict[int, str | None], wanted: list[str]
    ) -> dict[int, _Line]:
        """The coordinate of each axis that has one."""
        lines = self._named_lines(variable, roles)
        if len(lines) < len(roles):
            order = _ordered(variable, roles, wanted)
            for role, coordinate in self._loose_coordinates(variable).items():
                if role in wanted and (axis := order[wanted.index(role)]) not in lines:
                    line = self._step(coordinate)
                    faces = coordinate.shape[line.along] == variable.shape[axis] + 1
                    lines[axis] = line._replace(low=line.low + faces * abs(line.step) / 2)
        return lines

    def _place_coordinates(self, variable: Variable, roles: dict[int, str | None]) -> None:
        """Fill in the roles that arrays such as `x` or `time` tell."""
        names, shape = variable.axis_names(), variable.shape
        for role, coordinate in self._loose_coordinates(variable).items():
            long = [axis for axis, side in enumerate(coordinate.shape) if side > 1]
            if len(long) > 1:  # A mesh grid lies on the last axes.
                fitting = [sorted(roles)[long.index(self._step(coordinate).along) - len(long)]]
            else:
                own, length = coordinate.axis_names()[long[0]], coordinate.shape[long[0]]
                fitting = [axis for axis in roles if own and names[axis] == own]
                for cells in (length, length - 1):  # Centres, or faces.
                    fitting = fitting or [axis for axis in roles if shape[axis] == cells]
            if len(fitting) == 1 and roles[fitting[0]] is None and role not in roles.values():
                roles[fitting[0]] = role
        spare = next((axis for axis, role in roles.items() if role is None), None)
        if spare is not None and len(roles) > 2:
            clocks = filter(None, map(self._file.variable, _CLOCKS))
            if any(math.prod(clock.shape) == shape[spare] for clock in clocks):
                roles[spare] = TIME

    def _loose_coordinates(self, variable: Variable) -> dict[str, Variable]:
        """Arrays such as `x` or `X` that fit the grid, beside the variable or in a grid's group."""
        group, lengths = variable.name.rpartition("/")[0], [n for n in variable.shape if n > 1]
        nested = bool(group) or any(name.lower() in _GRID_GROUPS for name in self._file.names())
        found: dict[str, Variable] = {}
        for name in self._file.names(nested=nested):
            place, _, plain = name.rpartition("/")
            match = _COORDINATE.fullmatch(plain.lower())
            if not match or not (place in ("", group) or place.lower() in _GRID_GROUPS):
                continue
            coordinate = self._file.variable(name)
            if coordinate and coordinate.dtype.kind in "fiu":
                sides = [side for side in coordinate.shape if side > 1]
                is_line = len(sides) == 1 and (sides[0] in lengths or sides[0] - 1 in lengths)
                if is_line or (len(sides) > 1 and sides == lengths[-len(sides) :]):
                    found.setdefault(match[1], coordinate)
        return found

    def _step(self, coordinate: Variable) -> _Line:
        if coordinate.name not in self._steps:
            values = coordinate.values(dtype=np.float64)
            rounding = float(np.finfo(coordinate.dtype).eps) if coordinate.dtype.kind == "f" else 0
            line = _fit(values.tobytes(), values.shape, rounding)
            if line is None:
                raise Fault(
                    f"the coordinate {coordinate.name} is not evenly spaced, so the grid is "
                    "stretched or curved. Resample the fields onto a uniform grid"
                )
            self._steps[coordinate.name] = line
        return self._steps[coordinate.name]


def is_uniform(positions: Array) -> bool:
    return _fit(positions.astype(np.float64).tobytes(), positions.shape, 1e-7) is not None


@lru_cache(maxsize=3)  # The files of a set share their coordinates.
def _fit(content: bytes, shape: tuple[int, ...], rounding: float) -> _Line | None:
    values = np.frombuffer(content).reshape(shape)
    corner = values.flat[0]
    spans = [values.take(-1, axis).flat[0] - corner for axis in range(values.ndim)]
    along = int(np.argmax(np.abs(spans)))
    step = float(spans[along]) / max(1, shape[along] - 1)
    even = corner + step * np.arange(shape[along])
    slack = _UNEVEN * abs(step) + rounding * np.abs(even).max()
    if step and np.abs(values.swapaxes(along, -1) - even).max() <= slack:
        return _Line(along, step, float(even.min()))
    return None


def _ordered(
    variable: Variable, roles: dict[int, str | None], wanted: list[str]
) -> tuple[int, ...]:
    """Named axes go to their places, and the others fill the rest in their own order."""
    named = [role for role in roles.values() if role]
    if len(wanted) == 2 and sorted(named) in (["x", "z"], ["y", "z"]):  # A slice through 3-D.
        wanted = sorted(named, reverse=True)
    if len(set(named)) < len(named) or not set(named) <= set(wanted):
        raise Fault(
            f"{variable.name} is on ({', '.join(n or '?' for n in variable.axis_names())}), but "
            f"must be on ({', '.join(wanted)})"
        )
    places = {role: axis for axis, role in roles.items()}
    unnamed = (axis for axis, role in roles.items() if role is None)
    return tuple(places[role] if role in places else next(unnamed) for role in wanted)
