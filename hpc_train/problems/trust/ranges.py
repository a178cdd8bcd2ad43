"""The range of a number in training, and how far a new value may lie beyond it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

# The extremes of n cases lie about 1/n of the range inside the true ones. With a slack of 3/n, a
# new case of the same kind is beyond the limits about once in 10 n times.
_GAPS, _MOST_SLACK = 3, 0.3
_MOST_ABOVE = 0.45  # Of the range, since a few even draws from 0 upward can look logarithmic.
_WIDE = 2  # A positive number that spans this factor may have been drawn by its logarithm.


@dataclass(frozen=True)
class Range:
    low: float  # These two were seen in training,
    high: float
    least: float  # and beyond these two a value is unfamiliar.
    most: float

    @classmethod
    def of(cls, values: Sequence[float], slack: float = 0.05, margin: float = 0.0) -> Self:
        """The limits lie at least `slack` of the range, plus `margin`, beyond the extremes."""
        low, high, middle = float(min(values)), float(max(values)), float(np.median(values))
        share = max(slack, min(_GAPS / len(values), _MOST_SLACK))
        margin += 1e-5 * max(-low, high) + 1e-12
        beyond = share * (high - low)
        least, most = low - beyond, high + beyond
        if 0 < _WIDE * low < high and middle < (np.sqrt(low * high) + (low + high) / 2) / 2:
            factor = (high / low) ** share
            least, most = low / factor, min(high * factor, high + _MOST_ABOVE * (high - low))
        return cls(low, high, least - margin, most + margin)

    def unfamiliarity(self, value: Tensor | float) -> Tensor:
        """0 within the range, and 1 at the limits."""
        value = torch.as_tensor(value, dtype=torch.float64)
        below = (self.low - value) / (self.low - self.least)
        return torch.maximum(below, (value - self.high) / (self.most - self.high)).clamp(min=0)

    def excludes(self, value: float) -> bool:
        return not self.least <= value <= self.most

    def __str__(self) -> str:
        return span(self.low, self.high)


def span(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(f"{end:.4g}" for end in (low, high)))
