"""The one training loop: step, agree, evaluate, notify, checkpoint."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch

from hpc_train.console import say
from hpc_train.data.loader import Batch, Loader, Share
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.world import abort
from hpc_train.errors import RunError
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.checkpoints import CheckpointFolder, Stateful
from hpc_train.training.hooks import EpochRecord, Hook, View
from hpc_train.training.meters import Meters
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule
from hpc_train.training.stepper import Stepper
from hpc_train.training.task import Scores, Task, for_split
from hpc_train.watchdog import pulse, watching

MOST_SKIPPED = 10
_DIVERGED = "Training has diverged: start another run with a lower lr."


class Tenancy(Protocol):
    """The right to write to the run folder."""

    def check(self) -> None: ...
    def leave(self) -> None: ...


@dataclass(frozen=True)
class Parts:
    """All that training needs, built and restored."""

    task: Task
    loader: Loader
    stepper: Stepper
    schedule: Schedule
    position: Position
    meters: Meters  # Of the training split, over the epoch so far.
    clock: PhaseClock
    hooks: Sequence[Hook]
    checkpoints: CheckpointFolder
    state: Mapping[str, Stateful]  # What a checkpoint holds,
    facts: Mapping[str, Any]  # beside these, which never change.
    resumed_from: str | None
    seed: int
    save_every_epochs: int
    keep_every_epochs: int
    keep_last_epoch: bool
    stall_seconds: float | None
    tenancy: Tenancy


class Loop:
    """Every decision here rests on reduced values, so all ranks take the same path."""

    def __init__(self, comm: Communicator, parts: Parts) -> None:
        self._comm = comm
        self._parts = parts
        self._at = parts.position
        self._epochs: list[EpochRecord] = []
        self._checkpoint = parts.resumed_from
        self._unsaved = self._failed = False
        self._samples = 0
        self._first_fraction = parts.schedule.fraction(self._at)
        self._stopped: str | None = None
        self._save_asked = False
        self._own_reason: str | None = None

    def start(self) -> None:
        tensors = list(self._parts.task.model.state_dict().values())
        # Horovod sends contiguous tensors only, and channels-last weights are not.
        copies = [tensor.contiguous() for tensor in tensors]
        self._comm.broadcast_(copies)
        for tensor, copy in zip(tensors, copies, strict=True):
            tensor.copy_(copy)
        self._began, self._earlier_seconds = time.perf_counter(), self._at.seconds
        with self._watched():
            self._notify("on_start")

    def has_work(self) -> bool:
        if self._failed:
            raise RunError(
                "This trainer has failed. Build a new one to resume from the checkpoint."
            )
        return not self._stopped and not self._finished()

    def run_epoch(self) -> None:
        parts, at = self._parts, self._at
        with self._watched():
            parts.task.model.train()
            for share in parts.loader.shares("train", parts.clock, at.epoch, at.batch):
                if parts.schedule.ended_by(at):
                    break
                self._update(share)
                if self._stopped:
                    return
                if self._save_asked and at.batch < parts.loader.batches("train"):
                    self._save()
            self._close_epoch()

    def end(self, seconds: float | None) -> None:
        if self._failed:
            return  # What is in memory may be half updated, and the other ranks may be gone.
        with self._watched():
            self._parts.tenancy.check()
            if self._unsaved:
                self._save()
            self._parts.loader.close()
            view = self._view()
            if seconds is not None:
                view = replace(view, segment_seconds=seconds)
            for hook in self._parts.hooks:
                hook.on_end(view)
            self._comm.barrier()  # Whoever returns may read every rank's file.
        self._parts.tenancy.leave()

    def _update(self, share: Share) -> None:
        parts, at = self._parts, self._at
        self._seed_step()
        at.rate = parts.schedule.rate(at)
        after = replace(at, step=at.step + 1, batch=at.batch + 1)
        update = parts.stepper.step(
            share, self._score_training, at.rate, lambda: self._votes(after)
        )
        before = at.seconds
        self._agree(update.votes)
        at.step, at.batch = after.step, after.batch
        self._unsaved = True
        self._samples += share.global_samples
        at.step_seconds += (at.seconds - before - at.step_seconds) / min(at.step, 20)
        if update.applied:
            at.skipped_in_a_row = 0
            parts.meters.totals += update.meters.totals
        else:
            self._note_skipped()
        self._notify("on_step", update.loss)

    def _close_epoch(self) -> None:
        """Score the weights and save them. A budget that ends in mid-epoch closes it early."""
        parts, at = self._parts, self._at
        before = at.seconds
        metrics = parts.meters.means("train") | self._evaluate()
        metrics |= {"step": at.step, "learning_rate": at.rate}
        self._agree_now()
        at.closing_seconds = max(at.seconds - before, at.closing_seconds or 0)
        self._select(metrics)
        self._epochs.append(EpochRecord(at.epoch, metrics, parts.clock.totals()))
        whole = at.batch == parts.loader.batches("train")
        if whole:
            at.epoch, at.batch = at.epoch + 1, 0
            parts.meters.totals.zero_()
            parts.clock.reset()
        finished = self._finished()
        parts.tenancy.check()
        self._notify("on_epoch")
        kept = whole and at.epoch % parts.keep_every_epochs == 0
        due = kept or self._save_asked or at.epoch % parts.save_every_epochs == 0
        if saving := bool(due or finished or at.best_step == at.step):
            took = self._save(keep=kept or (parts.keep_last_epoch and bool(finished)))
            seconds = self._epochs[-1].seconds
            seconds["checkpoint"] = seconds.get("checkpoint", 0.0) + took
        if whole:
            parts.clock.reset()  # That checkpoint is booked to the epoch that it closes.
        self._agree_now()
        if saving:
            at.closing_seconds = at.seconds - before
        if not finished and parts.schedule.ended_by(at):
            self._save(keep=kept or parts.keep_last_epoch)  # It must record the ending.

    @torch.no_grad()
    def _evaluate(self) -> dict[str, float]:
        parts = self._parts
        metrics: dict[str, float] = {}
        parts.task.model.eval()
        for split in (name for name in parts.loader.samples if name != "train"):
            meters = Meters(parts.task.metric_names, parts.clock.device)
            for share in parts.loader.shares(split, parts.clock):
                for batch in share.micro_batches:
                    meters.add(parts.task.score(batch, split, parts.clock).metrics)
            with parts.clock.phase("allreduce"):
                self._comm.sum_(meters.totals)
            metrics |= meters.means(split)
        return metrics

    def _select(self, metrics: Mapping[str, float]) -> None:
        """Without a validation split, the last weights count as the best."""
        at = self._at
        score = metrics.get(for_split(self._parts.task.selection_metric, "validation"))
        if score is not None and not math.isfinite(score):
            raise RunError(f"The validation error is not finite in epoch {at.epoch}. {_DIVERGED}")
        at.scored_epoch, at.scored_step, self._unsaved = at.epoch, at.step, True
        if score is None or at.best_score is None or score < at.best_score:
            at.best_score, at.best_epoch, at.best_step = score, at.epoch, at.step

    def _save(self, keep: bool = False) -> float:
        parts, began = self._parts, time.perf_counter()
        with parts.clock.phase("checkpoint"):
            parts.tenancy.check()
            state = {name: part.state_dict() for name, part in parts.state.items()}
            # Waiting for every rank also means that their result files are written by now.
            state["timings"] = {"by_rank": self._comm.gather(parts.clock.totals())}
            if self._comm.is_root:
                content = {**parts.facts, **state}
                self._checkpoint = parts.checkpoints.save(content, self._at, keep=keep)
            self._checkpoint = self._comm.broadcast(self._checkpoint)
        self._unsaved = self._save_asked = False
        self._notify("on_save")
        return time.perf_counter() - began

    def _score_training(self, batch: Batch) -> Scores:
        task, clock = self._parts.task, self._parts.clock
        clock.switch("data_wait_train")
        return task.score(task.augment(batch, self._at.epoch), "train", clock)

    def _seed_step(self) -> None:
        """Dropout draws from a stream of its own for each step, so a resumed run repeats it."""
        entropy = [self._parts.seed, self._at.step, self._comm.rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self._parts.clock.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _votes(self, at: Position) -> list[float]:
        """This rank's part of what `_agree` reads once it is summed."""
        hooks = self._parts.hooks
        self._own_reason = next(filter(None, (hook.wants_stop(at) for hook in hooks)), None)
        return [
            (self._earlier_seconds + self._elapsed()) * self._comm.is_root,
            any(hook.wants_save(at) for hook in hooks),
            self._own_reason is not None,
        ]

    def _agree(self, votes: list[float]) -> None:
        self._at.seconds, save, stop = votes
        self._save_asked = bool(save)
        if stop and not self._stopped:
            self._stopped = next(filter(None, self._comm.allgather(self._own_reason)))

    def _agree_now(self) -> None:
        votes = torch.tensor(self._votes(replace(self._at)), dtype=torch.float64)
        self._comm.sum_(votes)
        self._agree(votes.tolist())

    def _note_skipped(self) -> None:
        at = self._at
        at.skipped_in_a_row += 1
        problem = f"The loss or its gradient is not finite at step {at.step}"
        if at.skipped_in_a_row >= min(MOST_SKIPPED, self._parts.loader.batches("train")):
            raise RunError(f"{problem} ({at.skipped_in_a_row} in a row). {_DIVERGED}")
        say(f"Warning: {problem}; that update is skipped.")

    def _finished(self) -> str | None:
        return self._parts.schedule.ended_by(self._at) if self._at.is_scored else None

    def _elapsed(self) -> float:
        return time.perf_counter() - self._began

    def _view(self) -> View:
        fraction, elapsed = self._parts.schedule.fraction(self._at), self._elapsed()
        gained = fraction - self._first_fraction
        return View(
            replace(self._at),
            fraction,
            elapsed,
            self._samples / elapsed,
            elapsed * (1 - fraction) / gained if gained > 0 else 0.0,
            self._checkpoint,
            self._finished(),
            self._stopped,
            self._epochs,
        )

    def _notify(self, event: str, *details: Any) -> None:
        pulse()
        view = self._view()
        for hook in self._parts.hooks:
            getattr(hook, event)(view, *details)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        def on_stall(error: RunError) -> None:
            self._record_failure(error)
            abort(error)

        try:
            with watching(self._parts.stall_seconds, on_stall):
                yield
        except BaseException as error:
            self._record_failure(error)
            raise

    def _record_failure(self, error: BaseException) -> None:
        self._failed = True
        view = self._view()
        for hook in self._parts.hooks:
            with suppress(Exception):  # The first error is the one to report.
                hook.on_failure(view, error)
        self._parts.tenancy.leave()
