"""How well the error estimate of rollouts holds, inside and outside the training range.

    python -m jobs.benchmarks.trust_rollouts SCRATCH [--shedding SET | --seed N]

SET is the folder `short` that `jobs.benchmarks.shedding` generates. Without it, the script makes up
wakes on meshes, as the tests do. What is in SCRATCH already is used again.
"""

import argparse
import contextlib
import io
import shutil
import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import xarray as xr
from scipy.stats import spearmanr

from hpc_train import RunError, load_predictions
from hpc_train.cli.main import program

WAKES = {"train/inside": 16, "val/inside": 6, "test/inside": 24, "test/faster": 6, "test/larger": 6}
SHEDDING = {"train/inside": 48, "val/inside": 8, "test/inside": 24}
SHEDDING |= {"test/faster": 12, "test/cornered": 12}
HIGHEST_REYNOLDS = 140  # In training.


def command(*arguments: object) -> None:
    words = list(map(str, arguments))
    with contextlib.redirect_stdout(io.StringIO()):
        program.main(words, standalone_mode=False, obj=words)


def make_wakes(data: Path, seed: int) -> None:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from mesh_wakes import write_wake

    random = np.random.default_rng(seed)
    for number, kind in enumerate(Counter(WAKES).elements()):
        speed = random.uniform(*((2.1, 2.4) if "faster" in kind else (1, 1.9)))
        radius = random.uniform(*((0.6, 0.65) if "larger" in kind else (0.45, 0.55)))
        write_wake(data / f"{kind}_{number}.nc", speed, radius=radius)


def choose_shedding(data: Path, source: Path) -> None:
    """Circles and ellipses at the lower Reynolds numbers are inside the training range."""
    pools: dict[str, list[Path]] = {}
    for path in sorted(source.glob("train/*.h5")):
        with h5py.File(path) as file:
            is_round = b"rounded" not in file.attrs["obstacles"]
            is_slow = file["Re"][()] <= HIGHEST_REYNOLDS
        if is_round or is_slow:
            kind = "cornered" if not is_round else "inside" if is_slow else "faster"
            pools.setdefault(kind, []).append(path)
    for number, kind in enumerate(Counter(SHEDDING).elements()):
        (data / kind).parent.mkdir(parents=True, exist_ok=True)
        path = pools[Path(kind).name].pop(-1 if kind.startswith("test") else 0)
        shutil.copy(path, data / f"{kind}_{number}.h5")
    shutil.copy(source / "dataset.yaml", data)


def judge(true: xr.Dataset, found: xr.Dataset) -> None:
    if (blown_up := found.blown_up.values > 0).any():
        print(f"These blew up, and are left out: {', '.join(found.shot.values[blown_up])}")
    found = found.isel(sample=~blown_up)
    true = true.sel(shot=found.shot.values)
    kinds = np.array([name.partition("_")[0] for name in found.shot.values])
    errors, estimates = true.rel_error_by_step.values, found.estimated_error.values
    for text, rows in {"all cases": kinds != "", "inside alone": kinds == "inside"}.items():
        own = (errors[rows], estimates[rows])
        by_case, by_frame = spearmanr(*(a.mean(1) for a in own))[0], spearmanr(*own, axis=None)[0]
        print(f"Rank correlation, {text}: {by_case:.2f} by rollout, {by_frame:.2f} by frame")
    for kind in dict.fromkeys(kinds):
        rows = kinds == kind
        near = np.mean(abs(np.log(errors / estimates))[rows] <= np.log(2))
        flagged = f"{found.outside_training.values[rows].sum():.0f} of {rows.sum()}"
        print(f"{kind}: {near:.0%} of the frames within a factor of 2; flagged {flagged}")
        for step in (0, errors.shape[1] - 1):
            error, estimate = (np.median(own[rows, step]) for own in (errors, estimates))
            print(f"  step {step + 1}: median error {error:.2%}, estimated {estimate:.2%}")
        for name in (own for own in ("Cd", "Cl") if f"{own}_low" in found):
            low, high = (found[name + end].values for end in ("_low", "_high"))
            holds = (low <= true[name].values) & (true[name].values <= high)
            print(f"  the interval of {name} covers {holds[rows].mean():.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--shedding", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    data, run, out = (given.scratch / name for name in ("data", "run", "found.nc"))
    if not data.exists() and given.shedding:
        choose_shedding(data, given.shedding)
    elif not data.exists():
        make_wakes(data, given.seed)
    if not (run / "inference").exists():
        steps = 400 if given.shedding else 600
        command("train", "--data_dir", data, "--run_dir", run, "--max_steps", steps)
        command("infer", run, "--splits", "test")
    with contextlib.suppress(RunError):  # `judge` names the rollouts that blew up.
        command("predict", run, data / "test", "--out", out)
    judge(load_predictions(run, "test"), xr.open_dataset(out))


if __name__ == "__main__":
    main()
