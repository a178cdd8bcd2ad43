"""Rollouts on a mesh, as pictures for the report. Each mesh is turned into pixels only once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Wall
from hpc_train.problems.mesh.report.case import PredictedCase
from hpc_train.problems.mesh.report.raster import Raster, flow_raster, wall_rasters
from hpc_train.problems.mesh.report.window import Window, body_faces, flow_window
from hpc_train.problems.rollouts.report.view import PREDICTED, TRUE, Curl, View
from hpc_train.runfiles.predictions import Predictions

_REACH = 8  # A wake is shown for so many body lengths at most.
_NEIGHBOURS_PER_AXIS = 4


def mesh_views(files: Predictions, shot: str) -> list[View]:
    """The flow; and the wall, in 3-D or if there is no flow."""
    case, views = PredictedCase(files, shot), []
    mesh, of_points, of_faces = case.mesh, case.targets("point"), case.targets("face")
    if of_points:
        last = int(files.scores()[shot]["frame_count"]) - 1
        # The truth tells where the flow varies, or else the prediction does.
        pairs = (
            [files.read(shot, n + kind, last) for kind in (TRUE, PREDICTED)] for n in of_points
        )
        fields = (truth if np.isfinite(truth).all() else predicted for truth, predicted in pairs)
        views.append(MeshView(case, flow_raster(mesh, wake_window(mesh, fields)), of_points))
    if of_faces and (mesh.dim == 3 or not of_points):
        views += [MeshView(case, raster, of_faces) for raster in wall_rasters(mesh.wall)[:1]]
    return [*views]


def wake_window(mesh: MeshShot, fields: Iterable[Array]) -> Window:
    """It reaches farther from the bodies than a steady flow's, since the wake is what moves."""
    fields = list(fields)
    near = flow_window(mesh, fields)
    if not len(faces := body_faces(mesh.wall)):
        return near
    far = flow_window(replace(mesh, wall=Wall.empty(mesh.dim)), fields)
    body = mesh.wall.centres[faces, :2]
    reach = _REACH * np.ptp(body, axis=0).max()
    low = np.minimum(near.low, np.maximum(far.low, body.min(0) - reach))
    high = np.maximum(near.high, np.minimum(far.high, body.max(0) + reach))
    middle, half = (near.low + near.high) / 2, (high - low).max() / 3
    if (high - low).max() > 2 * (near.high - near.low).max():  # Crop the sides of a long wake.
        across = int(np.argmin(np.maximum(high - middle, middle - low)))
        low[across] = min(near.low[across], max(low[across], middle[across] - half))
        high[across] = max(near.high[across], min(high[across], middle[across] + half))
    return replace(near, low=low, high=high)


class MeshView(View):
    def __init__(self, case: PredictedCase, raster: Raster, targets: Sequence[str]) -> None:
        super().__init__(case.files, case.shot, raster.plane(), targets)
        self._raster, mesh = raster, case.mesh
        if case.files.ragged[targets[0]] == "point":
            self._places = mesh.points
            self.method = "The pictures are zoomed to where the flow varies."
        else:
            self._places, self.curl = mesh.wall.centres, None
            self.method = "The pictures show the values on the wall."

    def image(self, variable: str, frame: int = 0) -> Array:
        return self._raster.image(self.files.read(self.shot, variable, frame))

    def vorticity(self, curl: Curl, kind: str, frame: int) -> Array:
        u, v = (
            self.files.read(self.shot, n + kind, frame) for n in (curl.horizontal, curl.upright)
        )
        along_x, along_y = self._derivatives[:2]  # A slice of the flow is at one z.
        return self._raster.image(along_x @ v - along_y @ u)

    @cached_property
    def _derivatives(self) -> list[sparse.csr_array]:
        """Along each axis, at the points in the picture: a plane is fitted to their neighbours."""
        points, shown = self._places, np.unique(self._raster.rows[self._raster.rows >= 0])
        if cells := self._raster.nodes_of:
            is_shown = np.isin(np.arange(len(cells.sizes)), shown)
            shown = np.unique(cells.corners[is_shown.repeat(cells.sizes)])
        count = min(len(points), 1 + _NEIGHBOURS_PER_AXIS * points.shape[1])
        neighbours = KDTree(points).query(points[shown], range(1, count + 1))[1]
        arms = points[neighbours] - points[shown, None]
        lengths = np.linalg.norm(arms, axis=2)
        nearness = np.divide(1, lengths, np.zeros_like(lengths), where=lengths > 0)
        # In thin cells all neighbours may lie on one line, and give only the derivative along it.
        weights = np.linalg.pinv(arms * nearness[..., None], 0.05) * nearness[:, None]
        weights[..., 0] -= weights.sum(2)
        places = (shown.repeat(count), neighbours.ravel())
        return [
            sparse.csr_array((own.ravel(), places), (len(points), len(points)))
            for own in weights.swapaxes(0, 1)
        ]

    def course(self, variable: str, pixel: tuple[int, ...]) -> tuple[Array, Array]:
        centres = self.plane.frame.coordinates(self.plane.solid.shape).values()
        position = np.array([own[at] for own, at in zip(centres, pixel, strict=True)])[::-1]
        if self._raster.side:  # The pixel shows the face that is nearest to the viewer.
            place = self._raster.rows[np.ravel_multi_index(pixel, self.plane.solid.shape), 0]
        else:
            place = np.square(self._places - position).sum(1).argmin()
        return self._places[place], self.files.read(self.shot, variable, where=(int(place),))
