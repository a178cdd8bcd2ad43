"""The peers' networks on grids, trained with DDP against the clock."""

import itertools
import math
import time
from typing import Any

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from jobs.benchmarks.suite.search import Choices, Tried, searched
from jobs.benchmarks.suite.worker import Worker, set_rate, task_loss, update


def sweep(worker: Worker, peers: dict[str, Choices], seconds: float) -> dict[str, Tried]:
    """All trials share one process, so that the data are read once."""
    worker.join_group()

    def error(options: dict[str, Any]) -> float:
        found: float = _run(worker, options, seconds)["validation"]
        if worker.rank == 0:
            print(f"{options}: {found:.3%}", flush=True)
        return found

    return {name: searched(choices, error) for name, choices in peers.items()}


def train(worker: Worker, chosen: dict[str, Any], seconds: float) -> dict[str, Any]:
    worker.join_group()
    return _run(worker, chosen, seconds) | {"rel_l2": _error(worker, "test")}


def _run(worker: Worker, options: dict[str, Any], seconds: float) -> dict[str, Any]:
    """It leaves the best weights in the model. The last validation is not charged to the budget."""
    worker.replace_network(options)
    holder: Any = worker.task.model.network
    holder.net = DistributedDataParallel(
        holder.net, gradient_as_bucket_view=True, forward_sync_buffers=False
    )
    for _, batch in zip(range(2), worker.batches("train"), strict=False):
        task_loss(worker.task, batch).backward()  # DDP's set-up must not cost it training time.
    optimizer, plan = worker.optimizer(), worker.plan
    state = [*holder.parameters(), *holder.buffers()]
    best, best_weights, curve, steps = math.inf, _copy(state), [], 0
    distributed.barrier()
    began, clock = time.monotonic(), torch.zeros(1, device=worker.device)
    now = stride = 0.0
    for epoch in itertools.count():
        for batch in worker.batches("train", epoch):
            set_rate(optimizer, plan.rate, (now + stride / 2) / seconds, plan.warmup)
            update(worker, optimizer, task_loss(worker.task, batch))
            distributed.broadcast(clock.fill_(time.monotonic() - began), 0)
            steps, now = steps + 1, clock.item()
            stride = now / steps
            if now >= seconds:
                break
        curve.append((now, error := _error(worker, "validation")))
        if error < best:
            best, best_weights = error, _copy(state)
        if now >= seconds:
            break
    for tensor, values in zip(state, best_weights, strict=True):
        tensor.detach().copy_(values)
    return {"validation": best, "curve": curve, "steps": steps}


def _error(worker: Worker, split: str) -> float:
    total = worker.error_sum(split)
    distributed.all_reduce(total)
    return total.item() / len(worker.task.splits[split])


def _copy(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor.detach().clone() for tensor in tensors]
