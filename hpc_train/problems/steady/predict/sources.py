"""The files and folders that hold the cases of `predict` on a grid, and where an airfoil goes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.find_files import find_files
from hpc_train.datasets.geometry_files import SUFFIXES, list_geometries
from hpc_train.datasets.openfoam.case import is_case
from hpc_train.distributed.console import say
from hpc_train.geometry.body_measures import ANGLE, measure_on_grid
from hpc_train.geometry.canvas import Pose, placed
from hpc_train.geometry.grids import Array
from hpc_train.importers.prepared import is_prepared_case
from hpc_train.problems.conditions.placing import usual_shift
from hpc_train.problems.steady.predict.training_range import TrainingRange
from hpc_train.problems.steady.predict.writers import is_prediction
from hpc_train.util.errors import InputError


def find_sources(source: Path) -> tuple[list[Path], bool]:
    """A folder's shots, or else its other geometry: a data set may have pictures beside it.

    Also whether files that `predict` wrote lie among the shots.
    """
    if not source.is_dir():
        if source.exists() and source.suffix.lower() not in SUFFIXES:
            raise InputError(
                f"{source}: a geometry's name must end in {', '.join(SUFFIXES)}. `hpc-train "
                "import` turns other formats into shots."
            )
        return list_geometries(source), False
    if _is_solver_case(source):
        return [source], False
    if (cases := sorted(filter(_is_solver_case, source.iterdir()))) and not _has_shapes(source):
        return cases, False
    found = [path for own in find_files(source).values() for path in own]
    shots = [path for path in found if not is_prediction(path)]
    if shots and not any(path.parent == source for path in shots):
        return shots, shots != found
    others = [p for p in sorted(set(list_geometries(source)) - set(found)) if not is_prediction(p)]
    if shots and others:
        say(f"{source} holds HDF5 or NetCDF files, so {len(others)} of other kinds are left out.")
    if not (shots or others):
        raise InputError(f"{source} holds only what `predict` wrote. Name the shapes' folder.")
    return shots or others, shots != found


def _is_solver_case(folder: Path) -> bool:
    """Whether it is an OpenFOAM case, or has a parameters.json beside a mesh or an .npz file."""
    return folder.is_dir() and (
        is_case(folder) or (is_prepared_case(folder) and not _has_shapes(folder))
    )


def _has_shapes(folder: Path) -> bool:
    return any(
        own.suffix.lower() in SUFFIXES and not is_prediction(own) for own in folder.iterdir()
    )


def airfoil_pose(section: Array, asked: Pose, training: TrainingRange) -> Pose:
    """An airfoil's file says nothing of size and place, so it gets those of the training bodies."""
    canvas, bodies = training.canvas, [own.body for own in training.seen]

    def measured(pose: Pose) -> dict[str, float]:
        return measure_on_grid(
            canvas.distance(placed([section], canvas, pose, True)[0]), canvas.axes
        )

    pose = canvas.usual(asked)
    if bodies and all(ANGLE in own for own in bodies) and not canvas.has_walls:
        length = float(np.median([own["length"] for own in bodies]))
        if not asked.chord and (level := measured(replace(pose, angle=0.0))):
            pose = replace(pose, chord=(pose.chord or 0) * length / level["length"])
        if not asked.position and (shift := usual_shift(bodies, measured(pose))) is not None:
            x, y, *z = pose.position or ()
            return replace(pose, position=(x + shift[0], y + shift[1], *z))
    if asked.position or not (usual := canvas.airfoil.position):
        return pose
    # The training's solids were measured by their bounding boxes, and not by their chords.
    _, wall = placed([section], canvas, replace(pose, angle=0.0), True)
    middle = (wall.min(axis=0) + wall.max(axis=0))[::-1] / 2
    return replace(pose, position=tuple((2 * np.array(usual) - middle).tolist()))
