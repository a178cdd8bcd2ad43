"""A surrogate's gradients of Cd and Cl against OpenFOAM's central differences.

    python jobs/benchmarks/gradients.py RUN SCRATCH_FOLDER

RUN was trained on the airfoils of jobs/openfoam. The solver's results stay in the scratch folder,
so another run can be compared without solving again.
"""

import argparse
import json
import shutil
import sys
from itertools import product
from pathlib import Path

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

from hpc_train import load_surrogate

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "openfoam"))
from airfoil import RANGES
from make_study import solve
from prepare_case import prepare

STEPS = {"alpha": 0.5, "thickness": 0.01, "camber": 0.005}
BUMPS, BUMP_STEP = (0.15, 0.5, 0.85), 0.002  # Their places along the chord, and their height.
LOADS = ("Cd", "Cl")
Point = dict[str, float]


def points() -> list[Point]:
    """The README's example, and 8 Sobol points over the inner 80% of each range."""
    found = [{"Re": 100.0, "alpha": 4.0, "thickness": 0.12, "camber": 0.02}]
    for row in 0.1 + 0.8 * qmc.Sobol(len(RANGES), seed=0).random(8):
        point = {}
        for (name, (low, high)), share in zip(RANGES.items(), row, strict=True):
            value = low * (high / low) ** share if name == "Re" else low + (high - low) * share
            point[name] = float(f"{value:.2g}")
        found.append(point)
    return found


def solved(point: Point, scratch: Path, outline: np.ndarray | None = None) -> np.ndarray:
    """Cd and Cl, at residuals of 1e-8. The numbers of cells depend only on Re."""
    case = scratch / "_".join(f"{value:.6g}" for value in point.values())
    if not (kept := case.with_name(f"{case.name}.json")).exists():
        shutil.rmtree(case, ignore_errors=True)
        case.mkdir(parents=True)
        if outline is not None:
            np.savetxt(case / "shape.dat", np.r_[outline, outline[:1]])
            point = {name: point[name] for name in ("Re", "alpha")}
        (case / "parameters.json").write_text(json.dumps(point))
        prepare("airfoil", case)
        settings = case / "system/fvSolution"
        settings.write_text(settings.read_text().replace("1e-5;", "1e-8;"))
        if not solve(case):
            sys.exit(f"{case} did not converge.")
        last = np.loadtxt(case / "postProcessing/forceCoeffs/0/coefficient.dat")[-1]
        kept.write_text(json.dumps([last[1], last[3]]))
        shutil.rmtree(case)
    return np.array(json.loads(kept.read_text()))


def differences(point: Point, scratch: Path, share: float = 1.0) -> np.ndarray:
    """On (load, parameter), with that share of the usual steps."""
    columns = []
    for name, step in STEPS.items():
        above, below = (point | {name: point[name] + sign * share * step} for sign in (1, -1))
        columns.append((solved(above, scratch) - solved(below, scratch)) / (2 * share * step))
    return np.stack(columns, axis=1)


def outline_of(thickness: Tensor, camber: Tensor, count: int) -> Tensor:
    """The corners, as x + iy, of the section that jobs/openfoam/airfoil.py meshes."""
    left = thickness / (1.3 - thickness)
    centre = torch.complex(-left, 2 * camber * (1 + left))
    nose = -(1 + 2 * left) - 1 / (1 + 2 * left)
    turns = torch.exp(2j * torch.pi * torch.arange(count, dtype=torch.float64) / count)
    circle = centre + (1 - centre) * turns
    return (circle + 1 / circle - nose) / (2 - nose)


def slopes(surrogate, outline: Tensor, alpha: Tensor, Re: float, by: Tensor) -> np.ndarray:
    """Of each load, with the outline placed as the mesher places it."""
    ring = torch.view_as_real((outline - 0.25) * torch.exp(-1j * torch.deg2rad(alpha)))
    found = surrogate(faces=torch.stack([ring, ring.roll(-1, 0)], dim=1), Re=Re)
    rows = [torch.autograd.grad(found[name], by, retain_graph=True)[0] for name in LOADS]
    return torch.stack(rows).numpy()


def gradients(surrogate, point: Point, count: int) -> np.ndarray:
    """On (load, parameter)."""
    shape = torch.tensor([point[name] for name in STEPS], dtype=torch.float64, requires_grad=True)
    return slopes(surrogate, outline_of(shape[1], shape[2], count), shape[0], point["Re"], shape)


def compare_bumps(surrogate, point: Point, scratch: Path, count: int) -> None:
    """A bump on one side is a change that no training shape has."""
    alpha, thickness, camber = torch.tensor([point[name] for name in STEPS], dtype=torch.float64)
    plain = outline_of(thickness, camber, count)
    x, is_upper = plain.real.clip(0, 1), torch.arange(count) < plain.real.argmin()
    print(
        f"\nBy the height of a bump, at the first point.\n\n| Side | At x | {' | '.join(LOADS)} |"
    )
    print("|---" * 4 + "|")
    for (side, sign), place in product({"Upper": 1, "Lower": -1}.items(), BUMPS):
        bump = torch.sin(torch.pi * x ** (np.log(0.5) / np.log(place))) ** 4  # Hicks and Henne's.
        bump = 1j * sign * bump * (is_upper == (sign > 0))
        above, below = (
            solved(
                point | {"place": sign * place, "height": height},
                scratch,
                torch.view_as_real(plain + height * bump).numpy(),
            )
            for height in (BUMP_STEP, -BUMP_STEP)
        )
        height = torch.zeros((), dtype=torch.float64, requires_grad=True)
        found = slopes(surrogate, plain + height * bump, alpha, point["Re"], height)
        print(f"| {side} | {place} | {cells((above - below) / (2 * BUMP_STEP), found)} |")


def cells(true: np.ndarray, found: np.ndarray) -> str:
    return " | ".join(f"{a:.3g} ({b / a - 1:+.1%})" for a, b in zip(true, found, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--faces", type=int, default=200, help="of the surrogate's outline")
    given = parser.parse_args()
    surrogate, chosen = load_surrogate(given.run), points()
    true = np.array([differences(point, given.scratch) for point in chosen])
    found = np.array([gradients(surrogate, point, given.faces) for point in chosen])
    for row, load in enumerate(LOADS):
        print(f"\n{load}: OpenFOAM's derivative, and the surrogate's error in brackets.\n")
        print(f"| {' | '.join([*RANGES, *(f'By {name}' for name in STEPS)])} |")
        print("|---" * (len(RANGES) + len(STEPS)) + "|")
        for point, *both in zip(chosen, true[:, row], found[:, row], strict=True):
            print(f"| {' | '.join(f'{value:g}' for value in point.values())} | {cells(*both)} |")
        own = np.abs(found[:, row] / true[:, row] - 1)
        print(f"\n{(own <= 0.1).sum()} of {own.size} are within 10%. Median: {np.median(own):.1%}.")
    change = np.abs(differences(chosen[0], given.scratch, 0.5) / true[0] - 1).max()
    print(f"\nHalf the steps change the first point's differences by at most {change:.2%}.")
    compare_bumps(surrogate, chosen[0], given.scratch, given.faces)


if __name__ == "__main__":
    main()
