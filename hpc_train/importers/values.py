"""Checking imported fields, and bringing them into the form in which they are stored."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpc_train.datasets.axes import TIME, is_uniform
from hpc_train.datasets.files.base import UNWRITTEN
from hpc_train.datasets.layout import SDF
from hpc_train.datasets.trajectories.writer import new_trajectory
from hpc_train.geometry.grids import AXES, Array, axis_names
from hpc_train.importers.frames import ImportedTrajectory
from hpc_train.importers.sources import ImportedShot, SourceError
from hpc_train.util.netcdf import Attribute

_RESERVED = (*AXES, "sample", "shot", "rel_l2")
_ROUNDING = 1e-6  # The share of a field's range in a shot that rounding may take.


class _NeedsFloat64(Exception):
    """A trajectory has a field whose variation float32 would lose."""


@dataclass
class _Rounding:
    """What float32 does to the values of one field."""

    error: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    def add(self, values: Array) -> None:
        if values.size:
            values = values.astype(np.float64)
            self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
            if max(-self.low, self.high) >= UNWRITTEN:
                self.error = np.inf
            else:
                self.error = max(self.error, np.abs(values.astype(np.float32) - values).max())

    @property
    def needs_float64(self) -> bool:
        return self.error == np.inf or self.error > max(0, _ROUNDING * (self.high - self.low))


def make_axes_ascend(sample: ImportedShot) -> tuple[int, ...]:
    """Give every axis coordinates that ascend in equal steps. Returns the reversed axes."""
    grid = max((values.shape for values in sample.fields.values()), key=len)
    coordinates, reversed_axes = {}, []
    for number, (axis, cells) in enumerate(zip(axis_names(len(grid)), grid, strict=True)):
        positions = np.asarray(sample.coordinates.get(axis, np.arange(cells)), np.float64)
        if positions.shape != (cells,):
            raise SourceError(f"the fields have {cells} cells along {axis}, and {axis} has not.")
        steps = np.diff(positions)
        if not is_uniform(positions):
            raise SourceError(
                f"the grid is stretched: {axis} has steps from {steps.min():.4g} to "
                f"{steps.max():.4g}. Resample it to a uniform grid, as --format vtk does."
            )
        if steps[0] < 0:
            positions = positions[::-1]
            reversed_axes.append(number)
            flipped = {n: np.flip(v, number) for n, v in sample.fields.items() if v.ndim}
            sample.fields = sample.fields | flipped
        coordinates[axis] = positions
    sample.coordinates = coordinates
    return tuple(reversed_axes)


def prepare_values(sample: ImportedShot) -> None:
    """Refuse now what training would, zero the targets in solids, and choose each precision."""
    is_trajectory = isinstance(sample, ImportedTrajectory)
    if not (sample.inputs or is_trajectory):
        raise SourceError("nothing is left to be a model's input. Pick a later --time.")
    fields, fluid = {}, _fluid(sample)
    for name, stored in sample.fields.items():
        if name in _RESERVED or (is_trajectory and name == TIME):
            raise SourceError(f"a field cannot be named {name}. Rename it.")
        values = _checked(sample, name, np.asarray(stored), fluid, rounding := _Rounding())
        fields[name] = _narrowed(values, is_double=rounding.needs_float64)
    if not fluid.any():
        raise SourceError("there is no fluid cell. SDF must be positive in the fluid.")
    sample.fields = fields


def write_frames(
    path: Path,
    sample: ImportedTrajectory,
    reversed_axes: tuple[int, ...],
    attributes: Mapping[str, Attribute],
    doubles: set[str],
) -> bool:
    """Check and write a trajectory, whose `fields` hold its first frame. True if anything moves.

    `doubles` are the fields that have needed float64 so far. Only all frames together show that,
    so the first trajectory with such a field is written twice.
    """
    fluid, units = _fluid(sample), sample.plan.times.units
    while True:
        constants = {n: v for n, v in sample.fields.items() if n not in sample.evolving}
        roundings, has_flow = {name: _Rounding() for name in sample.evolving}, False
        with (
            suppress(_NeedsFloat64),
            new_trajectory(path, sample.coordinates, constants, attributes, units) as writer,
        ):
            for time, stored in sample.plan.frames(sample.read):
                try:
                    frame = _checked_frame(sample, stored, reversed_axes, fluid, roundings)
                except SourceError as fault:
                    raise SourceError(f"at the time {time:.9g}, {fault}") from None
                has_flow = has_flow or any(frame[name].any() for name in sample.targets)
                for name, values in frame.items():
                    frame[name] = _narrowed(values, is_double=name in doubles or not values.ndim)
                writer.add(time, frame)
            needy = {n for n, own in roundings.items() if own.needs_float64 and frame[n].ndim}
            if needy <= doubles:
                return has_flow
            doubles |= needy
            raise _NeedsFloat64


def _checked_frame(
    sample: ImportedShot,
    stored: Mapping[str, Array],
    reversed_axes: tuple[int, ...],
    fluid: Array,
    roundings: Mapping[str, _Rounding],
) -> dict[str, Array]:
    if odd := stored.keys() ^ roundings.keys():
        raise SourceError(f"its fields differ from the first frame's in {', '.join(sorted(odd))}.")
    frame = {}
    for name, values in stored.items():
        if (shape := np.shape(values)) != (first := sample.fields[name].shape):
            raise SourceError(f"{name} has the shape {shape}, and in the first frame {first}.")
        values = np.flip(values, reversed_axes) if shape else np.asarray(values)
        frame[name] = _checked(sample, name, values, fluid, roundings[name])
    return frame


def _fluid(sample: ImportedShot) -> Array:
    if SDF in sample.fields:
        return np.asarray(sample.fields[SDF] > 0)
    return np.ones([len(positions) for positions in sample.coordinates.values()], bool)


def _checked(
    sample: ImportedShot, name: str, values: Array, fluid: Array, rounding: _Rounding
) -> Array:
    """With 0 in solids, for a target or a gap. `rounding` is told of the values that count."""
    bad = ~(np.abs(values, dtype=np.float64) < UNWRITTEN)
    masked = bool(values.ndim) and name != SDF
    count = (bad & fluid if masked else bad).sum()
    if count and name in (*sample.inputs, *sample.targets, SDF):
        cells = "fluid cells" if masked and SDF in sample.fields else "cells"
        where = f" in {count} {cells}" if values.ndim else ""
        raise SourceError(
            f"{name} is NaN or infinite{where}, or at least {UNWRITTEN:g}, which marks a "
            "missing value. Repair or remove the sample, or store the field in a larger unit."
        )
    if not np.can_cast(values.dtype, np.float32):
        rounding.add(values[np.isfinite(values) & (fluid if masked else True)])
    if not masked:
        return values
    return np.where(~fluid if name in sample.targets else bad & ~fluid, 0, values)


def _narrowed(values: Array, *, is_double: bool) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float64 if is_double else np.float32, copy=False)
