"""Estimated errors and intervals in an ensemble's prediction files, from those of its members."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.problems.registry import problem_named
from hpc_train.runfiles.calibration import BOUNDS, ESTIMATED_ERROR
from hpc_train.runfiles.prediction_writer import Schema
from hpc_train.runfiles.predictions import Predictions


def shrinkage(runs: Sequence[Path], validation_error: float | None) -> dict[str, float]:
    """For `Ensemble.shrinkage`. It is empty unless all the runs have an error estimate."""
    from hpc_train.problems.trust.estimate import Trust  # These two need torch.
    from hpc_train.training.checkpoint import load_checkpoint

    first, *others = (
        Trust.of(saved, problem_named(saved.problem).signal_powers)
        for saved in map(load_checkpoint, runs)
    )
    return first.joined(others, validation_error).shrinkage()


class EnsembleEstimates:
    """Of one split. They are as in `predict`, as far as the members agree on the stresses."""

    def __init__(self, members: Sequence[Predictions], factors: Mapping[str, float]) -> None:
        self._columns = {
            name: dict(zip(members[0].shots, factor * _mean_size(members, name), strict=True))
            for name, factor in factors.items()
        }

    def add_to(self, schema: Schema) -> None:
        schema.add_numbers([name for name in self._columns if name == ESTIMATED_ERROR], ("",))
        schema.add_numbers([name for name in self._columns if name != ESTIMATED_ERROR], BOUNDS)

    def of(self, shot: str, means: Mapping[str, Array]) -> dict[str, Array]:
        found = {}
        for name, column in self._columns.items():
            if name == ESTIMATED_ERROR:
                found[name] = column[shot]
            elif name in means:
                ends = (means[name] - column[shot], means[name] + column[shot])
                found |= {name + bound: end for bound, end in zip(BOUNDS, ends, strict=True)}
        return found


def _mean_size(members: Sequence[Predictions], name: str) -> Array:
    """The geometric mean of the estimated errors, or of the half widths of a number's intervals."""
    sizes, (low, high) = [], BOUNDS
    for own in members:
        half = (own.column(name + high) - own.column(name + low)) / 2
        column = dict(
            zip(own.shots, own.column(name) if name == ESTIMATED_ERROR else half, strict=True)
        )
        sizes.append([column[shot] for shot in members[0].shots])
    return np.asarray(np.prod(np.power(sizes, 1 / len(members)), axis=0))
