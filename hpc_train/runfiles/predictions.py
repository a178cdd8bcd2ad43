"""The ranks' prediction files, written and read in parts so that no split need fit in memory."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import netCDF4
import numpy as np
import psutil
from numpy.typing import NDArray

from hpc_train.geometry.coordinates import Frame, unlocated
from hpc_train.runfiles.names import attributes_of
from hpc_train.runfiles.paths import SPLITS, InferencePaths, RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.runfiles.stored import from_stored, to_stored
from hpc_train.util.atomic import check_format
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.netcdf import Attribute, add_variable, new_netcdf

if TYPE_CHECKING:
    import xarray as xr

Axes = Mapping[str, int]
_ORIGIN = ("size", "checkpoint", "data_fingerprint")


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
    precise: Collection[str] = ()  # The fields whose offset is too large for float32.
    _wide: set[str] = field(default_factory=set, init=False)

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
            if name in self.precise:
                self._wide.add(name + kind + suffix)

    def storage(self, variable: str) -> str:
        return "f4" if variable in self.fields and variable not in self._wide else "f8"


@contextmanager
def prediction_file(
    path: Path, samples: int, schema: Schema, attributes: Mapping[str, Attribute]
) -> Iterator[PredictionFile]:
    """A rank without samples has all the variables too."""
    frame = json.dumps(to_stored(schema.frame))
    with new_netcdf(path, {**attributes, "frame": frame}) as file:
        file.createDimension("sample", samples)
        file.createVariable("shot", str, ("sample",)).long_name = "stem of the source file"
        for axis, positions in schema.coordinates.items():
            add_variable(file, axis, (axis,), positions, **schema.frame.attributes(axis[0]))
        variables = dict(schema.fields)
        variables.update({name: ({}, attributes_of(name)) for name in schema.scores})
        for name, (axes, own) in variables.items():
            variable = file.createVariable(name, schema.storage(name), ("sample", *axes))
            variable.setncatts(own | {"coordinates": "shot"})
        yield PredictionFile(file)


class Predictions:
    """One split's files of all ranks. It keeps one of them open after `read`, until `close`.

    With `on_fault`, a missing or damaged file is reported there and left out.
    """

    def __init__(
        self, paths: InferencePaths, split: str, on_fault: Callable[[str], None] | None = None
    ) -> None:
        self._places: dict[str, tuple[Path, int]] = {}
        self._open: tuple[Path, netCDF4.Dataset] | None = None
        self.files: list[Path] = []
        self.counts: dict[int, int] = {}  # Of samples, by rank.
        others = paths.all_predictions(split) if on_fault else []
        self._describe([paths.predictions(split, 0), *others])
        for rank in range(self.attributes["size"]):
            try:
                self._add(rank, paths.predictions(split, rank))
            except InputError as error:
                if on_fault is None:
                    raise
                on_fault(str(error))
        self.shots = list(self._places)

    def _describe(self, candidates: list[Path]) -> None:
        """From the first file that can be read."""
        for path in candidates:
            try:
                with _opened(path) as file:
                    self.attributes: dict[str, Any] = dict(file.__dict__)
                    self.targets = [n for n in file.variables if f"{n}_hat" in file.variables]
                    self.precise = [n for n in self.targets if file[n].dtype == np.float64]
                    self.is_masked = "SDF" in file.variables
                    self.has_spread = f"{self.targets[0]}_std" in file.variables
                    self.grid: tuple[int, ...] = file[self.targets[0]].shape[1:]
                break
            except InputError:
                if path is candidates[-1]:
                    raise
        self.fingerprint = str(self.attributes.get("split_fingerprint"))
        self.typical: dict[str, float] = json.loads(self.attributes.get("typical_sizes", "{}"))
        stored = self.attributes.get("frame")
        self.frame = unlocated((1.0,) * len(self.grid))
        if stored:
            self.frame = from_stored(Frame, json.loads(stored), path)

    def _add(self, rank: int, path: Path) -> None:
        with _opened(path) as file:
            if any(file.__dict__.get(name) != self.attributes.get(name) for name in _ORIGIN):
                raise InputError(
                    f"{path} is left from another inference than the other ranks' files. "
                    "`hpc-train infer` writes it again."
                )
            shots = file["shot"][:]
        self._places |= {shot: (path, row) for row, shot in enumerate(shots)}
        self.counts[rank] = len(shots)
        self.files.append(path)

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
        for path in self.files:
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


def find_inference(root: Path, epoch: int | None = None) -> InferencePaths | None:
    """Of `epoch`; by default of the best one, or failing that the latest.

    `root` is a run, an ensemble, or a folder that `infer --out_dir` has filled.
    """
    paths = RunPaths(root)
    found = InferencePaths.found_in(paths.inference) or InferencePaths.found_in(root)
    wanted = read_status(paths.status).get("best_epoch") if epoch is None else epoch
    latest = found[-1] if found and epoch is None else None
    return next((own for own in found if own.epoch == wanted), latest)


def load_predictions(
    run: str | PathLike[str], split: str = "test", *, epoch: int | None = None
) -> "xr.Dataset":
    """A split's truth, predictions and scores from all ranks, along `sample`, sorted by `shot`.

    They are those of `epoch`; by default of the best one, or failing that the latest inferred.
    """
    import xarray as xr

    if split not in SPLITS:
        raise InputError(
            f"The split '{split}' is none of {', '.join(SPLITS)}.{suggest(split, SPLITS)}"
        )
    paths = find_inference(Path(run).expanduser(), epoch)
    if paths is None or not paths.all_predictions(split):
        when = "" if epoch is None else f" of epoch {epoch}"
        raise InputError(
            f"{run} holds no {split} predictions{when}. `hpc-train infer --splits {split}` "
            "writes them."
        )
    own = Predictions(paths, split)
    size = sum(path.stat().st_size for path in own.files)
    if 2 * size > psutil.virtual_memory().available:
        raise InputError(
            f"The {split} predictions take {size / 1e9:.1f} GB, over half of the free memory. "
            f"Open the files in {paths.folder} one by one with xarray.open_dataset."
        )
    ranks = (xr.load_dataset(path, engine="netcdf4") for path in own.files)
    joined = xr.concat([part for part in ranks if part.sizes["sample"]], "sample", "all")
    del joined.attrs["rank"]
    return joined.sortby("shot").set_xindex("shot")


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
