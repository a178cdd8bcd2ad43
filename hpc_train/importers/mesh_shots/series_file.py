"""Checking the time steps of a case, and writing them as one mesh trajectory."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.files.base import UNWRITTEN
from hpc_train.datasets.meshes.trajectory import new_mesh_trajectory
from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.sources import SourceError
from hpc_train.util.netcdf import Attribute


class _WallMoves(Exception):
    """A wall moves in some step, though it rests in the last one."""


def write_series(
    path: Path, case: MeshCase, targets: list[str], attributes: Mapping[str, Attribute]
) -> None:
    """Every frame gets the fields of `case.shot`. `case.force_error` becomes the largest."""
    try:
        _write(path, case, targets, attributes)
    except _WallMoves:
        case.shot.face_fields |= _wall_at_rest(case)
        _write(path, case, targets, attributes)


def _write(
    path: Path, case: MeshCase, targets: list[str], attributes: Mapping[str, Attribute]
) -> None:
    shot, series = case.shot, case.series
    assert series
    fixed = replace(shot, point_fields={}, face_fields={})
    with new_mesh_trajectory(path, fixed, attributes, series.plan.times.units) as add:
        for time, values in series.plan.frames(lambda index: _step(case, index, targets)):
            on_points = {name: values.pop(name) for name in shot.point_fields}
            on_faces = {name: values.pop(name) for name in shot.face_fields}
            numbers = {name: float(value) for name, value in values.items()}
            add(time, replace(shot, point_fields=on_points, face_fields=on_faces, results=numbers))


def _step(case: MeshCase, index: int, targets: list[str]) -> dict[str, Array]:
    """The fields and the numbers of one stored step."""
    shot, series = case.shot, case.series
    assert series
    step, time = series.read(index), series.times[index]
    if "u_wall" in step.shot.face_fields and "u_wall" not in shot.face_fields:
        raise _WallMoves
    found = _wall_at_rest(case) | step.shot.face_fields | step.shot.point_fields
    fields = {}
    for name, last in (shot.face_fields | shot.point_fields).items():
        if name not in found or found[name].shape != last.shape:
            raise SourceError(
                f"it has no {name} at time {time:.9g}. Write the same fields at all times, or "
                "leave that time out with --time FROM:TO."
            )
        gaps = np.count_nonzero(~(np.abs(found[name], dtype=np.float64) < UNWRITTEN))
        if gaps and name in targets:
            raise SourceError(
                f"at time {time:.9g}, {name} is NaN or infinite in {gaps} places. Solve it again, "
                "or leave that time out with --time FROM:TO."
            )
        fields[name] = found[name].astype(last.dtype, copy=False)
    if step.force_error is not None:
        case.force_error = max(case.force_error or 0.0, step.force_error)
    numbers = step.shot.results.items()
    return fields | {name: np.array(value) for name, value in numbers if name not in shot.scalars}


def _wall_at_rest(case: MeshCase) -> dict[str, Array]:
    return {f"{name}_wall": np.zeros(len(case.shot.wall)) for name in VELOCITY[: case.shot.dim]}
