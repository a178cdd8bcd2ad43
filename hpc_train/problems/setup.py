"""`Setup`: a task as its problem has built it for one run, with all that the run needs to know."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from hpc_train.datasets.loader import Loader
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import say
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.predictor import Predictor
from hpc_train.problems.regroup import RegroupedSamples, sample_name
from hpc_train.problems.task_predictor import TaskPredictor, score_task
from hpc_train.problems.trust.estimate import Trust
from hpc_train.problems.trust.traits import SolvedCase
from hpc_train.runfiles.paths import SPLITS, RunPaths
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.training.hooks import Monitor, Observation, View
from hpc_train.training.objective import Objective
from hpc_train.training.task import Task
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute

SamplesT = TypeVar("SamplesT", bound=Sized)
# Something that looks at the model now and then: its name, its interval if one was set, and itself.
Observer = tuple[str, str | None, Callable[[View], Observation]]
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class SetupContext:
    """Where a task is built."""

    run: Path
    comm: Communicator
    device: torch.device
    # All ranks call it between the rounds of a long read. It raises if the run is to stop.
    stop_if_asked: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class InferencePass:
    """What `infer` provides for scoring a split and writing its predictions."""

    objective: Objective
    loader: Loader
    comm: Communicator
    clock: PhaseClock
    predictions: Path  # This rank's file.
    attributes: Mapping[str, Attribute]  # For that file.
    all_levels: bool
    trust: Trust = field(default_factory=Trust)  # For the estimated errors in that file.


@dataclass(kw_only=True)
class Setup:
    """A kind of problem subclasses it where the defaults below do not suit."""

    task: Task
    description: str  # One line about the data, for the log.
    digests: Mapping[str, str]  # By name. They make the fingerprint of the data.
    make_model: Callable[[int], nn.Module]  # From a seed, for a start that needs new weights.
    in_memory: bool = True  # If not, worker processes read the samples.
    options: Mapping[str, Any] = field(default_factory=dict)  # Values that follow from the data.
    stored: Mapping[str, Any] = field(default_factory=dict)  # Entries of every checkpoint.
    # The `losses` option, unless the task has applied it already.
    losses: Mapping[str, float | None] | None = None
    baselines: Mapping[str, float] = field(default_factory=dict)  # Scores that a model must beat.

    def attributes(self) -> dict[str, Attribute]:
        """More attributes of the result, inference and prediction files."""
        return {}

    def describe_model(self) -> str:
        return type(self.task.model).__name__

    def describe_augmentation(self) -> Iterator[str]:
        return iter(())

    def describe_scores(self) -> Iterator[str]:
        """Lines for the log that explain the metrics."""
        return iter(())

    def unused_options(self) -> Iterator[tuple[str, str]]:
        """As `Problem.unused_options`, for those that only show once the task is built."""
        return iter(())

    def monitors(self) -> Mapping[str, Callable[..., Monitor]]:
        """The monitors that the `monitors` option can name for this kind."""
        return {}

    def observers(self, paths: RunPaths) -> Iterator[Observer]:
        """Those that this kind's own options ask for."""
        return iter(())

    def inherit(self, source: Checkpoint) -> tuple[Mapping[str, Any], set[str]]:
        """For `init_from`: another run's weights, and the keys of those that must not be loaded."""
        return source.weights, set()

    def inheritance_warnings(self) -> Iterator[str]:
        """Once all of `init_from` has been loaded."""
        return iter(())

    def sample_names(self, split: str) -> Sequence[str]:
        """In the order of the split. A sample keeps its name in whichever split it is put."""
        data = self.task.splits[split]
        if isinstance(data, RegroupedSamples):
            return data.sample_names
        return [sample_name(split, index) for index in range(len(data))]

    def sample_count(self, split: str) -> int:
        """For result files. A task may draw from each sample several times per epoch."""
        return len(self.task.splits[split])

    def split_fingerprint(self, split: str) -> str:
        """Equal for two runs that have the same samples in this split."""
        return fingerprint([self.digests, list(self.sample_names(split))])

    def calibration_cases(self) -> Sequence[Callable[[], SolvedCase]] | None:
        """A call that measures each case that the error estimate is calibrated on.

        Those are cases that the weights were trained on, and validation cases that they were not.
        A call runs on one rank, without gradients and with the model in evaluation mode. None if
        this kind estimates no errors.
        """
        return None

    def predictor(self, saved: Checkpoint, device: torch.device) -> Predictor:
        """For the default of `Problem.predictor`."""
        return TaskPredictor(self.task, saved, device)

    def infer(self, split: str, given: InferencePass) -> dict[str, float]:
        """Score a split on all ranks, write this rank's predictions, and say the result."""
        scores = score_task(given, split, self.sample_names(split))
        say(", ".join(f"{name} {value:.4g}" for name, value in scores.items()))
        return scores


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def fingerprint(digests: object) -> str:
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:16]


def wanted_splits(
    splits: Mapping[str, SamplesT], asked: Sequence[str], owner: Path | str
) -> dict[str, SamplesT]:
    """For inference: those asked for, or else the held-out ones, or else the training split."""
    present = [split for split in SPLITS if len(splits.get(split, ()))]
    wanted = asked or [split for split in present if split != "train"] or present
    for split in wanted:
        if split not in present:
            raise InputError(f"{owner} has no {split} samples.")
    return {split: splits[split] for split in wanted}


def refuse_changed_data(
    before: Mapping[str, str], now: Mapping[str, str], source: Path | str, run: Path
) -> None:
    """For a run that resumes. `before` and `now` are digests by name."""
    changes = {
        "added": [name for name in now if name not in before],
        "missing": [name for name in before if name not in now],
        "changed": [name for name in now if now[name] != before.get(name, now[name])],
    }
    lines = []
    for kind, names in changes.items():
        if names:
            more = ", ..." if len(names) > _NAMES_SHOWN else ""
            lines.append(f"\n  {len(names)} {kind}: {', '.join(names[:_NAMES_SHOWN])}{more}")
    if lines:
        raise InputError(
            f"The data in {source} differ from those of the run in {run}:{''.join(lines)}\n"
            "Restore the data, or choose another --run_dir."
        )
