"""A file of trajectories, shown as the steady shots of one frame.

All that is known of axes, coordinates, walls and parameters in steady shots then holds for
trajectories too. This module only finds out which axis of each variable is time.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hpc_train.datasets.axes import CLOCKS, SAMPLE, TIME, Axes, role_of
from hpc_train.datasets.files import Fault, File, Variable
from hpc_train.datasets.files.base import Selection, slices_of
from hpc_train.geometry.grids import Array


class OneFrame(Variable):
    """A variable whose time axis is cut to one frame. `whole` has them all."""

    def __init__(self, whole: Variable, axis: int, frame: int, sample_axis: int | None) -> None:
        self.whole, self.time_axis, self.frames = whole, axis, whole.shape[axis]
        self.name, self.dtype = whole.name, whole.dtype
        self.shape = (*whole.shape[:axis], 1, *whole.shape[axis + 1 :])
        self._frame, self._roles = frame, {sample_axis: SAMPLE, axis: TIME}

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.whole.shape

    def attribute(self, name: str) -> Any:
        return self.whole.attribute(name)

    def axis_names(self) -> tuple[str, ...]:
        return tuple(self._roles.get(a, name) for a, name in enumerate(self.whole.axis_names()))

    def own_fill(self) -> float | None:
        return self.whole.own_fill()

    def raw(self, selection: Selection = None) -> Array:
        return self.whole.raw(self._in_frame(selection))

    def unwritten(self, selection: Selection) -> Array | None:
        return self.whole.unwritten(self._in_frame(selection))

    def _in_frame(self, selection: Selection) -> Selection:
        return {**slices_of(selection), self.time_axis: self._frame}


class FrameView(File):
    """Each variable with a time axis appears as a `OneFrame`, and the others as they are."""

    def __init__(
        self, file: File, axes: Axes, targets: Sequence[Variable], dim: int | None, *, assume: bool
    ) -> None:
        """With `assume`, a leading axis of the `targets` is time even if the file does not say."""
        self.whole, self._axes, self._variables = file, axes, {}
        self._targets = {target.name for target in targets}
        self._lead = max(targets, key=lambda target: len(_long(target)), default=None)
        self._time = time_axis(file, axes, self._lead, dim, assume=assume) if self._lead else None
        self._sample: int | None = None
        self.assumed = ""  # The targets' axes, where nothing in the file shows which is time.
        if self._lead and self._time is not None:
            roles = axes.stated_roles(self._lead)
            order = _in_own_order(self._lead, list(roles))
            is_spare = len(order) == 5 or (len(order) == 4 and dim != 3)
            is_free = not roles[order[0]] and SAMPLE not in roles.values()
            if is_spare and is_free and order[1] == self._time:  # As in (sample, time, y, x).
                self._sample = order[0]
            if assume and time_axis(file, axes, self._lead, dim, assume=False) is None:
                has_z = len(order) - order.index(self._time) > 3
                self.assumed = f"{'sample, ' * (order[0] != self._time)}time, {'z, ' * has_z}y, x"

    def variable(self, name: str) -> Variable | None:
        if name not in self._variables:
            self._variables[name] = variable = self.whole.variable(name)
            if variable and (axis := self._time_axis(variable)) is not None:
                is_like_lead = self._lead and variable.shape == self._lead.shape
                is_like_lead = is_like_lead and axis == self._time
                # The flow shows which side of a wall is fluid, and may start from rest.
                frame = int(name in self._targets)
                sample_axis = self._sample if is_like_lead else None
                self._variables[name] = OneFrame(variable, axis, frame, sample_axis)
        return self._variables[name]

    def names(self, *, nested: bool = False) -> list[str]:
        return self.whole.names(nested=nested)

    def attribute(self, name: str) -> Any:
        return self.whole.attribute(name)

    def attributes(self) -> dict[str, Any]:
        return self.whole.attributes()

    def close(self) -> None:
        self._variables.clear()
        self.whole.close()

    def _time_axis(self, variable: Variable) -> int | None:
        """By its name, or else by where the lead target has it."""
        long, names = _long(variable), variable.axis_names()
        if named := [axis for axis in long if self._axes.role_by_name(names[axis]) == TIME]:
            return named[0]
        if not self._lead or self._time is None:
            return None
        lead_name = self._lead.axis_names()[self._time]
        if lead_name and all(names[axis] for axis in long):
            return next((axis for axis in long if names[axis] == lead_name), None)
        own = [variable.shape[axis] for axis in long]
        full = [self._lead.shape[axis] for axis in _long(self._lead)]
        place = _long(self._lead).index(self._time)
        if own == full:
            return long[place]
        static = full[:place] + full[place + 1 :]
        is_faces = len(own) == 1 and own[0] - 1 in static and role_of(variable.name) != TIME
        if _lies_on(own, static) or is_faces or not _lies_on(own, full):
            return None
        return long[own.index(full[place])]


def time_axis(
    file: File, axes: Axes, field: Variable, dim: int | None, *, assume: bool
) -> int | None:
    """The axis along which a field has more than one frame, if any."""
    roles = axes.stated_roles(field)
    if TIME in roles.values():
        return next(axis for axis, role in roles.items() if role == TIME)
    order = _in_own_order(field, list(roles))
    others = [axis for axis in order if roles[axis] != SAMPLE]
    if len(others) <= (dim or 2) or TIME in map(axes.role_by_name, field.axis_names()):
        return None
    # In (sample, time, y, x) and (time, z, y, x), it comes just before the axes in space.
    has_z = dim == 3 or (dim is None and (len(others) > 4 or "z" in roles.values()))
    if dim is None and all(map(file.variable, "uvw")):
        has_z = True
    usual = others[-4 if has_z and len(others) > 3 else -3]
    free = [axis for axis in others if not roles[axis]]
    timed = [axis for axis in free if _has_clock(file, field, axis)]
    if usual in timed and not (field.attribute("MATLAB_class") and order[-1] in timed):
        return usual
    if len(timed) > 1:
        raise Fault(
            f"{field.name} has the shape {field.shape}, where several axes are as long as the "
            "times. Name its axes, or store it as (time, y, x) or (sample, time, y, x)"
        )
    if timed:
        return timed[0]
    stored = _in_own_order(field, list(range(len(field.shape))))
    has_one_frame = len(stored) == len(order) + 1 and field.shape[stored[1]] == 1
    return usual if assume and usual in free and not has_one_frame else None


def _has_clock(file: File, field: Variable, axis: int) -> bool:
    """Whether an array such as `time` has an entry for each position along the axis."""
    length, long = field.shape[axis], _long(field)
    samples = field.shape[_in_own_order(field, long)[0]]
    for name in CLOCKS:
        with suppress(KeyError):  # A link to nothing.
            clock = file.variable(name)
            if not clock or clock is field or clock.dtype.kind not in "fiu":
                continue
            sides = [clock.shape[own] for own in _in_own_order(clock, _long(clock))]
            if len(long) > 3 and sides == [samples, length]:  # Each has times of its own.
                return True
            # A t that does not rise is rather a thickness or a temperature.
            if sides == [length] and (name != "t" or not (np.diff(clock.raw().ravel()) <= 0).any()):
                return True
    return False


def _long(variable: Variable) -> list[int]:
    return [axis for axis, side in enumerate(variable.shape) if side > 1]


def _in_own_order(variable: Variable, axes: list[int]) -> list[int]:
    """MATLAB stores its first index last."""
    return axes[::-1] if variable.attribute("MATLAB_class") else axes


def _lies_on(own: list[int], lengths: list[int]) -> bool:
    """Whether `own` are some of the `lengths`, in their order."""
    rest = iter(lengths)
    return all(length in rest for length in own)
