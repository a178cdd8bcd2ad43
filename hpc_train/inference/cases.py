"""From the file or folder that `predict` is given to the model's inputs, a case at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hpc_train import lbm
from hpc_train.console import say
from hpc_train.data.catalog import find_files
from hpc_train.data.files import Fault, blaming
from hpc_train.data.grids import Array
from hpc_train.data.layout import SDF, Layout, grid_text
from hpc_train.data.reader import Reader
from hpc_train.data.shot_file import Shot, ShotFile
from hpc_train.data.survey import geometries
from hpc_train.errors import InputError
from hpc_train.flow.canvas import Canvas, Pose
from hpc_train.flow.fields import column_of
from hpc_train.flow.geometry_files import OUTLINES, SHOTS, list_geometries, read_onto


@dataclass(frozen=True)
class Case:
    name: str
    given: dict[str, Array]  # The model's inputs, on its grid.
    truth: dict[str, Array] | None = None
    geometry: lbm.Obstacles | None = None  # Where it is known better than on the grid.
    reynolds: float | None = None  # As a shot records it, whether or not it is an input.


class Cases:
    """`values` are inputs of one number. `unit` is the canvas's length in those of the SDF."""

    def __init__(
        self,
        source: Path,
        layout: Layout,
        canvas: Canvas,
        unit: float,
        values: Mapping[str, float],
        pose: Pose,
    ) -> None:
        self._layout, self._canvas, self._unit = layout, canvas, unit
        self._values, self._pose = values, pose
        self._shots: list[Shot] = []
        self.paths = _files(source)
        self.has_truth = False
        if self.paths[0].suffix.lower() in SHOTS and self._is_shot(self.paths[0]):
            self._stored, self._shots = geometries(source, layout)
            self.names = [shot.name for shot in self._shots]
            with closing(Reader(self._stored)) as reader:
                self.has_truth = any(self._has_truth(reader, shot) for shot in self._shots)
        else:
            if not layout.masked:
                raise InputError(
                    f"{self.paths[0]} can give only geometry, and the run has no SDF. Give a shot "
                    f"with {', '.join(layout.given)} on {grid_text(layout.grid)} cells."
                )
            self._require(self.paths[0], [name for name in layout.given if name != SDF])
            stems = Counter(path.stem for path in self.paths)
            self.names = [p.stem if stems[p.stem] == 1 else p.name for p in self.paths]
        if pose.given() and not any(path.suffix.lower() in OUTLINES for path in self.paths):
            raise InputError(
                f"--{next(iter(pose.given()))} places an outline ({', '.join(OUTLINES)}), and "
                f"{source} has none. Leave it out."
            )

    def __iter__(self) -> Iterator[Case]:
        grid = self._layout.grid
        fixed = {name: np.full(grid, value, np.float32) for name, value in self._values.items()}
        if self._shots:
            yield from self._from_shots(fixed)
            return
        for name, path in zip(self.names, self.paths, strict=True):
            file = read_onto(path, self._canvas, self._pose)
            if file.inverted:
                say(f"{path} is read with solid and fluid exchanged, as its border must be fluid.")
            sdf = self._canvas.distance(file.geometry) * np.float32(self._unit)
            if (sdf <= 0).all():
                raise InputError(f"{path}: its obstacles cover the whole domain; scale them down.")
            yield Case(name, {SDF: sdf, **fixed}, geometry=file.geometry)

    def _from_shots(self, fixed: dict[str, Array]) -> Iterator[Case]:
        inputs = tuple(name for name in self._stored.inputs if name not in fixed)
        if not (inputs or self._stored.masked):
            inputs = self._stored.inputs
        layout = replace(self._stored, inputs=inputs)
        with closing(Reader(layout)) as reader:
            for shot in self._shots:
                has_truth = self.has_truth and self._has_truth(reader, shot)
                with reader.opened(shot) as file:
                    level = layout.levels - 1 if layout.patched else None
                    absent = [
                        name
                        for name in inputs
                        if name != SDF and not (file.find(name, level) or file.find(name))
                        if _number(file, shot, name) is None
                    ]
                    self._require(shot, absent)
                    sample, reynolds = reader.sample(file, shot), _number(file, shot, "reynolds")
                given = dict(zip(layout.given, sample["given"], strict=True)) | fixed
                flow = zip(layout.targets, sample[f"targets{layout.levels - 1}"], strict=True)
                yield Case(shot.name, given, dict(flow) if has_truth else None, None, reynolds)

    def _has_truth(self, reader: Reader, shot: Shot) -> bool:
        """A flow at other parameters than those asked for is no reference."""
        with reader.opened(shot) as file:
            for name, value in self._values.items():
                own = _number(file, shot, name)
                if own is None and is_reynolds(name):
                    own = _number(file, shot, "reynolds")
                if own is None or not np.isclose(own, value, rtol=1e-5, atol=0):
                    return False
            return reader.holds_flow(file, shot)

    def _is_shot(self, path: Path) -> bool:
        """Otherwise it is geometry alone: a lone mask, or walls on another grid."""
        layout = self._layout
        with blaming(path), closing(ShotFile(path, (), dict(layout.rename))) as file:
            levels = max(map(file.levels, layout.given))
            level = levels - 1 if levels else None
            walls = file.walls(level, or_mask=True)
            if not (layout.masked and walls):
                return True
            if file.arrangement(walls, layout.dim, patched=bool(levels)).samples > 1:
                return True
            if (grid := file.grid(walls, layout.dim, patched=bool(levels))) != layout.grid:
                say(
                    f"{path} has {grid_text(grid)} cells and the run {grid_text(layout.grid)}, so "
                    "only its geometry is used."
                )
                return False
            return any(file.find(name, level) for name in (*layout.given, *layout.targets))

    def _require(self, source: Path | Shot, names: list[str]) -> None:
        if missing := [name for name in names if name not in self._values]:
            flags = ("--reynolds VALUE" if is_reynolds(n) else f"--set {n}=VALUE" for n in missing)
            raise InputError(
                f"The run needs {' and '.join(missing)}, which {source} does not give. Pass "
                f"{' '.join(flags)}."
            )


def is_reynolds(name: str) -> bool:
    return column_of([name], "re", "reynolds") is not None


def _number(file: ShotFile, shot: Shot, name: str) -> float | None:
    with suppress(Fault):
        return file.parameter(name, shot)
    return None


def _files(source: Path) -> list[Path]:
    """A folder's shots, or else its other geometry: a data set may have pictures beside it."""
    if source.is_dir() and (shots := [p for own in find_files(source).values() for p in own]):
        if not any(path.parent == source for path in shots):
            return shots
        if others := len(set(list_geometries(source)) - set(shots)):
            say(f"{source} holds HDF5 or NetCDF files, so {others} of other kinds are left out.")
        return shots
    return list_geometries(source)
