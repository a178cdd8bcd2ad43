"""Rollouts on a grid, as pictures for the report. In 3-D they are slices."""

import math
from dataclasses import replace

import numpy as np

from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.problems.painter import Plane, PredictedFlow
from hpc_train.problems.rollouts.report.coarsening import Coarsener
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.problems.rollouts.report.view import PREDICTED, TRUE, Curl, View
from hpc_train.runfiles.predictions import Predictions
from hpc_train.util.errors import InputError

_LONGEST_SIDE = 512  # In pixels. A picture of a larger grid would take memory, and show no more.


def grid_planes(frame: Frame, grid: tuple[int, ...], distance: Array | None) -> list[Plane]:
    return PredictedFlow(frame, distance, {"": np.broadcast_to(0, grid)}, {}).planes()


def grid_views(files: Predictions, shot: str) -> list[View]:
    distance = files.read(shot, "SDF") if files.is_masked else None
    return [GridView(files, shot, own) for own in grid_planes(files.frame, files.grid, distance)]


def mean_flow(rollouts: Rollouts, sample: str) -> PredictedFlow:
    """One rollout's mean over time."""
    files, shot = rollouts.files, rollouts.shot(sample)
    if not files.grid or shot not in rollouts.scored.ranked:
        raise InputError("Profiles need a rollout on a grid that has a truth and has not blown up.")
    predicted, truth = (
        {name: files.read(shot, f"{name}_mean{kind}") for name in files.fields}
        for kind in (PREDICTED, TRUE)
    )
    distance = files.read(shot, "SDF") if files.is_masked else None
    return PredictedFlow(files.frame, distance, predicted, truth)


class GridView(View):
    """Only the plane's cells are read. In 3-D, its pictures are grids that are one cell thick."""

    def __init__(self, files: Predictions, shot: str, plane: Plane) -> None:
        first = [plane.at if axis == plane.normal else 0 for axis in range(len(files.grid))]
        self._first = np.array(first)
        self._cells = tuple(
            slice(at, at + 1 if axis == plane.normal else None) for axis, at in enumerate(first)
        )
        solid, frame = plane.solid[self._cells].copy(), plane.frame
        self._coarse = Coarsener(solid, math.ceil(max(solid.shape) / _LONGEST_SIDE))
        spacing = np.divide(solid.shape, self._coarse.shape) * frame.spacing
        origin = frame.origin + (self._first - 0.5) * frame.spacing + spacing / 2
        frame = replace(frame, origin=tuple(origin.tolist()), spacing=tuple(spacing.tolist()))
        distance = None if plane.distance is None else plane.distance[self._cells].copy()
        if self._coarse.shape != solid.shape:
            sides = " x ".join(str(side) for side in self._coarse.shape if side > 1)
            self.method, distance = f"The grid is averaged to {sides} pixels.", None
        pixels = Plane(frame, self._coarse.solid, distance, plane.normal)
        super().__init__(files, shot, pixels, files.fields)

    def image(self, variable: str, frame: int = 0) -> Array:
        return self._coarse(self._read(variable, frame))

    def _read(self, variable: str, frame: int) -> Array:
        return self.files.read(self.shot, variable, frame, self._cells)

    def vorticity(self, curl: Curl, kind: str, frame: int) -> Array:
        upright, horizontal = self.plane.axes
        u, v = (self._read(name + kind, frame) for name in (curl.horizontal, curl.upright))
        turning = self._derivative(v, horizontal) - self._derivative(u, upright)
        return curl.sign * self._coarse(turning)

    def _derivative(self, values: Array, name: str) -> Array:
        """By central differences. Solids hold the value 0, as a wall at rest does."""
        axis = -1 - "xyz".index(name)
        step = self.files.frame.spacing[axis]
        if name in self.files.attributes.get("periodic", "").split(",") or values.shape[axis] < 2:
            return np.asarray((np.roll(values, -1, axis) - np.roll(values, 1, axis)) / (2 * step))
        return np.asarray(np.gradient(values, step, axis=axis))

    def course(self, variable: str, pixel: tuple[int, ...]) -> tuple[Array, Array]:
        frame, cell = self.files.frame, self._first + self._coarse.fluid_pixel(pixel)
        position = (frame.origin + cell * frame.spacing)[::-1]
        return position, self.files.read(self.shot, variable, where=tuple(cell.tolist()))
