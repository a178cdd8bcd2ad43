"""Rollouts against neuraloperator's FNO on the FNO paper's first case, for equal times.

FNO trains in our loop, so it gets the same scaling, loss and schedule.
"""

from collections.abc import Iterator, Sequence

from jobs.benchmarks.suite import sets
from jobs.benchmarks.suite.record import Record, Values
from jobs.benchmarks.suite.scoring import of_finalists, swept, trained_and_scored
from jobs.benchmarks.suite.search import Choices, Options, sizes, steppers
from jobs.benchmarks.suite.setting import Setting

_GIVEN_FRAMES = 10
_CHOICES: dict[str, Choices] = {
    "neuraloperator's FNO": (
        sizes(
            "jobs.benchmarks.grid_peers:neuraloperator_fno",
            "modes=16,width=20",
            "modes=16,width=12",
            "modes=12,width=32",
        ),
        steppers(("adamw", 0.01), ("adamw", 0.03), ("muon", 0.002)),
        [{"history": 1}, {"history": _GIVEN_FRAMES}],
        [{"unroll": 4}, {"unroll": 1}],
    )
}


def sweep(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    yield swept(setting, _CHOICES, _common(setting))


def ours(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    for seed in repeats:
        yield _run(setting, f"rollout_{seed}", {"seed": seed}, peer=False)


def peers(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    def run(options: Options) -> Values:
        return _run(setting, "rollout_peer", options, peer=True)

    return of_finalists(setting, record, "rollout_sweep", repeats, run)


def _run(setting: Setting, name: str, options: Options, *, peer: bool) -> Values:
    options = _common(setting) | options | {"time_budget": setting.seconds("rollout")}
    flags = ("--data_dir", sets.trajectories(setting), "--start", _GIVEN_FRAMES)
    return trained_and_scored(setting, name, options, *flags, peer=peer)


def _common(setting: Setting) -> Options:
    """Training gets no test split, since scoring it would cost a slow network much time."""
    data, folder = sets.trajectories(setting), setting.out / "scratch" / "without_test_split"
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "val"):
        (folder / split).unlink(missing_ok=True)
        (folder / split).symlink_to(data / split)
    return {"data_dir": folder, "periodic": "x,y"}
