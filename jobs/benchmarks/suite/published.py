"""The published schedule as a baseline: patch by patch, rerunning the coarser levels each time."""

import itertools
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hpc_train.datasets.loader import Batch
from hpc_train.models.network import pooled
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.scores import Comparison
from jobs.benchmarks.suite.loops import bare_loss, update
from jobs.benchmarks.suite.turns import in_turns, keep_to_one_core
from jobs.benchmarks.suite.worker import Worker

Patch = tuple[int, int, int]  # Level, row and column.


def patches(levels: int) -> list[Patch]:
    return [(n, *at) for n in range(levels) for at in itertools.product(range(2**n), repeat=2)]


def level_inputs(model: Surrogate, given: Tensor) -> list[Tensor]:
    """Once a batch, since the published data set stores them."""
    network: Any = model.network
    inputs, levels = network._grid.pad(model._features(given)), model.layout.levels
    return [pooled(inputs, 2**n) for n in reversed(range(levels))]


def predict_patch(model: Surrogate, inputs: list[Tensor], patch: Patch) -> Tensor:
    """From the generator down through the patch's ancestors."""
    network: Any = model.network
    (level, row, column), side = patch, model.layout.level_grid(0)[0]
    features = _window(network.generator(inputs[0]), 0, 0, side)
    for n in range(1, level + 1):
        y, x = row >> (level - n), column >> (level - n)
        parent = _window(features, y % 2, x % 2, side // 2)
        features = network.enhancers[n - 1](_window(inputs[n], y, x, side), parent)
    return torch.addcmul(model.output_offset, network.heads[level](features), model.output_unit)


def race(worker: Worker, seeds: list[int]) -> list[dict[str, float]]:
    keep_to_one_core()
    task, model, (kind,) = worker.task, worker.task.model, worker.task.weights
    every, ours = patches(model.layout.levels), worker.optimizer()
    # It skips the weights that a patch does not reach.
    theirs = torch.optim.Adam(worker.weights, worker.plan.rate, fused=True)

    def train_patch(batch: Batch, inputs: list[Tensor], patch: Patch) -> None:
        flow, (level, *at) = predict_patch(model, inputs, patch), patch
        truth, fluid = (
            _window(batch[f"{name}{level}"], *at, flow.shape[-1]) for name in ("targets", "fluid")
        )
        update(worker, theirs, task._loss(kind, Comparison(flow, truth, fluid.float())).mean())

    def predict_patches(given: Tensor) -> list[Tensor]:
        inputs = level_inputs(model, given)
        return [predict_patch(model, inputs, patch) for patch in every]

    def measure(seed: int) -> dict[str, float]:
        batch = next(worker.batches("train", seed))
        given, inputs = batch["given"], level_inputs(model, batch["given"])
        # The patches of a level do the same arithmetic, so one stands for them all.
        sides = {str(n): partial(train_patch, batch, inputs, (n, 0, 0)) for n in range(len(inputs))}
        model.train()
        times = in_turns(sides | {"ours": lambda: update(worker, ours, bare_loss(task, batch))}, 1)
        model.eval()
        with torch.inference_mode():
            one = given[:1]
            sides = {"ours": partial(model, one), "published": partial(predict_patches, one)}
            inference = in_turns(sides, 3)
        return {
            "ours_training": len(given) / times["ours"],
            "published_training": len(given) / sum(times[str(level)] for level, *_ in every),
            **{f"{name}_inference": seconds for name, seconds in inference.items()},
        }

    return [measure(seed) for seed in (0, *seeds)][1:]  # The first round warms up.


def _window(field: Tensor, row: int, column: int, side: int) -> Tensor:
    return field[..., row * side : (row + 1) * side, column * side : (column + 1) * side]
