"""How far gradients by a shape can be trusted on a grid, against the built-in solver's differences.

    python jobs/benchmarks/grid_gradients.py SCRATCH_FOLDER

It solves 288 NACA sections on 64 x 64 cells, and trains a run on their fields and their Cd. The
drag is then differentiated through the signed distance in two ways: as that target, and as the sum
of the predicted pressure round the solid cells.
"""

import argparse
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from scipy.stats import qmc

from hpc_train import load_surrogate
from hpc_train.datasets.writer import write_patched
from hpc_train.geometry import domain, shapes
from hpc_train.solvers import lbm

CELLS, REYNOLDS = 64, 20.0
LOW, HIGH = [-10, 0.12, 0], [20, 0.3, 0.08]  # Of the angle, the thickness and the camber.
STEPS = {"angle": 3.0, "thickness": 0.03, "camber": 0.02}  # Each moves the wall by about a third
POINTS = [(8, 0.2, 0.04), (0, 0.16, 0.03), (14, 0.25, 0.05), (4, 0.24, 0.02)]  # of a cell.


def section(angle: float, thickness: float, camber: float) -> shapes.Geometry:
    return shapes.Geometry((shapes.Naca(0, 0, 1.25, camber, 0.4, thickness, math.radians(angle)),))


def train(scratch: Path) -> None:
    drawn = qmc.scale(qmc.Sobol(3, seed=0).random(512), LOW, HIGH)
    for number, shape in enumerate(drawn[:288]):
        path = scratch / "data" / ("train" if number < 256 else "val") / f"shot{number:06}.h5"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            flow = lbm.solve(section(*shape), CELLS, REYNOLDS)
            about = {"number": number, "attributes": {}, "parameters": {"Cd": flow.drag}}
            write_patched(path, flow.sdf, flow.fields, levels=3, domain=domain.DOMAIN, **about)
    flags = ["--data_dir", scratch / "data", "--run_dir", scratch / "run", "--max_steps", "1500"]
    flags += ["--inputs", "SDF", "--targets", "u,v,p,Cd", "--mirror", "none"]
    subprocess.run([sys.executable, "-m", "hpc_train", "train", *flags], check=True, stdout=2)


def pressure_drag(pressure, distance):
    """The sum over the faces between fluid and solid cells, in units of a cell's side."""
    fluid = 1.0 * (distance > 0)
    return ((pressure[:, :-1] + pressure[:, 1:]) * (fluid[:, :-1] - fluid[:, 1:])).sum()


def differences(function, point: tuple[float, ...], share: float = 1.0) -> np.ndarray:
    steps = share * np.diag(list(STEPS.values()))
    return np.array([(function(point + h) - function(point - h)) / (2 * h.sum()) for h in steps])


def solved(shape: np.ndarray, cells: int = CELLS) -> np.ndarray:
    flow = lbm.solve(section(*shape), cells, REYNOLDS)
    return np.array([flow.drag, pressure_drag(flow.fields["p"], flow.sdf)])


def gradients(surrogate, point: tuple[float, ...]) -> np.ndarray:
    """On (parameter, drag): autograd by the distance, times the distance's own derivatives."""

    def distance(shape: np.ndarray) -> np.ndarray:
        x, y = surrogate.coordinates["x"], surrogate.coordinates["y"][:, None]
        return surrogate.sdf_scale * section(*shape).signed_distance(x, y)

    given = torch.tensor(distance(np.array(point)), requires_grad=True)
    found = surrogate(given)
    drags = (found["Cd"], pressure_drag(found["p"], given))
    slopes = [torch.autograd.grad(own, given, retain_graph=True)[0].numpy() for own in drags]
    return np.einsum("pyx,dyx->pd", differences(distance, point, 1e-4), slopes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scratch", type=Path)
    scratch = parser.parse_args().scratch
    train(scratch)
    surrogate = load_surrogate(scratch / "run")
    print("Differences of the solver, and gradients of the surrogate.\n")
    print(
        "| Point | By | Cd: solver | A tenth of the step | Half the cell size | Surrogate ", end=""
    )
    print("| Pressure sum: solver | Surrogate |\n" + "|---" * 8 + "|")
    for point in POINTS:
        wide, narrow = differences(solved, point), differences(solved, point, 0.1)
        fine = differences(lambda shape: solved(shape, 2 * CELLS), point)
        found = gradients(surrogate, point)
        table = np.c_[wide[:, 0], narrow[:, 0], fine[:, 0], found[:, 0], wide[:, 1], found[:, 1]]
        for name, row in zip(STEPS, table, strict=True):
            print(f"| {point} | {name} | {' | '.join(f'{value:.3g}' for value in row)} |")


if __name__ == "__main__":
    main()
