"""Updating the weights, one step at a time, and counting the steps, epochs and stages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch

from hpc_train.datasets.loader import Batch, Loader, Share
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import say
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.aggregators import Aggregator
from hpc_train.training.best_weights import DIVERGED
from hpc_train.training.evaluation import Evaluator
from hpc_train.training.hooks import EpochRecord
from hpc_train.training.meters import Meters
from hpc_train.training.notifier import Notifier
from hpc_train.training.objective import Objective, Outcome
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule
from hpc_train.training.stages import Stages
from hpc_train.training.steppers import StepResult
from hpc_train.training.stop_rules import StopRules
from hpc_train.training.sync import StopAndSaveSync
from hpc_train.training.weights import broadcast_weights
from hpc_train.util.errors import RunError

MOST_SKIPPED = 10


@dataclass
class Updater:
    """On a GPU it reads a step's results one step late, so that the device never waits for it."""

    at: Position
    comm: Communicator
    objective: Objective
    aggregator: Aggregator
    loader: Loader
    stages: Stages
    schedule: Schedule
    meters: Meters
    clock: PhaseClock
    evaluator: Evaluator
    stop_rules: StopRules
    sync: StopAndSaveSync
    notifier: Notifier
    seed: int
    # The call that reads the last step's results, and that step's sample count.
    _unread: tuple[Callable[[], StepResult], int] | None = field(default=None, init=False)
    _pass: Iterator[Share] | None = field(default=None, init=False)

    def update(self) -> None:
        """Take one step."""
        at, stages = self.at, self.stages
        if self.schedule.stage_is_over(at) and at.stage + 1 < len(stages.plans):
            self._next_stage()
        stages.set_training(True)
        self._pass = self._pass or self.loader.shares("train", self.clock, at.epoch, at.batch)
        shares = list(islice(self._pass, stages.plan.batches))
        share = Share.joined(shares)
        self._seed_step()
        after = at.copy()
        after.step, after.batch = at.step + 1, at.batch + len(shares)
        after.rate = self.schedule.rate(at)
        read = stages.stepper.launch(
            share, self._score, lambda: self.sync.votes(after), after.rate, at.step
        )
        self._read_results()  # Of the step before, now that the device has this one to work on.
        at.step, at.batch, at.rate = after.step, after.batch, after.rate
        self._unread = read, share.global_samples
        if not stages.stepper.may_lag(at) or not self._another_step_follows():
            self._read_results()

    def end_pass(self) -> None:
        """Give up the pass over the training data. The next step opens one at its own batch."""
        self._pass = None

    def close_epoch(self) -> EpochRecord:
        """Where the budget has ended within the epoch, a longer budget can still complete it."""
        at = self.at
        metrics = self.meters.means("train") | at.observed
        metrics |= {"step": at.step, "learning_rate": at.rate, "stage": at.stage}
        if type(self.aggregator) is not Aggregator:
            factors = zip(self.objective.weights, self.aggregator.factors().tolist(), strict=True)
            metrics |= {f"balance_{name}": factor for name, factor in factors}
        at.scored_epoch, at.scored_step = at.epoch, at.step
        record = EpochRecord(at.epoch, metrics, self.clock.totals())
        if at.batch == self.loader.batches("train"):
            at.epoch, at.batch = at.epoch + 1, 0
            self.evaluator.begin_epoch()
            self.meters.totals.zero_()
            # Different CPUs round matrix products differently, so the ranks' weights would drift.
            if len(set(self.comm.hosts)) > 1:
                self.broadcast_weights()
            self.clock.reset()
        return record

    def broadcast_weights(self) -> None:
        broadcast_weights(self.objective.task.model, self.comm)

    def _another_step_follows(self) -> bool:
        """Whether nothing comes between this step and the next, so that no other part needs it."""
        return not (
            self.sync.stopped
            or self.sync.save_asked
            or self.at.batch == self.loader.batches("train")
            or self.schedule.stage_is_over(self.at)
            or self.stop_rules.ended_by()
            or self.evaluator.due()
        )

    def _read_results(self) -> None:
        if self._unread is None:
            return
        at, (read, samples), self._unread = self.at, self._unread, None
        update = read()
        at.gradient_norm = update.gradient_norm
        self.sync.count_step(update.votes)
        if update.applied or update.overflowed:
            at.skipped_in_a_row = 0
            self.meters.totals += update.meters.totals
        else:
            self._note_skipped()
        if update.applied and self.stages.restart_if_collapsed(at):
            self.broadcast_weights()
            self.schedule.begin_stage(at)
        self.notifier.step_done(update.loss, samples)

    def _next_stage(self) -> None:
        self.at.stage += 1
        self.stop_rules.begin_stage()
        self.stages.enter(self.at.stage)
        self.schedule.begin_stage(self.at)
        say(self.stages.describe(self.at.stage))

    def _score(self, batch: Batch) -> Outcome:
        self.clock.switch("data_wait_train")
        return self.objective(self.objective.task.augment(batch, self.at.epoch), "train")

    def _seed_step(self) -> None:
        """Dropout draws from a stream of its own for each step, so a resumed run repeats it."""
        entropy = [self.seed, self.at.step, self.comm.rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.clock.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _note_skipped(self) -> None:
        at = self.at
        at.skipped_in_a_row += 1
        problem = f"The loss or its gradient is not finite at step {at.step}"
        if at.skipped_in_a_row >= min(MOST_SKIPPED, self.loader.batches("train")):
            raise RunError(f"{problem} ({at.skipped_in_a_row} in a row). {DIVERGED}")
        say(f"Warning: {problem}; that update is skipped.")
