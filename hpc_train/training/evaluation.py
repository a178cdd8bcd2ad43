"""What happens at intervals while a model trains: validation, monitors and drawings."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch

from hpc_train.config.structures import Interval
from hpc_train.datasets.loader import Loader
from hpc_train.distributed.communicator import Communicator
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.hooks import Observation, View
from hpc_train.training.meters import Meters
from hpc_train.training.notifier import Notifier
from hpc_train.training.objective import Objective
from hpc_train.training.position import Position
from hpc_train.training.stop_rules import StopRules

VALIDATION = "validation"


@dataclass(frozen=True)
class Watch:
    """Work that rank 0 does at an interval, such as a monitor or a drawing."""

    name: str
    kind: str  # The phase that its time is booked to.
    every: Interval
    observe: Callable[[View], Observation]
    selects: bool = False  # Whether its value is needed at each validation.
    at_end: bool = True  # Whether the run's last weights get a turn, due or not.


@dataclass(frozen=True)
class Due:
    validation: bool
    watches: list[Watch]


@contextmanager
def evaluating() -> Iterator[None]:
    """No gradients, and no compiling: each other batch size would be compiled for a few passes."""
    compiling = "torch._dynamo" in sys.modules  # Importing it would take seconds.
    with torch.no_grad(), torch.compiler.set_stance("force_eager") if compiling else nullcontext():
        yield


def evaluate(
    objective: Objective, loader: Loader, split: str, comm: Communicator, clock: PhaseClock
) -> dict[str, float]:
    """The split's means over all ranks."""
    meters = Meters(objective.names, clock.device)
    with evaluating():
        for share in loader.shares(split, clock):
            for batch in share.micro_batches:
                meters.add(objective(batch, split).metrics)
    with clock.phase("allreduce"):
        comm.sum_(meters.totals)
    return meters.means(split)


@dataclass(frozen=True)
class Evaluator:
    """Intervals run on the agreed position, so all ranks find the same things due."""

    at: Position
    comm: Communicator
    objective: Objective
    loader: Loader
    clock: PhaseClock
    stop_rules: StopRules
    notifier: Notifier
    validate_every: Interval
    watches: Sequence[Watch]

    def due(self) -> Due | None:
        """At the run's end, all is due that has not seen the last weights."""
        final = bool(self.stop_rules.ended_by())
        validation = self._is_due(VALIDATION, self.validate_every, forced=final)
        watches = []
        for watch in self.watches:
            forced = (final and watch.at_end) or (validation and watch.selects)
            if self._is_due(watch.name, watch.every, forced=forced):
                watches.append(watch)
        return Due(validation, watches) if validation or watches else None

    def observe(self, watch: Watch) -> Observation:
        view = self.notifier.view()
        with self.notifier.costing(watch.kind), self.clock.phase(watch.kind), evaluating():
            observation = self.comm.broadcast(watch.observe(view) if self.comm.is_root else None)
        assert observation is not None
        self._record(watch.name, observation.values)
        return observation

    def validate(self) -> dict[str, float]:
        """The scores of the validation and test splits."""
        values: dict[str, float] = {}
        with self.notifier.costing(VALIDATION):
            for split in (name for name in self.loader.samples if name != "train"):
                values |= evaluate(self.objective, self.loader, split, self.comm, self.clock)
        self.at.validated_step = self.at.step
        self._record(VALIDATION, values)
        return values

    def begin_epoch(self) -> None:
        self.at.observed = {}

    def _record(self, name: str, values: Mapping[str, float]) -> None:
        # These are new dicts, since copies of the position share the old ones.
        self.at.marks = self.at.marks | {name: self._now()}
        self.at.observed = {**self.at.observed, **values}

    def _is_due(self, name: str, every: Interval, *, forced: bool) -> bool:
        now, last = self._now(), self.at.marks.get(name, {})
        passed = now[every.unit] // every.amount > last.get(every.unit, 0) // every.amount
        return self.at.step > last.get("steps", 0) and (forced or passed)

    def _now(self) -> dict[str, float]:
        at = self.at
        epochs = at.epoch + 1 if at.batch == self.loader.batches("train") else at.epoch
        return {"steps": at.step, "epochs": epochs, "seconds": at.seconds}
