"""Vortex shedding on a mesh, from pimpleFoam to a rollout at new Reynolds numbers.

    python -m jobs.benchmarks.cylinder SCRATCH_FOLDER

It solves the study `cylinder`, imports it, trains with the defaults, and rolls each test case out
from its first frame. The later half of that rollout is compared with the later half of OpenFOAM's
own forceCoeffs. The same command continues the benchmark.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from hpc_train import load_predictions

MAKE_STUDY = Path(__file__).parents[1] / "openfoam" / "make_study.py"


def run(title: str, *arguments: object) -> None:
    before = os.times()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=sys.stderr)
    _, _, user, system, elapsed = np.subtract(os.times(), before)
    print(f"{title}: {elapsed:.0f} s, and {user + system:.0f} s of processor time", flush=True)


def shedding(time: np.ndarray, drag: np.ndarray, lift: np.ndarray) -> np.ndarray:
    """The Strouhal number, the mean Cd and the amplitude of Cl, in the later half's whole periods.

    This shares no code with the scores of `infer`, and so checks those too.
    """
    time, drag, lift = (own[len(own) // 2 :] for own in (time, drag, lift))
    swing = lift - lift.mean()
    before = np.flatnonzero((swing[:-1] < 0) & (swing[1:] >= 0))
    if len(before) < 2:
        return np.array([np.nan, drag.mean(), 0])
    rises = time[before] - swing[before] * np.diff(time)[before] / np.diff(swing)[before]
    whole = slice(before[0] + 1, before[-1] + 1)
    return np.array([1 / np.diff(rises).mean(), drag[whole].mean(), np.ptp(lift[whole]) / 2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--seconds", type=float, default=120, help="Of training.")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=1000, help="A period takes 15 to 21.")
    given = parser.parse_args()
    cases, data, folder = (given.scratch / name for name in ("cases", "data", "run"))
    program = ("-m", "hpc_train")
    run("Solving", MAKE_STUDY, "cylinder", cases, "--workers", given.ranks)
    if not (data / "dataset.yaml").exists():
        source = ("--format", "openfoam", "--time", "all", "--parameters", cases / "parameters.csv")
        run("Importing", *program, "import", cases, data, *source)
    budget = ("--ranks", given.ranks, "--time_budget", given.seconds)
    run("Training", *program, "train", "--data_dir", data, "--run_dir", folder, *budget)
    run("Rolling out", *program, "infer", folder, "--splits", "test", "--steps", given.steps)

    found = load_predictions(folder)
    print("\n| Re | Periods | Strouhal number | Mean Cd | Amplitude of Cl |\n|---|---|---|---|---|")
    for case in sorted((cases / "test").iterdir()):
        own = found.sel(shot=f"shot_{case.name}")
        table = np.loadtxt(case / "postProcessing/forceCoeffs/0/coefficient.dat", usecols=(0, 1, 3))
        true = shedding(*table.T)
        predicted = shedding(own.time.values, own.Cd_hat.values, own.Cl_hat.values)
        cells = (
            f"{a:.4f} for {b:.4f} ({a / b - 1:+.2%})" for a, b in zip(predicted, true, strict=True)
        )
        print(f"| {own.Re:.0f} | {true[0] * np.ptp(own.time.values):.0f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
