"""Bare PyTorch loops: no probes, training metrics or checkpoints."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from hpc_train.datasets.loader import Batch
from hpc_train.problems.steady.scores import Comparison
from hpc_train.problems.steady.task import _COARSE_WEIGHT, FlowTask
from jobs.benchmarks.suite.worker import Worker, set_rate, task_loss, update


def alone(worker: Worker, splits: list[str]) -> None:
    _train(worker, splits, lambda: None)


def with_barrier(worker: Worker, splits: list[str]) -> None:
    """Each rank trains a model of its own, and scores its share of the splits."""
    _train(worker, splits, worker.barrier.wait)


def bare_loss(task: FlowTask, batch: Batch) -> Tensor:
    """`task.score` would also compute the metrics."""
    (kind,), model = task.weights, task.model
    scales = model.target_unit, model.target_spread, task.arguments.huber_delta
    *coarse, finest = (
        Comparison(flow, batch[f"targets{n}"], batch[f"fluid{n}"].float(), task.norm).loss(
            kind, *scales
        )
        for n, flow in zip(model.network.levels, model.by_level(batch["given"]), strict=True)
    )
    return sum((_COARSE_WEIGHT * loss for loss in coarse), finest).mean()


def _train(worker: Worker, splits: list[str], meet: Callable[[], object]) -> None:
    task, plan, optimizer = worker.task, worker.plan, worker.optimizer()
    batch = next(worker.batches("train"))
    ours = task_loss(task, batch)
    torch.testing.assert_close(bare_loss(task, batch), ours, msg="bare_loss is not the task's loss")
    step, steps = 0, worker.options.max_steps or 0
    for epoch in itertools.count():
        for batch in worker.batches("train", epoch):
            step += 1
            set_rate(optimizer, plan.rate, step / steps, plan.warmup)
            with worker.autocast():
                loss = bare_loss(task, batch)
            update(worker, optimizer, loss)
            meet()
            worker.marks.mark()
            if step == steps:
                return
        print(epoch, {split: worker.error_sum(split).item() for split in splits})
