"""The error by which a run is judged, and what a reader must be told about its scores."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpc_train.runfiles.names import BLOWN_UP, HEADLINE, attributes_of
from hpc_train.runfiles.paths import SPLITS
from hpc_train.util.quantities import quantities

REL_L2 = "rel_l2"  # The headline of score_revision 1.
# In validation, a rollout that blows up has this error. An infinite one would end the run, though
# an early model often blows up.
BLOWN_UP_ERROR = 10.0
# What a rollout must beat: the last given frame held still, and the mean of the true frames.
PERSISTENCE, TIME_MEAN = f"{HEADLINE}_persistence", f"{HEADLINE}_time_mean"
REL_L2_CAVEAT = (
    "rel_l2 depends on the targets' units and offsets: the largest values decide it, so it can be "
    "small for a model that has learnt nothing."
)
_FORCE_ERROR = re.compile(rf"(drag|lift)_error(?=$|_(?:{'|'.join(SPLITS)}|\{{split\}})$)")
_CLEAR_GAIN = 1.05  # An untrained model can beat a baseline by less than this, through luck.


def beats(error: float, baseline: float) -> bool:
    return baseline > _CLEAR_GAIN * error


def targets_in(names: Iterable[str]) -> list[str]:
    """The targets that have errors of their own, among these names of scores."""
    found = (re.fullmatch(rf"{REL_L2}_(?:{'|'.join(SPLITS)})_(.+)", name) for name in names)
    return list(dict.fromkeys(match[1] for match in found if match))


def rel_l2_misleads(targets: Sequence[str]) -> bool:
    """`rel_l2` equals `rel_error` for the components of one vector, and misleads otherwise."""
    found = quantities(targets)
    return len(found) > 1 or not all(quantity.is_vector for quantity in found)


def rel_l2_errors(
    targets: Sequence[str], prediction: NDArray[Any], truth: NDArray[Any]
) -> dict[str, float]:
    """One sample's errors, overall and by target. Fields are `(target, *grid)`, 0 in solids."""
    errors, sizes = (
        np.square(field, dtype=np.float64).reshape(len(field), -1).sum(1)
        for field in (prediction - truth, truth)
    )
    names = [REL_L2, *(f"{REL_L2}_{target}" for target in targets)]
    rows = zip(names, (errors.sum(), *errors), (sizes.sum(), *sizes), strict=True)
    return {name: math.sqrt(error / size) if size else math.nan for name, error, size in rows}


def of_quantities(scores: Mapping[str, float], split: str, form: str = ".4g") -> str:
    """Each quantity's error, as in " (velocity 0.02, p 0.9)". It is empty for one quantity."""
    stem = f"{HEADLINE}_{split}_"
    own = {n.removeprefix(stem): v for n, v in scores.items() if n.startswith(stem)}
    parts = [f"{name} {value:{form}}" for name, value in own.items() if not math.isnan(value)]
    return f" ({', '.join(parts)})" if len(parts) > 1 else ""


def with_parts(name: str, scores: Mapping[str, float]) -> str:
    """A score's value, followed by each quantity's if the score is their mean."""
    split = name.removeprefix(f"{HEADLINE}_")
    text = f"{scores[name]:.4g}{of_quantities(scores, split) if split in SPLITS else ''}"
    if (share := scores.get(f"{BLOWN_UP}_{split}", 0)) > 0:
        text += f" ({share:.0%} of the rollouts blew up, and count as {BLOWN_UP_ERROR:g})"
    return text


def meaning_of(name: str) -> str:
    """What a score measures, if its name could mislead, as `drag_error` can. Else it is empty."""
    match = _FORCE_ERROR.match(name)
    return attributes_of(match[0])["long_name"] if match else ""


def explained(name: str) -> str:
    """A score's name, with its meaning where the name alone would mislead."""
    return f"{name} ({meaning})" if (meaning := meaning_of(name)) else name


def explanations(names: Iterable[str]) -> list[str]:
    """A sentence for each of these scores that needs one."""
    bare = dict.fromkeys(match[0] for name in names if (match := _FORCE_ERROR.match(name)))
    return [f"{name} is the {meaning_of(name)}." for name in bare]
