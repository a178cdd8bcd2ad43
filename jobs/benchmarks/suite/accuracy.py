"""The errors on grids after a fixed time, and those of the peers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from jobs.benchmarks.suite import airfoil_set, sets
from jobs.benchmarks.suite.record import Record, Values
from jobs.benchmarks.suite.scoring import of_finalists, scored, trained_and_scored
from jobs.benchmarks.suite.search import Choices, Options, sizes, steppers
from jobs.benchmarks.suite.setting import Setting

_PEERS = "jobs.benchmarks.grid_peers"
FNO = {"model_name": f"{_PEERS}:neuraloperator_fno", "compile": False}
_FOURIER_STEPPERS = steppers(("adamw", 0.02), ("adamw", 0.007), ("muon", 0.002))
_UNET_STEPPERS = steppers(("muon", 0.002), ("muon", 0.001), ("muon", 0.004))
# PhysicsNeMo's SongUNet and AFNO were far behind these in short trials on a CPU. A step of its
# Transolver takes five times as long as one of Pix2Pix, and its UNet is for 3-D only.
# Short trials favour small networks, so the wide U-Net competes as a peer of its own.
_CHOICES: dict[str, Choices] = {
    "neuraloperator's FNO": (
        sizes(f"{_PEERS}:neuraloperator_fno", "width=24", "width=16"),
        _FOURIER_STEPPERS,
    ),
    "PhysicsNeMo's FNO": (sizes(f"{_PEERS}:fno", "width=16", "width=24"), _FOURIER_STEPPERS),
    "PhysicsNeMo's Pix2Pix": (
        sizes(f"{_PEERS}:pix2pix", "width=8", "width=12"),
        steppers(("muon", 0.002), ("muon", 0.004)),
    ),
    "PhysicsNeMo's Pix2PixUnet": (
        sizes(f"{_PEERS}:pix2pix_unet", "width=16", "width=16,norm=batch", "width=12"),
        _UNET_STEPPERS,
    ),
    "PhysicsNeMo's Pix2PixUnet, wide": (
        sizes(f"{_PEERS}:pix2pix_unet", "width=24", "width=32"),
        _UNET_STEPPERS,
    ),
}


def sweep(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    arguments = {"peers": _CHOICES, "seconds": setting.sweep_seconds}
    trials = setting.work("peer_training.sweep", FNO, peer=True, **arguments).result()
    yield {"trials": trials, "seconds": setting.sweep_seconds}


def ours(budget: str, setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    for seed in repeats:
        options = {"time_budget": setting.seconds(budget), "seed": seed}
        yield trained_and_scored(setting, f"{budget}_{seed}", options)


def peers(
    budget: str, setting: Setting, record: Record, repeats: Sequence[int]
) -> Iterator[Values]:
    def run(options: Options) -> Values:
        arguments = {"chosen": options, "seconds": setting.seconds(budget)}
        first = options | {"compile": False}
        values: Values = setting.work("peer_training.train", first, peer=True, **arguments).result()
        return values

    return of_finalists(setting, record, "sweep", repeats, run)


def scarce(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    flows = max(1, len(sets.surveyed(setting.data).shots["train"]) // 4)
    for seed in repeats:
        options = {"time_budget": setting.long_seconds, "seed": seed, "max_labelled": flows}
        yield trained_and_scored(setting, f"scarce_{seed}", options)


def airfoils(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    assert setting.airfoils
    data = airfoil_set.imported(setting.airfoils, setting.folder("airfoil_set"))
    for seed in repeats:
        options = {"data_dir": data, "time_budget": setting.seconds("airfoils"), "seed": seed}
        yield trained_and_scored(setting, f"airfoils_{seed}", options)


def finer(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    """The long runs again, on the test geometries solved with twice the cells along each side."""
    data = sets.finer_test_set(setting)
    for seed in repeats:
        long = record.of("long")[seed]
        yield scored(setting, Path(long["run"]), "--data_dir", data) | {"own_grid": long["rel_l2"]}
