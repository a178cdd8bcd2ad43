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
from hpc_train.data.framing import placement
from hpc_train.data.grids import Array
from hpc_train.data.layout import SDF, Layout, grid_text
from hpc_train.data.reader import Reader
from hpc_train.data.shot_file import Shot, ShotFile
from hpc_train.data.survey import geometries
from hpc_train.errors import InputError
from hpc_train.flow.canvas import Canvas, Pose, placed
from hpc_train.flow.fields import column_of
from hpc_train.flow.geometry_files import OUTLINES, SHOTS, SUFFIXES, list_geometries, read_onto
from hpc_train.flow.outline_files import MAX_BYTES, read_airfoil
from hpc_train.frame import Frame
from hpc_train.inference.own_files import is_answer

_SHIFT = 0.25  # Cells. A shot's coordinates may differ from the run's by that much.


@dataclass(frozen=True)
class Case:
    name: str
    given: dict[str, Array]  # The model's inputs, on its grid.
    truth: dict[str, Array] | None = None
    geometry: lbm.Obstacles | None = None  # Where it is known better than on the grid.
    reynolds: float | None = None  # As a shot records it, whether or not it is an input.
    doubts: tuple[str, ...] = ()  # How its file differs from the training's.


class Cases:
    """`values` are inputs of one number. `unit` is the canvas's length in those of the SDF."""

    def __init__(
        self,
        source: Path,
        layout: Layout,
        frame: Frame,
        canvas: Canvas,
        unit: float,
        values: Mapping[str, float],
        pose: Pose,
    ) -> None:
        self._layout, self._canvas, self._unit = layout, canvas, unit
        self._frame, self._values, self._pose = frame, values, pose
        self._shots: list[Shot] = []
        self.paths, has_answers = _files(source)
        self.has_truth = False
        if self.paths[0].suffix.lower() in SHOTS and self._is_shot(self.paths[0]):
            parts = [geometries(own, layout) for own in (self.paths if has_answers else [source])]
            self._stored, self._shots = parts[0][0], [shot for _, own in parts for shot in own]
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

    def require_reynolds(self) -> None:
        """For the solver, where neither the run nor an option gives the number."""
        lacking: Path | Shot | None = None if self._shots else self.paths[0]
        if self._shots:
            with closing(Reader(self._stored)) as reader:
                for shot in self._shots:
                    with reader.opened(shot) as file:
                        if _number(file, shot, "reynolds") is None:
                            lacking = shot
                            break
        if lacking:
            raise InputError(
                f"--refine needs a Reynolds number. The run's data have a range of them, and "
                f"{lacking} gives none. Pass --reynolds VALUE."
            )

    def __iter__(self) -> Iterator[Case]:
        grid = self._layout.grid
        fixed = {name: np.full(grid, value, np.float32) for name, value in self._values.items()}
        if self._shots:
            yield from self._from_shots(fixed)
            return
        for name, path in zip(self.names, self.paths, strict=True):
            file = read_onto(path, self._canvas, self._pose_of(path))
            if file.inverted:
                say(f"{path} is read with solid and fluid exchanged, as its border must be fluid.")
            sdf = self._canvas.distance(file.geometry) * np.float32(self._unit)
            if (sdf <= 0).all():
                raise InputError(f"{path}: its obstacles cover the whole domain; scale them down.")
            yield Case(name, {SDF: sdf, **fixed}, geometry=file.geometry)

    def _pose_of(self, path: Path) -> Pose:
        """The training's mean place is that of bounding boxes, which camber lifts off the chord."""
        pose, usual = self._pose, self._canvas.airfoil.position
        if usual and not pose.position and path.suffix.lower() == ".dat":
            with suppress(OSError, ValueError), path.open("rb") as file:  # `read_onto` names these.
                ring = read_airfoil(file.read(MAX_BYTES + 1))
                _, wall = placed([ring], self._canvas, replace(pose, angle=0.0), True)
                middle = (wall.min(axis=0) + wall.max(axis=0))[::-1] / 2
                return replace(pose, position=tuple((2 * np.array(usual) - middle).tolist()))
        return pose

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
                    doubts = tuple(self._displaced(file))
                given = dict(zip(layout.given, sample["given"], strict=True)) | fixed
                flow = zip(layout.targets, sample[f"targets{layout.levels - 1}"], strict=True)
                truth = dict(flow) if has_truth else None
                yield Case(shot.name, given, truth, None, reynolds, doubts)

    def _displaced(self, file: ShotFile) -> Iterator[str]:
        """The model sees cells alone, so it cannot allow for other coordinates."""
        frame, grid = self._frame, self._layout.grid
        if not (frame.is_located and (found := placement(file, self._stored))):
            return
        theirs = Frame(*found).coordinates(grid)
        for (axis, ours), step in zip(frame.coordinates(grid).items(), frame.spacing, strict=True):
            if np.abs((own := theirs[axis]) - ours).max() > _SHIFT * step:
                yield (
                    f"Its {axis} runs from {own[0]:.6g} to {own[-1]:.6g}, and the run's from "
                    f"{ours[0]:.6g} to {ours[-1]:.6g}. It is read and written as if on the run's."
                )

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


def _files(source: Path) -> tuple[list[Path], bool]:
    """A folder's shots, or else its other geometry: a data set may have pictures beside it.

    Also whether answers of `predict` lie among the shots.
    """
    if not source.is_dir():
        if source.exists() and source.suffix.lower() not in SUFFIXES:
            raise InputError(
                f"{source}: a geometry's name must end in {', '.join(SUFFIXES)}. `hpc-train "
                "import` turns other formats into shots."
            )
        return list_geometries(source), False
    found = [path for own in find_files(source).values() for path in own]
    shots = [path for path in found if not is_answer(path)]
    if shots and not any(path.parent == source for path in shots):
        return shots, shots != found
    others = [p for p in sorted(set(list_geometries(source)) - set(found)) if not is_answer(p)]
    if shots and others:
        say(f"{source} holds HDF5 or NetCDF files, so {len(others)} of other kinds are left out.")
    if not (shots or others):
        raise InputError(f"{source} holds only what `predict` wrote. Name the shapes' folder.")
    return shots or others, shots != found
