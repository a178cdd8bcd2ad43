"""Turning a task's scores into weighted loss terms and named metrics."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from hpc_train.datasets.loader import Batch
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.task import Scores, Task
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.float32 import float32_precision


@dataclass(frozen=True)
class Outcome:
    terms: Tensor  # Weighted, of the shape (term, sample), and 0 where a term does not apply.
    metrics: dict[str, Tensor]  # NaN where one does not apply.


class Objective:
    """Building it runs the task on two samples, to learn the names and find faults early."""

    def __init__(
        self, task: Task, wanted: Mapping[str, float | None] | None, clock: PhaseClock
    ) -> None:
        self.task = task
        self.clock = clock
        self.split = ""
        if wanted:
            task.weights = {
                name: task.weights.get(name, 1.0) if weight is None else weight
                for name, weight in wanted.items()
            }
        scores = self._trial()
        if (name := next((n for n in task.weights if n not in scores.losses), None)) is not None:
            raise InputError(
                f"losses: the task has no term '{name}'; its terms are {', '.join(scores.losses)}."
                + suggest(name, scores.losses)
            )
        weights = task.weights or dict.fromkeys(scores.losses, 1.0)
        self.weights = {name: weight for name, weight in weights.items() if weight}
        if not self.weights:
            raise InputError("losses: every term has the weight 0, so nothing would be learnt.")
        self.term_names = [f"loss_{{split}}_{name}" for name in self.weights]
        self.names = [*scores.metrics, "loss", *self.term_names]
        self.training_names = [name for name in self.names if name not in task._evaluation_only]
        factors = [weight / task._coverage.get(name, 1) for name, weight in self.weights.items()]
        self._factors = torch.tensor(factors, device=clock.device)[:, None]
        self._weights = torch.tensor([*self.weights.values()], device=clock.device)[:, None]
        task._enter_phase = self._enter_phase  # type: ignore[method-assign]

    def __call__(self, batch: Batch, split: str) -> Outcome:
        self.split = split
        self._enter_phase(self.task._phases[0])
        return self.outcome(self.task.score(batch))

    def outcome(self, scores: Scores) -> Outcome:
        def masked(name: str, values: Tensor, other: float) -> Tensor:
            applies = scores.applies.get(name)
            return values.float() if applies is None else values.float().where(applies, other)

        terms = torch.stack([masked(name, scores.losses[name], 0) for name in self.weights])
        # The meters skip NaN, so a NaN loss is logged as infinite, to show in its mean.
        logged = terms.detach().nan_to_num(torch.inf, torch.inf, -torch.inf)
        metrics = {name: masked(name, v.detach(), torch.nan) for name, v in scores.metrics.items()}
        metrics["loss"] = (self._weights * logged).sum(0)
        for name, shown, values in zip(self.weights, self.term_names, logged, strict=True):
            metrics[shown] = masked(name, values, torch.nan)
        return Outcome(self._factors * terms, metrics)

    def _enter_phase(self, phase: str) -> None:
        self.clock.switch(phase.replace("{split}", self.split))

    def _trial(self) -> Scores:
        task, name = self.task, type(self.task).__name__
        data = next(iter(task.splits.values()))
        count = min(2, len(data), task._largest_pass() or 2)
        batch = task.collate([data[index] for index in range(count)])
        if not isinstance(batch, Mapping) or not all(map(torch.is_tensor, batch.values())):
            raise InputError(f"{name}: a sample must be a dict of tensors, arrays or numbers.")
        task.model.eval()
        with torch.no_grad(), float32_precision(self.clock.device):
            scores = task.score({key: value.to(self.clock.device) for key, value in batch.items()})
        if not isinstance(scores, Scores) or not scores.losses:
            raise InputError(f"{name}.score must return Scores with at least one loss.")
        for key, values in (*scores.losses.items(), *scores.metrics.items()):
            if getattr(values, "shape", None) != (count,):
                raise InputError(f"{name}.score: '{key}' must be a tensor of one value per sample.")
            if "/" in key or not key[:1].isalnum() or not key.isprintable():
                raise InputError(f"{name}.score: '{key}' cannot name a variable in the results.")
        return scores
