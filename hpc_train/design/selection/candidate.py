"""What a strategy knows of a case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hpc_train.geometry.grids import Array

if TYPE_CHECKING:
    from hpc_train.problems.predictor import Assessment


@dataclass(frozen=True)
class Candidate:
    # The parameters, each from 0 to 1 over its range. None for an existing case that lacks some.
    unit_point: Sequence[float] | None
    assessment: "Assessment | None" = None  # By the latest run.
    error: float = math.nan  # Of a training case: the latest run's true error on it.


def as_rows(vectors: Sequence[Sequence[float] | Array | None]) -> Array:
    """One vector of each case as an array on (case, entry), with NaN in place of None."""
    size = next((len(own) for own in vectors if own is not None), 0)
    return np.array([np.full(size, np.nan) if own is None else own for own in vectors], float)
