"""Solves cases of a family at random points inside its ranges, and outside them.

    python jobs/benchmarks/trust_cases.py airfoil OUT --inside 120 --outside 40 --seed 2

A case outside has one or two parameters beyond a range, by up to 60% of that range's width.
OUT/data is a data set with all of them in its test split, and OUT/shapes.csv has their parameters.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "openfoam"))
from make_study import make_case, write_table
from prepare_case import FAMILIES

BEYOND = (0.05, 0.6)


def draw(family: str, random: np.random.Generator, beyond: int) -> dict[str, float]:
    """`beyond` parameters lie outside their ranges, and all within the mesher's limits."""
    ranges, limits = FAMILIES[family].RANGES, FAMILIES[family].LIMITS
    while True:
        unit = random.random(len(ranges))
        for n in random.choice(len(ranges), beyond, replace=False):
            step = random.uniform(*BEYOND)
            unit[n] = random.choice([-step, 1 + step])
        values = {
            name: low * (high / low) ** share if name == "Re" else low + (high - low) * share
            for (name, (low, high)), share in zip(ranges.items(), unit, strict=True)
        }
        if all(low <= values[name] <= high for name, (low, high) in limits.items()):
            return {name: float(f"{value:.6g}") for name, value in values.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("out", type=Path)
    parser.add_argument("--inside", type=int, default=120)
    parser.add_argument("--outside", type=int, default=40)
    parser.add_argument("--seed", type=int, default=2)
    given = parser.parse_args()
    random = np.random.default_rng(given.seed)
    cases = {f"inside{n:03}": draw(given.family, random, 0) for n in range(given.inside)}
    for n in range(given.outside):
        cases[f"outside{n:03}"] = draw(given.family, random, 2 if n % 4 == 3 else 1)
    solved = given.out / "cases"
    for name, values in cases.items():  # A flow that is unsteady is left out, with a message.
        make_case(given.family, solved / "test" / name, values)
    write_table(given.out / "shapes.csv", cases, list(FAMILIES[given.family].RANGES))
    write_table(table := given.out / "parameters.csv", cases, ["Re"])
    command = ["import", solved, given.out / "data", "--format", "openfoam", "--parameters", table]
    subprocess.run([sys.executable, "-m", "hpc_train", *command], check=True)


if __name__ == "__main__":
    main()
