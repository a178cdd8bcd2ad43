"""How long a run lasts, and its learning rate along the way."""

import math
from collections.abc import Mapping
from typing import Any

from hpc_train.config.options import Decay
from hpc_train.training.position import Position

_FORWARD_SHARE = 0.4  # Of a step's time.


class Schedule:
    """A warm-up and a decay that span the budget, whichever of its limits is nearer.

    When the budget changes, a new leg starts: it warms up again and decays over what is left.
    """

    def __init__(
        self,
        *,
        peak_rate: float,
        warmup: float,
        decay: Decay,
        n_epochs: int | None,
        max_steps: int | None,
        time_budget: float | None,
        steps_per_epoch: int,
        evaluation_batches: int,
    ) -> None:
        self._peak_rate = peak_rate
        self._warmup = warmup
        self._decay = decay
        self._evaluation_batches = evaluation_batches
        limits = {"n_epochs": n_epochs and n_epochs * steps_per_epoch, "max_steps": max_steps}
        self._steps: int | None
        self._steps, self._steps_option = min(
            ((steps, name) for name, steps in limits.items() if steps), default=(None, "")
        )
        self._seconds = time_budget
        self._leg: dict[str, Any] = {}

    def begin(self, at: Position) -> None:
        budget = {"steps": self._steps, "seconds": self._seconds}
        if self._leg.get("budget") != budget:
            self._leg = {"budget": budget, "step": at.step, "seconds": at.seconds, "ended": None}

    def ended_by(self, at: Position) -> str | None:
        """The option whose limit leaves no room for another step. Once given, the answer stays."""
        if self._leg["ended"] is None:
            if self._steps is not None and at.step >= self._steps:
                self._leg["ended"] = self._steps_option
            elif self._seconds is not None and at.step and self._time_left(at) < at.step_seconds:
                self._leg["ended"] = "time_budget"
        reason: str | None = self._leg["ended"]
        return reason

    def rate(self, at: Position) -> float:
        """For the step that starts at `at`."""
        start, end = self._span(at)
        if end < self._warmup:
            return self._peak_rate * end / self._warmup
        decayed = max(0.0, (start - self._warmup) / (1 - self._warmup))
        factors = {"linear": 1 - decayed, "cosine": (1 + math.cos(math.pi * decayed)) / 2}
        return self._peak_rate * factors.get(self._decay, 1.0)

    def fraction(self, at: Position) -> float:
        """How much of this leg is done."""
        return self._span(at)[0]

    def _span(self, at: Position) -> tuple[float, float]:
        """The fractions of the leg at which the next step starts and ends."""
        spans = []
        if self._steps is not None:
            done, length = at.step - self._leg["step"], max(1, self._steps - self._leg["step"])
            spans.append((done / length, (done + 1) / length))
        if self._seconds is not None:
            used = at.seconds - self._leg["seconds"]
            usable = max(1e-3, used + self._time_left(at))
            spans.append((used / usable, (used + max(1e-3, at.step_seconds)) / usable))
        start, end = max(spans)
        return min(start, 1.0), min(end, 1.0)

    def closing_seconds(self, at: Position) -> float:
        """The time of an evaluation and a checkpoint: measured, or at first a guess."""
        if at.closing_seconds is not None:
            return at.closing_seconds
        return self._evaluation_batches * at.step_seconds * _FORWARD_SHARE

    def _time_left(self, at: Position) -> float:
        """For steps: the last evaluation and checkpoint must fit in the budget too."""
        assert self._seconds is not None
        closing = self.closing_seconds(at)
        if at.closing_seconds is None:  # A slow first step must not end the run.
            closing = min(closing, self._seconds / 4)
        return self._seconds - at.seconds - closing

    def state_dict(self) -> dict[str, Any]:
        return dict(self._leg)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._leg = dict(state)
