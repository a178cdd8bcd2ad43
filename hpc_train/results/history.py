"""The result files, one per rank and segment, and their union."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import netCDF4
import numpy as np

from hpc_train.atomic import check_format
from hpc_train.errors import InputError
from hpc_train.netcdf import Attribute, add_variable, new_netcdf
from hpc_train.paths import RunPaths
from hpc_train.results.names import attributes_of

if TYPE_CHECKING:
    import xarray as xr

Rows = dict[int, dict[str, float]]  # By epoch, then by variable.
_PER_RANK = ("memory_reserved", "memory_alloc")


def write_rows(
    path: Path, names: Sequence[str], rows: Rows, attributes: Mapping[str, Attribute]
) -> None:
    with new_netcdf(path, attributes) as file:
        add_rows(file, names, rows)


def add_rows(file: netCDF4.Dataset, names: Sequence[str], rows: Rows) -> None:
    add_variable(
        file, "epochs", ("epochs",), np.array(list(rows), np.int64), long_name="epoch", units="1"
    )
    # Defining all variables before writing any saves a rewrite of the header for each.
    variables = {name: file.createVariable(name, "f8", ("epochs",)) for name in names}
    for name, variable in variables.items():
        variable.setncatts(attributes_of(name))
    for name, variable in variables.items():
        variable[:] = np.array([row.get(name, np.nan) for row in rows.values()], np.float64)


def read_rows(path: Path) -> tuple[Rows, dict[str, Attribute]]:
    try:
        with netCDF4.Dataset(path) as file:
            file.set_auto_mask(False)
            attributes = {name: np.asarray(v).item() for name, v in file.__dict__.items()}
            check_format(attributes["format_version"], path)
            columns = {name: variable[:].tolist() for name, variable in file.variables.items()}
            epochs = columns.pop("epochs")
    except (OSError, RuntimeError, KeyError) as error:
        raise InputError(f"The result file {path} is damaged ({error}). Move it away.") from None
    rows = {e: {name: values[i] for name, values in columns.items()} for i, e in enumerate(epochs)}
    return rows, attributes


def load_results(run: str | PathLike[str]) -> "xr.Dataset":
    """The history of a run on `(rank, epochs)`, with its restart segments joined.

    Each epoch appears once: a segment replaces what earlier ones recorded from its first epoch on.
    A rank that took no part in an epoch is NaN there. The attributes are those of the last
    segment, with `seconds` summed over all.
    """
    import xarray as xr  # Training imports this module too, and has no use for pandas.

    segments = RunPaths(Path(run).expanduser()).results()
    if not segments:
        raise InputError(f"{run} holds no flow_cnn_result_rank*_rst*.h5 files.")
    rows: dict[tuple[int, int], dict[str, float]] = {}
    heads = []
    for segment, files in segments.items():
        read = {rank: read_rows(path) for rank, path in files.items()}
        head = read[min(read)][1]
        heads.append(head)
        rows = {key: row for key, row in rows.items() if key[1] < int(head["epoch_start"])}
        for rank, (own, attributes) in read.items():
            extra = {name: float(attributes[name]) for name in _PER_RANK} | {"segment": segment}
            rows |= {(rank, epoch): row | extra for epoch, row in own.items()}

    ranks = sorted({rank for rank, _ in rows}) or list(files)
    epochs = sorted({epoch for _, epoch in rows})
    names = dict.fromkeys(name for row in rows.values() for name in row)
    grid = [[rows.get((rank, epoch), {}) for epoch in epochs] for rank in ranks]
    variables = {
        name: (
            ("rank", "epochs"),
            np.array([[row.get(name, np.nan) for row in line] for line in grid], np.float64),
            attributes_of(name),
        )
        for name in names
    }
    joined = {name: value for name, value in heads[-1].items() if name not in ("rank", "segment")}
    joined |= {
        "epoch_start": heads[0]["epoch_start"],
        "seconds": sum(float(head["seconds"]) for head in heads),
        "segments": len(heads),
    }
    return xr.Dataset(variables, {"rank": ranks, "epochs": epochs}, joined)
