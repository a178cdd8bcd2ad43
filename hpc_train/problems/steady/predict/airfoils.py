"""An airfoil's file says nothing of size and place, so it gets those of the training bodies."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from hpc_train.geometry.body_measures import ANGLE, measure_on_grid
from hpc_train.geometry.canvas import Canvas, Pose, placed
from hpc_train.geometry.grids import Array
from hpc_train.problems.conditions.placing import UsualPlace
from hpc_train.problems.steady.training_range import TrainingRange

# A grid's measures jump as a wall crosses cells. So the airfoil is measured at these quantiles of
# the training angles, and one chord and one pivot are fitted, which keeps a polar smooth.
_QUANTILES = (0.05, 0.3, 0.5, 0.7, 0.95)
_LEAST_TURN = 2.0  # Degrees. Bodies that were turned by less show no pivot.


def airfoil_pose(section: Array, asked: Pose, training: TrainingRange) -> Pose:
    canvas, bodies = training.canvas, [own.body for own in training.seen]
    pose = canvas.usual(asked)
    if bodies and all(ANGLE in own for own in bodies) and not canvas.has_walls:
        start, corners = replace(pose, angle=0.0), tuple(map(tuple, section))
        measures = tuple(tuple(own.items()) for own in bodies)
        chord, pivot = _like_training(corners, canvas, start, not asked.chord, measures)
        pose = replace(pose, chord=chord)
        if pivot and not asked.position:
            middle = pivot[0] + pivot[1] * np.exp(-1j * np.radians(pose.angle or 0))
            return replace(pose, position=(middle.real, middle.imag, *(pose.position or ())[2:]))
    if asked.position or not (usual := canvas.airfoil.position):
        return pose
    # The training's solids were measured by their bounding boxes, and not by their chords.
    _, wall = placed([section], canvas, replace(pose, angle=0.0), True)
    middle = (wall.min(axis=0) + wall.max(axis=0))[::-1] / 2
    return replace(pose, position=tuple((2 * np.array(usual) - middle).tolist()))


@lru_cache(maxsize=1024)
def _like_training(
    corners: tuple[tuple[float, ...], ...],
    canvas: Canvas,
    start: Pose,
    may_scale: bool,
    measures: tuple[tuple[tuple[str, float], ...], ...],
) -> tuple[float | None, tuple[complex, complex] | None]:
    """The chord; and as x + iy the pivot, and the way from there to the middle of the chord."""
    section, bodies = np.array(corners), [dict(own) for own in measures]
    angles = np.quantile([own[ANGLE] for own in bodies], _QUANTILES)

    def measured(pose: Pose) -> list[dict[str, float]]:
        shapes = (placed([section], canvas, replace(pose, angle=a), True)[0] for a in angles)
        return [measure_on_grid(canvas.distance(own), canvas.axes) for own in shapes]

    if not all(found := measured(start)):
        return start.chord, None
    if may_scale:
        theirs, own = (np.mean([body["length"] for body in some]) for some in (bodies, found))
        start = replace(start, chord=float((start.chord or 0) * theirs / own))
        found = measured(start)
    place = UsualPlace.of(bodies)
    shifts = [shift for body in found if place and (shift := place.shift(body)) is not None]
    if len(shifts) < len(found):
        return start.chord, None
    middles = (np.array(shifts) + (start.position or ())[:2]) @ [1, 1j]
    if np.ptp(angles) < _LEAST_TURN:
        return start.chord, (complex(middles.mean()), 0j)
    design = np.stack([np.ones(len(angles)), np.exp(-1j * np.radians(angles))], axis=1)
    pivot, arm = np.linalg.lstsq(design, middles, rcond=None)[0]
    return start.chord, (complex(pivot), complex(arm))
