"""Samples a second, for us, Lightning and two bare loops.

A shared host's speed can change within seconds. So all sides run as one long job each, and take
short turns while the others are paused. A side's time is the sum of its turns.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from hpc_train import load_results
from hpc_train.runs.defaults import with_defaults
from hpc_train.runs.options import parse_options
from hpc_train.util.errors import RunError
from jobs.benchmarks.suite import sets
from jobs.benchmarks.suite.record import Record, Values
from jobs.benchmarks.suite.setting import Job, Setting

_TURN_SECONDS = 0.4
_SIDES = 5


@dataclass
class _Side:
    job: Job
    per_epoch: int  # Updates.
    turns: list[tuple[float, float]] = field(default_factory=list)

    def epochs(self) -> float:
        """Counted at an epoch's first update, so with the evaluation and the checkpoint before."""
        ended = self.job.has_ended()
        marks = len(self.job.marks())
        if ended and (marks <= self.per_epoch or (marks - 1) % self.per_epoch):
            raise RunError(f"The job in {self.job.folder} ended after only {marks} updates.")
        return math.inf if ended else (marks - 1) / self.per_epoch

    def take_turn(self, until_epoch: int = 0) -> None:
        began = time.monotonic()
        self.job.resume()
        time.sleep(_TURN_SECONDS)
        while until_epoch and self.epochs() < until_epoch:
            time.sleep(0.05)
        self.job.pause()
        self.turns.append((began, time.monotonic()))

    def seconds(self, epoch: int) -> float:
        start, end = self.job.marks()[epoch * self.per_epoch :: self.per_epoch][:2]
        return seconds_within(self.turns, start, end)


def seconds_within(turns: Sequence[tuple[float, float]], start: float, end: float) -> float:
    return sum(max(0.0, min(end, last) - max(start, first)) for first, last in turns)


def throughput(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    """The first epoch warms up, and each later one is a repeat."""
    samples, epochs = len(sets.surveyed(setting.data).shots["train"]), len(repeats) + 1
    batch = with_defaults(parse_options({}), setting.ranks).batch_size
    sides: dict[str, _Side] = {}

    def options(ranks: int) -> dict[str, object]:
        steps = epochs * math.ceil(samples / (batch * ranks)) + 1
        return {"ranks": ranks, "max_steps": steps, "seed": repeats[0], "loading": "memory"}

    with ExitStack() as stack:

        def warm_up(name: str, job: Job, ranks: int) -> None:
            sides[name] = _Side(stack.enter_context(job), math.ceil(samples / (batch * ranks)))
            sides[name].take_turn(until_epoch=1)

        many = setting.ranks
        # The curves are due each minute, and a side is paused for most of each.
        own = {"validate_every": "1 epochs", "curves_every": f"{60 * _SIDES} s"}
        warm_up("ours", setting.train("ours", **options(many), **own), many)
        warm_up("ours_alone", setting.train("ours_alone", **options(1), **own), 1)
        splits = _evaluated_splits(sides["ours"].job)
        for name, function, ranks in (
            ("bare", "loops.alone", 1),
            ("barrier", "loops.with_barrier", many),
            ("lightning", "lightning_peer.fit", many),
        ):
            job = setting.work(function, options(ranks), peer=name == "lightning", splits=splits)
            warm_up(name, job, ranks)
        # The one behind goes next, so that all sides spend an epoch in the same seconds.
        while (behind := min(sides.values(), key=_Side.epochs)).epochs() < epochs:
            behind.take_turn()
        for side in sides.values():
            side.job.finish()
    for epoch in range(1, epochs):
        rates = {name: samples / side.seconds(epoch) for name, side in sides.items()}
        yield rates | {"ours_multiplied": many * rates["ours_alone"]}


def _evaluated_splits(job: Job) -> list[str]:
    """Those that our run scored after its first epoch; the peers must do no more."""
    first = load_results(job.folder / "run").isel(rank=0, epochs=0)
    scores = {split: first.get(f"rel_l2_{split}", math.nan) for split in ("validation", "test")}
    return [split for split, score in scores.items() if math.isfinite(float(score))]
