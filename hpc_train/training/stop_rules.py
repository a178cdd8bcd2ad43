"""When an epoch, a stage and the run end: by the budget, or by early stopping."""

import math
from dataclasses import dataclass

from hpc_train.training.best_weights import Selection
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule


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
