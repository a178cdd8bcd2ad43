"""The trajectories on a grid that `predict` starts from, and their frames for ParaView."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.find_files import find_files
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.read_coordinates import placement
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.grids import TrajectoryReader, grid_trajectories_in
from hpc_train.distributed.console import say
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.problems.fields import velocity_columns
from hpc_train.problems.predictor import PredictRequest
from hpc_train.problems.rollouts.predict.starts import (
    FrameWriter,
    Sources,
    is_rollout_file,
    parameter_values,
)
from hpc_train.problems.unsteady.encoding import GridEncoding
from hpc_train.problems.unsteady.options import UnsteadyOptions
from hpc_train.problems.unsteady.space import GridSpace, require_same_grid
from hpc_train.problems.vtk_files import write_vtk
from hpc_train.util.errors import InputError

_SHIFT = 0.25  # Cells. Two trajectories' coordinates may differ by that much.


class _Reader(TrajectoryReader):
    """It has `values` for some parameters, which a file need not hold, and the run's units."""

    def __init__(self, layout: Layout, values: Mapping[str, float], trained: Frame) -> None:
        super().__init__(layout)
        self._values, self._trained = values, trained
        inputs = tuple(name for name in layout.inputs if name not in values)
        self._stored = TrajectoryReader(replace(layout, inputs=inputs))

    def close(self) -> None:
        super().close()
        self._stored.close()

    def constants(self, shot: Shot) -> tuple[Array, Array]:
        stored, fluid = self._stored.constants(shot)
        named = dict(zip(self._stored.layout.given, stored, strict=True)) | dict(self._values)
        given = np.empty((len(self.layout.given), *self.layout.grid))
        for values, name in zip(given, self.layout.given, strict=True):
            values[...] = named[name]
        return given, fluid

    def frames(self, shot: Shot, first: int, count: int, stride: int = 1) -> Array:
        return self._stored.frames(shot, first, count, stride)

    def frame_of(self, shot: Shot) -> Frame:
        """The run's, with the shot's own coordinates if it has any."""
        with closing(Reader(self.layout)) as reader, reader.opened(shot) as file:
            found = placement(file, self.layout)
        if not found:
            return self._trained
        return replace(self._trained, origin=found[0], spacing=found[1], is_located=True)


class GridSources(Sources):
    space: GridSpace
    frame_suffix = ".vti"

    def __init__(
        self, request: PredictRequest, encoding: GridEncoding, options: UnsteadyOptions
    ) -> None:
        self._encoding, self.refusals = encoding, []
        self._values = parameter_values(request, encoding.parameters)
        layout, self.shots = self._find(request.source)
        self.space = GridSpace(options, layout, {"": self.shots})
        self.space.encoding = encoding
        self.space.reader = _Reader(layout, self._values, encoding.frame)
        self._shares_coordinates = request.out.suffix.lower() != ".pvd"
        self._origin: tuple[float, ...] = ()  # Of the first shot, which a NetCDF file has for all.

    def _find(self, source: Path) -> tuple[Layout, list[Shot]]:
        trained = self._encoding.layout
        if not source.exists():
            raise InputError(f"{source} does not exist.")
        if not source.is_dir():
            self.paths = [source]
            return grid_trajectories_in(source, trained)
        every = [path for own in find_files(source).values() for path in own]
        self.paths = [path for path in every if not is_rollout_file(path)]
        if not self.paths:
            raise InputError(
                f"{source} holds no trajectories (.nc, .h5 or .hdf5 files). `hpc-train import "
                "--time all` converts other formats."
            )
        if self.paths == every:
            with suppress(InputError):  # Reading the files one by one then names the bad ones.
                return grid_trajectories_in(source, trained)
        found = []
        for path in self.paths:
            try:
                found.append(grid_trajectories_in(path, trained))
            except InputError as error:
                self.refusals.append(str(error))
        return found[0][0] if found else trained, [shot for _, own in found for shot in own]

    def check(self, shot: Shot) -> Iterator[str]:
        trained, reader = self._encoding.layout, self.space.reader
        with closing(Reader(reader.layout)) as steady, steady.opened(shot) as file:
            if not (lead := file.find(trained.targets[0])):
                raise InputError(
                    f"{shot} has no {trained.targets[0]}. A rollout starts from given frames of "
                    f"{', '.join(trained.targets)}."
                )
            grid = file.grid(lead, trained.dim, patched=False)
            for name in self._encoding.parameters:
                is_known = name in self._values or file.find(name)
                if not is_known and file.parameter(name, shot) is None:
                    raise InputError(f"{shot} does not give {name}. Pass --set {name}=VALUE.")
        require_same_grid(replace(trained, grid=grid), trained, shot)
        frame = reader.frame_of(shot)
        if frame.is_located:
            require_same_grid(replace(trained, spacing=frame.spacing), trained, shot)
        self._origin = self._origin or frame.origin
        shift = np.abs(np.subtract(frame.origin, self._origin) / frame.spacing).max()
        if self._shares_coordinates and shift > _SHIFT:
            say(f"Warning: {shot} lies elsewhere than the first input, whose coordinates it gets.")
        yield from self.space.input_warnings(shot)

    def frame_writer(self, shot: Shot) -> FrameWriter:
        layout, reader = self._encoding.layout, self.space.reader
        frame, given = reader.frame_of(shot), reader.constants(shot)[0].astype("f4")
        inputs = dict(zip(layout.given, given, strict=True))
        numbers = {name: float(inputs.pop(name).flat[0]) for name in self._encoding.parameters}
        velocity = [layout.targets[n] for n in velocity_columns(layout.targets, layout.dim) or ()]
        flat = [np.zeros(layout.grid, "f4")] * (3 - layout.dim)

        def write(path: Path, values: Mapping[str, Array]) -> None:
            named = {f"{name}_hat": values[name] for name in layout.targets} | inputs
            estimates = {name: float(own) for name, own in values.items() if not own.ndim}
            if velocity:
                named["velocity_hat"] = np.stack([*(values[n] for n in velocity[::-1]), *flat], -1)
            write_vtk(path, frame, layout.grid, named, estimates | numbers)

        return write
