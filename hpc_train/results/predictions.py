"""The ranks' prediction files, written and read in parts so that no split need fit in memory."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from hpc_train.atomic import check_format
from hpc_train.errors import InputError
from hpc_train.frame import Frame, unlocated
from hpc_train.netcdf import Attribute, add_variable, new_netcdf
from hpc_train.paths import InferencePaths
from hpc_train.results.names import attributes_of

Axes = Mapping[str, int]


class PredictionFile:
    def __init__(self, file: netCDF4.Dataset) -> None:
        self._file = file
        self._filled = 0

    def append(self, shots: list[str], arrays: Mapping[str, NDArray[Any]]) -> None:
        rows = slice(self._filled, self._filled + len(shots))
        self._file["shot"][rows] = np.array(shots, object)
        for name, values in arrays.items():
            self._file[name][rows] = values
        self._filled = rows.stop


@dataclass(frozen=True)
class Schema:
    """A prediction file's variables. Fields are on `sample` and their axes."""

    frame: Frame
    fields: dict[str, tuple[Axes, dict[str, str]]] = field(default_factory=dict)
    coordinates: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    scores: list[str] = field(default_factory=list)

    def add_fields(
        self,
        names: Iterable[str],
        kinds: Iterable[str],
        grid: tuple[int, ...],
        suffix: str = "",
        cell: int = 1,
    ) -> None:
        """`kinds` are of "", `_hat` and `_std`. A coarser level has a `suffix` and a `cell`."""
        own = {axis + suffix: at for axis, at in self.frame.coordinates(grid, cell).items()}
        self.coordinates.update(own)
        for name, kind in product(names, kinds):
            axes = {axis: len(at) for axis, at in own.items()}
            self.fields[name + kind + suffix] = axes, self.frame.attributes(name, kind)


@contextmanager
def prediction_file(
    path: Path, samples: int, schema: Schema, attributes: Mapping[str, Attribute]
) -> Iterator[PredictionFile]:
    """A rank without samples has all the variables too."""
    frame = json.dumps(schema.frame.plain())
    with new_netcdf(path, {**attributes, "frame": frame}) as file:
        file.createDimension("sample", samples)
        file.createVariable("shot", str, ("sample",)).long_name = "stem of the source file"
        for axis, positions in schema.coordinates.items():
            add_variable(file, axis, (axis,), positions, **schema.frame.attributes(axis[0]))
        variables = dict(schema.fields)
        variables.update({name: ({}, attributes_of(name)) for name in schema.scores})
        for name, (axes, own) in variables.items():
            variable = file.createVariable(name, "f4" if axes else "f8", ("sample", *axes))
            variable.setncatts(own | {"coordinates": "shot"})
        yield PredictionFile(file)


class Predictions:
    """One split's files of all ranks. It keeps one of them open after `read`, until `close`."""

    def __init__(self, paths: InferencePaths, split: str) -> None:
        self._places: dict[str, tuple[Path, int]] = {}
        self._open: tuple[Path, netCDF4.Dataset] | None = None
        with _opened(paths.predictions(split, 0)) as file:
            self.attributes: dict[str, Any] = dict(file.__dict__)
            self.targets = [name for name in file.variables if f"{name}_hat" in file.variables]
            self.is_masked = "SDF" in file.variables
            self.grid: tuple[int, ...] = file[self.targets[0]].shape[1:]
        self.fingerprint = str(self.attributes.get("split_fingerprint"))
        stored = self.attributes.get("frame")
        self.frame = Frame(**json.loads(stored)) if stored else unlocated((1.0,) * len(self.grid))
        self._paths = [paths.predictions(split, rank) for rank in range(self.attributes["size"])]
        for path in self._paths:
            with _opened(path) as file:
                self._places |= {shot: (path, row) for row, shot in enumerate(file["shot"][:])}
        self.shots = list(self._places)

    def read(self, shot: str, name: str) -> NDArray[Any]:
        path, row = self._places[shot]
        with _blaming(path):
            if self._open is None or self._open[0] != path:
                self.close()
                self._open = path, netCDF4.Dataset(path)
                self._open[1].set_auto_mask(False)
            return np.asarray(self._open[1][name][row])

    def scores(self) -> dict[str, dict[str, float]]:
        """By shot: the variables that have one value a sample."""
        found = {}
        for path in self._paths:
            with _opened(path) as file:
                own = file.variables.items()
                columns = {k: v[:].tolist() for k, v in own if v.dimensions == ("sample",)}
            for row, shot in enumerate(columns.pop("shot")):
                found[shot] = {name: values[row] for name, values in columns.items()}
        return found

    def close(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None


@contextmanager
def _opened(path: Path) -> Iterator[netCDF4.Dataset]:
    with _blaming(path), netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        check_format(file.format_version, path)
        yield file


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, KeyError, IndexError, AttributeError):
        fault = "damaged" if path.exists() else "missing"
        raise InputError(f"{path} is {fault}. `hpc-train infer` writes it again.") from None
