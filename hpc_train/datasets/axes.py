"""Finding a stored field's axes and coordinates, to bring it onto ascending (z, y, x)."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hpc_train.datasets.files import Fault, File, Variable
from hpc_train.geometry.grids import AXES, Array, axis_names

SAMPLE, TIME = "sample", "time"
# Each pattern is tried on each word of a name, such as `cell_x`, `xCell` or `Time (s)`.
_ROLES = {
    r"[in]?([xyz])(?:[cdis0-9]|axis|cells?|coord\w*|dim|grid|pos)?|(?:dim|grid)([xyz])": r"\1\2",
    r"lon(gitude)?|col(umn)?s?|width": "x",
    r"lat(itude)?|rows?": "y",
    r"n?t|n?(time|timestep|step|frame|iter|iteration)s?": TIME,
    r"n?(sample|shot|snapshot|case|batch|member|run|sim|simulation|realization|flow)s?": SAMPLE,
}
_GRID_GROUPS = ("grid", "mesh", "coords", "coordinates", "dimensions")
_SHORT = 3  # A name of at most this many letters may be a symbol for anything.
CLOCKS = ("t", "time", "times", "Time", "iteration")
_PLAIN_NAME = re.compile(r"[xyz](c|[_-]?coord\w*)?", re.IGNORECASE)  # Such as `xc` or `x_coords`.
# An axis among words for places, as in `grid_x`, `xs` or `y_centers`, but not `inlet_x`.
_PLACE = (
    r"(?:grid|mesh|cell|node|face|edge|cent(?:er|re|roid)|coord(?:inate)?|pos(?:ition)?|axis"
    r"|point|vert(?:ex|ice)|val(?:ue)?|mid|loc(?:ation)?|array|[123]d)s?"
)
_LONGER_NAME = re.compile(
    rf"(?:{_PLACE}[ _.-]?)*([xyz])(?:\1|_?[cfgmns]|_[ckmu]m)?(?:[ _.-]?{_PLACE})*(?: ?[(\[].*)?"
)
_UNEVEN = 0.05  # Of a cell: coordinates that were printed with few digits are still uniform.


@dataclass(frozen=True)
class Arrangement:
    """How one variable is stored. Axes are numbered in their stored order."""

    order: tuple[int, ...]  # The axes in space, in the order (z, y, x).
    shape: tuple[int, ...]  # Their lengths.
    sample_axis: int | None
    samples: int
    descending: tuple[int, ...] = ()  # Positions in `order`.
    spacing: tuple[float, ...] | None = None
    origin: tuple[float, ...] | None = None  # The lowest coordinates.
    unlocated: tuple[int, ...] = ()  # The axes in space whose cells no coordinate places.
    is_order_stated: bool = True  # False where the axes are only assumed to be (z, y, x).

    def apply(self, values: Array) -> Array:
        """The values on ascending (z, y, x). All their other axes must have a length of 1."""
        return np.asarray(self.apply_to_frames(values).squeeze(0))

    def apply_to_frames(self, values: Array) -> Array:
        """The same, for values with one more long axis. That comes first."""
        others = [axis for axis in range(values.ndim) if axis not in self.order]
        values = values.transpose([*others, *self.order]).reshape(-1, *self.shape)
        return np.flip(values, tuple(axis + 1 for axis in self.descending))


_Roles = dict[int, str | None]  # By axis: what it is, as `role_of` says.
_PATCH_ARRANGEMENTS: dict[object, Arrangement] = {}


class _Coordinate(NamedTuple):
    """Evenly spaced positions, which change along the array's axis `along`."""

    along: int
    step: float
    low: float


@lru_cache(maxsize=256)
def role_of(name: str) -> str | None:
    """What an axis of this name is: x, y, z, patch_x and so on, `sample` or `time`."""
    plain = re.sub(r"\(.*\)|\[.*\]|_lv\d+$", "", name.rpartition("/")[2])
    words = re.findall(r"[a-z0-9]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", plain).lower())
    matches = ((re.fullmatch(pattern, w), role) for pattern, role in _ROLES.items() for w in words)
    role = next((match.expand(role) for match, role in matches if match), None)
    return f"patch_{role}" if role and "patch" in words else role


class Axes:
    """Finds the axes of the variables in one open file, and reads each coordinate once."""

    def __init__(
        self, file: File, fields: Iterable[str], rename: Mapping[str, str], revision: int
    ) -> None:
        """`fields` are those wanted, and `revision` is `Layout.reading_revision`."""
        self._file = file
        self._knows_any_name = revision > 1
        self._rename = rename if self._knows_any_name else {}
        self._taken = {name.lower() for name in (*fields, *rename)}
        self.coordinates: dict[str, _Coordinate] = {}  # The arrays used as such, by name.
        self.looks_for_time = True  # False where time axes have been found already.
        self._loose: dict[tuple[str, tuple[int, ...]], dict[str, Variable]] = {}

    def role_by_name(self, name: str) -> str | None:
        """What an axis is, by its name or by its coordinate's attribute `axis`."""
        return role_of(name) or self._declared_role(name)

    def stated_roles(self, variable: Variable) -> _Roles:
        """The role, where names and coordinates tell it, of each axis that is longer than 1."""
        if 0 in variable.shape:
            raise Fault(f"{variable.name} is empty")
        roles = {
            axis: self.role_by_name(name)
            for axis, name in enumerate(variable.axis_names())
            if variable.shape[axis] > 1
        }
        if None in roles.values():
            self._place_coordinates(variable, roles)
        return roles

    def long_axes(self, variable: Variable) -> _Roles:
        """The same for a steady shot, in the order of its indices. A time axis is refused."""
        roles, names = self.stated_roles(variable), variable.axis_names()
        spare = next((axis for axis, role in roles.items() if role is None), None)
        if spare is not None and len(roles) > 2 and self.looks_for_time:
            clocks = filter(None, map(self._file.variable, CLOCKS))
            if any(math.prod(clock.shape) == variable.shape[spare] for clock in clocks):
                roles[spare] = TIME
        for axis, role in roles.items():
            if role == TIME:
                raise Fault(
                    f"{variable.name} holds {variable.shape[axis]} time steps on the axis "
                    f"'{names[axis] or axis}', where one steady flow is expected. Trajectories "
                    "need a set and a run of their own, in which all targets have a time axis. "
                    "For steady flows, keep one step, or call the axis 'sample'"
                )
        # MATLAB stores its first index last.
        return dict(reversed(roles.items())) if variable.attribute("MATLAB_class") else roles

    def check_uniform(self, variable: Variable) -> None:
        """Refuses a stretched coordinate, also of patches."""
        self._named_coordinates(variable, self.long_axes(variable))

    def arrange(self, variable: Variable, dim: int, *, patched: bool) -> Arrangement:
        if not patched:
            return self._arrange(variable, dim, patched=False)
        # Patches have no coordinates to read, so all files of a set give the same answer.
        key = variable.shape, variable.axis_names(), dim, variable.attribute("MATLAB_class")
        if key not in _PATCH_ARRANGEMENTS:
            _PATCH_ARRANGEMENTS[key] = self._arrange(variable, dim, patched=True)
        return _PATCH_ARRANGEMENTS[key]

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
                f"{variable.name} has the shape {variable.stored_shape}, but must be on "
                f"({', '.join(wanted)})"
            )
        steps = {} if patched else self._locate(variable, roles, wanted)
        order = _ordered(variable, roles, wanted)
        known = [steps[axis] for axis in order if axis in steps]
        descending = [axis for axis, line in steps.items() if line.step < 0]
        # A coordinate of 0, 1, 2 and so on says nothing of where the cells are.
        located = [a for a, line in steps.items() if abs(line.step) != 1 or line.low not in (0, 1)]
        return Arrangement(
            order,
            tuple(variable.shape[axis] for axis in order),
            sample_axis,
            1 if sample_axis is None else variable.shape[sample_axis],
            tuple(sorted(map(order.index, descending))),
            tuple(abs(line.step) for line in known) if len(known) == dim else None,
            tuple(line.low for line in known) if len(known) == dim else None,
            tuple(axis for axis in order if axis not in located),
            list(roles.values()).count(None) < 2,
        )

    def _declared_role(self, name: str) -> str | None:
        coordinate = self._file.variable(name) if name else None
        declared = str(coordinate and coordinate.attribute("axis")).lower()
        return {"t": TIME}.get(declared, declared if declared in AXES else None)

    def _named_coordinates(self, variable: Variable, roles: _Roles) -> dict[int, _Coordinate]:
        names, lines = variable.axis_names(), {}
        for axis in (axis for axis, role in roles.items() if role != SAMPLE):
            coordinate = self._file.variable(names[axis]) if names[axis] else None
            fits = coordinate and coordinate.shape == (variable.shape[axis],)
            if coordinate and fits and coordinate.dtype.kind in "fiu":
                lines[axis] = self._coordinate(coordinate)
        return lines

    def _locate(
        self, variable: Variable, roles: _Roles, wanted: list[str]
    ) -> dict[int, _Coordinate]:
        """The coordinate of each axis that has one."""
        lines = self._named_coordinates(variable, roles)
        if len(lines) < len(roles):
            order = _ordered(variable, roles, wanted)
            loose = self._loose_coordinates(variable)
            if self._knows_any_name:
                named = [role for role in roles.values() if role]
                wanted = _plane(named if len(named) == len(roles) else list(loose), wanted)
            for role, coordinate in loose.items():
                if role in wanted and (axis := order[wanted.index(role)]) not in lines:
                    line = self._coordinate(coordinate)
                    faces = coordinate.shape[line.along] == variable.shape[axis] + 1
                    lines[axis] = line._replace(low=line.low + faces * abs(line.step) / 2)
        return lines

    def _place_coordinates(self, variable: Variable, roles: _Roles) -> None:
        """Fill in the roles that arrays such as `x` tell."""
        names, shape = variable.axis_names(), variable.shape
        for role, coordinate in self._loose_coordinates(variable).items():
            long = [axis for axis, side in enumerate(coordinate.shape) if side > 1]
            if len(long) > 1:  # A mesh grid lies on the last axes.
                along = long.index(self._coordinate(coordinate).along)
                fitting = [sorted(roles)[along - len(long)]]
            else:
                own, length = coordinate.axis_names()[long[0]], coordinate.shape[long[0]]
                fitting = [axis for axis in roles if own and names[axis] == own]
                for cells in (length, length - 1):  # Centres, or faces.
                    fitting = fitting or [axis for axis in roles if shape[axis] == cells]
            if len(fitting) == 1 and roles[fitting[0]] is None and role not in roles.values():
                roles[fitting[0]] = role

    def _loose_coordinates(self, variable: Variable) -> dict[str, Variable]:
        """Arrays such as `x` or `X` that fit the grid, beside the variable or in a grid's group."""
        key = variable.name.rpartition("/")[0], variable.shape
        if key not in self._loose:
            self._loose[key] = self._find_loose(key[0], [n for n in variable.shape if n > 1])
        return self._loose[key]

    def _find_loose(self, group: str, lengths: list[int]) -> dict[str, Variable]:
        nested = bool(group) or any(name.lower() in _GRID_GROUPS for name in self._file.names())
        names = {}
        for name in self._file.names(nested=nested):
            place, _, plain = name.rpartition("/")
            if place in ("", group) or place.lower() in _GRID_GROUPS or name in self._rename:
                names[name] = self._rename.get(name, plain)
        found: dict[str, Variable] = {}
        for name, plain in names.items():
            if _PLAIN_NAME.fullmatch(plain) and (array := self._fitting(name, lengths)):
                found.setdefault(plain[0].lower(), array)
        if not self._knows_any_name or len(found) >= len(lengths):
            return found
        doubtful = set()
        for name, plain in names.items():
            if {name.lower(), plain.lower()} & self._taken:
                continue
            if (array := self._fitting(name, lengths)) and (axis := stated_axis(plain, array)):
                # One number per sample, such as a body's `x_center`, lies on the leading axis.
                is_line = math.prod(array.shape) == max(array.shape)
                own = lengths[1:] if is_line and axis != "z" and len(lengths) > 2 else lengths
                if axis not in found and _fits(array, own) and _may_place_cells(array, plain):
                    found[axis] = array
                    if is_line and len(lengths) > 2 and max(array.shape) == lengths[0]:
                        doubtful.add(axis)
        # With as many samples as cells, only a z beside it shows that such a line is a coordinate.
        return {a: array for a, array in found.items() if a not in doubtful or "z" in found}

    def _fitting(self, name: str, lengths: list[int]) -> Variable | None:
        with suppress(KeyError):  # A link to nothing.
            variable = self._file.variable(name)
            if variable and variable.dtype.kind in "fiu" and _fits(variable, lengths):
                return variable
        return None

    def _coordinate(self, array: Variable) -> _Coordinate:
        """Refuses one that is not evenly spaced."""
        if array.name not in self.coordinates:
            values = array.values(dtype=np.float64)
            if not (found := _fit_steps(values.tobytes(), values.shape, rounding_of(array))):
                raise stretched_grid(array.name, is_guess=not _PLAIN_NAME.fullmatch(array.name))
            self.coordinates[array.name] = found
        return self.coordinates[array.name]


def _fits(coordinate: Variable, lengths: list[int]) -> bool:
    """Whether it has the shape of an axis's centres or faces, or of a mesh grid."""
    sides = [side for side in coordinate.shape if side > 1]
    if len(sides) == 1:
        return sides[0] in lengths or sides[0] - 1 in lengths
    return len(sides) > 1 and sides == lengths[-len(sides) :]


def _may_place_cells(array: Variable, name: str) -> bool:
    """False for other positions, such as those of probes, and for a field such as `Yf`."""
    values = array.values(dtype=np.float64).squeeze()
    if values.ndim > 1 and len(name) > _SHORT:  # A curved grid's `grid_x` may rise and fall.
        return bool(np.ptp(values) > 0)
    return any(is_monotonic(values, axis) for axis in range(values.ndim))


def _plane(named: list[str], wanted: list[str]) -> list[str]:
    """A 2-D field may be a slice through 3-D, on (z, x) or (z, y)."""
    is_slice = len(wanted) == 2 and sorted(named) in (["x", "z"], ["y", "z"])
    return sorted(named, reverse=True) if is_slice else wanted


def _ordered(variable: Variable, roles: _Roles, wanted: list[str]) -> tuple[int, ...]:
    """Named axes go to their places, and the others fill the rest in their own order."""
    named = [role for role in roles.values() if role]
    wanted = _plane(named, wanted)
    if len(set(named)) < len(named) or not set(named) <= set(wanted):
        raise Fault(
            f"{variable.name} is on ({', '.join(n or '?' for n in variable.axis_names())}), but "
            f"must be on ({', '.join(wanted)})"
        )
    places = {role: axis for axis, role in roles.items()}
    unnamed = (axis for axis, role in roles.items() if role is None)
    return tuple(places[role] if role in places else next(unnamed) for role in wanted)


def stated_axis(name: str, variable: Variable) -> str | None:
    """The axis that an array's `axis` attribute or its name in several words gives."""
    if (declared := str(variable.attribute("axis")).lower()) in AXES:
        return declared
    match = _LONGER_NAME.fullmatch(name.lower())
    return match[1] if match else None


def is_monotonic(values: Array, axis: int = 0) -> bool:
    steps = np.diff(values, axis=axis)
    return bool((steps > 0).all() or (steps < 0).all())


def is_uniform(positions: Array, rounding: float = 1e-7) -> bool:
    return _fit_steps(positions.astype(np.float64).tobytes(), positions.shape, rounding) is not None


def rounding_of(variable: Variable) -> float:
    return float(np.finfo(variable.dtype).eps) if variable.dtype.kind == "f" else 0.0


def stretched_grid(name: str, *, is_guess: bool) -> Fault:
    advice = f", or pass --rename {name}=unused if it is no coordinate" if is_guess else ""
    return Fault(
        f"the coordinate {name} is not evenly spaced, so the grid is stretched or curved. "
        f"Resample the fields onto a uniform grid{advice}"
    )


@lru_cache(maxsize=3)  # The files of a set share their coordinates.
def _fit_steps(content: bytes, shape: tuple[int, ...], rounding: float) -> _Coordinate | None:
    values = np.frombuffer(content).reshape(shape)
    corner = values.flat[0]
    spans = [values.take(-1, axis).flat[0] - corner for axis in range(values.ndim)]
    along = int(np.argmax(np.abs(spans)))
    step = float(spans[along]) / max(1, shape[along] - 1)
    even = corner + step * np.arange(shape[along])
    slack = _UNEVEN * abs(step) + rounding * np.abs(even).max()
    if step and np.abs(values.swapaxes(along, -1) - even).max() <= slack:
        return _Coordinate(along, step, float(even.min()))
    return None
