"""The rollouts that a model trains on, and how they change during a run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from hpc_train.datasets.loader import Batch
from hpc_train.problems.rollouts.model import StepModel
from hpc_train.problems.rollouts.windows import ERROR_FACTOR, GIVEN, TRUTH

_ONE_STEP_SHARE = 0.25  # Of the run. After it, the length grows evenly to `unroll`.
_DRIFT_FROM = 0.5  # The share of the run after which an anchored model's rollouts drift.
_SCORED_BEFORE_DRIFT = 2
_DRIFT_GAIN = 0.3  # A drift is multiplied by up to twice this share of `error_gain`.
_LARGEST_DRIFT = 0.2  # Its RMS in scaled units. A larger one has nothing in common with the truth.
_TINY = 1e-30


def unrolled_steps(progress: float, unroll: int) -> int:
    """The length of a training rollout, once the share `progress` of the run is done."""
    grown = (progress - _ONE_STEP_SHARE) / (1 - _ONE_STEP_SHARE)
    return max(1, min(unroll, 2 + math.floor(grown * (unroll - 1))))


@dataclass(frozen=True)
class Unrolling:
    drift_steps: int
    error_gain: float
    gradient_steps: int | None

    def scored_states(
        self, model: StepModel, batch: Batch, prepared: Batch, progress: float
    ) -> Iterator[tuple[int, Tensor]]:
        """Each state that enters the loss, with its step counted from 0.

        After one step, the rollout goes on from the truth plus a random multiple of its error. That
        shows the model the errors that pile up in a long rollout. The multiple has either sign, or
        the model would learn to expect a bias and undo it.

        An error that fades slowly, such as one in a wake's amplitude, needs many steps to show. So
        late in the run the rollout first drifts for some steps, which are cheap without gradients.
        """
        truth, frames = batch[TRUTH], list(batch[GIVEN].unbind(1))
        drift = self.drift_steps if progress >= _DRIFT_FROM else 0
        unroll = truth.shape[1] - self.drift_steps
        factors = batch.get(ERROR_FACTOR, truth.new_zeros(1)).view(-1, *[1] * (truth.dim() - 2))
        for step in range(drift + unroll if drift else unrolled_steps(progress, unroll)):
            if _SCORED_BEFORE_DRIFT <= step < drift:
                with torch.no_grad():
                    state = model(frames, prepared)
            else:
                yield step, (state := model(frames, prepared))
            if step == 0 and self.error_gain:
                state = torch.addcmul(truth[:, 0], factors, state.detach() - truth[:, 0])
            frames = [*frames[1:], self.fed_back(state, step)]
            if step + 1 == drift:
                gains = _DRIFT_GAIN * (self.error_gain + factors) if self.error_gain else 1.0
                # The earlier frames of the history move with the last one.
                change = magnified_drift(state.detach(), truth, step, gains) - state.detach()
                frames = [(frame.detach() + change).nan_to_num(0, 0, 0) for frame in frames]

    def fed_back(self, state: Tensor, step: int) -> Tensor:
        """The state that `step`, counted from 0, passes on."""
        is_cut = self.gradient_steps and (step + 1) % self.gradient_steps == 0
        return state.detach() if is_cut else state


def magnified_drift(state: Tensor, truth: Tensor, step: int, gains: Tensor | float) -> Tensor:
    """The truth at `step`, plus a multiple of the state's error without its lead or lag in time.

    A flow that is only ahead of time is still a true flow, so no model could learn to undo that.
    """

    def product(first: Tensor, second: Tensor) -> Tensor:
        return (first * second).mean(tuple(range(1, first.dim())), keepdim=True)

    error, rate = state - truth[:, step], truth[:, step + 1] - truth[:, max(0, step - 1)]
    error = gains * (error - product(error, rate) / (product(rate, rate) + _TINY) * rate)
    return truth[:, step] + error * (_LARGEST_DRIFT * product(error, error).rsqrt()).clamp(max=1)
