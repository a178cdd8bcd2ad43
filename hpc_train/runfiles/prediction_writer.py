"""Writing one rank's prediction file, in parts, so that no split need fit in memory."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from hpc_train.geometry.coordinates import Frame
from hpc_train.runfiles.names import attributes_of, load_attributes
from hpc_train.runfiles.stored import to_stored
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.netcdf import Attribute, add_variable, new_netcdf

RESERVED_NAMES = ("sample", "shot")
TIME = "time"  # The axis of a rollout's predicted frames.
# How many levels the adaptive network refines, on a grid of its own with cells of this side.
REFINED, REFINED_CELL = "refined_patches", 4
_LONGEST_CHUNK = 4096
KINDS = {"": "{}", "_hat": "predicted {}", "_std": "standard deviation of the predicted {}"}
BESIDE = {
    "_low": "lower end of the 90% interval of the {}",
    "_high": "upper end of the 90% interval of the {}",
    "_regression": "{}, by a regression",
    "_scale": "what {} is relative to",
}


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

    def add_refined_patches(self, grid: tuple[int, ...]) -> None:
        blocks = tuple(-(-side // REFINED_CELL) for side in grid)
        name, joint, suffix = REFINED.partition("_")
        self.add_fields([name], [""], blocks, joint + suffix, REFINED_CELL)
        about = {"long_name": "levels of refinement", "units": "1"}
        self.fields[REFINED] = replace(self.fields[REFINED], attributes=about)

    def add_array(self, name: str, kinds: Iterable[str], sample: NDArray[Any]) -> None:
        """A field without coordinates, of the shape and the precision of `sample`."""
        axes = {f"{name}_axis{axis}": size for axis, size in enumerate(sample.shape)}
        for kind in kinds:
            attributes = {"long_name": KINDS[kind].format(name), "units": "unknown"}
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
    text = (KINDS | BESIDE)[kind].format(attributes["long_name"])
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
