"""A rank's prediction file, written batch by batch so that no split need fit in memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from hpc_train.netcdf import Attribute, new_netcdf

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


@contextmanager
def prediction_file(
    path: Path, samples: int, variables: Mapping[str, Axes], attributes: Mapping[str, Attribute]
) -> Iterator[PredictionFile]:
    """`variables` gives each one's axes after `sample`. A rank without samples has them too."""
    with new_netcdf(path, attributes) as file:
        file.createDimension("sample", samples)
        file.createVariable("shot", str, ("sample",)).long_name = "stem of the source file"
        for name, axes in variables.items():
            for axis, size in axes.items():
                if axis not in file.dimensions:
                    file.createDimension(axis, size)
            variable = file.createVariable(name, "f4" if axes else "f8", ("sample", *axes))
            variable.coordinates = "shot"
        yield PredictionFile(file)
