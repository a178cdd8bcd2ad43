"""Any .npz file of named arrays: one sample, or many along a leading axis."""

import itertools
from collections.abc import Iterator

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import MASK_NAMES, check_count, check_grid
from hpc_train.datasets.walls import is_mask, sharpened
from hpc_train.geometry.grids import AXES, Array, Fields
from hpc_train.importers import conventions
from hpc_train.importers.archives import NpzArray, open_archive
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError, pick_step
from hpc_train.util.errors import suggest

CREDIT = ""
SUFFIXES = (".npz",)
_Axes = tuple[str, ...]
_CLOCKS = ("t", "time")


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    with open_archive(source.path) as stored:
        names = conventions.renamed(list(stored), settings.rename)
        members = {names[name]: member for name, member in stored.items() if member.real}
        unread = (name for name, member in stored.items() if not member.real)
        notes = [f"{name} is left out: it holds no real numbers." for name in unread]
        if "time" in (settings.axes or ()):  # The times of the steps are no parameter.
            members = {n: m for n, m in members.items() if n not in _CLOCKS or len(m.shape) != 1}
        positions = {n.lower(): members.pop(n) for n in list(members) if n.lower() in AXES}
        sizes = _sizes(members, settings)
        space = [axis for axis in AXES if axis in sizes]
        check_grid([sizes[axis] for axis in space])
        count = sizes.get("sample", 1)
        check_count(count)
        if "time" not in sizes and settings.time is not None:
            raise SourceError("--time needs an axis `time` in --axes.")
        step = pick_step(sizes.get("time", 1), settings)
        coordinates = {a: _coordinate(a, positions[a], sizes) for a in space if a in positions}
        axes = {name: _axes_of(name, member.shape, sizes) for name, member in members.items()}
        streams = {name: _stream(members[name], axes[name], step) for name in members}
        for index in range(count):
            fields = {name: next(stream) for name, stream in streams.items()}
            sample = _sample(conventions.with_usual_names(fields), coordinates, settings)
            sample.place = (index, count) if "sample" in sizes else None
            sample.notes += notes
            yield sample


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


def _stream(member: NpzArray, axes: _Axes, step: int) -> Iterator[Array]:
    """Each sample's values on (y, x), at one time."""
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


def _sample(fields: dict[str, Array], coordinates: Fields, settings: Settings) -> ImportedShot:
    sample = ImportedShot(fields, [], [], dict(coordinates))
    masks = [name for name in fields if name.lower() in MASK_NAMES and fields[name].ndim]
    given = _chosen_inputs(fields, settings, masks)
    sample.targets = [n for n in fields if fields[n].ndim and n not in (*given, *masks, SDF)]
    if not sample.targets:
        raise SourceError("no field is left to be a target. Name fewer --inputs.")
    if SDF in fields or masks:
        fields[SDF] = _distance(SDF if SDF in fields else masks[0], sample, settings.fluid_side)
    elif settings.fluid_side:
        raise SourceError(conventions.NO_WALLS)
    sample.inputs = [SDF, *given] if settings.inputs is None and SDF in fields else given
    if not sample.inputs:
        raise SourceError(
            f"none of {', '.join(fields)} is an SDF, a mask or a parameter. Say which a model is "
            "given with --inputs."
        )
    return sample


def _chosen_inputs(fields: dict[str, Array], settings: Settings, masks: list[str]) -> list[str]:
    if settings.inputs is None:
        return [name for name, values in fields.items() if not values.ndim]
    known = [*fields, SDF] if masks else list(fields)
    chosen = [name if name in known else conventions.usual_name(name) for name in settings.inputs]
    for name in chosen:
        if name not in known:
            raise SourceError(
                f"--inputs names {name}, but it has {', '.join(fields)}.{suggest(name, known)}"
            )
    return list(dict.fromkeys(chosen))


def _distance(name: str, sample: ImportedShot, side: int) -> Array:
    """The SDF, from the distance or the mask of this name."""
    if not sample.fields[name].ndim:
        raise SourceError("SDF is a single number, and must be a field.")
    values = sharpened(sample.fields[name].astype(float))
    targets = {target: sample.fields[target].astype(float) for target in sample.targets}
    if name == SDF and not is_mask(values):
        return conventions.orient_distance(values, targets, sample.notes, side)
    is_fraction = values.min() == 0 and values.max() == 1
    if not is_fraction and (np.unique(values).size > 2 or not np.isfinite(values).all()):
        raise SourceError(f"{name} must hold 0 and one other value. --rename it if it is no mask.")
    solid = conventions.solid_of_mask(name, values, targets, side)
    return conventions.distance_of_mask(solid, sample.coordinates)
