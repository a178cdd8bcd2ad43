"""A prediction's estimated error, its intervals, and the warnings of what is unfamiliar."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.geometry.body_measures import ANGLE
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.problems.steady.trust.traits import Named, fluid_of, traits_of
from hpc_train.problems.trust.estimate import Estimate, Trust
from hpc_train.problems.trust.ranges import Range
from hpc_train.runfiles.calibration import BOUNDS, ESTIMATED_ERROR, NOVELTY

_BODY = "body's "
# What a grid's cells add to the scatter of a body's measures. The angle is in degrees.
_MARGINS = {ANGLE: 1.0, "thickness": 0.01, "camber": 0.005}
_LENGTH_MARGIN = 0.5  # In cells.
_MEAN_MARGIN = 0.02  # Of the field's standard deviation.
_FURTHEST, _MANY = 100.0, 100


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
    if NOVELTY in estimate.signals:
        # Among a case's many features, one input that is far out of range hardly shows. So the
        # novelty is at least that. Inside the ranges, where it is calibrated, nothing changes.
        least = 1 + min(_beyond_ranges(trust, training, given, traits[0].measures), _FURTHEST)
        factor = max(1, least / max(1, estimate.signals[NOVELTY])) ** trust.powers[NOVELTY]
        estimate = replace(estimate, error=estimate.error * factor)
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


def _beyond_ranges(
    trust: Trust, training: TrainingRange, given: Named, measures: Mapping[str, float]
) -> float:
    """How far the furthest input lies outside its training range: 1 where a warning begins."""
    found, fluid = [0.0], fluid_of(training, given)
    for name in set(training.layout.inputs) - {SDF} if fluid.any() else ():
        known = training.statistics.fields[name]
        ends = [known["low"], known["high"]]
        if training.options.mirror != "none" and name in (training.options.mirror_negate or ()):
            ends += [-end for end in ends]
        # A field's extremes are those of many cells, so they need as little slack as a large set's.
        whole = Range.of(ends + (trust.seen(name) or ends * _MANY))
        found += [
            float(whole.unfamiliarity(float(end(given[name][fluid])))) for end in (np.min, np.max)
        ]
        if (mean := f"mean {name}") in measures and (means := trust.seen(mean)):
            usual = Range.of(means, margin=_MEAN_MARGIN * known["std"])
            found.append(float(usual.unfamiliarity(measures[mean])))
    return max(found)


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
            margin = _MEAN_MARGIN * training.statistics.fields[name.removeprefix("mean ")]["std"]
        if (known := Range.of(seen, margin=margin)).excludes(value):
            unit = " degrees" if plain == ANGLE else ""
            yield (
                f"The {name} is about {value:.3g}{unit}, and in training it was "
                f"{known.low:.3g} to {known.high:.3g}."
            )
