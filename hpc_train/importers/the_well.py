"""The Well's HDF5 files: fields on [sample, time, x, y(, z), components].

Attributes say along which of these a field varies. It lacks the others, or has them with length 1.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import check_count, check_grid
from hpc_train.geometry.grids import Array, Grid
from hpc_train.importers.archives import numbers, open_hdf5
from hpc_train.importers.conventions import (
    distance_of_mask,
    from_the_start,
    safe_name,
    through_time,
)
from hpc_train.importers.frames import plan_frames
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError, pick_step

CREDIT = "The Well, by Ohana and others (arXiv:2412.00568)"
SUFFIXES = (".h5", ".hdf5")


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    with open_hdf5(source.path) as file:
        axes = _axes(file)
        grid = tuple(numbers(file, f"dimensions/{axis}").shape[-1] for axis in axes)
        check_grid(grid)
        count = int(np.ravel(file.attrs["n_trajectories"])[0])
        check_count(count)
        times = numbers(file, "dimensions/time")
        steps = times.shape[-1] if times.shape else 1
        step = None if settings.time_span else pick_step(steps, settings)
        fields = [
            _StoredField(numbers(file, f"t{order}_fields/{name}"), (count, steps), grid, order)
            for order in range(3)
            for name in _texts(file.get(f"t{order}_fields"), "field_names")
        ]
        scalars = [
            _StoredField(numbers(file, f"scalars/{name}"), (count, steps), (), 0)
            for name in _texts(file.get("scalars"), "field_names")
        ]
        changing = [field for field in fields if field.changes]
        if not changing:
            raise SourceError("none of its fields varies in time, so it has no target.")
        constant = [field for field in fields + scalars if not field.changes]
        # A scalar that changes may be a result of the run, so it is no input.
        results = [field for field in scalars if field.changes]
        periodic = _periodic_axes(file, axes) if step is None else []
        for index in range(count):
            constants, place = _values(constant, index, 0), (index, count)
            if step is None:
                own = np.atleast_1d(_coordinate(file, "time", index))
                plan = plan_frames(own, settings.time_span, settings.time_step)
                state = partial(_values, changing + results, index)
                sample: ImportedShot = through_time(
                    constants, state, plan, periodic=periodic, place=place
                )
            else:
                state = partial(_values, changing, index)
                sample = from_the_start(constants, state, step, place=place)
                kept = {safe_name(n): value for n, value in _values(results, index, step).items()}
                sample.fields = kept | sample.fields
            for ours, theirs in zip("xyz", axes, strict=False):
                sample.coordinates[ours] = _coordinate(file, theirs, index)
            if (solid := _inner_walls(file, axes, grid, index)) is not None:
                sample.fields[SDF] = distance_of_mask(solid, sample.coordinates, periodic)
                sample.inputs.insert(0, SDF)
            yield sample


class _StoredField:
    def __init__(
        self, array: h5py.Dataset, leading: tuple[int, int], grid: Grid, order: int
    ) -> None:
        self._array, self._grid, self._order = array, grid, order
        self.name = array.name.rpartition("/")[2]
        self._used = [bool(array.attrs.get(f"{a}_varying", bool(grid))) for a in ("sample", "time")]
        self.changes = self._used[1]
        varying = np.ravel(array.attrs.get("dim_varying", [True] * len(grid)))
        sides = (cells if used else 1 for cells, used in zip(grid, varying, strict=False))
        self._stored = (*sides, *[len(grid)] * order)
        lead = tuple(itertools.compress(leading, self._used))
        rest = array.shape[len(lead) :]
        flattened = (*self._stored[: len(grid)], len(grid) ** order)
        fits = _squeezed(rest) in (_squeezed(self._stored), _squeezed(flattened))
        if array.shape[: len(lead)] != lead or len(varying) != len(grid) or not fits:
            raise SourceError(
                f"{array.name.lstrip('/')} has the shape {array.shape}, but its attributes and "
                f"the dimensions call for {(*lead, *self._stored)}. Correct one of them."
            )

    def components(self, index: int, time: int) -> dict[str, Array]:
        selection = tuple(itertools.compress((index, time), self._used))
        values: Any = np.reshape(self._array[selection], self._stored)
        found = {}
        for part in itertools.product(range(len(self._grid)), repeat=self._order):
            name = f"{self.name}_{''.join('xyz'[axis] for axis in part)}" if part else self.name
            found[name] = np.broadcast_to(values[(..., *part)], self._grid).T
        return found


def _values(fields: list[_StoredField], index: int, time: int) -> dict[str, Array]:
    return {name: part for field in fields for name, part in field.components(index, time).items()}


def _coordinate(file: h5py.File, name: str, index: int) -> Array:
    """One sample's times, or its positions along an axis."""
    array = file["dimensions"][name]
    if array.ndim > 1 and len(array) <= index:
        raise SourceError(f"dimensions/{name} has the shape {array.shape}, and no sample {index}.")
    return np.asarray(array[index if array.ndim > 1 else ()])


def _axes(file: h5py.File) -> list[str]:
    axes = _texts(file.get("dimensions"), "spatial_dims")
    if not axes or "n_trajectories" not in file.attrs:
        raise SourceError("it lacks The Well's `dimensions` or `n_trajectories`. Check --format.")
    kind = (_texts(file, "grid_type") or ["cartesian"])[0]
    if len(axes) not in (2, 3) or kind != "cartesian":
        raise SourceError(
            f"its grid is {kind}, on ({', '.join(axes)}). Only Cartesian grids in 2-D or 3-D can "
            "be imported."
        )
    return axes


def _periodic_axes(file: h5py.File, axes: list[str]) -> list[str]:
    """Those that a periodic condition names, by our names for them."""
    found = set()
    for condition in file.get("boundary_conditions", {}).values():
        kind, on = _texts(condition, "bc_type"), _texts(condition, "associated_dims")
        if not kind or kind[0].lower() != "periodic":
            continue
        if len(on) > 1 and "mask" in condition and (mask := numbers(condition, "mask")[()]).any():
            # On several axes, its mask shows at whose ends it holds.
            on = [
                a for n, a in enumerate(on, -len(on)) if -n <= mask.ndim and mask.take(0, n).all()
            ]
        found |= set(on)
    return [ours for ours, theirs in zip("xyz", axes, strict=False) if theirs in found]


def _inner_walls(file: h5py.File, axes: list[str], grid: Grid, index: int) -> Array | None:
    """The solid cells, on (y, x). A wall at the domain's edge has a mask on one axis only."""
    masks = []
    for condition in file.get("boundary_conditions", {}).values():
        kind, on = _texts(condition, "bc_type"), _texts(condition, "associated_dims")
        if kind and kind[0].lower().startswith("wall") and sorted(on) == sorted(axes):
            mask = numbers(condition, "mask")
            shape = tuple(grid[axes.index(axis)] for axis in on)
            each = mask.ndim > len(shape) and bool(condition.attrs.get("sample_varying"))
            if (mask.shape[1:] if each else mask.shape) != shape or (each and len(mask) <= index):
                raise SourceError(
                    f"{mask.name.lstrip('/')} has the shape {mask.shape}, where a wall that stands "
                    f"still has {shape}."
                )
            masks.append(mask[index if each else ()].transpose([on.index(a) for a in axes[::-1]]))
    return np.logical_or.reduce(masks) if masks else None


def _texts(item: h5py.HLObject | None, attribute: str) -> list[str]:
    values: Any = [] if item is None else np.ravel(item.attrs.get(attribute, []))
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
