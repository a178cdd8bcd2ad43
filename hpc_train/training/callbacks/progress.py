"""Telling the user how training goes."""

import math
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

from hpc_train.distributed import console
from hpc_train.runfiles.headline import explained, with_parts
from hpc_train.runfiles.paths import SPLITS
from hpc_train.training.hooks import Hook, View
from hpc_train.training.task import for_split
from hpc_train.util.errors import LockLostError, PeerLostError, describe

_QUIET_SECONDS = 1.0  # Epochs that follow each other faster are only written to the log.


@dataclass
class Reporter(Hook):
    """A bar with loss, speed and time left, and a line for each epoch."""

    metric: str
    selected_by: str  # The metric that picks the best weights.
    rank: int
    _loss: float | None = None  # A running mean.
    _quiet_until: float = 0.0
    _bar: ExitStack = field(default_factory=ExitStack)

    def on_start(self, view: View) -> None:
        self._show = self._bar.enter_context(console.progress("Training"))

    def on_step(self, view: View, loss: float) -> None:
        if loss < float("inf"):
            self._loss = loss if self._loss is None else 0.9 * self._loss + 0.1 * loss
        self._show(view.fraction, f"loss {self._loss or loss:.3g}  {self._pace(view)}")

    def on_epoch(self, view: View) -> None:
        if self.rank:
            return
        record, at = view.epochs[-1], view.position
        scores = []
        for split in SPLITS:
            name = for_split(self.metric, split)
            if not math.isnan(value := record.metrics.get(name, math.nan)):
                text = with_parts(name, record.metrics) if split == "validation" else f"{value:.4g}"
                scores.append(f"{split} {text}")
        best = " (best)" if at.best_epoch == record.epoch and at.best_score is not None else ""
        label = self.metric.replace("_{split}", "")
        line = f"Epoch {record.epoch}: {label} {', '.join(scores)}{best}  {self._pace(view)}"
        if console.terminal() and not view.finished and time.monotonic() < self._quiet_until:
            console.note(line)
        else:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            console.say(line)

    def on_end(self, view: View) -> None:
        self._bar.close()
        at = view.position
        used = f"{at.step} steps and {console.format_duration(at.seconds)}"
        finished = f"Finished after {used}."
        if not view.finished:
            why = f" ({view.stopped})" if view.stopped else ""
            console.say(f"Stopped{why} after {used}. Repeat the command to continue.")
        elif at.best_score is None:
            console.say(f"{finished} Without validation, the last weights are the best.")
        else:
            early = " Stopped early: no progress." if view.finished == "patience" else ""
            shown = [self.selected_by, *(for_split(self.metric, s) for s in SPLITS[1:])]
            values = {self.selected_by: at.best_score} | at.best_values
            names = (name for name in dict.fromkeys(shown) if name in values)
            scores = (f"{explained(name)} {with_parts(name, values)}" for name in names)
            console.say(f"{finished}{early} Best: epoch {at.best_epoch}, {', '.join(scores)}.")
        if at.step and view.segment_seconds > 0:
            shares = (f"{k} {v / view.segment_seconds:.1%}" for k, v in view.costs.items())
            console.say(f"Share of the time spent on monitoring: {', '.join(shares)}.")

    def on_failure(self, view: View, error: BaseException) -> None:
        self._bar.close()
        if not isinstance(error, PeerLostError | LockLostError):
            console.note(f"Failed on rank {self.rank}: {describe(error)}")

    def _pace(self, view: View) -> str:
        left = console.format_duration(view.seconds_left)
        return f"{view.samples_per_second:.0f} samples/s  {left} left"
