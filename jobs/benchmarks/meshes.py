"""MeshNet against PhysicsNeMo's Transolver and MeshGraphNet, for equal times on 2 ranks.

    python -m jobs.benchmarks.meshes DATA SCRATCH_FOLDER

Run it from the checkout, with the packages in requirements.txt. Each peer's settings are chosen by
short runs, on the validation split. MeshNet has its defaults. The peers get the same features,
loss, optimiser and no slip, so only the networks differ. The same command continues the benchmark.
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from hpc_train import load_predictions, load_results

PEERS = "jobs.benchmarks.mesh_peers"
# Each peer's sizes are tried at the default rate, and then the best of them at these other rates.
SIZES = {
    "Transolver": ["width=64,depth=4", "width=64,depth=2", "width=32,depth=3"],
    "MeshGraphNet": ["width=64,depth=3", "width=64,depth=1", "width=32,depth=2"],
}
RATES = ("0.001", "0.004")
COLUMNS = {
    "rel_error_velocity": ".3%",
    "rel_error_p_wall": ".3%",
    "rel_error_tau": ".3%",
    "Cd_error": ".3%",
    "Cl_error": ".5f",
}


def run(*arguments: object) -> None:
    words = [sys.executable, "-m", "hpc_train", *map(str, arguments)]
    subprocess.run(words, check=True, stdout=sys.stderr)


def train(data: Path, folder: Path, seconds: float, flags: Sequence[str]) -> float:
    """Gives the least validation error."""
    place = ("--data_dir", data, "--run_dir", folder)
    run("train", *place, "--ranks", 2, "--time_budget", seconds, *flags)
    return float(load_results(folder).rel_error_validation.min())


def tuned(name: str, data: Path, scratch: Path, seconds: float) -> list[str]:
    errors: dict[tuple[str, ...], float] = {}

    def attempt(*flags: str) -> None:
        errors[flags] = train(data, scratch / f"{name}-trial{len(errors)}", seconds, flags)
        print(f"{' '.join(flags)}: validation error {errors[flags]:.3%}", flush=True)

    for size in SIZES[name]:
        attempt("--model_name", f"{PEERS}:{name}", "--model_args", size)
    best = min(errors, key=errors.__getitem__)
    for rate in RATES:
        attempt(*best, "--lr", rate)
    return list(min(errors, key=errors.__getitem__))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="A set of mesh shots with reference values.")
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--seconds", type=float, nargs="+", default=[60, 300])
    parser.add_argument("--trial_seconds", type=float, default=15)
    given = parser.parse_args()
    settings = {"MeshNet": []} | {
        name: tuned(name, given.data, given.scratch, given.trial_seconds) for name in SIZES
    }
    print(f"\n| Network | Seconds | Steps | {' | '.join(COLUMNS)} |", flush=True)
    for seconds in given.seconds:
        for name, flags in settings.items():
            folder = given.scratch / f"{name}-{seconds:g}s"
            train(given.data, folder, seconds, flags)
            run("infer", folder, "--splits", "test")
            test, steps = load_predictions(folder), int(load_results(folder).step.max())
            errors = (format(float(test[key].mean()), form) for key, form in COLUMNS.items())
            print(f"| {name} | {seconds:g} | {steps:,} | {' | '.join(errors)} |", flush=True)


if __name__ == "__main__":
    main()
