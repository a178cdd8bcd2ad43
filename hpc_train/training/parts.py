"""All that training needs, built and restored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from hpc_train.data.loader import Loader
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.aggregators import Aggregator
from hpc_train.training.checkpoints import Stateful
from hpc_train.training.held import HeldCheckpoints
from hpc_train.training.hooks import Hook, View
from hpc_train.training.meters import Meters
from hpc_train.training.objective import Objective
from hpc_train.training.position import Position
from hpc_train.training.saving import SavePolicy
from hpc_train.training.schedule import Schedule
from hpc_train.training.stages import Stages
from hpc_train.training.watching import Watcher


class Tenancy(Protocol):
    """The right to write to the run folder."""

    def check(self) -> None: ...
    def leave(self) -> None: ...


class Results(Protocol):
    """This rank's result file, which is also one of the hooks."""

    def catch_up(self, view: View) -> None: ...


@dataclass(frozen=True)
class Parts:
    objective: Objective
    aggregator: Aggregator
    loader: Loader
    stages: Stages
    schedule: Schedule
    watcher: Watcher
    position: Position
    meters: Meters  # Of the training split, over the epoch so far.
    clock: PhaseClock
    hooks: Sequence[Hook]
    results: Results
    checkpoints: HeldCheckpoints
    saving: SavePolicy
    state: Mapping[str, Stateful]  # What a checkpoint holds,
    facts: Mapping[str, Any]  # beside these, which never change.
    seed: int
    stall_seconds: float | None
    tenancy: Tenancy
