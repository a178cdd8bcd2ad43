"""What a strategy knows of a case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpc_train.problems.predictor import Assessment


@dataclass(frozen=True)
class Candidate:
    # The parameters, each from 0 to 1 over its range. None for an existing case that lacks some.
    unit_point: Sequence[float] | None
    assessment: "Assessment | None" = None  # By the latest run.
    error: float = math.nan  # Of a training case: the latest run's true error on it.
