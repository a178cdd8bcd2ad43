"""Long rollouts of vortex shedding past unseen bodies at unseen Reynolds numbers.

    python -m jobs.benchmarks.shedding SCRATCH_FOLDER

It generates short trajectories to train on and long ones to test on, trains with the defaults on 2
ranks, and rolls out from each test trajectory's first frame. The same command continues.
"""

import argparse
from pathlib import Path

from hpc_train import load_predictions
from jobs.benchmarks.commands import run, train

SETS = {
    "short": "--frames 48 --train 512 --val 12 --test 0",
    "long": "--frames 820 --train 0 --val 0 --test 12 --seed 1",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    given = parser.parse_args()
    for name, flags in SETS.items():
        run("generate", given.scratch / name, *flags.split(), "--ranks", 2)
    folder = given.scratch / f"run-{given.seconds:g}s"
    train(given.scratch / "short", folder, given.seconds, [])
    run("infer", folder, "--data_dir", given.scratch / "long", "--ranks", 2)
    test = load_predictions(folder)
    periods = test.frequency * (test.time[-1] - test.time[0])
    print(
        f"{test.sizes['sample']} rollouts of {periods.min():.0f} to {periods.max():.0f} periods; "
        f"{int(test.blown_up.sum())} blew up."
    )
    for name in ("frequency_error", "rms_error", "time_mean_error"):
        print(f"{name}: mean {test[name].mean():.2%}, worst {test[name].max():.2%}")


if __name__ == "__main__":
    main()
