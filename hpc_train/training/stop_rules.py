"""What follows from a validation: which weights are the best, and when a stage or the run ends."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule
from hpc_train.util.errors import RunError

DIVERGED = "Training has diverged: start another run with a lower lr."


@dataclass(frozen=True)
class Selection:
    """The metric that picks the best weights and drives early stopping."""

    metric: str  # As named in the files.
    sign: int  # 1 if lower is better, else -1.
    ranks_weights: bool  # False where the last weights count as the best.
    patience: int | None = None
    min_delta: float = 0.0


@dataclass(frozen=True)
class BestWeights:
    """Marks the best step in the position. The saver then keeps that step's checkpoint."""

    at: Position
    rule: Selection

    def update(self, training: Mapping[str, float]) -> float:
        """Compare this validation with the best. Returns its score, where lower is better."""
        at, rule, values = self.at, self.rule, {**training, **self.at.observed}
        score, ranks_weights = values[rule.metric], rule.ranks_weights
        if math.isnan(score) and rule.metric in training:  # This stage's blocks do not give it.
            if at.best_score is not None:
                return score
            ranks_weights = False
        elif not math.isfinite(score) and ranks_weights:
            raise RunError(f"{rule.metric} is not finite in epoch {at.epoch}. {DIVERGED}")
        cost = rule.sign * score
        if not ranks_weights or at.best_score is None or cost < rule.sign * at.best_score:
            at.best_score = score if ranks_weights else None
            at.best_epoch, at.best_step, at.best_values = at.epoch, at.step, values
        return cost

    def forget(self) -> None:
        """Start choosing again, since the best checkpoint is lost."""
        self.at.best_score = self.at.best_epoch = self.at.best_step = None


@dataclass(frozen=True)
class StopRules:
    at: Position
    schedule: Schedule
    rule: Selection

    def begin(self) -> None:
        """Call at the start of a segment. A larger budget gives the run its full patience again."""
        if self.schedule.begin(self.at):
            self.at.waited = 0

    def begin_stage(self) -> None:
        self.at.waited, self.at.progress_cost = 0, None

    def observe(self, cost: float) -> None:
        """Take note of a validation's score, where lower is better."""
        at = self.at
        if math.isnan(cost):
            return
        self.schedule.observe(at, cost)
        if at.progress_cost is None or cost < at.progress_cost - self.rule.min_delta:
            at.progress_cost, at.waited = cost, 0
        else:
            at.waited += 1
        if self.rule.patience and at.waited >= self.rule.patience:
            self.schedule.end_stage("patience")

    def ended_by(self) -> str | None:
        """The limit that leaves no room for another step, if any."""
        return self.schedule.ended_by(self.at)

    def finished(self) -> str | None:
        """As `ended_by`, but only once the last weights have been validated and recorded."""
        return self.ended_by() if self.at.is_recorded else None

    def epoch_is_over(self) -> bool:
        """Whether its batches are done, or the run has ended and these weights are validated."""
        is_whole = self.at.batch == self.schedule.batches_per_epoch
        return is_whole or bool(self.ended_by() and self.at.validated_step == self.at.step)
