"""neuraloperator's FNO, trained with DDP against the clock."""

import itertools
import math
import time
from typing import Any

import torch
from neuralop.models import FNO
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from jobs.benchmarks.suite.loops import bare_loss, update
from jobs.benchmarks.suite.worker import Worker, set_rate

_WARMUP = 0.03


def network(in_channels: int, out_channels: int) -> nn.Module:
    """Named as `model_name`, it gets the inputs and the scaling that our networks get."""
    model: nn.Module = FNO(
        n_modes=(16, 16), hidden_channels=24, in_channels=in_channels, out_channels=out_channels
    )
    return model


def train(worker: Worker, rates: list[float], seconds: float, test: bool) -> list[dict[str, Any]]:
    """One run for each rate, all from the same weights."""
    worker.join_group()
    holder: Any = worker.task.model.network
    holder.net = DistributedDataParallel(
        holder.net, gradient_as_bucket_view=True, broadcast_buffers=False
    )
    first, results = _copy(worker), []
    for _, batch in zip(range(2), worker.batches("train"), strict=False):
        bare_loss(worker.task, batch).backward()  # DDP's set-up must not cost it training time.
    for rate in rates:
        _restore(worker, first)
        results.append(_run(worker, rate, seconds))
        if test:
            results[-1]["test"] = _error(worker, "test")
    return results


def _run(worker: Worker, rate: float, seconds: float) -> dict[str, Any]:
    """It leaves the best weights in the model. The last validation is not charged to the budget."""
    optimizer = torch.optim.AdamW(
        worker.weights, rate, (0.9, 0.99), weight_decay=1e-4, foreach=True
    )
    best, best_weights, curve, steps = math.inf, _copy(worker), [], 0
    distributed.barrier()
    began, clock = time.monotonic(), torch.zeros(1, device=worker.device)
    now = stride = 0.0
    for epoch in itertools.count():
        for batch in worker.batches("train", epoch):
            set_rate(optimizer, rate, (now + stride / 2) / seconds, _WARMUP)
            update(worker, optimizer, bare_loss(worker.task, batch))
            distributed.broadcast(clock.fill_(time.monotonic() - began), 0)
            steps, now = steps + 1, clock.item()
            stride = now / steps
            if now >= seconds:
                break
        curve.append((now, error := _error(worker, "validation")))
        if error < best:
            best, best_weights = error, _copy(worker)
        if now >= seconds:
            break
    _restore(worker, best_weights)
    return {"validation": best, "curve": curve, "steps": steps}


def _error(worker: Worker, split: str) -> float:
    total = worker.error_sum(split)
    distributed.all_reduce(total)
    return total.item() / len(worker.task.splits[split])


def _copy(worker: Worker) -> list[torch.Tensor]:
    return [weight.detach().clone() for weight in worker.weights]


def _restore(worker: Worker, saved: list[torch.Tensor]) -> None:
    for weight, values in zip(worker.weights, saved, strict=True):
        weight.detach().copy_(values)
