"""MeshNet against PhysicsNeMo's Transolver and MeshGraphNet, for equal times.

The peers train in our loop. They get the same features, loss, optimiser and no slip, so only the
networks differ.
"""

from collections.abc import Iterator, Sequence

from jobs.benchmarks.suite import sets
from jobs.benchmarks.suite.record import Record, Values
from jobs.benchmarks.suite.scoring import of_finalists, swept, trained_and_scored
from jobs.benchmarks.suite.search import Choices, Options, sizes
from jobs.benchmarks.suite.setting import Setting

_PEERS = "jobs.benchmarks.mesh_peers"
_RATES: list[Options] = [{}, {"lr": 0.001}, {"lr": 0.004}]
_CHOICES: dict[str, Choices] = {
    "PhysicsNeMo's Transolver": (
        sizes(f"{_PEERS}:Transolver", "width=64,depth=4", "width=64,depth=2", "width=32,depth=3"),
        _RATES,
    ),
    "PhysicsNeMo's MeshGraphNet": (
        sizes(f"{_PEERS}:MeshGraphNet", "width=64,depth=3", "width=64,depth=1", "width=32,depth=2"),
        _RATES,
    ),
}


def sweep(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    yield swept(setting, _CHOICES, {"data_dir": sets.mesh_set(setting)})


def ours(budget: str, setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    for seed in repeats:
        options = _common(setting, budget) | {"seed": seed}
        yield trained_and_scored(setting, f"mesh_{budget}_{seed}", options)


def peers(
    budget: str, setting: Setting, record: Record, repeats: Sequence[int]
) -> Iterator[Values]:
    def run(options: Options) -> Values:
        options = _common(setting, budget) | options
        return trained_and_scored(setting, "mesh_peer", options, peer=True)

    return of_finalists(setting, record, "mesh_sweep", repeats, run)


def _common(setting: Setting, budget: str) -> Options:
    return {"data_dir": sets.mesh_set(setting), "time_budget": setting.seconds(budget)}
