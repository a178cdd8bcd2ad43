"""A mesh trajectory's variables, seen one frame at a time."""

from collections.abc import Mapping
from typing import Any

from hpc_train.datasets.axes import TIME, role_of
from hpc_train.datasets.files import Fault, File, Variable
from hpc_train.geometry.grids import Array


class OneFrame(Variable):
    """A variable at one time, without its time axis."""

    def __init__(self, whole: Variable, axis: int, frame: int) -> None:
        self._whole, self._axis, self._frame = whole, axis, frame
        self.name, self.dtype = whole.name, whole.dtype
        self.shape = whole.shape[:axis] + whole.shape[axis + 1 :]

    def attribute(self, name: str) -> Any:
        return self._whole.attribute(name)

    def axis_names(self) -> tuple[str, ...]:
        names = self._whole.axis_names()
        return names[: self._axis] + names[self._axis + 1 :]

    def raw(self, selection: object = None) -> Array:
        return self._whole.raw((self._axis, self._frame)).reshape(self.shape)

    def own_fill(self) -> float | None:
        return self._whole.own_fill()

    def unwritten(self, selection: object) -> Array | None:
        missing = self._whole.unwritten((self._axis, self._frame))
        return None if missing is None else missing.reshape(self.shape)


class MeshVariables:
    """The variables of a mesh shot, after `rename`, and the time axis of those that have one."""

    def __init__(self, file: File, rename: Mapping[str, str] | None = None) -> None:
        named = ((name, file.variable(name)) for name in file.names())
        self.stored = {(rename or {}).get(name, name): own for name, own in named if own}
        self.time_axes = _time_axes(self.stored)
        counts = {self.stored[name].shape[axis] for name, axis in self.time_axes.items()}
        if len(counts) > 1:
            raise Fault(f"its variables have from {min(counts)} to {max(counts)} frames")
        self.frames = counts.pop() if counts else 1
        names = (self.stored[name].axis_names()[axis] for name, axis in self.time_axes.items())
        self.axis_name = next(filter(None, names), TIME)
        for name in self.time_axes.keys() & {self.axis_name, TIME}:  # The coordinate is no field.
            del self.stored[name], self.time_axes[name]

    @property
    def evolving(self) -> list[str]:
        """The fields that have a time axis, as opposed to the numbers of each frame."""
        return [name for name in self.time_axes if len(self.stored[name].shape) == 2]

    def at(self, frame: int) -> dict[str, Variable]:
        """All variables, as those of a steady shot. A negative `frame` counts from the end."""
        if not -self.frames <= frame < self.frames:
            raise Fault(f"it has {self.frames} frames, counted from 0, and so no frame {frame}")
        return self.stored | {
            name: OneFrame(self.stored[name], axis, frame % self.frames)
            for name, axis in self.time_axes.items()
        }


def _time_axes(stored: Mapping[str, Variable]) -> dict[str, int]:
    """Fields have one axis of time and one of points or faces. Numbers count only beside those."""
    clock = stored.get(TIME)
    lengths = {own for name in ("x", "face_x") if name in stored for own in stored[name].shape}

    def axis_of(variable: Variable) -> int | None:
        if any(names := variable.axis_names()):
            return next((n for n, name in enumerate(names) if role_of(name) == TIME), None)
        # Plain HDF5 names no axes. There, time comes first, and is as long as the array `time`.
        is_field = len(variable.shape) == 2 and not variable.name.endswith("_nodes")
        is_timed = clock and clock.shape == variable.shape[:1] and (is_field or variable is clock)
        return 0 if is_timed else None

    fields = {
        name: axis
        for name, own in stored.items()
        if len(own.shape) == 2
        and (axis := axis_of(own)) is not None
        and own.shape[1 - axis] in lengths
    }
    lists = (name for name, own in stored.items() if fields and len(own.shape) == 1)
    return fields | {name: 0 for name in lists if axis_of(stored[name]) == 0}
