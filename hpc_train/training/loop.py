"""The one training loop: step, agree, evaluate, notify, checkpoint."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from hpc_train.console import say
from hpc_train.data.loader import Batch, Share
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.world import abort
from hpc_train.errors import RunError
from hpc_train.float32 import float32_precision
from hpc_train.training.aggregators import Aggregator
from hpc_train.training.ballot import Ballot
from hpc_train.training.hooks import EpochRecord, View
from hpc_train.training.objective import Outcome
from hpc_train.training.parts import Parts
from hpc_train.training.saving import floor_has_passed
from hpc_train.training.steppers import Update
from hpc_train.training.watching import DIVERGED
from hpc_train.training.weights import share_weights
from hpc_train.watchdog import pulse, watching

MOST_SKIPPED = 10


class Loop:
    """Every decision here rests on reduced values, so all ranks take the same path."""

    def __init__(self, comm: Communicator, parts: Parts) -> None:
        self._comm = comm
        self._parts = parts
        self._at = parts.position
        self._epochs: list[EpochRecord] = []
        self._unsaved = False  # Whether the run has moved on since its last checkpoint was taken.
        self._unwritten = False  # Whether that checkpoint is still in memory only.
        self._written_at = -math.inf  # The first checkpoint is written at once, which times a save.
        self._has_new_best = self._failed = False
        self._samples = 0
        self._first_fraction = parts.schedule.fraction(self._at)
        self._ballot = Ballot(comm, parts.hooks, self._at)
        self._unread: Callable[[], Update] | None = None  # The results of the step at `_at`.
        self._shares: Iterator[Share] | None = None
        self._is_training = False
        self._observing_seconds: float | None = None

    def start(self) -> None:
        self._share_weights()
        self._ballot.start_clock()
        self._parts.checkpoints.open()
        with self._watched():
            self._notify("on_start")

    def has_work(self) -> bool:
        if self._failed:
            raise RunError(
                "This trainer has failed. Build a new one to resume from the checkpoint."
            )
        return not self._ballot.stopped and not self._finished()

    def run_epoch(self) -> None:
        parts, at = self._parts, self._at
        with self._watched():
            parts.tenancy.check()
            self._shares = None
            if not at.is_scored:  # Between two epochs, an observation would belong to neither.
                self._observe()  # What a stop came before.
            while at.batch < parts.loader.batches("train") and not self._budget_is_used():
                if (self._ballot.save_asked or self._has_new_best) and at.batch:
                    self._save()
                if not self._ballot.stopped:
                    self._update()
                if self._ballot.stopped:
                    return
                self._observe()
            self._close_epoch()

    def flush(self) -> None:
        """Between two epochs: write the checkpoints that are still in memory."""
        if self._unwritten and not self._failed:
            with self._watched():
                self._write()

    def end(self, seconds: float | None) -> None:
        if self._failed:
            return  # What is in memory may be half updated, and the other ranks may be gone.
        with self._watched():
            self._parts.tenancy.check()
            if self._unsaved:
                self._take_checkpoint(keep=False)
            if self._unwritten:
                self._write()
            self._parts.loader.close()
            view = self._view()
            if seconds is not None:
                view = replace(view, segment_seconds=seconds)
            for hook in self._parts.hooks:
                hook.on_end(view)
            self._comm.barrier()  # Whoever returns may read every rank's file.
        self._leave()

    def _update(self) -> None:
        parts, at, stages = self._parts, self._at, self._parts.stages
        if parts.schedule.stage_is_over(at) and at.stage + 1 < len(stages.plans):
            self._next_stage()
        share, batches = self._next_share()
        self._seed_step()
        after = at.copy()
        after.step, after.batch = at.step + 1, at.batch + batches
        after.rate = parts.schedule.rate(at)
        unread = stages.stepper.launch(
            share, self._score_training, lambda: self._ballot.cast(after), after.rate, at.step
        )
        self._settle()  # The step before, now that the device has this one to work on.
        at.step, at.batch, at.rate = after.step, after.batch, after.rate
        self._unread, self._unsaved = unread, True
        self._samples += share.global_samples
        if not stages.stepper.may_lag(at) or not self._another_step_follows():
            self._settle()

    def _another_step_follows(self) -> bool:
        """With nothing in between. So only `_update` ever meets a step that is not settled."""
        parts, at = self._parts, self._at
        return not (
            self._ballot.stopped
            or self._ballot.save_asked
            or at.batch == parts.loader.batches("train")
            or parts.schedule.stage_is_over(at)
            or parts.schedule.ended_by(at)
            or any(parts.watcher.due(at, final=False))
        )

    def _settle(self) -> None:
        """Read the last step's results, if that is still to do, and act on them."""
        if self._unread is None:
            return
        parts, at, stages = self._parts, self._at, self._parts.stages
        update, self._unread = self._unread(), None
        before, at.gradient_norm = at.seconds, update.gradient_norm
        self._ballot.count(update.votes)
        at.step_seconds += (at.seconds - before - at.step_seconds) / min(at.step, 20)
        if update.applied or update.overflowed:
            at.skipped_in_a_row = 0
            parts.meters.totals += update.meters.totals
        else:
            self._note_skipped()
        if update.applied and stages.restart_if_collapsed(at):
            self._share_weights()
            parts.schedule.begin_stage(at)
        self._notify("on_step", update.loss)

    def _next_stage(self) -> None:
        at = self._at
        at.stage, at.waited, at.progress_cost = at.stage + 1, 0, None
        self._parts.stages.enter(at.stage)
        self._parts.schedule.begin_stage(at)
        self._is_training = False
        say(self._parts.stages.describe(at.stage))

    def _next_share(self) -> tuple[Share, int]:
        """This rank's samples for one update, and how many global batches they come from."""
        parts, at = self._parts, self._at
        if not self._is_training:
            parts.stages.set_training(True)
            self._is_training = True
        self._shares = self._shares or parts.loader.shares("train", parts.clock, at.epoch, at.batch)
        shares = list(islice(self._shares, parts.stages.plan.batches))
        return Share.joined(shares), len(shares)

    def _observe(self) -> None:
        """Run the watches and the validation that are due."""
        parts, at = self._parts, self._at
        validate, watches = parts.watcher.due(at, final=bool(parts.schedule.ended_by(at)))
        if not validate and not watches:
            return
        parts.stages.set_training(False)
        self._is_training, self._unsaved, before = False, True, at.seconds
        for watch in watches:
            self._notify("on_observation", parts.watcher.run(watch, at, self._view()))
        if validate:
            self._shares = None  # The loader's workers serve one pass at a time.
            self._notify("on_observation", parts.watcher.validate(at, parts.meters.means("train")))
        self._ballot.hold()
        if validate:
            self._observing_seconds = at.seconds - before
            at.closing_seconds = max(self._observing_seconds, at.closing_seconds or 0)
            self._has_new_best = at.best_step == at.step
        if parts.schedule.ended_by(at):
            self._observe()  # The end may have come only now.

    def _budget_is_used(self) -> bool:
        """Time may run out between epochs; weights that were not validated then get one more."""
        at = self._at
        return bool(self._parts.schedule.ended_by(at)) and at.validated_step == at.step

    def _close_epoch(self) -> None:
        """Record the epoch and save it. A budget that ends in mid-epoch closes it early."""
        parts, at = self._parts, self._at
        before = at.seconds
        metrics = parts.meters.means("train") | at.observed
        metrics |= {"step": at.step, "learning_rate": at.rate, "stage": at.stage}
        if type(parts.aggregator) is not Aggregator:
            factors = zip(parts.objective.weights, parts.aggregator.factors().tolist(), strict=True)
            metrics |= {f"balance_{name}": factor for name, factor in factors}
        at.scored_epoch, at.scored_step, self._unsaved = at.epoch, at.step, True
        self._epochs.append(EpochRecord(at.epoch, metrics, parts.clock.totals()))
        whole = at.batch == parts.loader.batches("train")
        if whole:
            at.epoch, at.batch, at.observed = at.epoch + 1, 0, {}
            parts.meters.totals.zero_()
            if len(set(self._comm.hosts)) > 1:  # Unlike hosts round the optimiser's products apart.
                self._share_weights()
            parts.clock.reset()
        finished = self._finished()
        parts.tenancy.check()
        self._notify("on_epoch")
        written = self._save_epoch(finished=bool(finished))
        if whole:
            parts.clock.reset()  # That checkpoint is booked to the epoch that it closes.
        self._ballot.hold()
        if written and self._observing_seconds is not None:
            at.closing_seconds = self._observing_seconds + at.seconds - before
        if not finished and self._finished():
            self._save_epoch(finished=True)  # The checkpoint must record the ending.

    def _share_weights(self) -> None:
        share_weights(self._parts.objective.task.model, self._comm)

    def _save_epoch(self, *, finished: bool) -> bool:
        """Take and write the checkpoint of the epoch just closed, as due. True if it is written."""
        parts, at, policy, began = self._parts, self._at, self._parts.saving, time.perf_counter()
        keep = policy.keeps(at, finished=finished)
        self._ballot.save_asked |= finished or policy.overrides_floor(
            at, parts.schedule.epochs_left(at)
        )
        is_routine = policy.every_epochs is None
        if is_routine or keep or self._ballot.save_asked or at.best_step == at.step:
            self._take_checkpoint(keep=keep)
        written = self._write_if_due()
        seconds = self._epochs[-1].seconds
        seconds["checkpoint"] = seconds.get("checkpoint", 0.0) + time.perf_counter() - began
        return written

    def _save(self) -> None:
        self._take_checkpoint(keep=False)
        self._write_if_due()

    def _take_checkpoint(self, *, keep: bool) -> None:
        """Copy the run's state into rank 0's memory."""
        parts = self._parts
        with parts.clock.phase("checkpoint"):
            state = {name: part.state_dict() for name, part in parts.state.items()}
            state["timings"] = {"by_rank": [parts.clock.totals()]}  # Rank 0's stand for all.
            # This is also a barrier. After it every rank has recorded its epochs, so rank 0 may
            # write this checkpoint on its own if the run fails.
            self._ballot.save_asked |= self._comm.any(parts.checkpoints.is_full())
            if self._comm.is_root:
                parts.checkpoints.hold({**parts.facts, **state}, self._at, keep=keep)
        self._unwritten, self._unsaved, self._has_new_best = True, False, False

    def _write_if_due(self) -> bool:
        is_urgent = self._ballot.save_asked or self._ballot.stopped
        if self._unwritten and (is_urgent or floor_has_passed(self._at, self._written_at)):
            self._write()
            return True
        return False

    def _write(self) -> None:
        """Bring the disk up to date: every rank's result file, and then the checkpoints."""
        parts, began = self._parts, time.perf_counter()
        with parts.clock.phase("checkpoint"):
            parts.tenancy.check()
            parts.results.catch_up(self._view())
            self._comm.barrier()
            parts.checkpoints.write_together(self._comm)
            # The floor counts from the write's end, or slow writes would follow each other.
            self._written_at = self._at.seconds + self._comm.broadcast(time.perf_counter() - began)
        self._unwritten = self._ballot.save_asked = False
        self._notify("on_save")

    def _score_training(self, batch: Batch) -> Outcome:
        objective = self._parts.objective
        self._parts.clock.switch("data_wait_train")
        return objective(objective.task.augment(batch, self._at.epoch), "train")

    def _seed_step(self) -> None:
        """Dropout draws from a stream of its own for each step, so a resumed run repeats it."""
        entropy = [self._parts.seed, self._at.step, self._comm.rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self._parts.clock.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _note_skipped(self) -> None:
        at = self._at
        at.skipped_in_a_row += 1
        problem = f"The loss or its gradient is not finite at step {at.step}"
        if at.skipped_in_a_row >= min(MOST_SKIPPED, self._parts.loader.batches("train")):
            raise RunError(f"{problem} ({at.skipped_in_a_row} in a row). {DIVERGED}")
        say(f"Warning: {problem}; that update is skipped.")

    def _finished(self) -> str | None:
        return self._parts.schedule.ended_by(self._at) if self._at.is_settled else None

    def _view(self) -> View:
        fraction, elapsed = self._parts.schedule.fraction(self._at), self._ballot.elapsed()
        gained = fraction - self._first_fraction
        return View(
            self._parts.objective.task,
            self._at.copy(),
            fraction,
            elapsed,
            self._samples / elapsed,
            elapsed * (1 - fraction) / gained if gained > 0 else 0.0,
            self._parts.checkpoints.name,
            self._finished(),
            self._ballot.stopped,
            self._epochs,
            self._parts.watcher.costs,
        )

    def _notify(self, event: str, *details: Any) -> None:
        pulse()
        view = self._view()
        with self._parts.watcher.costing("hooks"):
            for hook in self._parts.hooks:
                getattr(hook, event)(view, *details)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        def on_stall(error: RunError) -> None:
            self._record_failure(error, stalled=True)
            abort(error)

        try:
            with (
                watching(self._parts.stall_seconds, on_stall),
                # For the optimiser and the scores; training's passes make their own choice.
                float32_precision(self._parts.clock.device),
            ):
                yield
        except BaseException as error:
            self._record_failure(error, stalled=False)
            raise

    def _record_failure(self, error: BaseException, *, stalled: bool) -> None:
        self._failed = True
        # After a stall this runs in a second thread, where the NetCDF library is not safe to use.
        with suppress(Exception):
            self._parts.checkpoints.write_alone(with_results=not stalled)
        view = self._view()
        for hook in self._parts.hooks:
            with suppress(Exception):  # The first error is the one to report.
                hook.on_failure(view, error)
        self._leave()

    def _leave(self) -> None:
        self._parts.checkpoints.close()
        self._parts.tenancy.leave()
