"""Reading shots as samples, in the patched or the plain layout, and refusing faulty ones."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.checksum import STORED_CHECKSUM, checksum
from hpc_train.datasets.files import Fault, blaming
from hpc_train.datasets.layout import LABELLED, SDF, Layout, grid_text
from hpc_train.datasets.read_coordinates import placement
from hpc_train.datasets.regridding import Regridding
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.datasets.walls import StoredWalls, Walls, decide_walls, largest_steps, read_stored
from hpc_train.geometry.grids import Array, axis_names, coarsen, halve
from hpc_train.geometry.same_domain import OtherDomainError, PlacedGrid, match

KEPT_OPEN = 16  # Files of many samples; opening is what a parallel file system does slowly.

# Notes for the user on shots that are not stored as usual: pairs of a text and a shot.
ReadNotes = list[tuple[str, str]]


class Reader:
    """Reads the shots of one layout. It keeps files of many samples open, so close it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.walls: Walls | None = None  # These two describe the shot that was read last.
        self.has_flow = True
        self._open: dict[Path, ShotFile] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.layout,)  # A process opens its own files.

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    @contextmanager
    def opened(self, shot: Shot) -> Iterator[ShotFile]:
        """The shot's file. Whatever goes wrong with it in the block becomes an InputError."""
        with blaming(shot.path, shot.place):
            file = self._open.pop(shot.path, None) or ShotFile.for_layout(shot.path, self.layout)
            self._open[shot.path] = file
            try:
                yield file
            finally:
                if shot.count == 1:
                    self._open.pop(shot.path).close()
                elif len(self._open) > KEPT_OPEN:
                    self._open.pop(next(iter(self._open))).close()

    def read(self, shot: Shot) -> dict[str, Array]:
        """The arrays that `Layout.sample_arrays` lists: less any offsets, with 0 in solids."""
        with self.opened(shot) as file:
            return self.sample(file, shot)

    def sample(self, file: ShotFile, shot: Shot) -> dict[str, Array]:
        if shot.onto:
            return self._resampled(file, shot, shot.onto)
        layout, finest = self.layout, self.layout.levels - 1
        sample: dict[str, Array] = {}
        if layout.patched and file.find((layout.fields or layout.given)[0], layout.levels):
            raise Fault(f"it has more levels than the set's {layout.levels}")
        if not layout.masked and file.find(SDF, 0 if layout.patched else None):
            raise Fault("it has an SDF, and the set's first shots have none")
        self.has_flow = self.holds_flow(file, shot)
        for level in range(finest, -1, -1):
            if level == finest or layout.patched:
                stored = {n: self.field(file, shot, n, level) for n in layout.targets}
                sdf = self.distance(file, shot, level, stored) if layout.masked else None
                targets = [self._prepared(v, name, level, sdf) for name, v in stored.items()]
            else:
                targets, sdf = _coarser(targets, sdf)
            sample |= _level(level, targets, sdf)
            if level == finest:
                given = [self._input(file, shot, name, sdf) for name in layout.given]
                sample["given"] = np.stack(given) if given else np.empty((0, *layout.grid), "f4")
        if not sample[f"fluid{finest}"].any():
            raise Fault("it has no fluid cell; SDF must be positive in the fluid")
        labelled = self.has_flow and shot.flow != "ignored"
        if not labelled:
            for level in range(layout.levels):
                sample[f"targets{level}"][:] = 0
        if layout.unlabelled:
            sample[LABELLED] = np.array([labelled], np.uint8)
        return sample

    def placed(self, file: ShotFile, sample: dict[str, Array]) -> PlacedGrid:
        """Where the grid of a sample lies, which was read from `file` as it is stored."""
        layout = self.layout
        origin, spacing = placement(file, layout) or (None, None)
        steps = largest_steps(sample["given"][layout.given.index(SDF)]) if layout.masked else ()
        return PlacedGrid(layout.grid, origin, spacing, steps)

    def _resampled(self, file: ShotFile, shot: Shot, onto: PlacedGrid) -> dict[str, Array]:
        layout, own = self.layout, Reader(shot.layout(self.layout))
        stored = own.sample(file, shot.as_stored())
        self.walls, self.has_flow = own.walls, own.has_flow
        cells = (
            f"it has {grid_text(own.layout.grid)} cells, where the set has {grid_text(onto.grid)}"
        )
        try:
            found = match(onto, own.placed(file, stored), layout.periodic)
        except OtherDomainError as error:
            raise Fault(f"{cells}, and {error}. Only the resolution may differ") from None
        if not found.is_confirmed:
            raise Fault(
                f"{cells}, and nothing shows whether it covers the same domain or a part of it. To "
                "mix resolutions, store the coordinates of the cells in all shots"
            )
        regridding = Regridding.both_ways(layout, onto, found)[0]
        old = dict(zip(layout.given, stored["given"], strict=True))
        given, fluid = regridding.inputs(old), own.layout.fluid_cells(stored)
        flow = dict(zip(layout.targets, stored[f"targets{own.layout.levels - 1}"], strict=True))
        sdf, fields = given.get(SDF), {name: flow[name] for name in layout.fields}
        targets = list(regridding.fields(fields, old.get(SDF), sdf).values())
        targets += [np.full(layout.grid, flow[name][fluid][0]) for name in layout.numbers]
        sample = {
            "given": np.stack(list(given.values())),
            STORED_CHECKSUM: np.array(checksum(stored)),
        }
        for level in reversed(range(layout.levels)):
            sample |= _level(level, targets, sdf)
            targets, sdf = _coarser(targets, sdf)
        return sample | ({LABELLED: stored[LABELLED]} if layout.unlabelled else {})

    def field(self, file: ShotFile, shot: Shot, name: str, level: int) -> Array:
        """A field as it is stored, with NaN in its gaps."""
        grid, patched = self.layout.level_grid(level), self.layout.patched
        if not self.has_flow and name in self.layout.targets:
            return np.zeros(grid, self.precision(name))
        if name in self.layout.numbers:
            return np.full(grid, file.number(name, shot), self.precision(name))
        variable = file.require(name, level if patched else None)
        return file.read(variable, grid, shot, patched=patched, dtype=self.precision(name))

    def distance(self, file: ShotFile, shot: Shot, level: int, targets: dict[str, Array]) -> Array:
        """The SDF on one level. Read the finest first: it decides how the walls are read."""
        layout = self.layout
        variable, values = read_stored(file, shot, layout, level)
        if level == layout.levels - 1 or not self.walls:
            stored = StoredWalls(file, variable, values)
            self.walls = decide_walls(stored, file, shot, layout, targets)
        spacing = file.arrangement(variable, layout.dim, patched=layout.patched).spacing
        distance = self.walls.distance(values, spacing, layout.periodic)
        return self.without_gaps(distance, SDF, level, None)

    def stored_input(self, file: ShotFile, shot: Shot, name: str) -> Array:
        """An input on the finest grid. It may be stored as patches, one array or one number."""
        layout = self.layout
        if not (layout.patched and file.find(name, layout.levels - 1)):
            if (value := file.parameter(name, shot)) is not None:
                return np.broadcast_to(value, layout.grid)
            if plain := file.find(name):
                dtype = self.precision(name)
                return file.read(plain, layout.grid, shot, patched=False, dtype=dtype)
        return self.field(file, shot, name, layout.levels - 1)

    def _input(self, file: ShotFile, shot: Shot, name: str, sdf: Array | None) -> Array:
        if name == SDF and sdf is not None:
            return sdf
        values = self.stored_input(file, shot, name)
        if not any(values.strides):  # One number, which holds in solids too.
            return np.full(values.shape, values.flat[0] - self.layout.offset(name), np.float32)
        return self._prepared(values, name, self.layout.levels - 1, sdf)

    def precision(self, name: str) -> type:
        return np.float64 if self.layout.offset(name) else np.float32

    def _prepared(self, values: Array, name: str, level: int, sdf: Array | None) -> Array:
        """Without gaps and less its offset. A 0 in a solid stands for no value, and stays 0."""
        values = self.without_gaps(values, name, level, sdf)
        if not (offset := self.layout.offset(name)):
            return values
        is_void = False if sdf is None else (values == 0) & (sdf <= 0)
        return np.where(is_void, 0, values - offset).astype(np.float32)

    def holds_flow(self, file: ShotFile, shot: Shot) -> bool:
        """False for a shot with geometry alone, which is refused if its flow is needed."""
        layout = shot.layout(self.layout)
        flag = file.file.variable("has_flow")  # As `pack` marks such shots.
        if layout.fields:
            has_targets = any(file.find(name, layout.stored_level) for name in layout.fields)
        else:
            has_targets = any(map(file.has_number, layout.numbers))
        if has_targets:
            if not flag or file.parameter(flag.name, shot):
                return True
        elif shot.flow == "needed" and not file.walls(layout.stored_level):
            return True  # So that the first missing field is named.
        if shot.flow == "needed":
            kind, names = ("field", layout.fields) if layout.fields else ("number", layout.numbers)
            raise Fault(
                f"it has no {kind} {' or '.join(names)}; its fields are "
                f"{', '.join(file.field_names())}. Use --rename or --targets. A shot with geometry "
                "alone belongs in the training split, with a label-free loss such as --losses "
                "continuity"
            )
        return False

    def without_gaps(self, values: Array, name: str, level: int, sdf: Array | None) -> Array:
        """The values with NaN in solids as 0. A NaN in the fluid is refused."""
        if not np.isnan(values.min()):
            return values
        gaps = np.isnan(values)
        bad = gaps if sdf is None else gaps & (sdf > 0)
        if bad.any():
            suffix = f"_lv{level}" if self.layout.patched else ""
            raise gap_fault(name + suffix, bad, is_masked=sdf is not None)
        return np.where(gaps, np.float32(0), values)


def _level(level: int, targets: list[Array], sdf: Array | None) -> dict[str, Array]:
    fluid = np.ones(targets[0].shape, bool) if sdf is None else sdf > 0
    return {
        f"fluid{level}": fluid[None].view(np.uint8),
        f"targets{level}": np.where(fluid, targets, np.float32(0)),
    }


def _coarser(targets: list[Array], sdf: Array | None) -> tuple[list[Array], Array | None]:
    return ([halve(own) for own in targets], None) if sdf is None else coarsen(targets, sdf)


def gap_fault(name: str, gaps: Array, *, is_masked: bool) -> Fault:
    first = ", ".join(map(str, np.argwhere(gaps)[0]))
    return Fault(
        f"{name} is NaN, infinite or unwritten in {gaps.sum()} of its "
        f"{'fluid ' if is_masked else ''}cells, first at ({', '.join(axis_names(gaps.ndim))}) = "
        f"({first}). Values beyond 9.9e36 count as unwritten"
        + ("" if is_masked else ". If these cells are a body, store an SDF or a mask too")
    )


def read_shot(shot: Shot | Path, layout: Layout) -> dict[str, Array]:
    with closing(Reader(layout)) as reader:
        return reader.read(shot if isinstance(shot, Shot) else Shot(shot, shot.stem))


def note_lines(notes: ReadNotes) -> list[str]:
    """Each text once, with the number of its shots and the first of them."""
    counts, first = Counter(text for text, _ in notes), dict(reversed(notes))
    return [f"{text} (shots: {n}; the first is {first[text]})." for text, n in counts.items()]
