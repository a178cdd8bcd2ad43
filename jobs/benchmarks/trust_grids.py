"""How well the error estimate on grids ranks the errors, inside and outside the training range.

    python jobs/benchmarks/trust_grids.py DIR [FAMILY ...]

For each family it solves a data set, trains a run, and predicts new cases, half of which lie
outside the training range. What is in DIR already is used again. FAMILY=RUN judges another run or
an ensemble that was trained on that family.
"""

import argparse
import contextlib
import io
from itertools import cycle, islice
from pathlib import Path

import h5py
import numpy as np
import torch
import xarray as xr
from scipy.stats import spearmanr
from trust_grid_cases import FAMILIES, Family

from hpc_train import get_trainer
from hpc_train.cli.main import program
from hpc_train.problems.steady.trust.signals import SIGNAL_POWERS
from hpc_train.runs.trained import load_predictor
from hpc_train.solvers.lbm import NoSteadyFlow

TEST_CASES = 48  # Inside the range, and as many outside.


def solve(family: Family, folder: Path, kinds: list[str], seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, kind in enumerate(kinds):
        if (path := folder / f"{kind}_{seed}{number:03}.h5").exists():
            continue
        with contextlib.suppress(NoSteadyFlow):
            shot = family.solve(np.random.default_rng([seed, number]), kind)
            with h5py.File(path, "w") as file:
                file.update({name: np.float32(own) for name, own in shot.items()})


def trained(family: Family, folder: Path) -> Path:
    for seed, (split, count) in enumerate(zip(("train", "val"), family.counts, strict=True), 1):
        solve(family, folder / "data" / split, ["inside"] * count, seed)
    trainer = get_trainer()(data_dir=folder / "data", run_dir=folder / "run", **family.options)
    trainer.fit()
    trainer.finalize()
    return folder / "run"


def judge(run: Path, cases: Path) -> None:
    words = ["predict", str(run), str(cases), "--out", str(out := cases.with_name("found.nc"))]
    with contextlib.redirect_stdout(io.StringIO()):
        program.main(words, standalone_mode=False, obj=words)
    found, predictor = xr.load_dataset(out), load_predictor(run, None, torch.device("cpu"))
    kinds = np.array([name.rpartition("_")[0] for name in found.shot.values])
    inside, true, flagged = kinds == "inside", found.rel_error.values, found.outside_training.values
    signals = [predictor.assess(cases / f"{name}.h5", {}).signals for name in found.shot.values]
    columns = {
        name: np.array([own[name] for own in signals])
        for name in SIGNAL_POWERS
        if name in signals[0]
    }
    columns |= {name: found[name].values for name in ("spread", "estimated_error") if name in found}
    for name, own in columns.items():
        every, within = (spearmanr(own[rows], true[rows])[0] for rows in (slice(None), inside))
        print(f"  rank correlation of {name}: {every:.2f}, and inside alone {within:.2f}")
    for kind in dict.fromkeys(kinds):
        error, estimate = (
            np.median(own[kinds == kind]) for own in (true, columns["estimated_error"])
        )
        count = f"{flagged[kinds == kind].sum():.0f} of {(kinds == kind).sum()}"
        print(f"  {kind}: median error {error:.1%}, estimated {estimate:.1%}; flagged {count}")
    for name in (own for own in ("Cd", "Cl") if f"{own}_low" in found):
        holds = (found[f"{name}_low"] <= found[name]) & (found[name] <= found[f"{name}_high"])
        shares = (f"{holds.values[rows].mean():.0%}" for rows in (inside, ~inside))
        print("  the interval of {} covers {} inside, and {} outside".format(name, *shares))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    arguments = parser.parse_args()
    for name, _, run in (own.partition("=") for own in arguments.families):
        family, folder = FAMILIES[name], arguments.folder / name
        kinds = ["inside"] * TEST_CASES + list(islice(cycle(family.outside), TEST_CASES))
        solve(family, folder / "new", kinds, seed=4)
        judged = Path(run) if run else trained(family, folder)
        print(f"{name}, {judged}:", flush=True)
        judge(judged, folder / "new")


if __name__ == "__main__":
    main()
