"""Rollouts on a grid, as pictures for the report. In 3-D they are slices."""

from dataclasses import replace

import numpy as np

from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.problems.painter import Plane, PredictedFlow
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.problems.rollouts.report.view import PREDICTED, TRUE, Curl, View
from hpc_train.runfiles.predictions import Predictions
from hpc_train.util.errors import InputError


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
        origin = tuple((plane.frame.origin + self._first * plane.frame.spacing).tolist())
        distance = None if plane.distance is None else plane.distance[self._cells].copy()
        solid = plane.solid[self._cells].copy()
        thin = Plane(replace(plane.frame, origin=origin), solid, distance, plane.normal)
        super().__init__(files, shot, thin, files.fields)

    def image(self, variable: str, frame: int = 0) -> Array:
        return self.files.read(self.shot, variable, frame, self._cells)

    def vorticity(self, curl: Curl, kind: str, frame: int) -> Array:
        upright, horizontal = self.plane.axes
        u, v = (self.image(name + kind, frame) for name in (curl.horizontal, curl.upright))
        return curl.sign * (self._derivative(v, horizontal) - self._derivative(u, upright))

    def _derivative(self, values: Array, name: str) -> Array:
        """By central differences. Solids hold the value 0, as a wall at rest does."""
        axis = -1 - "xyz".index(name)
        step = self.plane.frame.spacing[axis]
        if name in self.files.attributes.get("periodic", "").split(",") or values.shape[axis] < 2:
            return np.asarray((np.roll(values, -1, axis) - np.roll(values, 1, axis)) / (2 * step))
        return np.asarray(np.gradient(values, step, axis=axis))

    def course(self, variable: str, pixel: tuple[int, ...]) -> tuple[Array, Array]:
        frame, cell = self.files.frame, self._first + pixel
        position = (frame.origin + cell * frame.spacing)[::-1]
        return position, self.files.read(self.shot, variable, where=tuple(cell.tolist()))
