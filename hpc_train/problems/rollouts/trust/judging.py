"""A rollout's estimated error and its warnings, from its case and the frames that it is given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.history import TrajectoryHistory
from hpc_train.problems.rollouts.model import StepModel
from hpc_train.problems.rollouts.space import Case
from hpc_train.problems.trust.estimate import FEWEST_HELD_OUT, FEWEST_TRAINED, Trust
from hpc_train.runfiles.calibration import NOVELTY

_REACH = 1.5  # A given frame may be so many times larger than any in training, without a warning.
_FURTHEST = 100.0


@dataclass(frozen=True)
class Judgement:
    estimate: float  # For `Growth.at`. It is NaN if the run has no estimate.
    warnings: list[str]


def judge(
    trust: Trust,
    model: StepModel,
    targets: Sequence[str],
    case: Case,
    given: Array,
    known: Sequence[str],
) -> Judgement:
    """`given` are scaled. `known` are the warnings of the kind's own checks of the case."""
    peaks = np.abs(given).reshape(*given.shape[:2], -1).max((0, 2))
    ratios = peaks / np.maximum(model.scaling.peaks, 1)
    warnings = list(known) + [
        f"{name} lies {ratio:.3g} times as far from its mean in training as in any training frame. "
        "Is it in the same unit?"
        for name, ratio in zip(targets, ratios, strict=True)
        if ratio > _REACH
    ]
    if not trust.members:
        return Judgement(math.nan, warnings)
    traits = model.traits(case)
    estimate, beyond = trust.estimate(traits), []
    furthest = float(ratios.max() - 1) / (_REACH - 1)  # It is 1 where a warning begins.
    for name, value in traits.measures.items():
        if seen := trust.seen(name):
            usual = model.range_of(name, seen)
            furthest = max(furthest, float(usual.unfamiliarity(value)))
            if usual.excludes(value):
                beyond.append(f"The {name} is about {value:.3g}, and in training it was {usual}.")
    # Among a case's many features, one that is far out of range hardly shows. So the novelty is at
    # least that. Inside the ranges, where it is calibrated, nothing changes.
    factor = max(1, (1 + min(furthest, _FURTHEST)) / max(1, estimate.signals[NOVELTY]))
    # Once a case is unfamiliar, its error grows faster with its novelty than it does before.
    factor *= max(1, estimate.unfamiliarity.item())
    error = estimate.error.item() * factor ** trust.powers[NOVELTY]
    # One change fails several checks, and the first names it best.
    return Judgement(error, warnings or beyond[:2] or list(estimate.warnings))


def estimate_note(trust: Trust, steps: int) -> str:
    """Why some of so many steps have no estimate. Empty if all have one."""
    if not trust.growth or steps <= trust.growth.steps:
        return trust.note
    return (
        f"After step {trust.growth.steps} the estimated error is NaN, since the validation "
        "rollouts that calibrated it end there. The error usually goes on growing."
    )


def why_none(history: TrajectoryHistory) -> str:
    """Empty if the run has enough trajectories for an estimate."""
    trained, held_out = (len(history.parts.get(split, ())) for split in ("train", "validation"))
    if trained >= FEWEST_TRAINED and held_out >= FEWEST_HELD_OUT:
        return ""
    return (
        f"There is no error estimate, since it needs at least {FEWEST_TRAINED} training and "
        f"{FEWEST_HELD_OUT} validation trajectories, and the run has {trained} and {held_out}."
    )
