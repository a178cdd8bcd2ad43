"""`optimise --maximise Cl/Cd` at a fixed area, against OpenFOAM.

    python jobs/benchmarks/optimise.py RUN SCRATCH_FOLDER

RUN was trained on the airfoils of jobs/openfoam, or is a campaign on them. Two symmetric sections
are optimised at two conditions. The first shape of each is that of the model alone, since the
solver runs only afterwards. The exit status is 1 if one is no gain, or is mispredicted by over 2%.
"""

import argparse
import io
import json
import os
import sys
from contextlib import redirect_stdout, suppress
from itertools import product
from pathlib import Path

import numpy as np

from hpc_train import RunError
from hpc_train.cli.main import program
from hpc_train.runfiles.optimisation import Optimisation

OPENFOAM = Path(__file__).resolve().parents[1] / "openfoam"
sys.path.insert(0, str(OPENFOAM))
from airfoil import selig_text  # noqa: E402

CONDITIONS = ((100, 4), (300, 8))  # Re, and the angle.
LARGEST_ERROR = 0.02


def naca_0012() -> str:
    """With its blunt trailing edge."""
    x = (1 + np.cos(np.linspace(0, np.pi, 81))) / 2
    y = 0.6 * (0.2969 * x**0.5 - 0.126 * x - 0.3516 * x**2 + 0.2843 * x**3 - 0.1015 * x**4)
    rows = zip(np.r_[x, x[-2::-1]], np.r_[y, -y[-2::-1]], strict=True)
    return "NACA 0012\n" + "".join(f"{along:.6f} {up:.6f}\n" for along, up in rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("folder", type=Path)
    arguments, further = parser.parse_known_args()  # Such as --explore.
    (folder := arguments.folder).mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("WM_PROJECT_DIR", "/usr/share/openfoam")
    mesher = [sys.executable, str(OPENFOAM / "prepare_case.py"), "outline"]
    solver = {"prepare": mesher, "run": ["simpleFoam"], "format": "openfoam"}
    (job := folder / "solver.yaml").write_text(json.dumps({"solver": solver}))
    starts = {"joukowski": selig_text(0.12, 0), "naca0012": naca_0012()}

    print(
        "Start | Re | Angle | Start, solver | First shape: model | solver | error | Shapes | Best"
    )
    has_failed = False
    for (name, text), (reynolds, angle) in product(starts.items(), CONDITIONS):
        (shape := folder / f"{name}.dat").write_text(text)
        out = folder / f"{name}_{reynolds}_{angle}"
        words = ["optimise", arguments.run, shape, "--maximise", "Cl/Cd", "--out", out]
        words += ["--set", f"Re={reynolds}", "--angle", angle, "--solver", job, *further]
        with redirect_stdout(io.StringIO()), suppress(RunError):  # The record tells.
            program.main(list(map(str, words)), standalone_mode=False)
        record = Optimisation.read(out)
        if len(record.shapes) < 2 or not record.shapes[1].solved:
            sys.exit(f"The solver has not checked a new shape. See the logs in {out / 'cases'}.")
        (start, first, *others), best = record.shapes, record.shapes[record.best]
        print(
            f"{name} | {reynolds} | {angle} | {start.solved.objective:.4f} | "
            f"{first.predicted.objective:.4f} | {first.solved.objective:.4f} | {first.error:.2%} | "
            f"{1 + len(others)} | {best.solved.objective:.4f}, predicted within {best.error:.2%}",
            flush=True,
        )
        has_failed |= first.error > LARGEST_ERROR or not record.is_success
        has_failed |= first.solved.objective <= start.solved.objective
    sys.exit(int(has_failed))


if __name__ == "__main__":
    main()
