"""The error in Cd after a campaign of 48 OpenFOAM runs, on airfoils that it has never seen.

    python jobs/openfoam/make_study.py airfoil AIRFOILS --workers 2
    python -m jobs.benchmarks.campaign_drag AIRFOILS SCRATCH_FOLDER --seeds 0 1 2

Run it from the checkout. The campaign is jobs/campaign_airfoil.yaml, and it reads nothing of
AIRFOILS. Other flags, such as `--strategy sobol`, go to it. The same command continues.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from jobs.benchmarks.commands import run

JOB = Path(__file__).parents[1] / "campaign_airfoil.yaml"


def solver_drag(case: Path) -> float:
    """The last Cd that OpenFOAM's own forceCoeffs wrote."""
    (table,) = case.glob("postProcessing/forceCoeffs/*/coefficient.dat")
    return float(np.loadtxt(table, ndmin=2)[-1, 1])


def drag_errors(campaign: Path, airfoils: Path, split: str) -> dict[str, float]:
    """Relative errors, by case. The test cases are predicted from their unsolved meshes."""
    source = airfoils / ("unsolved" if split == "test" else split)
    out = campaign.with_name(f"{campaign.name}_{split}.csv")
    run("predict", campaign, source, "--parameters", airfoils / "parameters.csv", "--out", out)
    with out.open(newline="", encoding="utf-8") as file:
        found = {row["case"]: float(row["Cd"]) for row in csv.DictReader(file)}
    return {
        name: abs(own / solver_drag(airfoils / split / name) - 1) for name, own in found.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("airfoils", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--split", choices=("train", "val", "test"), default="test")
    arguments, flags = parser.parse_known_args()
    print("| Seed | Solver runs | Airfoils | Mean error in Cd | Worst |\n|---|---|---|---|---|")
    for seed in arguments.seeds:
        campaign = arguments.scratch / f"seed{seed}"
        run("study", "active", JOB, "--study_dir", campaign, "--seed", seed, *flags)
        runs = len((campaign / "cases.csv").read_text(encoding="utf-8").splitlines()) - 1
        errors = list(drag_errors(campaign, arguments.airfoils, arguments.split).values())
        cells = (seed, runs, len(errors), f"{np.mean(errors):.2%}", f"{max(errors):.2%}")
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
