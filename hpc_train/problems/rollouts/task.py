"""The task: short rollouts that grow during training, and long ones to validate."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from hpc_train.datasets.loader import Batch, Samples
from hpc_train.problems.rollouts.errors import Errors, Moments
from hpc_train.problems.rollouts.model import StepModel, has_blown_up
from hpc_train.problems.rollouts.space import LIVE, Space
from hpc_train.problems.rollouts.unrolling import Unrolling
from hpc_train.problems.rollouts.windows import ANCHOR, ERROR_FACTOR, GIVEN, STEPS, TRUTH
from hpc_train.runfiles.headline import BLOWN_UP_ERROR, REL_L2
from hpc_train.runfiles.names import BLOWN_UP, HEADLINE
from hpc_train.training.task import Scores, Task

_OF_WINDOW = (GIVEN, TRUTH, STEPS, ERROR_FACTOR, ANCHOR)
PERSISTENCE, LENGTH = f"{HEADLINE}_persistence", "rollout_steps"


class RolloutTask(Task):
    model: StepModel
    selection_metric = HEADLINE
    _evaluation_only = (REL_L2, PERSISTENCE, BLOWN_UP)

    def __init__(self, splits: Mapping[str, Samples], model: StepModel, space: Space) -> None:
        self.splits, self.model = splits, model
        self.collate = space.collate  # type: ignore[method-assign]
        self.weights = {"state": 1.0, **model.loss_weights}
        drift_steps, options = getattr(splits.get("train"), "drift_steps", 0), space.options
        self.unrolling = Unrolling(drift_steps, options.error_gain or 0, options.gradient_steps)
        self._errors = Errors(space.quantities, model.scaling, model.peaks)
        self._names = [f"{HEADLINE}_{{split}}_{own.name}" for own in space.quantities]

    def score(self, batch: Batch) -> Scores:
        case = {name: own for name, own in batch.items() if name not in _OF_WINDOW}
        prepared, given, truths = self.model.prepare(case), batch[GIVEN], batch[TRUTH].unbind(1)
        if self.model.training:
            prepared = self.model.with_anchor(prepared, batch.get(ANCHOR, given[:, -1]))
            states = self.unrolling.scored_states(self.model, batch, prepared, self._progress)
            limits = None
        else:
            states = zip(range(len(truths)), self.model.roll_out(given, prepared), strict=False)
            limits = self.model.limits(given)
        live = batch[LIVE].flatten(2)
        counts, by_step = live.sum(2), []
        for step, state in states:
            truth = truths[step]
            with torch.autocast(state.device.type, enabled=False):
                own = self.model.more_losses(state, truth, prepared)
            own["is_known"] = step < batch[STEPS]
            own["squares"] = Errors.mean_square((state - truth).flatten(2), counts)
            own |= self._errors.moments(truth.flatten(2), live, counts)._asdict()
            if limits is not None:
                own["unmoved"] = Errors.mean_square((given[:, -1] - truth).flatten(2), counts)
                own[BLOWN_UP] = has_blown_up(state, limits)
            by_step.append(own)
        found = {name: torch.stack([own[name] for own in by_step], 1) for name in by_step[0]}
        with torch.autocast(given.device.type, enabled=False):
            return self._scores(found, batch[STEPS].clamp(max=step + 1), counts)

    def _scores(self, found: Batch, steps: Tensor, counts: Tensor) -> Scores:
        """`found` is on `(sample, step, ...)`, and `steps` are the rollouts' lengths."""
        errors, squares, is_known = self._errors, found["squares"], found["is_known"]
        truth = Moments(found["variance"], found["square"])
        terms = {"state": errors.relative(squares, truth).mean(2)}
        terms |= {name: found[name] for name in self.model.loss_weights}
        losses = {name: mean_over_steps(own, is_known) for name, own in terms.items()}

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
            metrics |= {PERSISTENCE: unmoved.mean(1), BLOWN_UP: blown}
        return Scores(losses, metrics | {LENGTH: steps})

    def blocks(self) -> Mapping[str, Sequence[nn.Parameter]]:
        return self.model.blocks()

    def _compilable(self) -> Sequence[nn.Module]:
        return self.model.compilable()


def mean_over_steps(values: Tensor, counted: Tensor) -> Tensor:
    """`values` are on `(sample, step, ...)`. It is 0 for a sample of which no step counts."""
    counted = counted.view(*counted.shape, *[1] * (values.dim() - 2))
    return values.where(counted, 0).sum(1) / counted.sum(1).clamp(min=1)
