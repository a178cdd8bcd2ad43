"""The solver's time from a run's prediction, and from the cold start that `generate` takes."""

from pathlib import Path

import numpy as np
import torch

from hpc_train.geometry.domain import sample_distance
from hpc_train.geometry.random_shapes import random_obstacles
from hpc_train.runs.trained import load_run
from hpc_train.serving.surrogate import TrainedSurrogate
from jobs.benchmarks.refine import COLD, FIRST_SHOT, REFINED, solvers
from jobs.benchmarks.suite.turns import in_turns, keep_to_one_core
from jobs.benchmarks.suite.worker import Worker

_FLOWS = 16


def race(worker: Worker, run: str) -> dict[str, float]:
    """Mean seconds over the first test geometries. The refined side's include its prediction."""
    keep_to_one_core()
    predictor = load_run(Path(run), None, torch.device("cpu"))
    surrogate, recipe = TrainedSurrogate(predictor), predictor.training.frame.generator
    times = []
    for number in [0, *range(_FLOWS)]:  # The first is a warm-up.
        random = np.random.default_rng([int(recipe["seed"]), FIRST_SHOT["test"] + number])
        geometry = random_obstacles(random, recipe["shapes"].split(","), len(surrogate.grid))
        sdf = sample_distance(geometry, surrogate.grid[0])
        starts = solvers(geometry, sdf, float(recipe["reynolds"]), surrogate)
        times.append(in_turns({"cold": starts[COLD], "refined": starts[REFINED]}, 3))
    return {side: float(np.mean([own[side] for own in times[1:]])) for side in times[0]}
