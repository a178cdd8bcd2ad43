"""What happens at intervals while a model trains: validation, monitors and drawings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from hpc_train.config.values import Interval
from hpc_train.datasets.loader import Loader
from hpc_train.distributed.communicator import Communicator
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.hooks import Observation, View
from hpc_train.training.kernels import evaluating
from hpc_train.training.meters import Meters
from hpc_train.training.notifier import Notifier
from hpc_train.training.objective import Objective
from hpc_train.training.state import TrainingState

VALIDATION = "validation"


@dataclass(frozen=True)
class Watch:
    """Work that rank 0 does at an interval, such as a monitor or a drawing."""

    name: str
    kind: str  # The phase that its time is booked to.
    every: Interval
    observe: Callable[[View], Observation]
    selects: bool = False  # Whether its value is needed at each validation.
    at_end: bool = True  # Whether it also runs on the run's last weights.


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
    """Intervals count on the shared position, so all ranks find the same things due."""

    state: TrainingState
    notifier: Notifier
    validate_every: Interval
    watches: Sequence[Watch]

    def due(self) -> tuple[bool, list[Watch]]:
        """Whether a validation is due, and which watches are. The run's end makes them due."""
        final = bool(self.state.stop_rules.ended_by())
        validation = self._is_due(VALIDATION, self.validate_every, forced=final)
        if not final and self.state.schedule.is_too_late_to_validate(self.state.at):
            validation = False
        watches = []
        for watch in self.watches:
            forced = (final and watch.at_end) or (validation and watch.selects)
            if self._is_due(watch.name, watch.every, forced=forced):
                watches.append(watch)
        return validation, watches

    def observe(self, watch: Watch) -> Observation:
        comm, view = self.state.comm, self.notifier.view()
        with self.notifier.timing(watch.kind), self.state.clock.phase(watch.kind), evaluating():
            observation = comm.broadcast(watch.observe(view) if comm.is_root else Observation())
        self._record(watch.name, observation.values)
        return observation

    def validate(self) -> dict[str, float]:
        """The scores of the validation and test splits."""
        state, values = self.state, dict[str, float]()
        with self.notifier.timing(VALIDATION):
            for split in (name for name in state.loader.samples if name != "train"):
                values |= evaluate(state.objective, state.loader, split, state.comm, state.clock)
        state.at.validated_step = state.at.step
        self._record(VALIDATION, values)
        return values

    def begin_epoch(self) -> None:
        self.state.at.observed = {}

    def _record(self, name: str, values: Mapping[str, float]) -> None:
        at = self.state.at
        # These are new dicts, since copies of the position share the old ones.
        at.marks, at.observed = at.marks | {name: self._now()}, {**at.observed, **values}

    def _is_due(self, name: str, every: Interval, *, forced: bool) -> bool:
        now, last = self._now(), self.state.at.marks.get(name, {})
        passed = now[every.unit] // every.amount > last.get(every.unit, 0) // every.amount
        return now["steps"] > last.get("steps", 0) and (forced or passed)

    def _now(self) -> dict[str, float]:
        at = self.state.at
        epochs = at.epoch + 1 if at.batch == self.state.schedule.batches_per_epoch else at.epoch
        return {"steps": at.step, "epochs": epochs, "seconds": at.seconds}
