"""The processes of a peer or a baseline, with the network, data and loss of our own defaults."""

import importlib
import json
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from multiprocessing.synchronize import Barrier
from typing import Any

import torch
from torch import Tensor, distributed

from hpc_train.datasets.loader import Batch
from hpc_train.datasets.sampler import ShardSampler
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.distributed.placement import claim_device
from hpc_train.problems.setup import SetupContext, seeded
from hpc_train.problems.steady.build import training_setup
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runs.defaults import with_defaults
from hpc_train.runs.options import parse_options
from hpc_train.runs.plans import make_plans
from hpc_train.training.steppers.first_order import make_optimizer
from jobs.benchmarks.mesh_peers import allow_torchvision
from jobs.benchmarks.suite.marks import MarkSteps


class Worker:
    """One rank."""

    def __init__(self, rank: int, given: dict[str, Any], barrier: Barrier) -> None:
        self.rank, self.size, self.barrier = rank, given["ranks"], barrier
        serial, on_gpu = SerialCommunicator(), given["device"] == "cuda"
        # This also gives the peers our settings for the allocator.
        self.device = claim_device(f"cuda:{rank}" if on_gpu else "cpu", serial)
        if on_gpu:
            torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True
            torch.backends.cuda.matmul.allow_tf32 = True
        self._given = given | {"loading": "memory"}
        options = with_defaults(parse_options(self._given), self.size)
        assert options.run_dir
        self.folder = options.run_dir.parent
        self.setup = training_setup(
            options, None, SetupContext(options.run_dir, serial, self.device)
        )
        self.task, self.options = self.setup.task, options.updated(self.setup.options)
        self.plan = make_plans(self.options, list(self.task.blocks()))[0]
        self.weights = list(self.task.model.parameters())
        self.real_views: dict[Tensor, Tensor] = {}
        self.marks = MarkSteps(options.run_dir, rank)
        for module in self.task._compilable() if self.options.compile else ():
            module.compile()

    def replace_network(self, chosen: dict[str, Any]) -> None:
        """Go on with a new network and optimiser, on the data that are already in memory."""
        options = with_defaults(parse_options(self._given | chosen), self.size)
        self.options = self.options.updated(options.given())
        model = self.task.model
        with seeded(options.seed):
            fresh = Surrogate(model.layout, self.task.statistics, self.options)
        model.network = fresh.network.to(self.device)
        self.plan = make_plans(self.options, list(self.task.blocks()))[0]
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]

    def join_group(self) -> None:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        distributed.init_process_group(
            "nccl" if self.device.type == "cuda" else "gloo",
            init_method=(self.folder / "store").as_uri(),
            rank=self.rank,
            world_size=self.size,
        )

    def optimizer(self) -> Any:
        """Like our steppers, it takes a complex weight as pairs of real numbers."""
        self.real_views = {
            w: torch.view_as_real(w.detach()) for w in self.weights if w.is_complex()
        }
        real = [self.real_views.get(weight, weight) for weight in self.weights]
        return make_optimizer([{"params": real, "lr": self.plan.rate}], self.plan)

    def autocast(self) -> AbstractContextManager[Any]:
        half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(self.options.precision)
        return torch.autocast(self.device.type, half, enabled=half is not None)

    def batches(self, split: str, epoch: int = 0) -> Iterator[Batch]:
        """This rank's, in the order that our runs have, and augmented as there."""
        data, options, training = self.task.splits[split], self.options, split == "train"
        whole = options.batch_size * self.size
        sampler = ShardSampler(
            data, self.size, self.rank, whole, shuffle=training, seed=options.seed
        )
        sampler.set_epoch(epoch)
        for mine, total in sampler.shares():
            if mine and (total >= self.size or not training):  # All ranks take each update.
                index = torch.tensor(mine)
                batch = {name: array[index] for name, array in data.held.items()} | {"index": index}
                batch = {name: tensor.to(self.device) for name, tensor in batch.items()}
                yield self.task.augment(batch, epoch) if training else batch

    def error_sum(self, split: str) -> Tensor:
        """Of `rel_l2`, over this rank's samples."""
        self.task.model.eval()
        total = torch.zeros((), device=self.device)
        with torch.no_grad():
            for batch in self.batches(split):
                total += self.task.score(batch).metrics["rel_l2"].sum()
        self.task.model.train()
        return total


def task_loss(task: FlowTask, batch: Batch) -> Tensor:
    losses = task.score(batch).losses
    return torch.stack([w * losses[name].mean() for name, w in task.weights.items()]).sum()


def update(worker: Worker, optimizer: Any, loss: Tensor) -> None:
    for weight in worker.weights:
        weight.grad = None
    loss.backward()
    if worker.plan.clip_norm:
        torch.nn.utils.clip_grad_norm_(worker.weights, worker.plan.clip_norm, foreach=True)
    for weight, real in worker.real_views.items():
        real.grad = torch.view_as_real(weight.grad.resolve_conj())
    optimizer.step()


def set_rate(optimizer: Any, peak: float, done: float, warmup: float) -> None:
    """A linear rise and a linear fall; `done` is the share of the budget."""
    rising = done / warmup if warmup else 1.0
    for group in optimizer.param_groups:
        group["lr"] = peak * max(0.0, min(rising, (1 - done) / (1 - warmup)))


def _run(rank: int, order: dict[str, Any], barrier: Barrier) -> None:
    allow_torchvision()
    module, name = order["function"].split(".")
    function = getattr(importlib.import_module(f"jobs.benchmarks.suite.{module}"), name)
    worker = Worker(rank, order["options"], barrier)
    result = function(worker, **order["arguments"])
    if rank == 0:
        (worker.folder / "result.json").write_text(json.dumps(result))
    if distributed.is_initialized():
        # Destroying a Gloo group can hang, so the ranks meet here and then leave without that.
        barrier.wait()
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    ranks = asked["options"]["ranks"]
    meeting = multiprocessing.get_context("fork").Barrier(ranks)
    torch.multiprocessing.start_processes(_run, (asked, meeting), ranks, start_method="fork")
