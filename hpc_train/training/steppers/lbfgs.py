"""L-BFGS on mini-batches. Each loss and gradient is the global batch's, so all ranks step alike.

`torch.optim.LBFGS` would estimate the curvature from the gradients of two different batches, and
refuses channels-last weights. Here, both gradients of a curvature pair come from one batch.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hpc_train.config import plugins
from hpc_train.training.schedule import StagePlan
from hpc_train.training.steppers.base import Rates, Step, Stepper, StepperSettings, StepResult
from hpc_train.training.steppers.gradient import flat_like

_ARMIJO = 1e-4  # The line search accepts this fraction of the decrease that the slope predicts.
_TRIALS = 8


class LbfgsStepper(Stepper):
    # A line search needs a loss whose definition stays fixed and whose last digits are right.
    learns_balance = allows_tf32 = compresses = False

    def __init__(self, rates: Rates, plan: StagePlan, settings: StepperSettings) -> None:
        super().__init__(rates, plan, settings)
        self._precision = "fp32"
        self._weights, self._views = flat_like(self._parameters)
        plugins.call(self._configure, "optimizer_args for lbfgs", plan.arguments)

    def _configure(
        self, history_size: int = 10, max_iter: int = 1, weight_decay: float = 0
    ) -> None:
        if not all(isinstance(n, int) and n > 0 for n in (history_size, max_iter)):
            raise ValueError("history_size and max_iter must be whole numbers, 1 or more")
        self._pairs: deque[tuple[Tensor, Tensor]] = deque(maxlen=history_size)
        self._iterations, self._decay = max_iter, weight_decay

    def step(self, step: Step) -> StepResult:
        batches = list(step.share.micro_batches)  # The line search reads them repeatedly.
        step = replace(step, share=replace(step.share, micro_batches=batches))
        devices = [self._weights.device] if self._weights.is_cuda else []

        def measure_at(weights: Tensor) -> tuple[StepResult, float]:
            self._assign(weights)
            with torch.random.fork_rng(devices):  # Dropout must not change within a search.
                found = self._compute_gradient(step)
            self._gradient.add_(weights, alpha=self._decay)
            return found, found.loss + self._decay / 2 * float(weights.dot(weights))

        with torch.no_grad():
            for view, weight in zip(self._views, self._buckets.weights, strict=True):
                view.copy_(weight)
        here = self._weights.clone()
        update, loss = measure_at(here)
        for _ in range(self._iterations):
            if not update.applied:
                break
            gradient = self._gradient.clone()
            direction = self._direction(gradient)
            slope, length = float(gradient.dot(direction)), step.rate
            if not slope < 0:  # The direction does not descend.
                self._pairs.clear()
                break
            for _ in range(_TRIALS):
                trial, new_loss = measure_at(here + length * direction)
                update.votes = trial.votes
                if trial.applied and new_loss <= loss + _ARMIJO * length * slope:
                    break
                length *= 0.3
            else:
                self._pairs.clear()
                break
            move, change = length * direction, self._gradient - gradient
            if move.dot(change) > 1e-6 * move.norm() * change.norm():
                self._pairs.append((move, change))
            here, loss = here + move, new_loss
        self._assign(here)
        self._clock.switch(None)
        return update

    def _direction(self, gradient: Tensor) -> Tensor:
        """The two-loop recursion."""
        if not self._pairs:
            return -gradient * min(1.0, 0.1 / max(float(gradient.norm()), 1e-30))
        direction, parts = -gradient, []
        for move, change in reversed(self._pairs):
            parts.append(move.dot(direction) / move.dot(change))
            direction = direction - parts[-1] * change
        move, change = self._pairs[-1]
        direction = direction * (move.dot(change) / change.dot(change))
        for move, change in self._pairs:
            direction = direction + move * (parts.pop() - change.dot(direction) / move.dot(change))
        return direction

    @torch.no_grad()
    def _assign(self, weights: Tensor) -> None:
        self._weights.copy_(weights)
        for weight, view in zip(self._buckets.weights, self._views, strict=True):
            weight.copy_(view)

    def state_dict(self) -> dict[str, Any]:
        return {"pairs": [list(pair) for pair in self._pairs]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._pairs.clear()
        self._pairs += [(s.to(self._weights), y.to(self._weights)) for s, y in state["pairs"]]
