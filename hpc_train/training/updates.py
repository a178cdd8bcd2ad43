"""Updating the weights, one step at a time, and counting the steps, epochs and stages."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from hpc_train.datasets.loader import Batch, Share
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import say
from hpc_train.training.aggregators import Aggregator
from hpc_train.training.evaluation import Evaluator
from hpc_train.training.hooks import EpochRecord
from hpc_train.training.notifier import Notifier, StopAndSaveSync
from hpc_train.training.objective import Outcome
from hpc_train.training.state import TrainingState
from hpc_train.training.steppers.base import Step, StepResult
from hpc_train.training.stop_rules import DIVERGED
from hpc_train.util.errors import InputError, RunError

_MAX_SKIPPED_IN_A_ROW = 10


def may_defer(device: torch.device, comm: Communicator, *, own_hooks: bool) -> bool:
    """Whether a step's results may be read a step late. A user's hook would see newer weights."""
    with comm.checking():
        forced = os.environ.get("HPC_TRAIN_DEFER", "")
        if forced not in ("", "0", "1"):
            raise InputError(f"HPC_TRAIN_DEFER is '{forced}'. Set it to 0 or 1, or leave it unset.")
    return all(comm.allgather(forced == "1" if forced else device.type == "cuda" and not own_hooks))


@dataclass
class Updater:
    """On a GPU a step's results are read one step late, so the GPU never waits for the CPU."""

    state: TrainingState
    evaluator: Evaluator
    sync: StopAndSaveSync
    notifier: Notifier
    seed: int
    save_every_steps: int | None
    profiled_steps: tuple[int, int] | None
    # The call that reads the last step's results, and that step's sample count.
    _unread: tuple[Callable[[], StepResult], int] | None = None
    _pass: Iterator[Share] | None = None  # This rank's share of each batch left in the epoch.

    def update(self) -> None:
        state, at, stages = self.state, self.state.at, self.state.stages
        if state.schedule.stage_is_over(at) and at.stage + 1 < len(stages.plans):
            at.stage += 1
            state.stop_rules.begin_stage()
            stages.enter(at.stage)
            state.schedule.begin_stage(at)
            say(stages.describe(at.stage))
        stages.set_training(True)
        self._pass = self._pass or state.loader.shares("train", state.clock, at.epoch, at.batch)
        shares = list(islice(self._pass, stages.plan.batches))
        share = Share.joined(shares)
        self._seed_step()
        state.objective.task._progress = state.schedule.fraction(at)
        after = at.copy()  # The position after this step, on which the stop and save votes rest.
        after.step, after.batch = at.step + 1, at.batch + len(shares)
        after.rate = state.schedule.rate(at)
        step = Step(share, self._forward, lambda: self.sync.votes(after), after.rate, at.step)
        read = stages.stepper.launch(step)
        self._read_results()  # The previous step's, while the device works on this one.
        at.step, at.batch, at.rate = after.step, after.batch, after.rate
        self._unread = read, share.global_samples
        if not stages.stepper.may_lag() or self._results_are_needed_now():
            self._read_results()

    def end_pass(self) -> None:
        """Drop the iterator over the training data. The next step reopens it at `at.batch`."""
        self._pass = None

    def close_epoch(self) -> EpochRecord:
        """Record the epoch. One that the budget cut short goes on if the budget is raised."""
        state, at = self.state, self.state.at
        metrics = state.meters.means("train") | at.observed
        metrics |= {"step": at.step, "learning_rate": at.rate, "stage": at.stage}
        if type(state.aggregator) is not Aggregator:  # Only subclasses rebalance the loss terms.
            factors = zip(state.objective.weights, state.aggregator.factors().tolist(), strict=True)
            metrics |= {f"balance_{name}": factor for name, factor in factors}
        at.scored_epoch, at.scored_step = at.epoch, at.step
        record = EpochRecord(at.epoch, metrics, state.clock.totals())
        if at.batch == state.schedule.batches_per_epoch:
            at.epoch, at.batch = at.epoch + 1, 0
            self.evaluator.begin_epoch()
            state.meters.totals.zero_()
            # Different CPUs round matrix products differently, so the ranks' weights would drift.
            if len(set(state.comm.hosts)) > 1:
                state.broadcast_weights()
            state.clock.reset()
        return record

    def _results_are_needed_now(self) -> bool:
        """Whether another part has work to do between this step and the next."""
        state, at, profiled = self.state, self.state.at, self.profiled_steps
        return bool(
            state.stages.checks_for_collapse(at)  # That check reads the step's own gradient.
            or (self.save_every_steps and at.step % self.save_every_steps == 0)
            or (profiled and at.step in (profiled[0] - 1, profiled[1]))
            or self.sync.stopped
            or self.sync.save_asked
            or at.batch == state.schedule.batches_per_epoch
            or state.schedule.stage_is_over(at)
            or state.stop_rules.ended_by()
            or any(self.evaluator.due())
        )

    def _read_results(self) -> None:
        if self._unread is None:
            return
        state, at = self.state, self.state.at
        (read, samples), self._unread = self._unread, None
        result = read()
        at.gradient_norm = result.gradient_norm
        self.sync.count_step(result.votes)
        if result.applied or result.overflowed:  # An fp16 overflow is routine, not divergence.
            at.skipped_in_a_row = 0
            state.meters.totals += result.meters.totals
        else:
            at.skipped_in_a_row += 1
            problem = f"The loss or its gradient is not finite at step {at.step}"
            if at.skipped_in_a_row >= min(_MAX_SKIPPED_IN_A_ROW, state.schedule.batches_per_epoch):
                raise RunError(f"{problem} ({at.skipped_in_a_row} in a row). {DIVERGED}")
            say(f"Warning: {problem}; that update is skipped.")
        if result.applied and state.stages.restart_if_collapsed(at):
            state.broadcast_weights()
            state.schedule.begin_stage(at)
        self.notifier.step_done(result.loss, samples)

    def _forward(self, batch: Batch) -> Outcome:
        objective = self.state.objective
        self.state.clock.switch("data_wait_train")
        return objective(objective.task.augment(batch, self.state.at.epoch), "train")

    def _seed_step(self) -> None:
        """Seed dropout from the step and the rank, so that a resumed run repeats it."""
        entropy = [self.seed, self.state.at.step, self.state.comm.rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.state.clock.device.type == "cuda":
            torch.cuda.manual_seed(seed)
