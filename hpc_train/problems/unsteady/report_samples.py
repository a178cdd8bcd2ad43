"""A picture of a few trajectories of a set on a grid."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import Shot
from hpc_train.problems.rollouts.report.set_picture import Drawing, draw_trajectories
from hpc_train.problems.unsteady.report import grid_planes
from hpc_train.problems.unsteady.space import GridSpace


def draw_set(space: GridSpace, path: Path, notes: Sequence[str]) -> None:
    draw_trajectories(space, partial(_drawings, space), path, notes)


def _drawings(space: GridSpace, shot: Shot) -> list[Drawing]:
    layout, (given, fluid) = space.layout, space.reader.constants(shot)
    fields = dict(zip(layout.given, given, strict=True))
    distance = fields[SDF] if layout.masked else None
    plane = grid_planes(space.reader.frame_of(shot), layout.grid, distance)[0]
    static = {name: own for name, own in fields.items() if np.ptp(own[fluid])}
    parameters = {name: own[fluid][0] for name, own in fields.items() if name not in static}
    return [
        Drawing(
            plane, lambda state: dict(zip(layout.targets, state, strict=True)), static, parameters
        )
    ]
