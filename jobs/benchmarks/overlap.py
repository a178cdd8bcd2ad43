"""Time the `paper` preset's steps with its buckets sent during backward, and sent after it.

horovodrun -np 2 python jobs/benchmarks/overlap.py DATA [--steps 12] [--out FILE.json]
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from hpc_train import Hook, get_trainer
from hpc_train.distributed.world import connect
from hpc_train.training.steppers.gradient import FlatGradient

WARM_UP = 2
comm = connect()
seconds: dict[bool, list[float]] = {True: [], False: []}  # By whether buckets left early.
departures: list[list[tuple[float, int]]] = []  # For each step: when a bucket left, and its bytes.


class Alternate(Hook):
    """Sends the buckets during backward in every other step."""

    def __init__(self, steps: int) -> None:
        self._steps, self._early, self._began = steps, False, 0.0
        self._sent: list[tuple[float, int]] = []
        backward, start_sum = FlatGradient.backward, comm.start_sum_

        def switched(gradient: FlatGradient, loss: torch.Tensor, *, is_last: bool) -> None:
            backward(gradient, loss, is_last=is_last and self._early)
            self._backward_ended = time.perf_counter()

        def noted(tensor: torch.Tensor, label: str):
            self._sent.append((time.perf_counter(), tensor.nbytes))
            return start_sum(tensor, label)

        FlatGradient.backward, comm.start_sum_ = switched, noted

    def on_step(self, view, loss) -> None:
        if view.position.step > WARM_UP:
            seconds[self._early].append(time.perf_counter() - self._began)
            if self._early:
                passes = self._backward_ended - self._began
                departures.append([((at - self._began) / passes, size) for at, size in self._sent])
        comm.barrier()
        self._early, self._sent, self._began = not self._early, [], time.perf_counter()
        if view.position.step == WARM_UP + self._steps:
            raise StopIteration  # A regular stop would write half a gigabyte of checkpoint.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="A data set with enough samples for one epoch of the steps.")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--out", type=Path, help="Write when each bucket leaves, as JSON.")
    given = parser.parse_args()
    sys.modules["overlap"] = sys.modules[__name__]  # Where the trainer finds the hook.
    hooks = [{"name": "overlap:Alternate", "steps": given.steps}]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        options = {"preset": "paper", "batch_size": 4, "max_reinits": 0, "hooks": hooks}
        trainer = get_trainer()(data_dir=given.data, run_dir=comm.broadcast(scratch), **options)
        try:
            trainer.fit()
        except StopIteration:
            comm.barrier()
    if comm.is_root:
        for early, name in ((False, "after"), (True, "during")):
            low, middle, high = 1e3 * np.percentile(seconds[early], [0, 50, 100])
            print(f"Buckets sent {name} backward: {middle:.0f} ms a step ({low:.0f} to {high:.0f})")
        if given.out:
            given.out.write_text(json.dumps(np.median(departures, 0).tolist()))


if __name__ == "__main__":
    main()
