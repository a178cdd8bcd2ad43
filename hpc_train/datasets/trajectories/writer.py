"""Writing a trajectory as NetCDF-4, one frame at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import netCDF4
import numpy as np

from hpc_train.datasets.axes import TIME
from hpc_train.geometry.grids import Array, Fields
from hpc_train.util.netcdf import Attribute, add_variable, new_netcdf

_NUMBERS_PER_CHUNK = 512


class TrajectoryWriter:
    """Appends frames to an open file. Nothing of a frame stays in memory."""

    def __init__(self, file: netCDF4.Dataset, axes: tuple[str, ...], time_units: str = "") -> None:
        """`axes` are the file's dimensions on which a frame's fields lie."""
        self.file, self.frames, self._axes = file, 0, axes
        self._names: set[str] = set()
        file.createDimension(TIME, None)
        clock = file.createVariable(TIME, np.float64, (TIME,), chunksizes=(_NUMBERS_PER_CHUNK,))
        clock.setncatts({"units": time_units} if time_units else {})

    def add(
        self,
        time: float,
        fields: Mapping[str, Array | float],
        axes: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        """Append fields, and numbers such as Cd. `axes` names those of fields that lie elsewhere.

        A field is stored as float32 unless its first frame is given as float64.
        """
        if not self.frames:
            self._names = set(fields)
            for name, values in fields.items():
                self._create(name, np.asarray(values), (axes or {}).get(name, self._axes))
        if fields.keys() != self._names:
            raise ValueError(f"Frame {self.frames} has {sorted(fields)}, not {sorted(self._names)}")
        self.file[TIME][self.frames] = time
        for name, values in fields.items():
            self.file[name][self.frames] = values
        self.frames += 1

    def _create(self, name: str, values: Array, axes: tuple[str, ...]) -> None:
        axes = axes[: values.ndim]
        for axis, size in zip(axes, values.shape, strict=True):
            if axis not in self.file.dimensions:
                self.file.createDimension(axis, size)
        chunk = (1, *values.shape) if axes else (_NUMBERS_PER_CHUNK,)
        self.file.createVariable(name, _kind(values), (TIME, *axes), chunksizes=chunk)
        variable = self.file[name]
        variable.set_auto_maskandscale(False)
        if axes:  # The library would keep 16 MB of each field's finished frames.
            variable.set_var_chunk_cache(size=1)


@contextmanager
def new_trajectory(
    path: Path,
    coordinates: Fields,
    constants: Mapping[str, Array | float],
    attributes: Mapping[str, Attribute],
    time_units: str = "",
) -> Iterator[TrajectoryWriter]:
    """A trajectory on a grid, which appears at `path` only if the block raises nothing.

    `coordinates` are in axis order. `constants` are static fields, such as SDF, and parameters.
    """
    axes = tuple(coordinates)
    with new_netcdf(path, attributes) as file:
        for axis, positions in coordinates.items():
            add_variable(file, axis, (axis,), positions)
        for name, constant in constants.items():
            values = np.asarray(constant)
            add_variable(file, name, axes[: values.ndim], values.astype(_kind(values)))
        yield TrajectoryWriter(file, axes, time_units)


def _kind(values: Array) -> type:
    return np.float64 if values.dtype == np.float64 else np.float32
