"""From the file or folder that `predict` is given to the model's inputs, a case at a time."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from hpc_train.datasets.detect_layout import geometries
from hpc_train.datasets.field_inputs import FieldRule
from hpc_train.datasets.files import blaming
from hpc_train.datasets.geometry_files import (
    OUTLINES,
    SHOTS,
    GeometryFile,
    read_onto,
    read_section,
)
from hpc_train.datasets.layout import SDF, grid_text
from hpc_train.datasets.mixed_grids import grid_of
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.generation.shot_plan import listed
from hpc_train.geometry.canvas import Canvas, Pose
from hpc_train.geometry.domain import Obstacles
from hpc_train.geometry.grids import Array, Grid
from hpc_train.importers.prepared import folder_parameters, prepared_on_grid
from hpc_train.problems.conditions.angles import Attitude, ShapeKind
from hpc_train.problems.conditions.names import is_reynolds
from hpc_train.problems.steady.other_grid import UNCONFIRMED, OtherGrid
from hpc_train.problems.steady.predict.airfoils import airfoil_pose
from hpc_train.problems.steady.predict.shots import (
    coordinate_warnings,
    grid_of_shot,
    holds_truth,
    is_shot,
    stated_number,
)
from hpc_train.problems.steady.predict.sources import find_sources
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.runfiles.stored import from_stored
from hpc_train.util.errors import InputError

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Case:
    name: str
    given: dict[str, Array]  # The model's inputs, on its grid.
    truth: dict[str, Array] | None = None
    geometry: Obstacles | None = None  # Where it is known better than on the grid.
    reynolds: float | None = None  # As a shot records it, whether or not it is an input.
    warnings: tuple[str, ...] = ()  # How its file differs from the training data.
    # If the answer is on another grid: the inputs there. `truth` is always on the answer's grid.
    on_other_grid: dict[str, Array] | None = None


class Cases:
    """Of several files or shots, those that cannot be read are left out and listed in `refusals`.

    `values` are the inputs of one number, and `swept` names those that a sweep varies. The
    answers are on `grid`, or else on the finest grid of any shots, or else on the run's. `other` is
    that grid, unless it is the run's.
    """

    def __init__(
        self,
        source: Path,
        training: TrainingRange,
        values: Mapping[str, float],
        pose: Pose,
        swept: Collection[str] = (),
        grid: Grid | None = None,
    ) -> None:
        self.other = training.run_grid.asked(grid, "--grid") if grid else None
        self._layout = layout = training.layout
        self._training, self._canvas = training, training.canvas
        self._values, self._pose, self._swept = values, pose, swept
        self._attitudes: dict[Path, Attitude] = {}
        self._rules = {
            name: from_stored(FieldRule, rule, "The checkpoint")
            for name, rule in (training.statistics.field_rules or {}).items()
        }
        self._shots: list[Shot] = []
        self._outlines: dict[Path, GeometryFile] = {}  # Other geometry is too large to keep.
        # Of a solver's cases, which are slow to resample: on each of `_canvases`.
        self._distances: dict[Path, list[Array]] = {}
        self._shot_grids: dict[Shot, OtherGrid] = {}  # Of the shots that lack the run's grid.
        self.refusals: list[str] = []
        self.notes: list[str] = []
        self.has_truth = False
        self.airfoil_pose: Pose | None = None  # Of the last airfoil, if there is one.
        self.paths, has_predictions = find_sources(source)
        if not any(path.suffix.lower() in OUTLINES for path in self.paths):
            turn = None if training.angles.turns_inflow else pose.angle
            _refuse_pose(replace(pose, angle=turn), f"{source} has none")
        self._readable = self._accepted(self.paths, self._open)
        if self._readable[0].suffix.lower() in SHOTS and is_shot(
            self._readable[0], training, self.notes
        ):
            self._find_shots(None if has_predictions or self.refusals else source, bool(grid))
            self.names = [shot.name for shot in self._shots]
            return
        if not layout.masked:
            raise InputError(
                f"{self._readable[0]} can give only geometry, and the run has no SDF. Give a shot "
                f"with {', '.join(layout.given)} on {grid_text(layout.grid)} cells."
            )
        if self._readable[0].is_dir():
            self._readable = self._accepted(self._readable, self._check_folder)
            self.names = [folder.absolute().name for folder in self._readable]
            return
        needed = [name for name in layout.given if name not in (SDF, *training.angles.names)]
        self._require(self._readable[0], needed, self._attitude("airfoil").values)
        self._readable = self._accepted(self._readable, self._check_geometry)
        stems = Counter(path.stem for path in self.paths)
        self.names = [p.stem if stems[p.stem] == 1 else p.name for p in self._readable]

    def _accepted(self, items: Iterable[_Item], check: Callable[[_Item], object]) -> list[_Item]:
        """Those that pass. All are checked first, since the output file needs their number."""
        accepted = []
        for item in items:
            try:
                check(item)
                accepted.append(item)
            except InputError as error:
                self.refusals.append(str(error))
        if not accepted:
            several = f"None of the {len(self.refusals)} can be predicted:{listed(self.refusals)}"
            raise InputError(several if len(self.refusals) > 1 else self.refusals[0])
        return accepted

    def _open(self, path: Path) -> None:
        if path.suffix.lower() in SHOTS:
            with blaming(path):
                ShotFile(path).close()

    def _find_shots(self, whole: Path | None, has_grid: bool) -> None:
        """`whole` is the source, if it holds nothing but the shots."""
        parts = []
        with suppress(InputError):  # Reading the files one by one then names the bad ones.
            parts = [geometries(whole, self._layout)] if whole else []
        if not parts:
            self._accepted(self._readable, lambda one: parts.append(geometries(one, self._layout)))
        self._stored, shots = parts[0][0], [shot for _, own in parts for shot in own]
        shots = self._accepted(shots, self._place)
        grids = [grid_of(shot, self._stored) for shot in shots]
        finest = self._shot_grids.get(shots[grids.index(max(grids, key=math.prod))])
        if finest and not has_grid:
            self.other = finest.in_run_unit()
        if count := sum(grid != (self.other or self._layout).grid for grid in grids):
            self.notes.append(
                f"{count} of the {len(shots)} shots have another grid than the answer, so they are "
                "not scored. `hpc-train infer` scores shots on their own grid."
            )

        def check(shot: Shot) -> None:
            self.has_truth |= self._from_shot(readers(shot), shot).truth is not None

        with self._readers() as readers:
            self._shots = self._accepted(shots, check)

    def _place(self, shot: Shot) -> None:
        if shot.storage:
            self._shot_grids[shot] = grid_of_shot(shot, self._stored, self._training)

    @contextmanager
    def _readers(self) -> Iterator[Callable[[Shot], Reader]]:
        """Gives the reader that reads a shot as it is stored."""
        with ExitStack() as stack:
            for_layout = cache(lambda layout: stack.enter_context(closing(Reader(layout))))
            yield lambda shot: for_layout(shot.layout(self._stored))

    def _check_geometry(self, path: Path) -> None:
        section = read_section(path)
        kind: ShapeKind = "polygon" if section is None else "airfoil"
        kind = kind if path.suffix.lower() in OUTLINES else "fixed"
        self._attitudes[path] = attitude = self._attitude(kind)
        pose = replace(self._pose, angle=attitude.turn)
        if kind == "fixed":
            _refuse_pose(pose, f"{path} is none")
        self._require(path, self._training.angles.names, attitude.values)
        if section is not None:
            self.airfoil_pose = pose = airfoil_pose(section, pose, self._training)
        file = read_onto(path, self._canvas, pose)
        if self._canvas.has_walls and (self._canvas.distance(file.geometry) <= 0).all():
            raise InputError(f"{path}: its obstacles cover the whole domain; scale them down.")
        if file.inverted:
            exchanged = "is read with solid and fluid exchanged, as its border must be fluid."
            self.notes.append(f"{path} {exchanged}")
        if path.suffix.lower() in OUTLINES:
            self._outlines[path] = file
        self.notes += [f"{path}: {note}" for note in file.notes]

    def _check_folder(self, folder: Path) -> None:
        """A solver's case, whose parameters.json gives what the options do not."""
        training, stated = self._training, folder_parameters(folder)
        sample = prepared_on_grid(folder, training.frame.coordinates(self._layout.grid))
        stated = {n: float(own) for n, own in sample.fields.items() if not np.ndim(own)} | stated
        own = {name: stated[name] for name in training.parameters if name in stated}
        attitude = self._attitude("fixed", own)
        self._attitudes[folder] = attitude = replace(attitude, values=own | attitude.values)
        self._require(folder, [n for n in self._layout.given if n != SDF], attitude.values)
        samples = [sample]
        if self.other:
            samples.append(prepared_on_grid(folder, self.other.frame.coordinates(self.other.grid)))
        self._distances[folder] = [own.fields[SDF].astype(np.float32) for own in samples]

    def _attitude(self, kind: ShapeKind, own: Mapping[str, float] | None = None) -> Attitude:
        return self._training.angles.resolve(self._pose.angle, self._values, kind, own, self._swept)

    def require_reynolds(self) -> None:
        """For the solver, where neither the run nor an option gives the number."""
        if lacking := next((case.name for case in self if case.reynolds is None), None):
            raise InputError(
                f"--refine needs a Reynolds number. The run's data have a range of them, and "
                f"{lacking} gives none. Pass --reynolds VALUE."
            )

    def __iter__(self) -> Iterator[Case]:
        return self.named(set(self.names))

    def named(self, names: Collection[str]) -> Iterator[Case]:
        if self._shots:
            with self._readers() as readers:
                yield from (self._from_shot(readers(s), s) for s in self._shots if s.name in names)
            return
        for name, path in zip(self.names, self._readable, strict=True):
            if name not in names:
                continue
            geometry, distances = None, self._distances.get(path)
            if distances is None:
                geometry = (self._outlines.get(path) or read_onto(path, self._canvas)).geometry
                distances = [canvas.distance(geometry) for canvas in self._canvases()]
            given, *other = ({SDF: own * np.float32(self._training.sdf_scale)} for own in distances)
            case = Case(name, given, geometry=geometry, on_other_grid=next(iter(other), None))
            yield self._completed(case, self._attitudes[path])

    def _canvases(self) -> Iterator[Canvas]:
        """The run's, and that of any other grid. A shape is drawn on each, and not resampled."""
        yield self._canvas
        if self.other:
            grid, frame = self.other.grid, self.other.frame
            yield replace(self._canvas, grid=grid, origin=frame.origin, spacing=frame.spacing)

    def _completed(self, case: Case, attitude: Attitude) -> Case:
        """With the inputs that options give, and then those that follow from the geometry."""
        layout, given, warnings = (
            self._layout,
            dict(case.given),
            [*case.warnings, *attitude.warnings],
        )
        for name, value in attitude.values.items():
            given[name] = np.full(layout.grid, value, float if layout.offset(name) else np.float32)
        for name, rule in self._rules.items():
            if name in given:
                continue
            given[name] = layout.restored(name, rule.apply(given[SDF]))
            if cells := rule.estimated_cells(given[SDF]):
                warnings.append(
                    f"{name} is taken from neighbours in {cells} cells that were solid in every "
                    "training shot."
                )
        if self.other and (known := case.on_other_grid) is not None:
            known = {name: own for name, own in known.items() if name not in attitude.values}
            rest = {name: own for name, own in given.items() if name == SDF or name not in known}
            case = replace(
                case, on_other_grid=self.other.from_run.inputs(rest, known.get(SDF)) | known
            )
        return replace(case, given=given, warnings=tuple(warnings))

    def _from_shot(self, reader: Reader, shot: Shot) -> Case:
        own_grid, shot = self._shot_grids.get(shot), shot.as_stored()
        with reader.opened(shot) as file:
            angles = {name: stated_number(file, shot, name) for name in self._training.angles.names}
        attitude = self._attitude("fixed", {k: v for k, v in angles.items() if v is not None})
        _refuse_pose(replace(self._pose, angle=attitude.turn), f"{shot} is none")
        stored, has_truth = reader.layout, holds_truth(reader, shot, attitude.values)
        inputs = [name for name in stored.inputs if name not in attitude.values]
        if not (inputs or stored.masked):
            inputs = list(stored.inputs)
        with reader.opened(shot) as file:
            absent = [
                name
                for name in inputs
                if name != SDF and not (file.find(name, stored.stored_level) or file.find(name))
                if stated_number(file, shot, name) is None
            ]
            self._require(shot, absent, attitude.values)
            layout = replace(stored, inputs=tuple(name for name in inputs if name not in absent))
            own = Reader(layout)
            sample, reynolds = own.sample(file, shot), stated_number(file, shot, "reynolds")
            warnings = () if own_grid else tuple(coordinate_warnings(file, stored, self._training))
        if own.walls and own.walls.is_exception:
            warnings += (f"In this shot, {own.walls.note()}.",)
        fields = zip(layout.given, sample["given"], strict=True)
        given = {name: layout.restored(name, field) for name, field in fields}
        flow = zip(layout.targets, sample[f"targets{layout.levels - 1}"], strict=True)
        fluid = layout.fluid_cells(sample)
        truth = {n: layout.restored(n, field, fluid) for n, field in flow} if has_truth else None
        case = Case(shot.name, given, truth, None, reynolds, warnings)
        return self._completed(_between_grids(case, own_grid, self.other), attitude)

    def _require(self, source: Path | Shot, names: list[str], values: Collection[str]) -> None:
        missing = [name for name in names if name not in values and name not in self._rules]
        statistics = self._training.statistics
        if fields := [name for name in missing if name in (statistics.varying or ())]:
            cause = "In training, that did not follow from the geometry alone."
            if statistics.field_rules is None:
                cause = "A run trained anew keeps such fields where they follow from the geometry."
            raise InputError(
                f"The run needs {' and '.join(fields)} in every cell, which {source} does not "
                f"give. {cause} Give a shot (.h5 or .nc) with {', '.join(self._layout.given)} on "
                f"{grid_text(self._layout.grid)} cells."
            )
        if missing:
            flags = ("--reynolds VALUE" if is_reynolds(n) else f"--set {n}=VALUE" for n in missing)
            raise InputError(
                f"The run needs {' and '.join(missing)}, which {source} does not give. Pass "
                f"{' '.join(flags)}."
            )


def _between_grids(case: Case, own: OtherGrid | None, other: OtherGrid | None) -> Case:
    """A shot's case on its `own` grid, for an answer on the `other`. None is the run's grid."""
    stored = case.given
    if own:
        warnings = case.warnings if own.is_confirmed else (*case.warnings, UNCONFIRMED)
        case = replace(case, given=own.to_run.inputs(stored), warnings=warnings)
    if not other:
        return replace(case, truth=None) if own else case
    straight = other.from_run
    if own:
        straight = replace(own.to_run, resampling=own.to_run.resampling.then(straight.resampling))
    sdf = {SDF: stored[SDF] * straight.sdf_scale} if SDF in stored else {}
    if straight.resampling.changes_nothing:
        return replace(case, on_other_grid=stored | sdf)
    inputs = straight.inputs(stored, straight.resampling.smooth(sdf[SDF]) if sdf else None)
    return replace(case, truth=None, on_other_grid=inputs)


def _refuse_pose(pose: Pose, finding: str) -> None:
    if flags := pose.given():
        raise InputError(
            f"--{next(iter(flags))} places an outline ({', '.join(OUTLINES)}), and {finding}. "
            "Leave it out."
        )
