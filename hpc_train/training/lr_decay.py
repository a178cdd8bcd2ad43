"""How the learning rate falls after the warm-up, as a factor on its peak."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hpc_train.config import plugins


@dataclass(frozen=True)
class StageProgress:
    """How far the current stage has come."""

    fraction: float  # The share of the stage after the warm-up that is done.
    epochs: int
    cuts: int  # How often a plateau has lowered the learning rate.


Factor = Callable[[StageProgress], float]


@dataclass(frozen=True)
class Plateau:
    factor: float = 0.5
    patience: int = 3  # How many validations without progress are tolerated.
    threshold: float = 1e-4  # The least relative improvement that counts as progress.
    min_factor: float = 0.0

    def __post_init__(self) -> None:
        _require_fractions(factor=self.factor, threshold=self.threshold, min_factor=self.min_factor)
        if self.patience < 0:
            raise ValueError("patience must not be negative")

    def __call__(self, at: StageProgress) -> float:
        return max(self.min_factor, self.factor**at.cuts)


def _constant() -> Factor:
    return lambda at: 1.0


def _linear(end_factor: float = 0.0) -> Factor:
    _require_fractions(end_factor=end_factor)
    return lambda at: 1 - (1 - end_factor) * at.fraction


def _cosine(end_factor: float = 0.0) -> Factor:
    _require_fractions(end_factor=end_factor)
    return lambda at: end_factor + (1 - end_factor) * (1 + math.cos(math.pi * at.fraction)) / 2


def _step(step_size: int | None = None, gamma: float = 0.3) -> Factor:
    _require_fractions(gamma=gamma)
    if step_size is None:
        return lambda at: gamma ** min(3, int(4 * at.fraction))
    if step_size < 1:
        raise ValueError("step_size is a number of epochs, 1 or more")
    return lambda at: gamma ** (at.epochs // step_size)


def _multistep(milestones: Sequence[int] | int | None = None, gamma: float = 0.1) -> Factor:
    _require_fractions(gamma=gamma)
    if milestones is None:
        return lambda at: gamma ** sum(at.fraction >= point for point in (0.6, 0.85))
    epochs = list(milestones) if isinstance(milestones, Sequence) else [milestones]
    if not all(isinstance(epoch, int) and epoch > 0 for epoch in epochs):
        raise ValueError("milestones are whole numbers of epochs, as in [8, 12]")
    return lambda at: gamma ** sum(at.epochs >= epoch for epoch in epochs)


def _exponential(gamma: float | None = None) -> Factor:
    if gamma is None:
        return lambda at: math.pow(0.01, at.fraction)
    _require_fractions(gamma=gamma)
    return lambda at: gamma**at.epochs


def _require_fractions(**values: Any) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            raise ValueError(f"{name} must be a number from 0 to 1")


def make_decay(name: str, arguments: Mapping[str, Any] | None) -> Factor:
    kinds: dict[str, Callable[..., Factor]] = {
        "constant": _constant,
        "linear": _linear,
        "cosine": _cosine,
        "step": _step,
        "multistep": _multistep,
        "exponential": _exponential,
        "plateau": Plateau,
    }
    return plugins.call(kinds[name], f"scheduler_args for {name}", arguments)
