"""How far a run has come. All ranks hold the same values."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Position:
    """Any part may read it. Each group of fields is written only by the part named above it."""

    # The run's start-up:
    segment: int = 0
    segment_start: int = 0  # The epoch in which the segment began.
    # Updater:
    epoch: int = 0  # The epoch under way, and so the number of complete ones.
    batch: int = 0  # Its next global batch.
    step: int = 0
    stage: int = 0
    rate: float = 0.0  # The learning rate of the last step.
    gradient_norm: float = 0.0  # Of the last step, before clipping.
    skipped_in_a_row: int = 0
    scored_epoch: int | None = None  # The epoch that was last closed, and the step at which it was.
    scored_step: int | None = None
    # Stages, which gives a collapsed start new weights:
    reinits: int = 0
    reinit_step: int = 0
    idle_steps: int = 0  # Steps in a row with nearly no gradient.
    # Evaluator:
    validated_step: int | None = None
    marks: dict[str, dict[str, float]] = field(default_factory=dict)  # When each watch last ran.
    observed: dict[str, float] = field(default_factory=dict)  # The latest values of this epoch.
    # StopRules:
    progress_cost: float | None = None  # The last score that counted as progress.
    waited: int = 0  # The validations since then.
    # BestWeights:
    best_values: dict[str, float] = field(default_factory=dict)
    best_score: float | None = None
    best_epoch: int | None = None
    best_step: int | None = None
    # StopAndSaveSync, by rank 0's clock:
    seconds: float = 0.0  # Used by all segments, without their start-up.
    step_seconds: float = 0.0  # A running mean.
    closing_seconds: float | None = None  # For one validation and its checkpoint.

    @property
    def is_scored(self) -> bool:
        return self.scored_step == self.step

    @property
    def is_recorded(self) -> bool:
        """Whether these weights are validated and their epoch is closed, so the run could end."""
        return self.scored_step == self.validated_step == self.step

    def copy(self) -> "Position":
        return copy.copy(self)

    def summary(self) -> dict[str, Any]:
        """For the status file, where `epoch` is the last one that was worked on."""
        return {
            "epoch": self.epoch if self.batch else max(0, self.epoch - 1),
            "step": self.step,
            "epochs_done": self.epoch,
            "stage": self.stage,
            "best_epoch": self.best_epoch,
            "best_step": self.best_step,
            "best_score": self.best_score,
            "best_values": {k: v for k, v in self.best_values.items() if math.isfinite(v)},
            "seconds": round(self.seconds, 3),
        }
