"""For --refine: the solver's answer, started from a prediction."""

from contextlib import suppress

import numpy as np

from hpc_train.datasets.layout import Layout
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.domain import Obstacles
from hpc_train.geometry.grids import Fields
from hpc_train.solvers import lbm
from hpc_train.util.errors import InputError

_LARGEST = 100.0  # In units of the inflow. A guess beyond that is no flow of this domain.


def check_refinable(layout: Layout, frame: Frame) -> None:
    if not (frame.generator and layout.masked):
        raise InputError(
            "--refine needs a run whose checkpoint records that its data came from `hpc-train "
            "generate`: the built-in solver knows only its own domain and boundaries, and would "
            "solve another problem. Leave it out."
        )
    fields = lbm.field_names(layout.dim)
    if not set(fields[:-1]) <= set(layout.targets) <= set(fields):
        raise InputError(
            f"--refine starts from {', '.join(fields[:-1])} and perhaps p, and the run predicts "
            f"{', '.join(layout.targets)}. Leave it out, or train with those targets."
        )


def refine(geometry: Obstacles, predicted: Fields, reynolds: float) -> tuple[lbm.Flow, bool]:
    """The steady flow, and whether the prediction served as its start. Raises NoSteadyFlow."""
    cells = len(predicted["u"])
    if all(np.abs(field).max() < _LARGEST for field in predicted.values()):
        with suppress(lbm.NoSteadyFlow):
            return lbm.solve(geometry, cells, reynolds, start=predicted, accelerated=True), True
    return lbm.solve(geometry, cells, reynolds), False
