"""How the training shots' angles and reference values followed from their inputs."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from hpc_train.geometry.body_measures import ANGLE
from hpc_train.geometry.loads import Reference
from hpc_train.importers.mesh_shots.case import with_stated
from hpc_train.problems.conditions.angles import Angles
from hpc_train.problems.conditions.evidence import AngleInput, SeenCase
from hpc_train.problems.conditions.placing import UsualPlace
from hpc_train.problems.mesh.summary import ShotSummary

_ROUNDING = 0.01  # Of a direction's components, and of a speed: a table may have three digits.
# A body's measured length, place and angle change by less than this with its shape alone. The first
# two are shares of the length, and the last is in degrees.
_SAME_LENGTH, _SAME_PLACE, _SAME_ANGLE = 0.05, 0.05, 2.0


def inflow_angle(parameters: Mapping[str, float], reference: Reference) -> float | None:
    """In degrees: of the inflow that a case states, or else of its drag."""
    if parameters.keys() >= {"inflow_x", "inflow_y"}:
        return math.degrees(math.atan2(parameters["inflow_y"], parameters["inflow_x"]))
    if reference.speed:
        return math.degrees(math.atan2(reference.drag_direction[1], reference.drag_direction[0]))
    return None


class TrainingConditions:
    def __init__(self, inputs: Sequence[str], shots: Sequence[ShotSummary]) -> None:
        self._names, self._shots = inputs, shots
        self._inputs = [dict(zip(inputs, own.parameters, strict=True)) for own in shots]
        self.bodies = [own.body for own in shots]

    @cached_property
    def angles(self) -> Angles:
        seen = [
            SeenCase(inputs, own.body, inflow_angle(own.stated | inputs, own.reference))
            for own, inputs in zip(self._shots, self._inputs, strict=True)
        ]
        return Angles(self._names, seen)

    @cached_property
    def place(self) -> UsualPlace | None:
        return UsualPlace.of(self.bodies)

    def varied(self) -> list[str]:
        """Which of the chord, the angle, and the place along x, y and z the network has learnt.

        It has not if the bodies were all alike in that, or if it followed from something else.
        """

        def spread(name: str) -> float:
            return float(np.ptp([own[name] for own in self.bodies if name in own] or [0]))

        length = max(own.get("length", 0) for own in self.bodies)
        names = ["chord"] if spread("length") > _SAME_LENGTH * length else []
        names += ["angle"] if spread(ANGLE) > _SAME_ANGLE and not self.angles.of_body else []
        axes = "z" if self.place else "xyz"
        return names + [axis for axis in axes if spread(axis) > _SAME_PLACE * length]

    def followed(
        self, reference: Reference, inputs: Mapping[str, float], changed: Collection[str]
    ) -> Reference:
        """With the speed and the directions that follow from the `changed` inputs, as in training.

        Otherwise a sweep would use the case's old speed, and take the drag along its old inflow.
        """
        found = reference
        if (tied := self._drag_input) and set(tied.names) & set(changed):
            found = with_stated(found, {"angle": tied.degrees(inputs)})
        if self._speed_inputs and set(self._speed_inputs[0]) & set(changed):
            names, ratio = self._speed_inputs
            found = replace(found, speed=ratio * math.hypot(*(inputs[name] for name in names)))
        return found

    def with_shared_area(self, reference: Reference) -> Reference:
        """With the area that all shots shared, if only their drag's direction differed."""
        areas = [own.reference.area or math.nan for own in self._shots]
        is_shared = self._drag_input and np.allclose(areas, areas[0], 1e-6, 0)
        return replace(reference, area=areas[0]) if is_shared else reference

    @cached_property
    def _drag_input(self) -> AngleInput | None:
        """The input along whose direction the training shots took their drag."""

        def directions(own: Reference) -> tuple[float, ...]:
            return own.drag_direction + own.lift_direction

        stored = [directions(own.reference) for own in self._shots]
        for tied in self.angles.of_inflow:
            turned = [with_stated(Reference(), {"angle": tied.degrees(i)}) for i in self._inputs]
            if np.allclose(stored, list(map(directions, turned)), 0, _ROUNDING):
                return tied
        return None

    @cached_property
    def _speed_inputs(self) -> tuple[tuple[str, ...], float] | None:
        """The input, or the components, to which the reference speed was proportional."""
        speeds = np.array([own.reference.speed or math.nan for own in self._shots])
        if len(set(speeds)) < 3 or not np.ptp(speeds) > 10 * _ROUNDING * speeds.max():
            return None
        vectors = [own.names for own in self.angles.of_inflow if len(own.names) == 2]
        for names in (*vectors, *((name,) for name in self._names)):
            sizes = np.array([math.hypot(*(own[name] for name in names)) for own in self._inputs])
            if sizes.all() and np.ptp(ratios := speeds / sizes) < _ROUNDING * ratios.max():
                return names, float(np.median(ratios))
        return None
