"""The ranks' prediction files, written and read in parts so that no split need fit in memory."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import netCDF4
import numpy as np
import psutil
from numpy.typing import NDArray

from hpc_train.geometry.coordinates import Frame, unlocated
from hpc_train.runfiles.names import attributes_of, load_attributes
from hpc_train.runfiles.paths import SPLITS, InferencePaths, RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.runfiles.stored import from_stored, to_stored
from hpc_train.util.atomic import check_format
from hpc_train.util.errors import InputError, RunError, suggest
from hpc_train.util.netcdf import Attribute, add_variable, new_netcdf

if TYPE_CHECKING:
    import xarray as xr

RESERVED_NAMES = ("sample", "shot")
TIME = "time"  # The axis of a rollout's predicted frames.
_LONGEST_CHUNK = 4096
_ORIGIN = ("size", "checkpoint", "data_fingerprint")  # The same in all files of one inference.
_KINDS = {"": "{}", "_hat": "predicted {}", "_std": "standard deviation of the predicted {}"}
_BESIDE = {"_regression": "{}, by a regression", "_scale": "what {} is relative to"}


@dataclass(frozen=True)
class Variable:
    axes: Mapping[str, int]  # Their sizes, without `sample`.
    attributes: Mapping[str, str]
    is_double: bool
    # Its one axis then holds the values of all samples in turn, as a CF contiguous ragged array.
    is_ragged: bool = False
    # It then has the axis `time` before its `axes`, and is written in blocks of frames.
    over_time: bool = False


@dataclass(frozen=True)
class Schema:
    """A prediction file's variables: fields, and scores of one number per sample.

    A target `u` has up to three kinds of field: `u` is the truth, `u_hat` the prediction, and
    `u_std` an ensemble's spread.
    """

    frame: Frame | None = None  # Of fields on a grid.
    fields: dict[str, Variable] = field(default_factory=dict)
    coordinates: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    scores: list[str] = field(default_factory=list)
    precise: Collection[str] = ()  # The fields whose offset is too large for float32.
    # Axes that are not in space, such as `time`: their values and their attributes.
    other_axes: dict[str, tuple[NDArray[Any], dict[str, str]]] = field(default_factory=dict)

    def add_axis(self, name: str, values: NDArray[Any], **attributes: str) -> None:
        self.other_axes[name] = values, attributes

    def add_fields(
        self,
        names: Iterable[str],
        kinds: Iterable[str],
        grid: tuple[int, ...],
        suffix: str = "",
        cell: int = 1,
        *,
        over_time: bool = False,
    ) -> None:
        """Fields on the grid. A coarser level has a `suffix`, and `cell` fine cells in each one."""
        assert self.frame
        own = {axis + suffix: at for axis, at in self.frame.coordinates(grid, cell).items()}
        self.coordinates.update(own)
        axes = {axis: len(at) for axis, at in own.items()}
        for name, kind in product(names, kinds):
            attributes = self.frame.attributes(name, kind)
            self.fields[name + kind + suffix] = Variable(
                axes, attributes, name in self.precise, over_time=over_time
            )

    def add_array(self, name: str, kinds: Iterable[str], sample: NDArray[Any]) -> None:
        """A field without coordinates, of the shape and the precision of `sample`."""
        axes = {f"{name}_axis{axis}": size for axis, size in enumerate(sample.shape)}
        for kind in kinds:
            attributes = {"long_name": _KINDS[kind].format(name), "units": "unknown"}
            self.fields[name + kind] = Variable(axes, attributes, sample.dtype == np.float64)

    def add_ragged(
        self,
        axis: str,
        size: int,
        names: Iterable[str],
        kinds: Iterable[str],
        *,
        over_time: bool = False,
    ) -> None:
        """Fields whose lengths differ between samples. They add up to `size`, if that is not 0."""
        for name, kind in product(names, kinds):
            attributes = _of_kind(load_attributes(name), kind)
            self.fields[name + kind] = Variable(
                {axis: size}, attributes, name in self.precise, True, over_time
            )

    def add_numbers(
        self, names: Iterable[str], kinds: Iterable[str], *, over_time: bool = False
    ) -> None:
        """One per sample or per frame, such as a force or a parameter."""
        for name, kind in product(names, kinds):
            attributes = _of_kind(load_attributes(name), kind)
            self.fields[name + kind] = Variable({}, attributes, True, over_time=over_time)

    def add_scores_by_step(self, names: Iterable[str]) -> None:
        for name in names:
            self.fields[name] = Variable({}, attributes_of(name), True, over_time=True)


def _of_kind(attributes: Mapping[str, str], kind: str) -> dict[str, str]:
    text = (_KINDS | _BESIDE)[kind].format(attributes["long_name"])
    return {**attributes, "long_name": text}


class PredictionFile:
    def __init__(self, file: netCDF4.Dataset, variables: Mapping[str, Variable]) -> None:
        self._file = file
        self._variables = [n for n, v in variables.items() if not (v.is_ragged or v.over_time)]
        self._ragged = {name: next(iter(v.axes)) for name, v in variables.items() if v.is_ragged}
        self._ends = dict.fromkeys(self._ragged.values(), 0)
        self.count = 0  # Of the samples written.

    def append(self, shots: list[str], arrays: Mapping[str, NDArray[Any]]) -> None:
        """`arrays` have the samples on axis 0. A variable that they lack gets NaN."""
        rows = slice(self.count, self.count + len(shots))
        self._file["shot"][rows] = np.array(shots, object)
        for name in self._variables:
            variable = self._file[name]
            shape = (len(shots), *variable.shape[1:])
            values = arrays[name] if name in arrays else np.full(shape, np.nan, variable.dtype)
            if values.shape != shape:  # NetCDF would broadcast or reshape it.
                raise RunError(f"{name} has the shape {values.shape}, where {shape} is needed.")
            if shots:
                variable[rows] = values
        self.count = rows.stop

    def append_sample(self, shot: str, values: Mapping[str, Any]) -> None:
        """Ragged fields are written only through this."""
        for axis, start in self._ends.items():
            names = [name for name, own in self._ragged.items() if own == axis]
            self._file[f"{axis}_count"][self.count] = count = len(values[names[0]])
            self._ends[axis] += count
            for name in names:
                self._file[name][start : start + count] = values[name]
        self.append([shot], {name: np.asarray(own)[None] for name, own in values.items()})

    def begin_sample(self, shot: str, constants: Mapping[str, Any]) -> None:
        """For a rollout, whose frames follow. `constants` need a field of each ragged axis."""
        self._file["shot"][self.count] = shot
        for name in constants.keys() & self._ragged.keys():
            self._file[f"{self._ragged[name]}_count"][self.count] = len(constants[name])
        self._write(constants)

    def write_frames(self, name: str, first: int, values: NDArray[Any]) -> None:
        """Of the sample that was begun. Frames that are never written read as NaN."""
        frames = slice(first, first + len(values))
        if name in self._ragged:
            self._file[name][frames, self._rows(name)] = values
        else:
            self._file[name][self.count, frames] = values

    def end_sample(self, values: Mapping[str, Any]) -> None:
        self._write(values)
        for axis in self._ends:
            self._ends[axis] += int(self._file[f"{axis}_count"][self.count])
        self.count += 1

    def _write(self, values: Mapping[str, Any]) -> None:
        for name, own in values.items():
            self._file[name][self._rows(name) if name in self._ragged else self.count] = own

    def _rows(self, name: str) -> slice:
        """Those of the current sample, in a ragged field."""
        axis = self._ragged[name]
        start = self._ends[axis]
        return slice(start, start + int(self._file[f"{axis}_count"][self.count]))


@contextmanager
def prediction_file(
    path: Path, samples: int, schema: Schema, attributes: Mapping[str, Attribute]
) -> Iterator[PredictionFile]:
    """The one writer of prediction files. A rank without samples gets all the variables too."""
    if twice := schema.fields.keys() & {*schema.scores, *RESERVED_NAMES}:
        raise InputError(f"The name '{twice.pop()}' is taken in a prediction file. Choose another.")
    variables = schema.fields | {n: Variable({}, attributes_of(n), True) for n in schema.scores}
    with new_netcdf(path, attributes) as file:
        file.createDimension("sample", samples)
        file.createVariable("shot", str, ("sample",)).long_name = "stem of the source file"
        if frame := schema.frame:
            file.frame = json.dumps(to_stored(frame))
            for axis, positions in schema.coordinates.items():
                add_variable(file, axis, (axis,), positions, **frame.attributes(axis[0]))
        for axis, (values, described) in schema.other_axes.items():
            add_variable(file, axis, (axis,), values, **described)
        for name, own in variables.items():
            for axis in own.axes.keys() - file.dimensions.keys():
                file.createDimension(axis, own.axes[axis])
                if own.is_ragged:
                    counts = file.createVariable(f"{axis}_count", "i8", ("sample",))
                    counts.setncatts({"long_name": f"number of {axis}s", "sample_dimension": axis})
            axes = [TIME, *own.axes] if own.over_time else [*own.axes]
            axes = axes if own.is_ragged else ["sample", *axes]
            storage: dict[str, Any] = {"fill_value": np.nan} if TIME in schema.other_axes else {}
            if own.over_time and own.axes:  # Frames that a short rollout lacks then take no room.
                sizes = [min(max(1, size), _LONGEST_CHUNK) for size in own.axes.values()]
                storage |= {
                    "chunksizes": [1] * (len(axes) - len(sizes)) + sizes,
                    "chunk_cache": 2**20,
                }
            made = file.createVariable(name, "f8" if own.is_double else "f4", axes, **storage)
            made.setncatts({**own.attributes, **({} if own.is_ragged else {"coordinates": "shot"})})
        yield PredictionFile(file, variables)


class Predictions:
    """One split's files of all ranks. It keeps one of them open after `read`, until `close`.

    `predicted` names what the model predicts, and `targets` those of them whose truth is stored.
    Both are empty in a file of scores alone, and `grid` is empty unless the fields are on one.
    On a grid, `numbers` are the targets of one number, and `fields` the others.
    `ragged` gives the axis of each field on a mesh. `times` are those of a rollout's frames.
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
                    names = file.variables
                    self.predicted = [n.removesuffix("_hat") for n in names if _is_hat(file, n)]
                    self.targets = [name for name in self.predicted if name in names]
                    self.precise = [n for n in self.targets if file[n].dtype == np.float64]
                    self.has_spread = any(f"{name}_std" in names for name in self.predicted)
                    on_grid = [n for n in self.targets if file[n].dimensions[-1] == "x"]
                    self.grid: tuple[int, ...] = file[on_grid[0]].shape[1:] if on_grid else ()
                    self.times: NDArray[np.float64] | None = None
                    if "history_frames" in self.attributes:
                        self._describe_rollouts(file)
                    self.numbers: list[str] = []
                    if "frame" in self.attributes:
                        self.numbers = [n for n in self.targets if file[n].ndim == 1]
                    if self.numbers:  # There may be no field to show the grid.
                        self.grid = tuple(file[axis].size for axis in "zyx" if axis in names)
                    self.fields = [name for name in self.targets if name not in self.numbers]
                    self.is_masked = bool(self.grid) and "SDF" in names
                    counts = file.get_variables_by_attributes(sample_dimension=bool)
                    axes = [(*t, own.sample_dimension) for own in counts for t in ((), (TIME,))]
                    self.ragged = {
                        k: v.dimensions[-1] for k, v in names.items() if v.dimensions in axes
                    }
                break
            except InputError:
                if path is candidates[-1]:
                    raise
        self.fingerprint = str(self.attributes.get("split_fingerprint"))
        self.typical: dict[str, float] = json.loads(self.attributes.get("typical_sizes", "{}"))
        # An error that is listed here is the RMS length of these fields' errors, over its `_scale`.
        self.error_fields: dict[str, list[str]] = json.loads(
            self.attributes.get("error_fields", "{}")
        )
        stored = self.attributes.get("frame")
        self.frame = unlocated((1.0,) * len(self.grid))
        if stored:
            self.frame = from_stored(Frame, json.loads(stored), path)

    def _describe_rollouts(self, file: netCDF4.Dataset) -> None:
        """Only the fields that evolve are targets, and not their means, forces or frequency."""
        self.times, self.grid = file[TIME][:], self.grid[1:]
        self.time_units: str = file[TIME].units
        self.wavenumbers = file["wavenumber"][:] if "wavenumber" in file.variables else np.zeros(0)
        over_time = (name for name in self.targets if TIME in file[name].dimensions)
        self.targets = [name for name in over_time if file[name].dimensions != ("sample", TIME)]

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

    def read(
        self,
        shot: str,
        name: str,
        frames: slice | int = slice(None),
        where: tuple[slice | int, ...] = (),
    ) -> NDArray[Any]:
        """`frames` chooses among those of a variable that has a time axis.

        `where` chooses cells of a grid, or one point or face of a mesh.
        """
        path, row = self._places[shot]
        with _naming_damage(path):
            if self._open is None or self._open[0] != path:
                self.close()
                self._open = path, netCDF4.Dataset(path)
                self._open[1].set_auto_mask(False)
            file = self._open[1]
            axes = file[name].dimensions
            when = (frames,) if self.times is not None and TIME in axes else ()
            if axes[0] == "sample":
                return np.asarray(file[name][row, *when, *where])
            counts = file[f"{axes[-1]}_count"][: row + 1]
            first = counts[:-1].sum()
            places = first + where[0] if where else slice(first, counts.sum())
            return np.asarray(file[name][*when, places])

    def scores(self) -> dict[str, dict[str, float]]:
        """By shot: the variables that have one value per sample, and are not predictions."""
        kinds = _KINDS | _BESIDE if self.error_fields else _KINDS
        others = {name + kind for name in self.predicted for kind in kinds}
        others |= {f"{name}_scale" for name in self.error_fields}
        others |= {f"{axis}_count" for axis in self.ragged.values()}
        return {
            shot: {name: value for name, value in own.items() if name not in others}
            for shot, own in self._numbers.items()
        }

    def column(self, name: str) -> NDArray[np.float64]:
        """A variable that has one value per sample, in the order of `shots`."""
        return np.array([self._numbers[shot].get(name, np.nan) for shot in self.shots], np.float64)

    @cached_property
    def _numbers(self) -> dict[str, dict[str, float]]:
        found = {}
        for path in self.files:
            with _opened(path) as file:
                own = file.variables.items()
                columns = {k: v[:].tolist() for k, v in own if v.dimensions == ("sample",)}
            for row, shot in enumerate(columns.pop("shot")):
                found[shot] = {name: values[row] for name, values in columns.items()}
        return found

    def ragged_variables(self) -> dict[str, Variable]:
        """Those of files on meshes, as one file for all ranks would have them."""
        sizes = {axis: int(self.column(f"{axis}_count").sum()) for axis in {*self.ragged.values()}}
        with _opened(self.files[0]) as file:
            return {
                name: Variable(
                    {axis: sizes[axis] for axis in own.dimensions if axis in sizes},
                    {"long_name": own.long_name, "units": own.units},
                    own.dtype == np.float64,
                    name in self.ragged,
                )
                for name, own in file.variables.items()
                if "units" in own.ncattrs()
            }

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
    parts = [part for part in ranks if part.sizes["sample"]]
    counts = (own for own in parts[0].values() if "sample_dimension" in own.attrs)
    ragged = [own.attrs["sample_dimension"] for own in counts]
    joined = xr.concat([part.drop_dims(ragged) for part in parts], "sample", "all")
    for axis in ragged:
        names = [name for name in parts[0] if axis in parts[0][name].dims]
        owners = joined["shot"].values.argsort().argsort().repeat(joined[f"{axis}_count"].values)
        fields = xr.concat([part[names] for part in parts], axis)
        joined = joined.assign(fields.isel({axis: owners.argsort(kind="stable")}))
    del joined.attrs["rank"]
    return joined.sortby("shot").set_xindex("shot")


def _is_hat(file: netCDF4.Dataset, name: str) -> bool:
    """A user's metric may also end in `_hat`."""
    return name.endswith("_hat") and getattr(file[name], "long_name", "").startswith("predicted ")


@contextmanager
def _opened(path: Path) -> Iterator[netCDF4.Dataset]:
    with _naming_damage(path), netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        check_format(file.format_version, path)
        yield file


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, KeyError, IndexError, AttributeError):
        fault = "damaged" if path.exists() else "missing"
        raise InputError(f"{path} is {fault}. `hpc-train infer` writes it again.") from None
