"""What a kind of problem says of a case, and two ways to get a case's embedding."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
_WAVES, _WAVELENGTH = 128, 3.0  # The second is in radii of the training cases' codes.


@dataclass(frozen=True)
class Traits:
    """Of any case, solved or not. Gradients pass from these tensors to its `Estimate`."""

    # One vector of a fixed length, in one unit, from `pooled` or else from `embed_code`.
    embedding: Tensor
    # Numbers that a user knows, such as `Re` and `angle`. They name what is new about a case.
    measures: Mapping[str, float] = field(default_factory=dict)
    # Positive numbers that grow with the error, such as a residual. See `Problem.signal_powers`.
    signals: Mapping[str, Tensor | float] = field(default_factory=dict)
    # A fine and smooth description of the geometry, if there is one. It shows changes that the
    # network is blind to, since no training shape had them.
    shape: Tensor = field(default_factory=lambda: torch.zeros(0))


@dataclass(frozen=True)
class SolvedCase:
    """A case that the weights were trained on, or a validation case that they have never seen."""

    name: str
    held_out: bool
    traits: Traits
    error: float  # Its `rel_error`.
    # For each load or scalar target: the predicted minus the true value, over a scale that follows
    # from the prediction alone. `Estimate.intervals` must be given scales of the same kind.
    misses: Mapping[str, float] = field(default_factory=dict)
    # Of a rollout: each step's `rel_error`. `error` is then their mean, and a miss is `error` times
    # the RMS of each step's miss over that step's error.
    by_step: Sequence[float] = ()


@dataclass(frozen=True)
class SlowCase:
    """Measures a case that takes much longer than the others, in proportion to `steps`."""

    measure: Callable[[int], SolvedCase]
    steps: int

    def __call__(self) -> SolvedCase:
        return self.measure(self.steps)


def evenly(cases: Sequence[T], most: int) -> list[T]:
    """At most so many, from all parts of the list, to bound the cost of a calibration."""
    count = min(len(cases), most)
    return [cases[n * len(cases) // count] for n in range(count)]


def pooled(hidden: Tensor, weights: Tensor) -> Tensor:
    """The mean and the spread of a network's last hidden layer, which is on (row, feature).

    Weight the rows by their areas or volumes, so that the result does not depend on the mesh.
    """
    hidden, weights = hidden.cpu().double(), weights.cpu().double() / weights.sum().cpu()
    mean = weights @ hidden
    return torch.cat([mean, (weights @ (hidden - mean).square() + 1e-12).sqrt()])


def embed_code(code: Tensor) -> Tensor:
    """For a network whose layers are unknown. The entries of `code` have variances of about 1.

    These are smooth waves in fixed random directions, as in a Gaussian process over the code.
    """
    code, random = code.cpu().double(), torch.Generator().manual_seed(0)
    directions = torch.randn(len(code), _WAVES, generator=random, dtype=torch.float64)
    phases = code @ directions / (_WAVELENGTH * math.sqrt(max(1, len(code))))
    # The waves are bounded, so the last entry keeps the novelty growing far from all cases.
    return torch.cat([phases.cos(), phases.sin(), phases.square().mean()[None]])
