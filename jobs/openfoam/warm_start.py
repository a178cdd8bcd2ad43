"""Measures how many iterations simpleFoam saves when it starts from a run's prediction.

    python warm_start.py RUN STUDY

STUDY is a folder that make_study.py made. Each case in STUDY/unsolved is copied twice into a
temporary folder, and solved to the same residuals: from its uniform initial fields, and from the
time folder that `hpc-train predict --out foam` writes. The study itself is left as it is.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from make_study import solve


def iterations(case: Path) -> int | None:
    """Solves the case. Returns None if it does not converge."""
    if not solve(case):
        return None
    # The solver's last line gives the final time, which also counts the time that it started from.
    return len(re.findall(r"^Time = ", (case / "log.simpleFoam").read_text(), re.MULTILINE))


def measure(run: Path, study: Path, cases: list[Path], workers: int) -> bool:
    """Prints each case's iterations and the mean ratio. Returns whether all cases converged."""
    with tempfile.TemporaryDirectory() as scratch:
        cold, warm = Path(scratch, "cold"), Path(scratch, "warm")
        for case in cases:
            for copies in (cold, warm):
                shutil.copytree(case, copies / case.name)
        table = study / "parameters.csv"
        command = ["hpc_train", "predict", run, warm, "--parameters", table, "--out", "foam"]
        if subprocess.run([sys.executable, "-m", *command]).returncode:
            sys.exit("The prediction failed, so nothing was measured.")
        with ThreadPoolExecutor(workers) as pool:
            counts = [
                list(pool.map(iterations, (copies / case.name for case in cases)))
                for copies in (cold, warm)
            ]
    ratios = []
    print(f"{'case':12} {'cold':>6} {'warm':>6} {'ratio':>6}")
    for case, before, after in zip(cases, *counts, strict=True):
        if before and after:
            ratios.append(after / before)
            print(f"{case.name:12} {before:6} {after:6} {ratios[-1]:6.2f}")
        else:
            print(f"{case.name:12} did not converge from the {'warm' if before else 'cold'} start")
    if ratios:
        print(f"Mean ratio of {len(ratios)} cases: {fmean(ratios):.3f}")
    return len(ratios) == len(cases)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, help="a run or an ensemble that was trained on the study")
    parser.add_argument("study", type=Path, help="the study's folder")
    parser.add_argument("--cases", type=int, help="measure only the first so many")
    parser.add_argument("--workers", type=int, default=1, help="cases to solve side by side")
    arguments = parser.parse_args()
    if arguments.workers < 1 or (arguments.cases is not None and arguments.cases < 1):
        parser.error("--workers and --cases must be at least 1.")
    if not shutil.which("simpleFoam"):
        parser.error("OpenFOAM is needed. Load its module, or run: apt-get install openfoam")
    cases = sorted(arguments.study.glob("unsolved/case*"))[: arguments.cases]
    if not cases:
        parser.error(f"{arguments.study} has no cases in unsolved/. Make it with make_study.py.")
    sys.exit(not measure(arguments.run, arguments.study, cases, arguments.workers))


if __name__ == "__main__":
    main()
