"""Makes a study with OpenFOAM: solved cases of one family of shapes, at Sobol points.

    python make_study.py airfoil OUT --workers 8

    OUT/train, OUT/val, OUT/test  solved cases
    OUT/unsolved                  the test cases again, meshed but not solved
    OUT/finer                     the first 8 of those, with half the cell size, not solved
    OUT/parameters.csv            each case's Re, which is all that the surrogate is told
    OUT/shapes.csv                all of each case's parameters, for a regression to compare with

After an interruption, the same command goes on, and solves no finished case again.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from prepare_case import FAMILIES, prepare, solver_of
from scipy.stats import qmc

FINER_CASES = 8


def split_sizes(family: str, count: int | None) -> dict[str, int]:
    """Divides `count` cases in the family's own proportions, with at least one in each split."""
    usual = FAMILIES[family].SPLITS
    total = sum(usual.values())
    count = count or total
    held_out = {name: max(1, round(usual[name] * count / total)) for name in ("val", "test")}
    return {"train": count - sum(held_out.values()), **held_out}


def even_steps(count: int, training: int) -> np.ndarray:
    """Returns evenly spaced points from 0 to 1, with those for training first.

    The others lie between them, from the middle outward. A few Sobol points along one axis would
    often put a test case outside the range of the training cases.
    """
    steps = np.linspace(0, 1, count)
    if training < 2:
        return steps
    held_out = np.linspace(0, count - 1, count - training + 2)[1:-1].round().astype(int)
    held_out = sorted(held_out, key=lambda index: abs(2 * index - count + 1))
    return np.concatenate([np.delete(steps, held_out), steps[held_out]])


def draw_cases(family: str, seed: int, count: int) -> dict[str, dict[str, float]]:
    """Returns each case's parameters by its name. Re is spread evenly in its logarithm."""
    ranges = FAMILIES[family].RANGES
    unit = qmc.Sobol(len(ranges), seed=seed).random_base2(count.bit_length())[:count]
    if len(ranges) == 1:
        unit = even_steps(count, split_sizes(family, count)["train"])[:, np.newaxis]
    cases: dict[str, dict[str, float]] = {f"case{number:03}": {} for number in range(count)}
    for (name, (low, high)), column in zip(ranges.items(), unit.T, strict=True):
        values = low * (high / low) ** column if name == "Re" else low + (high - low) * column
        for parameters, value in zip(cases.values(), values, strict=True):
            parameters[name] = float(f"{value:.6g}")
    return cases


def solve(case: Path, solver: str = "simpleFoam") -> bool:
    """Solves a prepared case, and returns whether it converged or, if unsteady, reached its end."""
    # Debian's package leaves this variable unset. Any other installation sets its own.
    environment = {"WM_PROJECT_DIR": "/usr/share/openfoam", **os.environ}
    log = case / f"log.{solver}"
    with log.open("w") as file:
        run = subprocess.run(
            [solver], cwd=case, env=environment, stdout=file, stderr=subprocess.STDOUT
        )
    is_done = solver != "simpleFoam" or "SIMPLE solution converged" in log.read_text()
    return run.returncode == 0 and is_done


def make_case(family: str, case: Path, parameters: dict[str, float]) -> bool:
    """Makes `case` unless it exists. It is built aside, so a case in its place is complete."""
    if case.exists():
        return True
    group = case.parent.name
    draft = case.parents[1] / ".unfinished" / f"{group}_{case.name}"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    (draft / "parameters.json").write_text(json.dumps(parameters, indent=2) + "\n")
    prepare(family, draft, refine=2 if group == "finer" else 1)
    solver = solver_of(family)
    if group in FAMILIES[family].SPLITS and not solve(draft, solver):
        print(f"{case.name} failed or did not converge. See {draft}/log.{solver}.", file=sys.stderr)
        return False
    case.parent.mkdir(exist_ok=True)
    draft.rename(case)
    print(f"Made {case}", flush=True)
    return True


def write_table(path: Path, cases: dict[str, dict[str, float]], columns: list[str]) -> None:
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, ["case", *columns], extrasaction="ignore", lineterminator="\n")
        table.writeheader()
        table.writerows({"case": name, **parameters} for name, parameters in cases.items())


def make_study(family: str, out: Path, workers: int, seed: int, count: int | None = None) -> None:
    splits = split_sizes(family, count)
    cases = draw_cases(family, seed, sum(splits.values()))
    split_of = np.repeat(list(splits), list(splits.values()))
    folders = [out / split / name for split, name in zip(split_of, cases, strict=True)]
    tests = [folder.name for folder in folders if folder.parent.name == "test"]
    folders += [out / "unsolved" / name for name in tests]
    folders += [out / "finer" / name for name in tests[:FINER_CASES]]
    for saved in out.glob("*/case*/parameters.json"):
        case = saved.parent
        # With another count, a case could end up in both train and test.
        if case.parent.name in splits and case not in folders:
            sys.exit(f"{case} belongs to a study of another size. Name a new folder.")
        if json.loads(saved.read_text()) != cases.get(case.name):
            sys.exit(f"{case} belongs to another family or seed. Name a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    write_table(out / "parameters.csv", cases, ["Re"])
    write_table(out / "shapes.csv", cases, list(FAMILIES[family].RANGES))

    with ThreadPoolExecutor(workers) as pool:
        made = list(pool.map(lambda case: make_case(family, case, cases[case.name]), folders))
    if not all(made):
        sys.exit(f"Cases that failed or did not converge, and are left out: {made.count(False)}.")
    shutil.rmtree(out / ".unfinished", ignore_errors=True)
    print(f"The study in {out} is complete.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("out", type=Path, help="the study's folder")
    parser.add_argument("--cases", type=int, help="how many to solve; default: the family's own")
    parser.add_argument("--workers", type=int, default=1, help="cases to solve side by side")
    parser.add_argument("--seed", type=int, default=0, help="chooses the Sobol points")
    arguments = parser.parse_args()
    if arguments.workers < 1 or arguments.seed < 0:
        parser.error("--workers must be at least 1, and --seed at least 0.")
    if arguments.cases is not None and arguments.cases < 3:
        parser.error("--cases must be at least 3: one each to train, validate and test.")
    if not shutil.which(solver_of(arguments.family)):
        parser.error("OpenFOAM is needed. Load its module, or run: apt-get install openfoam")
    make_study(arguments.family, arguments.out, arguments.workers, arguments.seed, arguments.cases)


if __name__ == "__main__":
    main()
