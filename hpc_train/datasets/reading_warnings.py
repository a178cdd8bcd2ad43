"""Signs that a set is misread: options without effect, a stretched grid, and unseen solids."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from hpc_train.datasets import axes, walls
from hpc_train.datasets.axes import Arrangement
from hpc_train.datasets.files import Fault, Variable, blaming
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.options import GridOptions
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import MASK_NAMES, READING_REVISION, Shot, ShotFile
from hpc_train.geometry.grids import Array
from hpc_train.util.errors import InputError, suggest

_RATIOS = ("validation_ratio", "test_ratio")
_FILES, _MOST_REGIONS = 5, 100  # How many are looked at.
_WIDTHS = {f"{lead}{axis}" for lead in ("d", "delta", "delta_") for axis in "xyz"}
_MOST_STACKED = 3  # Coordinates may be stacked in one array, as in `(y, x, 2)`.
_FLAT = 1e-3  # Of a step: how much a mesh grid may differ from line to line.


def unused_options(
    asked: GridOptions, layout: Layout, paths: Sequence[Path], *, by_ratio: bool
) -> list[str]:
    """Warnings of options that have no effect. `asked` has the user's, without the set's own."""
    given = asked.given()
    ratios = [name for name in _RATIOS if name in given and not by_ratio]
    if len(ratios) == len(_RATIOS):  # A run's config.yaml lists both, chosen or not.
        ratios = [name for name in ratios if given[name] != GridOptions.model_fields[name].default]
    lines = [
        f"{name} has no effect, since {asked.data_dir} is split already. Move shots between its "
        "splits instead."
        for name in ratios
    ]
    if asked.fluid_side in walls.SIDES and not layout.masked:
        lines.append("fluid_side has no effect, since no SDF or mask gives the set solids.")
    return lines + _unused_renames(layout, paths) if layout.rename else lines


def _unused_renames(layout: Layout, paths: Sequence[Path]) -> list[str]:
    unused, names = dict(layout.rename), []
    for path in paths[:: -(-len(paths) // _FILES)]:
        with suppress(InputError), blaming(path), closing(ShotFile(path)) as file:
            names += file.field_names()
            attributes = {name.lower() for name in file.file.attributes()}
            for old in list(unused):
                if old.lower() in attributes or file.find(old) or file.find(old, 0):
                    del unused[old]
    return [
        f"rename {old}={new} has no effect, since the shots have no {old}.{suggest(old, names)}"
        for old, new in unused.items()
    ]


def reading_warnings(layout: Layout, shots: Sequence[Shot]) -> list[str]:
    """The warnings of the first shot that can be read."""
    with closing(Reader(layout)) as reader:
        for shot in shots[:_FILES]:
            with suppress(InputError), reader.opened(shot) as file:
                sample = reader.sample(file, shot)
                found = [*_ignored_masks(file, shot, layout, layout.fluid_cells(sample))]
                found.append(_axes_warning(file, shot, layout) or "")
                found.append(_unsigned_distance(file, shot, layout, sample["given"]) or "")
                return [f"{shot}: {text}" for text in found if text]
    return []


def _axes_warning(file: ShotFile, shot: Shot, layout: Layout) -> str | None:
    """A stored run goes on reading coordinates as it did, so it is told what a new one would do."""
    if layout.patched or not (target := file.grid_field(layout)):
        return None
    latest = replace(layout, reading_revision=READING_REVISION)
    with closing(ShotFile.for_layout(shot.path, latest)) as anew:
        try:
            twin = anew.grid_field(latest) or anew.require(target.name)
            warning = check_spacing(anew, twin, layout.dim)
            new = anew.arrangement(twin, layout.dim, patched=False)
        except Fault as fault:
            return f"this run treats the grid as uniform, but {fault}."
    old = file.arrangement(target, layout.dim, patched=False)
    if (old.order, old.descending) != (new.order, new.descending):
        return (
            "its coordinates show that its axes are exchanged or reversed. This run was trained "
            "without regard to them, and goes on so. A new run would follow them."
        )
    return warning


@dataclass(frozen=True)
class _PossibleCoordinate:
    """Values that rise or fall along one axis of the grid, and along no other."""

    name: str
    axes: frozenset[int]  # The target's axes that they may belong to.
    is_even: bool
    is_named: bool  # As a coordinate.


def check_spacing(file: ShotFile, target: Variable, dim: int) -> str | None:
    """Look for coordinates of any name along the axes that have none, and return any warning.

    An uneven one is refused if the other axes have coordinates too. Alone, it may be a profile.
    """
    found = file.arrangement(target, dim, patched=False)
    if not found.unlocated:
        return None
    candidates: list[_PossibleCoordinate] = []
    for array in file.unused():
        if array.name not in file.axes.coordinates:
            with suppress(Fault):  # An unused array need not be readable.
                candidates += _candidates(array, target, found)
    if not (uneven := [one for one in candidates if not one.is_even]):
        return None
    suspect = max(uneven, key=lambda one: one.is_named)
    even = [one for one in candidates if one.is_even]
    is_needed = _cover_all_axes(candidates, found) and not _cover_all_axes(even, found)
    if suspect.is_named or is_needed:
        raise axes.stretched_grid(suspect.name, is_guess=True)
    return (
        f"{suspect.name} rises or falls unevenly along an axis. If it is a coordinate, the grid "
        f"is stretched: resample the fields. If not, --rename {suspect.name}=unused says so."
    )


def _cover_all_axes(candidates: list[_PossibleCoordinate], found: Arrangement) -> bool:
    """Whether each axis without a coordinate can have one of its own."""
    choices = ([n for n, one in enumerate(candidates) if a in one.axes] for a in found.unlocated)
    return any(len(set(choice)) == len(choice) for choice in product(*choices))


def _candidates(
    array: Variable, target: Variable, found: Arrangement
) -> Iterator[_PossibleCoordinate]:
    shape, dim = array.shape, len(found.shape)
    has_samples = found.samples > 1 and len(shape) > 1 and shape[0] == found.samples
    has_samples = has_samples and (len(shape) > dim or shape[0] not in found.shape)
    size = math.prod(shape[1:] if has_samples else shape)
    if not 1 < size <= _MOST_STACKED * math.prod(side + 1 for side in found.shape):
        return
    values = array.values((0, 0) if has_samples else None, np.float64)
    own_axes = [n for n, side in zip(array.axis_names(), values.shape, strict=True) if side > 1]
    values = values.squeeze()
    plain = array.name.rpartition("/")[2].lower()
    is_named = plain in _WIDTHS or axes.stated_axis(plain, array) is not None
    stack = [axis for axis, side in enumerate(values.shape) if side <= _MOST_STACKED]
    for part in np.moveaxis(values, stack[0], 0) if stack and values.ndim > 1 else [values]:
        for along, line in _lines(part):
            fitting = {a for a in found.unlocated if len(line) - target.shape[a] in (0, 1)}
            if part.ndim == dim:
                fitting &= {sorted(found.order)[along]}
            elif part.ndim > 1:
                continue
            elif len(own_axes) == 1 and own_axes[0] and own_axes[0] in target.axis_names():
                fitting &= {target.axis_names().index(own_axes[0])}
            elif len(line) == found.samples and not is_named:  # One number per sample.
                continue
            positions = np.cumsum(line) if plain in _WIDTHS else line
            if fitting and axes.is_monotonic(positions):
                is_even = axes.is_uniform(positions, max(axes.rounding_of(array), 1e-7))
                yield _PossibleCoordinate(array.name, frozenset(fitting), is_even, is_named)


def _lines(values: Array) -> Iterator[tuple[int, Array]]:
    """Each axis along which all lines of `values` are the same, with that line."""
    for along in range(values.ndim):
        lines = np.moveaxis(values, along, -1).reshape(-1, values.shape[along])
        if np.abs(lines - lines[0]).max() <= _FLAT * np.ptp(lines[0]) / len(lines[0]):
            yield along, lines[0]


def _ignored_masks(file: ShotFile, shot: Shot, layout: Layout, fluid: Array) -> Iterator[str]:
    """Masks that mark solids where training sees `fluid`. Without a name, the velocity tells."""
    level = layout.stored_level
    used = file.walls(level) if layout.masked else None
    inputs = filter(None, (file.find(name, level) for name in layout.inputs if not layout.masked))
    for array in [*file.unused(), *inputs]:
        if array is used or len(array.shape) < layout.dim:
            continue
        with suppress(Fault):  # It is not on the grid.
            values = walls.sharpened(file.read(array, layout.grid, shot, patched=layout.patched))
            if not (walls.is_mask(values) or MASK_NAMES.keys() & file.names_of(array)):
                continue
            from scipy.ndimage import minimum_filter  # Slow to import, and rarely needed.

            mask = walls.StoredWalls(file, array, values)
            velocity = walls.velocity_of(walls.read_evidence(file, shot, layout))
            side = mask.stated_side or mask.shown_by(velocity)
            # A mask and a distance may differ by a cell at the walls.
            missed = np.count_nonzero(minimum_filter(fluid, 3) & (mask.higher != (side > 0)))
            if side and missed:
                yield (
                    f"{mask.name} marks at least {missed} cells as solid that count as fluid. To "
                    f"take the solids from it, pass --rename {mask.name}=SDF and have SDF among "
                    "the --inputs."
                )


def _unsigned_distance(file: ShotFile, shot: Shot, layout: Layout, given: Array) -> str | None:
    """The walls of an unsigned distance divide the grid into regions, and a body's is at rest."""
    if not layout.masked or (sdf := given[layout.given.index(SDF)]).min() < 0:
        return None
    from scipy.ndimage import label

    # Of two neighbours on either side of a wall, one is within half a step of it.
    regions, count = label(sdf > 0.6 * walls.cell_steps(sdf).max())
    if not 1 < count <= _MOST_REGIONS:
        return None
    fields = walls.read_evidence(file, shot, layout)
    masks = (regions == number for number in range(1, count + 1))
    if not (cells := sum(inside.sum() for inside in masks if walls.is_at_rest(inside, fields))):
        return None
    return (
        f"{SDF} seems to have no sign: it is positive in at least {cells} cells behind a wall, "
        "where the velocity is at rest. They count as fluid. If they are a body, make the "
        "distance negative there, or store a mask named solid in its place."
    )
