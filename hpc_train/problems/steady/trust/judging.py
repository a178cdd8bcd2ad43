"""A prediction's estimated error, its intervals, and the warnings of what is unfamiliar."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hpc_train.geometry.body_measures import ANGLE
from hpc_train.problems.steady.predict.training_range import TrainingRange
from hpc_train.problems.steady.trust.traits import Named, traits_of
from hpc_train.problems.trust.estimate import Estimate, Trust
from hpc_train.problems.trust.ranges import Range
from hpc_train.runfiles.calibration import BOUNDS, ESTIMATED_ERROR

_BODY = "body's "
# What a grid's cells add to the scatter of a body's measures. The angle is in degrees.
_MARGINS = {ANGLE: 1.0, "thickness": 0.01, "camber": 0.005}
_LENGTH_MARGIN = 0.5  # In cells.


@dataclass(frozen=True)
class Judgement:
    estimate: Estimate
    numbers: dict[str, float]  # The estimated error and the intervals' ends, if the run has them.
    warnings: list[str]


def judge(
    trust: Trust, training: TrainingRange, given: Named, found: Named, by_member: Sequence[Named]
) -> Judgement:
    """`found` is the prediction, and `by_member` that of each member of an ensemble."""
    traits = [traits_of(training, given, own) for own in by_member]
    estimate, scales = trust.estimate(*traits), training.number_scales
    numbers = {ESTIMATED_ERROR: estimate.error.item()}
    numbers |= estimate.intervals({name: float(found[name]) for name in scales}, scales)
    numbers = {name: numbers[name] for name in estimate_names(trust, training)}
    warnings = list(training.warnings(given))
    measures = list(_measure_warnings(trust, training, traits[0].measures))
    return Judgement(estimate, numbers, warnings + measures[:2] or list(estimate.warnings))


def estimate_names(trust: Trust, training: TrainingRange) -> list[str]:
    """A variable of the user's own keeps its name."""
    if trust.note or not trust.members:
        return []
    names = [ESTIMATED_ERROR, *(name + end for name in training.number_scales for end in BOUNDS)]
    return [name for name in names if name not in training.layout.given + training.layout.targets]


def _measure_warnings(
    trust: Trust, training: TrainingRange, measures: Mapping[str, float]
) -> Iterator[str]:
    """The body's angle and shape, and the input fields' means. Parameters have their own check."""
    for name, value in measures.items():
        plain = name.removeprefix(_BODY)
        seen = trust.seen(name) if name not in training.parameters else []
        if name != plain and training.seen and all(ANGLE in own.body for own in training.seen):
            seen = [own.body[plain] for own in training.seen]
        if not seen or not math.isfinite(value):
            continue
        mirror = training.options.mirror
        if (plain, mirror) in ((ANGLE, "x"), (ANGLE, "y"), ("camber", "y")):
            seen = [*seen, *np.negative(seen)]
        margin = _MARGINS.get(plain, 0.0) if name != plain else 0.0
        if name == f"{_BODY}length":
            margin = _LENGTH_MARGIN * training.frame.spacing[-1]
        elif name == plain:  # A mean that hardly varied is no reason to warn of rounding.
            margin = 0.02 * training.statistics.fields[name.removeprefix("mean ")]["std"]
        if (known := Range.of(seen, margin=margin)).excludes(value):
            unit = " degrees" if plain == ANGLE else ""
            yield (
                f"The {name} is about {value:.3g}{unit}, and in training it was "
                f"{known.low:.3g} to {known.high:.3g}."
            )
