"""A stage as plain data, with nothing left to default."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hpc_train.training.lr_decay import Factor


@dataclass(frozen=True)
class StagePlan:
    rate: float  # The peak, scaled for the rank count.
    decay: Factor
    warmup: float = 0.0
    limits: Mapping[str, float] = field(default_factory=dict)  # n_epochs, max_steps, time_budget.
    share: float = 1.0  # Of the run's budget, for a stage without limits.
    blocks: Mapping[str, float] | None = None  # The trainable ones and their factors on the rate.
    depth: int | None = None
    optimizer: str = "sgd"
    arguments: Mapping[str, Any] = field(default_factory=dict)
    clip_norm: float = 0.0
    batches: int = 1  # Global batches per update.
