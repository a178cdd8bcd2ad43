"""The strategies by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hpc_train.design.selection.adaptive import choose_adaptively
from hpc_train.design.selection.candidate import Candidate

Cases = Sequence[Candidate]


@dataclass(frozen=True)
class Strategy:
    choose: Callable[[Cases, Cases, Cases, int, np.random.Generator], list[int]]
    needs_assessments: bool = False


def _sobol(
    pool: Cases, known: Cases, failed: Cases, count: int, random: np.random.Generator
) -> list[int]:
    return list(range(count))


def _random(
    pool: Cases, known: Cases, failed: Cases, count: int, random: np.random.Generator
) -> list[int]:
    return [int(index) for index in random.choice(len(pool), count, replace=False)]


DEFAULT_STRATEGY = "adaptive"
STRATEGIES = {
    DEFAULT_STRATEGY: Strategy(choose_adaptively, needs_assessments=True),
    "random": Strategy(_random),
    "sobol": Strategy(_sobol),
}


def choose(
    strategy: str,
    pool: Cases,
    known: Cases,
    count: int,
    seed: int | Sequence[int],
    failed: Cases = (),
) -> list[int]:
    """The indices of `count` different cases of the pool, or of all if it has fewer.

    `pool` is in the order of its Sobol sequence. `known` are the training cases, and `failed` those
    on which the solver failed. The same arguments give the same choice.
    """
    count = min(count, len(pool))
    if count < 1:
        return []
    return STRATEGIES[strategy].choose(pool, known, failed, count, np.random.default_rng(seed))
