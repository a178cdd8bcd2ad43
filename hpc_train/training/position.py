"""How far a run has come. All ranks hold the same values."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass
class Position:
    epoch: int = 0  # The epoch under way, and so the number of complete ones.
    batch: int = 0  # Its next global batch.
    step: int = 0
    rate: float = 0.0  # The learning rate of the last step.
    gradient_norm: float = 0.0  # Of the last step, before clipping.
    skipped_in_a_row: int = 0
    stage: int = 0
    reinits: int = 0
    reinit_step: int = 0
    idle_steps: int = 0  # In a row, with nearly no gradient.
    segment: int = 0
    segment_start: int = 0  # The epoch in which the segment began.
    scored_epoch: int | None = None  # When an epoch's record was last written.
    scored_step: int | None = None
    validated_step: int | None = None
    marks: dict[str, dict[str, float]] = field(default_factory=dict)  # When each watch last ran.
    observed: dict[str, float] = field(default_factory=dict)  # The latest values of this epoch.
    progress_cost: float | None = None  # The last score that counted as progress,
    waited: int = 0  # and the validations since.
    best_values: dict[str, float] = field(default_factory=dict)
    best_score: float | None = None
    best_epoch: int | None = None
    best_step: int | None = None
    # By rank 0's clock:
    seconds: float = 0.0  # Used by all segments, start-up apart.
    step_seconds: float = 0.0  # A running mean.
    closing_seconds: float | None = None  # For the last evaluation and its checkpoint.

    @property
    def is_scored(self) -> bool:
        return self.scored_step == self.step

    @property
    def is_settled(self) -> bool:
        """Whether the run could end here."""
        return self.scored_step == self.validated_step == self.step

    def copy(self) -> "Position":
        """Shallow, and much quicker than `dataclasses.replace`: each step takes two."""
        other = object.__new__(Position)
        vars(other).update(vars(self))
        return other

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

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


def epoch_of(saved: Mapping[str, Any]) -> int:
    """The number by which the outputs of a checkpoint's weights are named."""
    at = Position(**saved["position"])
    return at.scored_epoch if at.is_scored and at.scored_epoch is not None else at.epoch
