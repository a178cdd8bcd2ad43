"""The task: short rollouts that grow during training, and long ones to validate."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from hpc_train.datasets.loader import Batch, Samples
from hpc_train.problems.rollouts.errors import Errors, Moments
from hpc_train.problems.rollouts.model import StepModel, has_blown_up
from hpc_train.problems.rollouts.space import LIVE, Space
from hpc_train.problems.rollouts.windows import GIVEN, STEPS, TRUTH
from hpc_train.runfiles.headline import REL_L2
from hpc_train.runfiles.names import BLOWN_UP, HEADLINE
from hpc_train.training.task import Scores, Task

_ONE_STEP_SHARE = 0.5  # Of the run. After it, the length grows evenly to `unroll`.
# In validation, a rollout that blows up has this error. An infinite one would end the run, though
# an early model often blows up.
BLOWN_UP_ERROR = 10.0
_PERSISTENCE, LENGTH = f"{HEADLINE}_persistence", "rollout_steps"


def unrolled_steps(progress: float, unroll: int) -> int:
    """The length of a training rollout, once the share `progress` of the run is done."""
    grown = (progress - _ONE_STEP_SHARE) / (1 - _ONE_STEP_SHARE)
    return max(1, min(unroll, 2 + math.floor(grown * (unroll - 1))))


class RolloutTask(Task):
    model: StepModel
    selection_metric = HEADLINE
    _evaluation_only = (REL_L2, _PERSISTENCE, BLOWN_UP)

    def __init__(self, splits: Mapping[str, Samples], model: StepModel, space: Space) -> None:
        self.splits, self.model = splits, model
        self.collate = space.collate  # type: ignore[method-assign]
        self.weights = {"state": 1.0, **model.loss_weights}
        self._gradient_steps = space.options.gradient_steps
        self._errors = Errors(space.quantities, model.scaling, model.peaks)
        self._names = [f"{HEADLINE}_{{split}}_{own.name}" for own in space.quantities]

    def score(self, batch: Batch) -> Scores:
        case = {name: own for name, own in batch.items() if name not in (GIVEN, TRUTH, STEPS)}
        prepared, given, longest = self.model.prepare(case), batch[GIVEN], batch[TRUTH].shape[1]
        steps = unrolled_steps(self._progress, longest) if self.model.training else longest
        untrained = max(0, steps - (self._gradient_steps or steps)) if self.model.training else 0
        live = batch[LIVE].flatten(2)
        counts, states = live.sum(2), self.model.roll_out(given, prepared)
        limits = None if self.model.training else self.model.limits(given)
        by_step: list[dict[str, Tensor]] = []
        for step, truth in enumerate(batch[TRUTH].unbind(1)[:steps]):
            with torch.no_grad() if step < untrained else nullcontext():
                state = next(states)
                with torch.autocast(state.device.type, enabled=False):
                    own = self.model.more_losses(state, truth, prepared)
                own["squares"] = Errors.mean_square((state - truth).flatten(2), counts)
            own |= self._errors.moments(truth.flatten(2), live, counts)._asdict()
            if limits is not None:
                own["unmoved"] = Errors.mean_square((given[:, -1] - truth).flatten(2), counts)
                own[BLOWN_UP] = has_blown_up(state, limits)
            by_step.append(own)
        found = {name: torch.stack([own[name] for own in by_step], 1) for name in by_step[0]}
        with torch.autocast(given.device.type, enabled=False):
            return self._scores(found, batch[STEPS].clamp(max=steps), counts, untrained)

    def _scores(self, found: Batch, steps: Tensor, counts: Tensor, untrained: int) -> Scores:
        """`found` is on `(sample, step, ...)`, and a sample has a truth for its first `steps`."""
        errors, squares = self._errors, found["squares"]
        numbers = torch.arange(squares.shape[1], device=steps.device)
        is_known = numbers < steps[:, None]
        is_trained = is_known & (numbers >= untrained)
        truth = Moments(found["variance"], found["square"])
        terms = {"state": errors.relative(squares, truth).mean(2)}
        terms |= {name: found[name] for name in self.model.loss_weights}
        losses = {name: mean_over_steps(own, is_trained) for name, own in terms.items()}

        pooled = Moments(*(mean_over_steps(own, is_known) for own in truth))
        squares = mean_over_steps(squares.detach(), is_known)
        each = errors.relative(squares, pooled)
        metrics = {HEADLINE: each.mean(1), **dict(zip(self._names, each.T, strict=True))}
        if not self.model.training:
            metrics[REL_L2] = errors.rel_l2(squares, pooled, counts)
            blown = (found[BLOWN_UP] & is_known).any(1)
            losses, metrics = (
                {name: own.masked_fill(blown, BLOWN_UP_ERROR) for name, own in scores.items()}
                for scores in (losses, metrics)
            )
            unmoved = errors.relative(mean_over_steps(found["unmoved"], is_known), pooled)
            metrics |= {_PERSISTENCE: unmoved.mean(1), BLOWN_UP: blown}
        return Scores(losses, metrics | {LENGTH: steps})

    def blocks(self) -> Mapping[str, Sequence[nn.Parameter]]:
        return self.model.blocks()

    def _compilable(self) -> Sequence[nn.Module]:
        return self.model.compilable()


def mean_over_steps(values: Tensor, counted: Tensor) -> Tensor:
    """`values` are on `(sample, step, ...)`. It is 0 for a sample of which no step counts."""
    counted = counted.view(*counted.shape, *[1] * (values.dim() - 2))
    return values.where(counted, 0).sum(1) / counted.sum(1).clamp(min=1)
