"""Telling the user how training goes."""

import time
from contextlib import ExitStack

from hpc_train import console
from hpc_train.errors import LockLostError, PeerLostError, describe
from hpc_train.paths import SPLITS
from hpc_train.training.hooks import Hook, View
from hpc_train.training.task import for_split

_QUIET_SECONDS = 1.0  # Epochs that follow each other faster go to the log alone.


class Reporter(Hook):
    """A bar with loss, speed and time left, and a line for each epoch."""

    def __init__(self, metric: str, rank: int) -> None:
        self._metric = metric
        self._rank = rank
        self._bar = ExitStack()
        self._loss: float | None = None
        self._said = 0.0

    def on_start(self, view: View) -> None:
        self._show = self._bar.enter_context(console.progress("Training"))

    def on_step(self, view: View, loss: float) -> None:
        if loss < float("inf"):
            self._loss = loss if self._loss is None else 0.9 * self._loss + 0.1 * loss
        self._show(view.fraction, f"loss {self._loss or loss:.3g}  {self._pace(view)}")

    def on_epoch(self, view: View) -> None:
        if self._rank:
            return
        record, at = view.epochs[-1], view.position
        scores = ", ".join(
            f"{split} {record.metrics[name]:.4g}"
            for split in SPLITS
            if (name := for_split(self._metric, split)) in record.metrics
        )
        best = " (best)" if at.best_step == at.step and at.best_score is not None else ""
        line = f"Epoch {record.epoch}: {self._label} {scores}{best}  {self._pace(view)}"
        if console.terminal() and not view.finished and time.monotonic() < self._said:
            console.note(line)
        else:
            self._said = time.monotonic() + _QUIET_SECONDS
            console.say(line)

    def on_end(self, view: View) -> None:
        self._bar.close()
        at = view.position
        used = f"{at.step} steps and {console.clock_text(at.seconds)}"
        if not view.finished:
            why = f" ({view.stopped})" if view.stopped else ""
            console.say(f"Stopped{why} after {used}. Repeat the command to continue.")
        elif at.best_score is None:
            console.say(
                f"Finished after {used}. Without validation, the last weights are the best."
            )
        else:
            console.say(
                f"Finished after {used}. Best: epoch {at.best_epoch}, validation {self._label} "
                f"{at.best_score:.4g}."
            )

    def on_failure(self, view: View, error: BaseException) -> None:
        self._bar.close()
        if not isinstance(error, PeerLostError | LockLostError):
            console.note(f"Failed on rank {self._rank}: {describe(error)}")

    @property
    def _label(self) -> str:
        return self._metric.replace("_{split}", "")

    def _pace(self, view: View) -> str:
        return (
            f"{view.samples_per_second:.0f} samples/s  {console.clock_text(view.seconds_left)} left"
        )
