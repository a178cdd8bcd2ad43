"""Truth, prediction and error as pictures: of the flow, and in 3-D of the wall."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.report.case import PredictedCase
from hpc_train.problems.mesh.report.raster import Raster, flow_raster, wall_rasters
from hpc_train.problems.mesh.report.window import flow_window
from hpc_train.problems.painter import (
    MOST_TARGETS,
    FlowScales,
    Plane,
    PredictedFlow,
    flow_rows,
    paint,
    scales_of,
)

Picture = list["PixelFlow"]  # One case's views, from the top down.


@dataclass(frozen=True, kw_only=True)
class PixelFlow(PredictedFlow):
    plane: Plane

    @property
    def solid(self) -> Array:
        return self.plane.solid

    def planes(self) -> list[Plane]:
        return [self.plane]


def flow_picture(case: PredictedCase) -> Picture:
    if not (names := case.targets("point")[:MOST_TARGETS]):
        return []
    raster = flow_raster(case.mesh, flow_window(case.mesh, map(case.read, names)))
    return [_in_pixels(case, raster, names, lambda name, kind: case.read(name + kind))]


def surface_picture(case: PredictedCase) -> Picture:
    """A vector, such as the friction, is shown by its length."""
    quantities = dict(islice(case.wall_quantities().items(), MOST_TARGETS))

    def read(label: str, kind: str) -> Array:
        parts = [case.read(name + kind) for name in quantities[label]]
        return parts[0] if len(parts) == 1 else np.asarray(np.linalg.norm(parts, axis=0))

    rasters = wall_rasters(case.mesh.wall) if quantities else []
    return [_in_pixels(case, raster, list(quantities), read) for raster in rasters]


def paint_pictures(pictures: Sequence[Picture]) -> list[Figure]:
    """The cases share the colour scales of the fields that they have in common."""
    views = [view for picture in pictures for view in picture]
    scales: FlowScales = {}
    for name in dict.fromkeys(name for view in views for name in view.truth):
        scales |= scales_of([view for view in views if name in view.truth], [name])
    return [
        paint([row for v in own for row in flow_rows(v, {n: scales[n] for n in v.truth})])
        for own in pictures
    ]


def _in_pixels(
    case: PredictedCase, raster: Raster, names: Sequence[str], read: Callable[[str, str], Array]
) -> PixelFlow:
    truth, predicted, *spread = (
        {name: raster.image(read(name, kind)) for name in names} for kind in case.kinds
    )
    plane = raster.plane()
    return PixelFlow(plane.frame, None, predicted, truth, *spread, plane=plane)
