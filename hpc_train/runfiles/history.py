"""The result files, one per rank and segment (one start of a run), and their joined history.

The rows that a result file does not hold yet are in its journal: one line of JSON per epoch, in a
file beside it. Appending a line costs the same in every epoch, unlike rewriting the result file. A
journal needs no fsync, because its result file is rewritten before each checkpoint is saved.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import netCDF4
import numpy as np
from numpy.typing import NDArray

from hpc_train.runfiles.names import attributes_of
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.stored import from_stored, to_stored
from hpc_train.util.atomic import check_format
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.netcdf import Attribute, add_variable, new_netcdf

if TYPE_CHECKING:
    import xarray as xr

Rows = dict[int, dict[str, float]]  # By epoch, then by variable.
Columns = dict[str, NDArray[np.float64]]
_PER_RANK = ("memory_reserved", "memory_alloc")


@dataclass(frozen=True)
class Entry:
    epoch: int
    values: dict[str, float]
    seconds: float  # The segment's duration so far.


class Journal:
    def __init__(self, result_file: Path) -> None:
        self.path = result_file.with_name(f".{result_file.stem}.jsonl")

    @staticmethod
    def result_files_in(folder: Path) -> list[Path]:
        """The result files that have a journal."""
        journals = sorted(folder.glob(".flow_cnn_result_*.jsonl"))
        return [path.with_name(f"{path.stem[1:]}.h5") for path in journals]

    def append(self, entry: Entry) -> None:
        try:
            with self.path.open("a") as file:
                file.write(f"{json.dumps(to_stored(entry))}\n")
        except OSError as error:
            raise RunError(f"Cannot write {self.path}: {error.strerror}.") from error

    def read(self) -> list[Entry]:
        """The entries before the first broken line, which a kill or a running writer may leave."""
        entries = []
        with suppress(OSError, ValueError, InputError):
            for line in self.path.read_bytes().splitlines():
                entries.append(from_stored(Entry, json.loads(line), self.path))
        return entries

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def write_rows(
    path: Path, names: Sequence[str], rows: Rows, attributes: Mapping[str, Attribute]
) -> None:
    with new_netcdf(path, attributes) as file:
        epochs = np.array(list(rows), np.int64)
        add_variable(file, "epochs", ("epochs",), epochs, long_name="epoch", units="1")
        # Defining all variables before writing any saves a rewrite of the header for each.
        variables = {name: file.createVariable(name, "f8", ("epochs",)) for name in names}
        for name, variable in variables.items():
            variable.setncatts(attributes_of(name))
        for name, variable in variables.items():
            variable[:] = np.array([row.get(name, np.nan) for row in rows.values()], np.float64)


def read_rows(path: Path) -> tuple[Rows, dict[str, Attribute]]:
    epochs, columns, attributes = _read_columns(path)
    lists = {name: values.tolist() for name, values in columns.items()}
    rows = {e: {name: values[i] for name, values in lists.items()} for i, e in enumerate(epochs)}
    return rows, attributes


def absorb_journal(path: Path, before_epoch: float = math.inf) -> None:
    """Move into a result file the rows that an interrupted start has left in its journal.

    Those from `before_epoch` on are dropped, since the run is about to repeat them.
    """
    journal = Journal(path)
    entries = [entry for entry in journal.read() if entry.epoch < before_epoch]
    if entries and path.exists():
        rows, attributes = read_rows(path)
        rows = {epoch: row for epoch, row in rows.items() if epoch < before_epoch}
        attributes |= {"epoch_end": max(rows), "seconds": entries[-1].seconds}
        write_rows(path, list(rows[max(rows)]), rows, attributes)
    journal.remove()


def _read_columns(path: Path, *needed: str) -> tuple[list[int], Columns, dict[str, Attribute]]:
    """The file's rows, then its journal's. A file without the attributes `needed` is damaged."""
    try:
        # The journal comes first: a writer removes it only after it has replaced the file.
        entries = Journal(path).read()
        with netCDF4.Dataset(path) as file:
            file.set_auto_mask(False)
            names = (*file.ncattrs(), *needed)
            attributes = {name: np.asarray(file.getncattr(name)).item() for name in names}
            check_format(attributes["format_version"], path)
            columns = {name: variable[:] for name, variable in file.variables.items()}
        epochs = columns.pop("epochs").tolist()
        if later := [entry for entry in entries if not epochs or entry.epoch > epochs[-1]]:
            for name in dict.fromkeys([*columns, *(name for e in later for name in e.values)]):
                stored = columns.get(name, np.full(len(epochs), np.nan))
                columns[name] = np.append(stored, [e.values.get(name, np.nan) for e in later])
            attributes |= {"epoch_end": later[-1].epoch, "seconds": later[-1].seconds}
        return [*epochs, *(entry.epoch for entry in later)], columns, attributes
    except (OSError, RuntimeError, KeyError, AttributeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"The result file {path} is damaged ({cause}). Move it away.") from None


@dataclass(frozen=True)
class History:
    ranks: list[int]
    epochs: list[int]
    variables: Columns  # Each has the shape (rank, epoch).
    headers: dict[int, dict[int, dict[str, Attribute]]]  # The attributes, by segment and rank.

    @property
    def segments(self) -> list[dict[str, Attribute]]:
        return [headers[min(headers)] for headers in self.headers.values()]


def read_history(paths: RunPaths, on_damage: Callable[[str], None] | None = None) -> History:
    """With `on_damage`, a file that cannot be read is reported there and left out."""
    parts: list[tuple[int, list[int], Columns]] = []  # Each file's rank, epochs and values.
    headers: dict[int, dict[int, dict[str, Attribute]]] = {}
    for segment, files in paths.results().items():
        for rank, path in files.items():
            try:
                epochs, columns, header = _read_columns(path, "epoch_start", "seconds", *_PER_RANK)
            except InputError as error:
                if on_damage is None:
                    raise
                on_damage(str(error))
                continue
            if segment not in headers:  # A segment replaces the epochs that it repeats.
                start = int(header["epoch_start"])
                parts = [(r, [e for e in own if e < start], old) for r, own, old in parts]
            headers.setdefault(segment, {})[rank] = header
            extra = {name: float(header[name]) for name in _PER_RANK} | {"segment": segment}
            columns |= {name: np.full(len(epochs), value, float) for name, value in extra.items()}
            parts.append((rank, epochs, columns))

    parts = [part for part in parts if part[1]]
    ranks = sorted({rank for rank, _, _ in parts}) or list(headers[max(headers)] if headers else ())
    epochs = sorted({epoch for _, own, _ in parts for epoch in own})
    names = dict.fromkeys(name for _, _, columns in parts for name in columns)
    variables = {name: np.full((len(ranks), len(epochs)), np.nan) for name in names}
    for rank, own, columns in parts:
        place = ranks.index(rank), np.searchsorted(epochs, own)
        for name, values in columns.items():
            variables[name][place] = values[: len(own)]
    return History(ranks, epochs, variables, headers)


def load_results(run: str | PathLike[str]) -> "xr.Dataset":
    """The history of a run on `(rank, epochs)`, with its restart segments joined.

    Each epoch appears once: a segment replaces what earlier ones recorded from its first epoch on.
    A rank that took no part in an epoch is NaN there. The attributes are those of the last
    segment, with `seconds` summed over all.
    """
    import xarray as xr  # Training imports this module too, and has no use for pandas.

    history = read_history(RunPaths(Path(run).expanduser()))
    if not (headers := history.segments):
        raise InputError(f"{run} holds no flow_cnn_result_rank*_rst*.h5 files.")
    variables = {
        name: (("rank", "epochs"), values, attributes_of(name))
        for name, values in history.variables.items()
    }
    joined = {name: value for name, value in headers[-1].items() if name not in ("rank", "segment")}
    joined |= {
        "epoch_start": headers[0]["epoch_start"],
        "seconds": sum(float(header["seconds"]) for header in headers),
        "segments": len(headers),
    }
    return xr.Dataset(variables, {"rank": history.ranks, "epochs": history.epochs}, joined)
