"""`predict` for a task: named inputs from an .npz, NetCDF or CSV file, to NetCDF or CSV."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import netCDF4
import numpy as np
import psutil
from torch import Tensor

from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.problems.array_predictor import ArrayPredictor
from hpc_train.problems.predictor import PredictRequest
from hpc_train.runfiles.prediction_writer import Schema, prediction_file
from hpc_train.util.csv_files import write_csv
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.netcdf import Attribute
from hpc_train.util.tables.lines import read_columns, read_lines, without_comments

MAX_CSV_COLUMNS = 16_384  # As in a spreadsheet.
_NETCDF = (".nc", ".h5")
_LABELS = ("shot", "case", "name")  # A column or variable that names the samples.


class TaskJob:
    """`samples` has each input and target of one sample, and gives their shapes."""

    def __init__(
        self, predictor: ArrayPredictor, samples: Mapping[str, Tensor], request: PredictRequest
    ) -> None:
        self._predictor, self._out = predictor, request.out
        self.sources, self.outputs = [request.source], [request.out]
        self._kinds = ("_hat", "_std") if predictor.ensemble else ("_hat",)
        if self._out.suffix.lower() not in (*_NETCDF, ".csv") or self._out.is_dir():
            raise InputError(f"--out {self._out} must name a file that ends in .nc, .h5 or .csv.")
        columns = len(self._kinds) * sum(samples[name].numel() for name in predictor.targets)
        if self._out.suffix.lower() == ".csv" and columns > MAX_CSV_COLUMNS:
            raise InputError(
                f"--out: the predictions need {columns:,} columns, and the limit for a CSV file is "
                f"{MAX_CSV_COLUMNS:,}. Name a .nc file."
            )
        wanted = [name for name in predictor.inputs if name not in request.values]
        arrays, labels = _read(request.source, {name: (*samples[name].shape,) for name in wanted})
        batch, _ = predictor.as_batch(arrays | dict(request.values))
        self._inputs = {name: values.cpu().numpy() for name, values in batch.items()}
        count = len(next(iter(batch.values())))
        self._shots = labels if len(labels) == count else [str(row) for row in range(count)]

    def run(self, attributes: Mapping[str, Attribute]) -> list[str]:
        found, schema = self._predictor(self._inputs), Schema()
        # Inputs of one number are written too, since they tell the samples apart.
        arrays = {name: own.astype(float) for name, own in self._inputs.items() if own[0].size == 1}
        for name, values in arrays.items():
            schema.add_array(name, [""], values[0])
        for name in self._predictor.targets:
            schema.add_array(name, self._kinds, found[name][0])
            arrays |= {name + kind: found[name + kind.removesuffix("_hat")] for kind in self._kinds}
        if not all(np.isfinite(values).all() for values in found.values()):
            say("Warning: The prediction is NaN or infinite in places.")
        if self._out.suffix.lower() == ".csv":
            write_csv(self._out, _table(self._shots, arrays))
        else:
            with prediction_file(self._out, len(self._shots), schema, attributes) as file:
                file.append(self._shots, arrays)
        say(f"Samples predicted: {len(self._shots)}.")
        return []


def _columns(name: str, shape: tuple[int, ...]) -> list[str]:
    """A table's columns for an array: `x` for one number, or else `x_0`, `x_1` or `x_0_0`, ..."""
    if np.prod(shape) == 1:
        return [name]
    return ["_".join(map(str, (name, *index))) for index in np.ndindex(shape)]


def _table(shots: list[str], arrays: Mapping[str, Array]) -> list[dict[str, object]]:
    names = [column for name, own in arrays.items() for column in _columns(name, own.shape[1:])]
    values = np.hstack([own.reshape(len(shots), -1) for own in arrays.values()]).tolist()
    return [
        {"shot": shot, **dict(zip(names, row, strict=True))}
        for shot, row in zip(shots, values, strict=True)
    ]


_Shapes = Mapping[str, tuple[int, ...]]
_Content = tuple[dict[str, Array], list[str]]  # The inputs, and the samples' names if it has any.


def _read(path: Path, shapes: _Shapes) -> _Content:
    readers = {".npz": _read_npz, ".csv": _read_csv} | dict.fromkeys(_NETCDF, _read_netcdf)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir() or path.suffix.lower() not in readers:
        raise InputError(
            f"{path} must be a file that ends in {', '.join(readers)}, with {', '.join(shapes)}."
        )
    try:
        return readers[path.suffix.lower()](path, shapes)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {str(error).rstrip('.')}.") from None


def _read_npz(path: Path, shapes: _Shapes) -> _Content:
    with ZipFile(path) as packed, np.load(path) as archive:
        _require(path, shapes, archive.files)
        _check_size(path, sum(packed.getinfo(f"{name}.npy").file_size for name in shapes))
        labels = next((archive[name] for name in _LABELS if name in archive), np.array([]))
        return {name: archive[name] for name in shapes}, labels.astype(str).ravel().tolist()


def _read_netcdf(path: Path, shapes: _Shapes) -> _Content:
    with netCDF4.Dataset(path) as file:
        _require(path, shapes, file.variables)
        _check_size(path, sum(8 * file[name].size for name in shapes))
        arrays = {}
        for name in shapes:
            values = np.ma.filled(file[name][...].astype(float), np.nan)
            if "sample" in (axes := file[name].dimensions):
                values = np.moveaxis(values, axes.index("sample"), 0)
            arrays[name] = values
        label = next((name for name in _LABELS if name in file.variables), None)
        return arrays, np.ravel(file[label][...]).astype(str).tolist() if label else []


def _read_csv(path: Path, shapes: _Shapes) -> _Content:
    _check_size(path, 20 * path.stat().st_size)  # Each cell becomes a Python string.
    lines = read_lines(path.read_bytes())
    wanted = [column for name, shape in shapes.items() for column in _columns(name, shape)]
    # The header may follow a title or comments.
    place = next((n for n, line in enumerate(lines) if set(wanted) <= set(line.names())), 0)
    header = lines[place].names() if lines else []
    _require(path, wanted, header)
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise ValueError(f"it has two columns {twice[0]}; rename one")
    if not (rows := without_comments(lines[place + 1 :])):
        raise ValueError("it has no rows below the header; add them")
    for row in rows:
        row.check_width(len(header))
    numbers = read_columns(rows, [header.index(name) for name in wanted], wanted)
    columns = dict(zip(wanted, numbers, strict=True))
    arrays = {
        name: np.array([columns[own] for own in _columns(name, shape)]).T.reshape(-1, *shape)
        for name, shape in shapes.items()
    }
    label = next((header.index(name) for name in _LABELS if name in header), None)
    return arrays, [] if label is None else [row.cell(label) for row in rows]


def _require(path: Path, wanted: Iterable[str], present: Iterable[str]) -> None:
    if missing := [name for name in wanted if name not in present]:
        raise InputError(
            f"The run needs {', '.join(missing[:10])}, which {path} does not give. Add it there, "
            f"or pass --set NAME=VALUE for an input of one number.{suggest(missing[0], present)}"
        )


def _check_size(path: Path, size: int) -> None:
    if 4 * size > psutil.virtual_memory().available:
        raise InputError(
            f"The inputs in {path} take {size / 1e9:.1f} GB, over a quarter of the free memory. "
            "Split the file."
        )
