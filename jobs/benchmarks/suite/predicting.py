"""One flow from our surrogate and its exported file, from FNO and from our solver."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch

from hpc_train.geometry.random_shapes import random_obstacles
from hpc_train.serving.export.formats import FORMATS
from hpc_train.serving.surrogate import load_surrogate
from hpc_train.solvers import lbm
from jobs.benchmarks.suite.turns import in_turns, keep_to_one_core
from jobs.benchmarks.suite.worker import Worker

_REYNOLDS = 12.0


def race(worker: Worker, run: str, exported: str, seeds: list[int]) -> list[dict[str, float]]:
    """The worker's own model is FNO."""
    keep_to_one_core()
    ours, fno = load_surrogate(run, device=worker.device.type), worker.task.model.eval()
    in_onnx = FORMATS[".onnx"].read(Path(exported))
    inputs, results = worker.task.splits["test"].held["given"], []
    for seed in seeds:
        given = inputs[seed % len(inputs)][None].to(worker.device)
        sides = {
            "ours": partial(ours, given[0, 0]),
            "exported": partial(in_onnx, given.cpu()),
            "fno": partial(fno, given),
            "solver": partial(_solve, np.random.default_rng(seed), given.shape[-1]),
        }
        with torch.inference_mode():
            in_turns(sides, 1, {"ours": 40})  # After 32 calls, ours moves to ONNX Runtime.
            results.append(in_turns(sides, 7, {"ours": 5, "exported": 5, "fno": 5}))
    return results


def _solve(random: np.random.Generator, cells: int) -> None:
    """Another geometry each time, drawn as the set's are."""
    with suppress(lbm.NoSteadyFlow):
        lbm.solve(random_obstacles(random), cells, _REYNOLDS)
