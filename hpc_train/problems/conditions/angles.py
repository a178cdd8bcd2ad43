"""What `--angle` means for a run, and keeping it in step with any angle among the run's inputs."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from hpc_train.geometry.body_measures import ANGLE
from hpc_train.problems.conditions.evidence import (
    AngleInput,
    SeenCase,
    ShapeInput,
    angle_inputs,
    shape_inputs,
)
from hpc_train.problems.conditions.names import may_state_angle
from hpc_train.util.errors import InputError

SPEED = "speed"  # With --angle, --set takes it in the place of the inflow's components.
# An airfoil's file lies at no angle. A polygon can be turned, but may be so already.
ShapeKind = Literal["airfoil", "polygon", "fixed"]
_SAME = 0.05  # Degrees. Two stated angles may differ by their rounding.
_TURNED_BODIES = 3.0  # Degrees. Sections that all lie along x spread by less.


@dataclass(frozen=True)
class Attitude:
    """How a case meets the flow."""

    turn: float | None  # How far to turn the outline, in degrees, nose up.
    values: dict[str, float]  # Those that were given, and those that follow from the angle.
    inflow: float | None = None  # The inflow's direction in degrees, if it is turned.
    warnings: list[str] = field(default_factory=list)


class Angles:
    """`inputs` are the run's inputs of one number. An older run has `seen` no shots."""

    def __init__(self, inputs: Sequence[str], seen: Sequence[SeenCase]) -> None:
        self._inputs, self._seen = inputs, seen
        bodies = [own.body.get(ANGLE) for own in seen]
        self.of_body = angle_inputs(seen, bodies, vectors=False)
        self.of_inflow = angle_inputs(seen, [own.inflow for own in seen], vectors=True)
        known = [angle for angle in bodies if angle is not None]
        were_turned = len(known) > len(seen) / 2 and np.std(known) > _TURNED_BODIES
        self.turns_inflow = bool(self.of_inflow) and not (were_turned or self.of_body)
        self._tied = self.of_inflow if self.turns_inflow else self.of_body
        # These may state an angle too, and the training shots do not show how.
        self._unclear: list[str] = []
        if not self._tied:
            self._unclear = [name for own in self.of_inflow for name in own.names]
            self._unclear = self._unclear or list(filter(self._is_unclear, inputs))

    @property
    def takes_speed(self) -> bool:
        return self.turns_inflow and any(len(own.names) == 2 for own in self._tied)

    @property
    def names(self) -> list[str]:
        """The inputs that follow from --angle."""
        return [name for own in self._tied for name in own.names]

    def _is_unclear(self, name: str) -> bool:
        is_zero = bool(self._seen) and not any(own.inputs[name] for own in self._seen)
        return may_state_angle(name) and not is_zero

    def resolve(
        self,
        angle: float | None,
        values: Mapping[str, float],
        kind: ShapeKind,
        own: Mapping[str, float] | None = None,
        swept: Collection[str] = (),
    ) -> Attitude:
        """`values` are the user's, `own` the case's, and `swept` names those that a sweep varies.

        The caller refuses a `turn` for a shape that is fixed.
        """
        values = dict(values)
        if self._unclear and angle is not None and kind != "fixed":
            return Attitude(angle, values, warnings=self._check_unclear(angle, values))
        stated = self._stated_angle(angle, values)
        if stated is not None:
            for tied in self._tied:
                values |= self._values_at(tied, stated, values, own or {})
        if SPEED not in self._inputs and self.takes_speed:
            if SPEED in values and stated is None:
                raise InputError(f"--set {SPEED} needs --angle, for the inflow's direction.")
            values.pop(SPEED, None)
        if self.turns_inflow:
            return Attitude(None, values, stated)
        if angle is None and kind != "airfoil" and (names := set(swept) & set(self.names)):
            remedy = "Give an outline" if kind == "fixed" else "Sweep --angle, which turns it"
            raise InputError(
                f"In training the body was turned by {names.pop()}, and this shape stays as it is. "
                f"{remedy}."
            )
        return Attitude(stated if kind == "airfoil" else angle, values)

    def _stated_angle(self, angle: float | None, values: Mapping[str, float]) -> float | None:
        """The one angle that --angle and the inputs agree on."""
        claims = [] if angle is None else [(angle, f"--angle is {angle:g}")]
        given = [tied for tied in self._tied if values.keys() >= set(tied.names)]
        claims += [(tied.degrees(values), tied.text(values)) for tied in given]
        for other, text in claims[1:]:
            if abs((other - claims[0][0] + 180) % 360 - 180) > _SAME:
                what = "inflow" if self.turns_inflow else "body"
                speed = f", with --set {SPEED}=VALUE" if self.takes_speed else ""
                raise InputError(
                    f"{claims[0][1]}, but {text}. In training both were the angle by which the "
                    f"{what} was turned. Give --angle alone{speed}."
                )
        return claims[0][0] if claims else None

    def _values_at(
        self, tied: AngleInput, angle: float, values: Mapping[str, float], own: Mapping[str, float]
    ) -> dict[str, float]:
        given = [name for name in tied.names if name in values]
        is_whole = len(given) == len(tied.names)
        if len(tied.names) == 1:
            return {} if is_whole else {tied.names[0]: angle / tied.degrees_per_unit + 0.0}
        if is_whole and (SPEED in self._inputs or SPEED not in values):
            return {}
        speed = None if given else self._speed(tied, values, own)
        if speed is None or speed <= 0:
            raise InputError(
                f"In training the inflow was turned, so the angle sets {' and '.join(tied.names)}. "
                f"Give the inflow's speed in their place, above 0, as --set {SPEED}=VALUE."
            )
        parts = (speed * math.cos(math.radians(angle)), speed * math.sin(math.radians(angle)))
        return dict(zip(tied.names, parts, strict=True))

    def _speed(
        self, tied: AngleInput, values: Mapping[str, float], own: Mapping[str, float]
    ) -> float | None:
        if SPEED in values:
            return values[SPEED]
        speeds = np.array([math.hypot(*(s.inputs[n] for n in tied.names)) for s in self._seen])
        if np.ptp(speeds) < 1e-3 * speeds.max():
            return float(f"{np.median(speeds):.6g}")
        for name in values.keys() & set(self._inputs):  # Such as a Reynolds number.
            ratios = np.array([seen.inputs[name] for seen in self._seen]) / speeds
            if np.ptp(ratios) < 1e-2 * np.abs(ratios).max():
                return values[name] / float(np.median(ratios))
        return (
            math.hypot(*map(own.__getitem__, tied.names)) if own.keys() >= {*tied.names} else None
        )

    def _check_unclear(self, angle: float, values: Mapping[str, float]) -> list[str]:
        names = " and ".join(self._unclear)
        cause = f"The training shots do not show whether {names} turned the body or the inflow."
        if self.of_inflow:
            cause = f"In training {names} turned the inflow, and the bodies lay at angles too."
        if missing := [name for name in self._unclear if name not in values]:
            flags = " ".join(f"--set {name}=VALUE" for name in missing)
            raise InputError(
                f"{cause} To turn the inflow, give {flags} without --angle. To turn the outline, "
                "give both, which a sweep takes as columns of --conditions."
            )
        if not angle and not any(values[name] for name in self._unclear if may_state_angle(name)):
            return []
        return [f"--angle turns the outline, and {names} may turn the flow as well. {cause}"]

    @cached_property
    def of_shape(self) -> list[ShapeInput]:
        angles = {name for own in (*self.of_body, *self.of_inflow) for name in own.names}
        return shape_inputs(self._seen, [name for name in self._inputs if name not in angles])

    def contradictions(
        self, values: Mapping[str, float], body: Mapping[str, float], inflow: float | None = None
    ) -> Iterator[str]:
        """A sentence for each input that the case's measured `body` or `inflow` contradicts."""
        for tied in self.of_body:
            if ANGLE in body and tied.misses(values, body[ANGLE]):
                yield (
                    f"{tied.text(values)}, but the body lies at about "
                    f"{body[ANGLE] - tied.offset:.1f} degrees. In training the two agreed."
                )
        for tied in self.of_inflow:
            if inflow is not None and tied.misses(values, inflow):
                yield (
                    f"{tied.text(values)}, but the case's inflow is at {inflow:.1f} degrees. In "
                    "training the two agreed."
                )
        for own in self.of_shape:
            implied = own.implied(body)
            if implied is not None and own.misses(values[own.name], implied):
                yield (
                    f"{own.name} is {values[own.name]:.4g}, but the body's shape means about "
                    f"{implied:.2g}. In training it followed from the shape."
                )
