"""Any .npz file of named arrays: one sample, or many along a leading axis."""

import itertools
from collections.abc import Iterator

import numpy as np

from hpc_train.datasets.shot_file import check_count, check_grid
from hpc_train.geometry.grids import AXES, Array
from hpc_train.importers import conventions
from hpc_train.importers.archives import NpzArray, open_archive
from hpc_train.importers.array_roles import as_shot, as_trajectory
from hpc_train.importers.frames import FramePlan, plan_frames
from hpc_train.importers.meshes.parameters import case_parameters
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError, pick_step

CREDIT = ""
SUFFIXES = (".npz",)
_Axes = tuple[str, ...]
_CLOCKS = ("t", "time")
_SERIES_CLOCKS = ("times", "Time", *_CLOCKS)  # Of several, the last one counts.


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    with open_archive(source.path) as stored:
        names = conventions.renamed(list(stored), settings.rename)
        members = {names[name]: member for name, member in stored.items() if member.real}
        unread = (name for name, member in stored.items() if not member.real)
        notes = [f"{name} is left out: it holds no real numbers." for name in unread]
        clock = _take_clock(members, settings)
        positions = {n.lower(): members.pop(n) for n in list(members) if n.lower() in AXES}
        sizes = _sizes(members, settings)
        space = [axis for axis in AXES if axis in sizes]
        check_grid([sizes[axis] for axis in space])
        count = sizes.get("sample", 1)
        check_count(count)
        if "time" not in sizes and (settings.time is not None or settings.time_span):
            raise SourceError("--time needs an axis `time` in --axes.")
        step = slice(None) if settings.time_span else pick_step(sizes.get("time", 1), settings)
        coordinates = {a: _coordinate(a, positions[a], sizes) for a in space if a in positions}
        axes = {name: _axes_of(name, member.shape, sizes) for name, member in members.items()}
        streams = {name: _stream(members[name], axes[name], step) for name in members}
        for index in range(count):
            fields = {name: next(stream) for name, stream in streams.items()}
            fields |= case_parameters(settings.parameters, source.name)
            if settings.time_span:
                timed = [name for name in fields if "time" in axes.get(name, ())]
                plan = _plan(clock, sizes, index, settings)
                sample = as_trajectory(fields, timed, plan, coordinates, settings)
            else:
                sample = as_shot(conventions.with_usual_names(fields), coordinates, settings)
            sample.place = (index, count) if "sample" in sizes else None
            sample.notes += notes
            yield sample


def _take_clock(members: dict[str, NpzArray], settings: Settings) -> NpzArray | None:
    """Remove the times of the steps, which are no parameter, and return them."""
    axes = settings.axes or ()
    known = _SERIES_CLOCKS if settings.time_span else _CLOCKS
    names = [n for n in known if "time" in axes and n in members]
    ranks = (1, 2) if settings.time_span else (1,)
    names = [n for n in names if len(members[n].shape) in ranks]
    clocks = [members.pop(name) for name in names]
    return clocks[-1] if clocks else None


def _sizes(members: dict[str, NpzArray], settings: Settings) -> dict[str, int]:
    """The length of each axis, in the arrays' order."""
    shapes = {name: member.shape for name, member in members.items()}
    name = max(shapes, key=lambda name: len(shapes[name]), default="")
    if len(shapes.get(name, ())) < 2:
        raise SourceError(
            "it has no field of two or more axes. Arrays named x, y or z are coordinates; "
            "--rename them if they are fields."
        )
    shape, axes = shapes[name], settings.axes or ("y", "x")
    if len(shape) != len(axes):
        raise SourceError(
            f"{name} has the shape {shape}, which is not on ({', '.join(axes)}). Name its axes, "
            "as in --axes sample,y,x or --axes z,y,x or --axes time,y,x."
        )
    return dict(zip(axes, shape, strict=True))


def _axes_of(name: str, shape: tuple[int, ...], sizes: dict[str, int]) -> _Axes:
    """A field may lack `sample` and `time`, and a parameter lacks the grid too."""
    matches = []
    for absent in ((), ("time",), ("sample",), ("sample", "time")):
        field = tuple(axis for axis in sizes if axis not in absent)
        parameter = tuple(axis for axis in field if axis not in AXES)
        matches += [
            axes
            for axes, extra in ((field, ()), (parameter, ()), (parameter, (1,)))
            if shape == (*(sizes[axis] for axis in axes), *extra)
        ]
    if not matches:
        on = ", ".join(f"{axis} = {size}" for axis, size in sizes.items())
        raise SourceError(
            f"{name} has the shape {shape}, so it is neither a field nor a parameter on ({on}). "
            "Correct --axes, or remove the array."
        )
    if len({tuple(axis for axis in axes if sizes[axis] > 1) for axes in matches}) > 1:
        readings = " or ".join(f"({', '.join(axes)})" for axes in dict.fromkeys(matches))
        raise SourceError(f"{name} may be on {readings}. Save it with all the axes.")
    return matches[0]


def _stream(member: NpzArray, axes: _Axes, step: int | slice) -> Iterator[Array]:
    """Each sample's values on (y, x) at one time, or with a slice on (time, y, x)."""
    rows = member.rows() if "sample" in axes else itertools.repeat(member.whole())
    inner = [axis for axis in axes if axis != "sample"]
    order = [inner.index(axis) for axis in ("time", *AXES) if axis in inner]
    for row in rows:
        values = np.reshape(row, np.shape(row)[: len(inner)]).transpose(order)
        yield np.asarray(values[step] if "time" in inner else values)


def _coordinate(axis: str, member: NpzArray, sizes: dict[str, int]) -> Array:
    """From a vector, or from `meshgrid`'s result."""
    space = [name for name in sizes if name in AXES]
    if member.shape == (sizes[axis],):
        return member.whole()
    if member.shape == tuple(sizes[name] for name in space):
        lines = np.moveaxis(member.whole(), space.index(axis), -1).reshape(-1, sizes[axis])
        if np.allclose(lines, lines[0], rtol=0, atol=1e-3 * np.ptp(lines) / sizes[axis]):
            return np.asarray(lines[0])
    raise SourceError(
        f"{member.name}, of the shape {member.shape}, does not hold the positions of "
        f"{sizes[axis]} cells along {axis}. Correct --axes, or --rename it if it is a field."
    )


def _plan(
    clock: NpzArray | None, sizes: dict[str, int], index: int, settings: Settings
) -> FramePlan:
    steps = sizes["time"]
    shared = ((steps,), (1, steps), (steps, 1))  # MATLAB has no arrays of one axis.
    if clock and clock.shape not in (*shared, (sizes.get("sample"), steps)):
        raise SourceError(f"{clock.name} has the shape {clock.shape}, for {steps} time steps.")
    times = clock.whole() if clock else np.arange(steps)
    own = times[index] if times.size > steps else times.ravel()
    return plan_frames(own, settings.time_span, settings.time_step, is_stated=bool(clock))
