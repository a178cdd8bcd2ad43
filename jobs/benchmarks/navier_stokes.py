"""Rollouts against neuraloperator's FNO on the FNO paper's first case, for equal times on 2 ranks.

    python -m jobs.benchmarks.navier_stokes_set DATA
    python -m jobs.benchmarks.navier_stokes DATA SCRATCH_FOLDER

Run it from the checkout, with the packages in requirements.txt. hpc-train has its defaults. FNO
trains in the same loop, so it gets the same scaling, loss and schedule. Its other settings are
chosen one after another by short runs, on the validation split. The same command continues.
"""

import argparse
from pathlib import Path

from torch import nn

from hpc_train import load_predictions, load_results
from jobs.benchmarks.meshes import run, train

COMMON = ("--periodic", "x,y")
FNO = ("--model_name", "jobs.benchmarks.navier_stokes:fno")
# The first of each group is where the search starts.
CHOICES = (
    (
        "--model_args modes=16,width=20",
        "--model_args modes=16,width=12",
        "--model_args modes=12,width=32",
    ),
    ("--optimizer adamw --lr 0.01", "--optimizer adamw --lr 0.03", "--optimizer muon --lr 0.002"),
    ("--history 1", "--history 10"),
    ("--unroll 4", "--unroll 1"),
)


def fno(in_channels: int, out_channels: int, modes: int, width: int) -> nn.Module:
    from neuralop.models import FNO

    model: nn.Module = FNO(
        n_modes=(modes, modes),
        hidden_channels=width,
        in_channels=in_channels,
        out_channels=out_channels,
    )
    return model


def without_test_split(data: Path, folder: Path) -> Path:
    """FNO's rollouts are slow, so scoring the test split in training would cost it much time."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for split in ("train", "val"):
            (folder / split).symlink_to((data / split).absolute())
    return folder


def tuned(data: Path, scratch: Path, seconds: float) -> list[str]:
    errors: dict[str, float] = {}

    def error(choices: list[str]) -> float:
        if (flags := " ".join(choices)) not in errors:
            folder = scratch / f"FNO-trial{len(errors)}"
            errors[flags] = train(data, folder, seconds, [*COMMON, *FNO, *flags.split()])
            print(f"{flags}: validation error {errors[flags]:.3%}", flush=True)
        return errors[flags]

    best = [group[0] for group in CHOICES]
    for n, group in enumerate(CHOICES):
        best = min(([*best[:n], choice, *best[n + 1 :]] for choice in group), key=error)
    return " ".join(best).split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--trial_seconds", type=float, default=30)
    parser.add_argument("--only", choices=["hpc-train", "FNO"])
    given = parser.parse_args()
    for name in [given.only] if given.only else ["hpc-train", "FNO"]:
        data, flags = given.data, []
        if name == "FNO":
            data = without_test_split(given.data, given.scratch / "data")
            flags = [*FNO, *tuned(data, given.scratch, given.trial_seconds)]
        folder = given.scratch / f"{name}-{given.seconds:g}s"
        train(data, folder, given.seconds, [*COMMON, *flags])
        rollouts = ("--data_dir", given.data, "--splits", "test", "--start", 10)
        run("infer", folder, *rollouts, "--ranks", 2, "--trust_code")
        test, steps = load_predictions(folder), int(load_results(folder).step.max())
        print(
            f"{name}: test error {float(test.rel_l2.mean()):.3%} after {steps:,} updates; "
            f"{int(test.blown_up.sum())} rollouts blew up, and are left out.",
            flush=True,
        )


if __name__ == "__main__":
    main()
