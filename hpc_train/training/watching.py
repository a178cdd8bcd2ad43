"""What happens at intervals: validation, monitors and drawings, and the choice of best weights."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import torch

from hpc_train.config.structures import Interval
from hpc_train.data.loader import Loader
from hpc_train.distributed.communicator import Communicator
from hpc_train.errors import RunError
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.hooks import Observation, View
from hpc_train.training.meters import Meters
from hpc_train.training.objective import Objective
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule

VALIDATION = "validation"
DIVERGED = "Training has diverged: start another run with a lower lr."


@dataclass(frozen=True)
class Watch:
    """Work for rank 0."""

    name: str
    kind: str  # The phase that its time is booked to.
    every: Interval
    observe: Callable[[View], Observation]
    selects: bool = False  # Whether its value is needed at each validation.
    at_end: bool = True  # Whether the run's last weights get a turn, due or not.


@dataclass(frozen=True)
class Selection:
    metric: str  # As named in the files.
    sign: int  # 1 if lower is better, else -1.
    ranks_weights: bool  # False where the last weights count as the best.
    patience: int | None = None
    min_delta: float = 0.0


@contextmanager
def evaluating() -> Iterator[None]:
    """Other batch sizes and modes would each be compiled anew, for a few passes."""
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


class Watcher:
    """Intervals run on the agreed position, so all ranks find the same things due."""

    def __init__(
        self,
        objective: Objective,
        loader: Loader,
        schedule: Schedule,
        comm: Communicator,
        clock: PhaseClock,
        *,
        validate_every: Interval,
        watches: Sequence[Watch],
        selection: Selection,
    ) -> None:
        self.selection = selection
        self.costs: defaultdict[str, float] = defaultdict(float)
        self._objective = objective
        self._loader = loader
        self._schedule = schedule
        self._comm = comm
        self._clock = clock
        self._every = validate_every
        self._watches = watches

    def due(self, at: Position, *, final: bool) -> tuple[bool, list[Watch]]:
        """Whether to validate, and the watches to run. At the run's end, all that are behind."""
        validate = self._is_due(VALIDATION, self._every, at, final)
        return validate, [
            watch
            for watch in self._watches
            if self._is_due(
                watch.name,
                watch.every,
                at,
                (final and watch.at_end) or (validate and watch.selects),
            )
        ]

    def run(self, watch: Watch, at: Position, view: View) -> Observation:
        with self.costing(watch.kind), self._clock.phase(watch.kind), evaluating():
            observation = self._comm.broadcast(watch.observe(view) if self._comm.is_root else None)
        assert observation is not None
        at.marks[watch.name] = self._clocks(at)
        at.observed |= observation.values
        return observation

    def validate(self, at: Position, training: Mapping[str, float]) -> Observation:
        values: dict[str, float] = {}
        with self.costing(VALIDATION):
            for split in (name for name in self._loader.samples if name != "train"):
                values |= evaluate(self._objective, self._loader, split, self._comm, self._clock)
        at.marks[VALIDATION], at.validated_step = self._clocks(at), at.step
        at.observed |= values
        self._select(at, training)
        return Observation(values)

    def _select(self, at: Position, training: Mapping[str, float]) -> None:
        rule = self.selection
        score = {**training, **at.observed}[rule.metric]
        if math.isnan(score) and rule.metric in training:  # This stage's blocks do not give it.
            if at.best_score is not None:
                return
            rule = replace(rule, ranks_weights=False)
        elif not math.isfinite(score) and rule.ranks_weights:
            raise RunError(f"{rule.metric} is not finite in epoch {at.epoch}. {DIVERGED}")
        cost = rule.sign * score
        if not rule.ranks_weights or at.best_score is None or cost < rule.sign * at.best_score:
            at.best_score = score if rule.ranks_weights else None
            at.best_epoch, at.best_step = at.epoch, at.step
            at.best_values = {**training, **at.observed}
        if math.isnan(cost):
            return
        self._schedule.observe(at, cost)
        if at.progress_cost is None or cost < at.progress_cost - rule.min_delta:
            at.progress_cost, at.waited = cost, 0
        else:
            at.waited += 1
        if rule.patience and at.waited >= rule.patience:
            self._schedule.end_stage("patience")

    @contextmanager
    def costing(self, kind: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.costs[kind] += time.perf_counter() - began

    def _is_due(self, name: str, every: Interval, at: Position, regardless: bool) -> bool:
        now, last = self._clocks(at), at.marks.get(name, {})
        passed = now[every.unit] // every.amount > last.get(every.unit, 0) // every.amount
        return at.step > last.get("steps", 0) and (regardless or passed)

    def _clocks(self, at: Position) -> dict[str, float]:
        epochs = at.epoch + (at.batch == self._loader.batches("train"))
        return {"steps": at.step, "epochs": epochs, "seconds": at.seconds}
