"""The files of `predict`. Each takes a rollout block by block, and keeps no frame in memory."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np

from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.predict.starts import Sources, Start
from hpc_train.problems.rollouts.recording import (
    PREDICTED,
    TIME_OFFSET,
    Recorder,
    Recording,
    add_time_offset,
)
from hpc_train.problems.rollouts.rollout import Rollout
from hpc_train.problems.trust.growth import Growth
from hpc_train.runfiles.calibration import BOUNDS
from hpc_train.runfiles.names import BLOWN_UP
from hpc_train.runfiles.prediction_writer import prediction_file
from hpc_train.util.atomic import atomic_path, make_folder
from hpc_train.util.csv_files import new_csv
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute

_COUNTS = ("frame_count", BLOWN_UP, "outside_training")
_FRAME_FILE = re.compile(r"frame_\d+\.vt[iu]")


class Output(ABC):
    """Inside `opened`, each rollout is begun, added to and ended in turn. States are scaled."""

    def __init__(
        self,
        out: Path,
        sources: Sources,
        of: Recording,
        starts: Sequence[Start],
        time_units: str,
        growth: Growth | None,
    ) -> None:
        self.paths = self._paths(out, [start.shot.name for start in starts])
        self._sources, self._of, self._starts, self._time_units = sources, of, starts, time_units
        # A variable of the user's own keeps its name.
        taken = {*of.targets, *of.contents.schema([]).fields}
        self._growth = growth
        self._estimate_names = [n for n in growth.names if n not in taken] if growth else []

    def _paths(self, out: Path, names: Sequence[str]) -> list[Path]:
        return [out]

    @contextmanager
    def opened(self, attributes: Mapping[str, Attribute]) -> Iterator[None]:
        yield

    def begin(self, start: Start, live: Array, estimate: float) -> None:
        self._start, self._live, self._estimate = start, live, estimate

    def _estimates(self, first: int, states: Array) -> dict[str, Array]:
        """The estimated error and the intervals' ends of these frames, if the run has them."""
        if not (growth := self._growth):
            return {}
        contents, shot, loads, scales = self._of.contents, self._start.shot, {}, {}
        if contents.series_names and first < growth.steps:
            physical = self._of.scaling.restored(states, self._live)
            loads = contents.series(shot, physical)
            scales = self._sources.space.miss_scales(
                shot, contents.by_target(shot, physical) | loads
            )
        found = growth.at(first + np.arange(len(states)), self._estimate, loads, scales)
        return {name: found[name] for name in self._estimate_names}

    @abstractmethod
    def add(self, first: int, states: Array) -> None: ...

    def end(self, rollout: Rollout, *, is_outside: bool) -> None:  # noqa: B027
        pass


class _NetcdfFile(Output):
    """Like the file of `infer`, without the truth and the scores."""

    @contextmanager
    def opened(self, attributes: Mapping[str, Attribute]) -> Iterator[None]:
        starts, units = self._starts, self._time_units
        self._first, step = starts[0].time, self._of.time_step
        if are_apart := np.ptp([start.time for start in starts]) > 1e-6 * step:
            self._first = min(start.time - start.stored.first for start in starts)
            say(f"The trajectories' times differ, so add each one's {TIME_OFFSET} to `time`.")
        times = self._first + step * np.arange(max(start.steps for start in starts))
        schema = self._of.schema([start.shot for start in starts], [PREDICTED], times, units)
        schema.scores.extend(_COUNTS)
        for name in self._estimate_names:
            kind = next((end for end in BOUNDS if name.endswith(end)), "")
            schema.add_numbers([name.removesuffix(kind)], [kind], over_time=True)
        if are_apart:
            add_time_offset(schema, units)
        self._are_apart = are_apart
        with prediction_file(self.paths[0], len(starts), schema, attributes) as self._file:
            yield

    def begin(self, start: Start, live: Array, estimate: float) -> None:
        super().begin(start, live, estimate)
        constants = self._of.contents.constants(start.shot)
        if self._are_apart:
            constants[TIME_OFFSET] = np.array(start.time - self._first)
        self._file.begin_sample(start.shot.name, constants)
        self._recorder = Recorder(self._of, self._file, start.shot, live, PREDICTED)

    def add(self, first: int, states: Array) -> None:
        self._recorder.add(states)
        for name, values in self._estimates(first, states).items():
            self._file.write_frames(name, first, values)

    def end(self, rollout: Rollout, *, is_outside: bool) -> None:
        lasting = {} if rollout.has_blown_up else self._recorder.summary()
        counts = zip(_COUNTS, (rollout.steps, rollout.has_blown_up, is_outside), strict=True)
        self._file.end_sample(lasting | dict(counts))


class _ParaViewSeries(Output):
    """For each trajectory, NAME.pvd lists the files in the folder NAME_frames with their times."""

    def _paths(self, out: Path, names: Sequence[str]) -> list[Path]:
        if len(names) == 1:
            return [out]
        endings = [re.sub(r"[^\w.+-]", "_", name)[:100] for name in names]
        if len({ending.lower() for ending in endings}) < len(endings):
            endings = [f"{number}_{ending}" for number, ending in enumerate(endings)]
        return [out.with_stem(f"{out.stem}_{ending}") for ending in endings]

    @contextmanager
    def opened(self, attributes: Mapping[str, Attribute]) -> Iterator[None]:
        self._left = iter(self.paths)
        yield

    def begin(self, start: Start, live: Array, estimate: float) -> None:
        super().begin(start, live, estimate)
        self._path, self._write = next(self._left), self._sources.frame_writer(start.shot)
        self._folder = self._path.with_name(f"{self._path.stem}_frames")
        make_folder(self._folder)
        # If this command is cut short, no list may be left that mixes old frames with new ones.
        self._path.unlink(missing_ok=True)
        for path in self._folder.iterdir():
            if _FRAME_FILE.fullmatch(path.name):
                path.unlink()

    def _frame_name(self, step: int) -> str:
        return f"frame_{step:06}{self._sources.frame_suffix}"

    def add(self, first: int, states: Array) -> None:
        of, shot = self._of, self._start.shot
        physical = of.scaling.restored(states, self._live)
        pairs = zip(of.targets, of.scaling.needs_double(), strict=True)
        single = {name for name, is_double in pairs if not is_double}
        named = of.contents.by_target(shot, physical) | of.contents.series(shot, physical)
        named |= self._estimates(first, states)
        for row in range(len(states)):
            values = {n: own[row].astype("f4" if n in single else "f8") for n, own in named.items()}
            self._write(self._folder / self._frame_name(first + row), values)

    def end(self, rollout: Rollout, *, is_outside: bool) -> None:
        with atomic_path(self._path) as temporary, temporary.open("w", encoding="utf-8") as file:
            file.write('<?xml version="1.0"?>\n<VTKFile type="Collection" version="0.1">\n')
            file.write("<Collection>\n")
            for step in range(rollout.steps):
                name = quoteattr(f"{self._folder.name}/{self._frame_name(step)}")
                file.write(f'<DataSet timestep="{self._start.time_at(step)}" file={name}/>\n')
            file.write("</Collection>\n</VTKFile>\n")


class _Table(Output):
    """A row for each frame, with its numbers such as the forces."""

    @contextmanager
    def opened(self, attributes: Mapping[str, Attribute]) -> Iterator[None]:
        names = ["case", "time", *self._of.contents.series_names, *self._estimate_names]
        with new_csv(self.paths[0], names) as self._add_row:
            yield

    def add(self, first: int, states: Array) -> None:
        start = self._start
        series = self._of.contents.series(start.shot, self._of.scaling.restored(states, self._live))
        series |= self._estimates(first, states)
        for row in range(len(states)):
            numbers = {name: float(own[row]) for name, own in series.items()}
            self._add_row({"case": start.shot.name, "time": start.time_at(first + row)} | numbers)


def output_for(
    out: Path,
    sources: Sources,
    of: Recording,
    starts: Sequence[Start],
    time_units: str,
    growth: Growth | None,
) -> Output:
    kinds: dict[str, type[Output]] = {".nc": _NetcdfFile, ".h5": _NetcdfFile}
    kinds |= {".pvd": _ParaViewSeries} | ({".csv": _Table} if of.contents.series_names else {})
    if out.suffix.lower() not in kinds or out.is_dir():
        table = ", .csv (the forces of each frame)" if ".csv" in kinds else ""
        raise InputError(
            f"--out {out}: for a rollout, name a file that ends in .nc (NetCDF){table} or .pvd "
            "(a series for ParaView)."
        )
    return kinds[out.suffix.lower()](out, sources, of, starts, time_units, growth)
