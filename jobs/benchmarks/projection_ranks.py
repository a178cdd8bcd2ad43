"""What projection.py runs on real ranks. Rank 0 writes the measurements to OUT as JSON.

projection_ranks.py OUT transport BYTES...
projection_ranks.py OUT steps DATA RUN_DIR SECONDS
"""

import json
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch

from hpc_train import Hook, get_trainer
from hpc_train.distributed.placement import claim_device
from hpc_train.distributed.world import connect
from hpc_train.training.steppers.muon import Muon

REPEATS, WARM_UP, FEWEST_STEPS = 25, 6, 20
comm = connect()
steps: list[tuple[float, float, bool]] = []  # Seconds, those in the exchange, and its kind.


def transport(sizes: list[int]) -> dict[int, float]:
    """The median seconds of an allreduce that all ranks enter together."""
    claim_device("cpu", comm)
    tensors = {size: torch.zeros(size // 4) for size in sizes}
    seconds: dict[int, list[float]] = {size: [] for size in sizes}
    for _ in range(REPEATS):
        for size, tensor in tensors.items():
            tensor.zero_()  # As a gradient is, by its own core.
            comm.barrier()
            began = time.perf_counter()
            comm.sum_(tensor)
            seconds[size].append(time.perf_counter() - began)
    everyones = comm.allgather(seconds)
    return {s: float(np.median(np.max([own[s] for own in everyones], 0))) for s in sizes}


class Stopwatch(Hook):
    """In half of the steps the gradient stays at home, and the ranks only meet."""

    def __init__(self) -> None:
        self._sum, comm.sum_ = comm.sum_, self._timed_sum
        self._coin = random.Random(0)  # Taking turns would fall in with an epoch's length.
        self._last: float | None = None
        self._exchanging, self._whole = 0.0, True

    def _timed_sum(self, *tensors: torch.Tensor) -> None:
        began = time.perf_counter()
        self._sum(*(tensors if self._whole or len(tensors) == 1 else tensors[1:]))
        self._exchanging += time.perf_counter() - began

    def on_step(self, view, loss) -> None:
        now = time.perf_counter()
        if self._last is not None and view.position.step > WARM_UP:
            steps.append((now - self._last, self._exchanging, self._whole))
        self._last, self._exchanging, self._whole = now, 0.0, self._coin.random() < 0.5

    def on_observation(self, view, observation) -> None:
        self._last = None  # The next interval holds more than a step.

    def on_epoch(self, view) -> None:
        self._last = None

    def wants_stop(self, at) -> str | None:
        enough = len(steps) >= FEWEST_STEPS and sum(s[0] for s in steps) > float(sys.argv[5])
        return "measured" if enough else None


def train(data: str, run_dir: str) -> dict:
    # The model has one compute time for all rank counts, so each rank does all of Muon's work.
    divide = Muon.divide_among
    Muon.divide_among = lambda muon, *_: divide(muon, 1, 0, lambda _: None)
    hook = "projection_ranks:Stopwatch"
    trainer = get_trainer()(
        data_dir=data, run_dir=run_dir, device="cpu", n_epochs=10**4, hooks=hook
    )
    trainer.fit()
    trainer.finalize()
    return {"steps": comm.allgather(steps)}


if __name__ == "__main__":
    sys.modules["projection_ranks"] = sys.modules[__name__]  # Where the trainer finds the hook.
    out, job, *rest = sys.argv[1:]
    if job == "transport":
        result = transport([int(size) for size in rest])
    else:
        result = train(rest[0], rest[1])
    if comm.is_root:
        Path(out).write_text(json.dumps(result))
