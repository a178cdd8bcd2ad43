"""The time of a step on many ranks: the slowest rank's computing, and the allreduces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Link:
    name: str
    latency: float  # Seconds a message.
    bandwidth: float  # Bytes a second, for one rank.

    def allreduce(self, size: float, ranks: int) -> float:
        """Reduce-scatter by halving, then allgather by doubling."""
        rounds = 2 * math.ceil(math.log2(ranks))
        return rounds * self.latency + 2 * (ranks - 1) / ranks * size / self.bandwidth

    @classmethod
    def through(cls, name: str, seconds: dict[int, float]) -> "Link":
        """From the shortest and the longest of some allreduces on two ranks, by their bytes."""
        small, large = min(seconds), max(seconds)
        return cls(name, seconds[small] / 2, (large - small) / (seconds[large] - seconds[small]))


def slowest(delays: np.ndarray, ranks: int) -> float:
    """The expected largest of `ranks` independent draws from `delays`."""
    below = (np.arange(len(delays) + 1) / len(delays)) ** ranks
    return float(np.sort(delays) @ np.diff(below))


def relative_times(seconds: np.ndarray) -> np.ndarray:
    """From two ranks' computing times, as `(rank, step)`: a rank's time over the mean.

    What both ranks share in a step, such as the host's speed, makes neither wait, so only their
    difference counts. That has twice the variance of one rank's own scatter.
    """
    apart = (seconds[0] - seconds[1]) / seconds.mean(0) / math.sqrt(2)
    return 1 + np.concatenate([apart, -apart])


def step_seconds(
    compute: float,
    times: np.ndarray,
    size: float,
    link: Link,
    ranks: int,
    buckets: Sequence[tuple[float, float]] = (),
) -> float:
    """`buckets` leave early, each after a share of the computing and with some of `size` bytes.

    The small message of metrics and votes follows the gradient, and costs only latency.
    """
    computed, link_is_free = compute * slowest(times, ranks), 0.0
    for share, own in (*buckets, (1, size - sum(own for _, own in buckets)), (1, 0)):
        link_is_free = max(link_is_free, share * computed) + link.allreduce(own, ranks)
    return link_is_free
