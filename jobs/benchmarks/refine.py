"""Steps and time that `predict --refine` saves: python jobs/benchmarks/refine.py RUN [FLOWS]

RUN is trained on random shapes from `generate`, at one Reynolds number. The geometries are those
of its test split.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

from hpc_train.geometry.domain import sample_distance
from hpc_train.geometry.random_shapes import random_obstacles
from hpc_train.problems.steady.predict.refinement import refine
from hpc_train.runs.trained import load_run
from hpc_train.serving.surrogate import TrainedSurrogate
from hpc_train.solvers import lbm
from hpc_train.solvers.lbm.convergence import TOLERANCE, relative_difference
from hpc_train.solvers.lbm.solver import solve_on_grid

FIRST_TEST_SHOT = 900_000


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
        "coarse grid (generate)": solve,
        "coarse grid, accelerated": lambda: solve(mixed=True),
        "prediction": lambda: solve(start=predicted()),
        "prediction, accelerated (--refine)": refined,
    }


def main(run, flows=10):
    predictor = load_run(Path(run), None, torch.device("cpu"))
    surrogate, recipe = TrainedSurrogate(predictor), predictor.training.frame.generator
    reynolds, rows, errors, gaps = float(recipe["reynolds"]), {}, [], []
    for number in [0, *range(int(flows))]:  # The first is a warm-up.
        random = np.random.default_rng([int(recipe["seed"]), FIRST_TEST_SHOT + number])
        geometry = random_obstacles(random, recipe["shapes"].split(","), len(surrogate.grid))
        sdf = sample_distance(geometry, surrogate.grid[0])
        exact, found = stack(lbm.solve(geometry, len(sdf), reynolds, TOLERANCE / 10)), []
        for name, solver in solvers(geometry, sdf, reynolds, surrogate).items():
            began = time.process_time()
            fields, steps = solver()
            row = steps, time.process_time() - began, relative_difference(fields, exact)
            rows.setdefault(name, []).append(row)
            found.append(fields)
        gaps.append(relative_difference(found[-1], found[1]))
        guess = np.stack([surrogate(sdf)[name] for name in "uvw"[: sdf.ndim]])
        errors.append(np.linalg.norm(guess - exact[:-1]) / np.linalg.norm(exact[:-1]))
    print(f"The prediction's error: {np.mean(errors[1:]):.2%}")
    print(f"--refine against generate's flow: median {np.median(gaps[1:]):.1e}, {max(gaps):.1e}")
    print("| Start | Steps | `--refine` takes | CPU seconds | Iteration error, median (worst) |")
    least = np.mean([row[0] for row in list(rows.values())[-1][1:]])
    for name, own in rows.items():
        steps, seconds, left = np.array(own[1:]).T
        print(
            f"| {name} | {steps.mean():.0f} | {least / steps.mean():.2f} | {seconds.mean():.3f} | "
            f"{np.median(left):.0e} ({left.max():.0e}) |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
