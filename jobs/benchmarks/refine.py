"""Steps and time that `predict --refine` saves: python jobs/benchmarks/refine.py RUN

RUN is trained on random shapes from `generate`, at one Reynolds number. Two more arguments may give
the number of flows, and the split whose geometries they have. By default they are 10 and test.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

from hpc_train.geometry.domain import sample_distance
from hpc_train.geometry.random_shapes import random_obstacles
from hpc_train.problems.engine.running import CALLS_BEFORE_CONVERTING
from hpc_train.problems.steady.predict.refinement import refine
from hpc_train.runs.trained import load_run
from hpc_train.serving.surrogate import TrainedSurrogate
from hpc_train.solvers import lbm
from hpc_train.solvers.lbm.convergence import TOLERANCE, relative_difference
from hpc_train.solvers.lbm.solver import solve_on_grid

FIRST_SHOT = {"validation": 800_000, "test": 900_000}
COLD, REFINED = "coarse grid (generate)", "prediction, accelerated (--refine)"
REPEATS = 3  # The starts take turns, and each flow counts with its median time.


def stack(flow):
    return np.stack(list(flow.fields.values()))


def solvers(geometry, sdf, reynolds, surrogate):
    """Each gives the fields, and the steps on the finest grid."""

    def solve(**settings):
        flow = lbm.solve(geometry, len(sdf), reynolds, **settings)
        return stack(flow), flow.steps

    def predicted():
        found = surrogate(sdf)
        return {name: found[name] for name in surrogate.targets}

    def from_inflow():
        simulation, _ = solve_on_grid(sdf, reynolds, None, TOLERANCE)
        return simulation.fields(), simulation.steps

    def refined():
        flow, _ = refine(geometry, predicted(), reynolds)
        return stack(flow), flow.steps

    return {
        "uniform inflow": from_inflow,
        COLD: solve,
        "coarse grid, accelerated": lambda: solve(accelerated=True),
        REFINED: refined,
    }


def main(run, flows=10, split="test"):
    predictor = load_run(Path(run), None, torch.device("cpu"))
    surrogate, recipe = TrainedSurrogate(predictor), predictor.training.frame.generator
    reynolds, rows, errors, gaps = float(recipe["reynolds"]), {}, [], []
    for number in [0, *range(int(flows))]:  # The first is a warm-up.
        random = np.random.default_rng([int(recipe["seed"]), FIRST_SHOT[split] + number])
        geometry = random_obstacles(random, recipe["shapes"].split(","), len(surrogate.grid))
        sdf = sample_distance(geometry, surrogate.grid[0])
        for _ in range(0 if rows else CALLS_BEFORE_CONVERTING):  # As in a job of many cases.
            surrogate(sdf)
        exact = stack(lbm.solve(geometry, len(sdf), reynolds, TOLERANCE / 10))
        found, times = {}, {}
        for name, solver in [*solvers(geometry, sdf, reynolds, surrogate).items()] * REPEATS:
            began = time.process_time()
            found[name] = solver()
            times.setdefault(name, []).append(time.process_time() - began)
        for name, (fields, steps) in found.items():
            row = steps, np.median(times[name]), relative_difference(fields, exact)
            rows.setdefault(name, []).append(row)
        gaps.append(relative_difference(found[REFINED][0], found[COLD][0]))
        guess = np.stack([surrogate(sdf)[name] for name in "uvw"[: sdf.ndim]])
        errors.append(np.linalg.norm(guess - exact[:-1]) / np.linalg.norm(exact[:-1]))
    print(f"The prediction's error: {np.mean(errors[1:]):.2%}")
    print(f"--refine against generate's flow: median {np.median(gaps[1:]):.1e}, {max(gaps):.1e}")
    print("| Start | Steps | CPU seconds | Over `generate` | Iteration error, median (worst) |")
    cold = np.mean([row[1] for row in rows[COLD][1:]])
    for name, own in rows.items():
        steps, seconds, left = np.array(own[1:]).T
        print(
            f"| {name} | {steps.mean():.0f} | {seconds.mean():.3f} | {seconds.mean() / cold:.2f} | "
            f"{np.median(left):.0e} ({left.max():.0e}) |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
