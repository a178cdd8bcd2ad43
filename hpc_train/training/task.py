"""What the trainer needs to know about a problem."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from torch import Tensor, nn
from torch.utils.data import default_collate

from hpc_train.datasets.loader import Batch, Samples
from hpc_train.models.blocks import child_blocks


@dataclass(frozen=True)
class Scores:
    """One value per sample under each name.

    Where `applies` has a name, that loss or metric counts only for the samples marked there.
    """

    losses: Mapping[str, Tensor]
    metrics: Mapping[str, Tensor] = field(default_factory=dict)
    applies: Mapping[str, Tensor] = field(default_factory=dict)


class Task(ABC):
    """Data, a model and its scores. A task does no collectives and writes no files."""

    splits: Mapping[str, Samples]  # `train`, and any of `validation` and `test`.
    model: nn.Module
    weights: Mapping[str, float] = {}  # The loss terms used by default; if empty, all at 1.
    selection_metric = "loss"  # Its validation value picks the best weights.
    selection_mode: Literal["min", "max"] = "min"
    depth: int | None = None  # While a stage trains: how many of the blocks to run; None for all.

    # The rest is only for this package's own tasks.
    _phases: Sequence[str] = ("{split}",)
    _progress = 0.0  # How much of the run is done. The trainer sets it before each step.
    _held_out_cost = 1.0  # Of scoring a held-out sample, in forward passes of a training sample.
    _evaluation_only: Sequence[str] = ()
    _coverage: Mapping[str, float] = {}  # The share of training samples that a term applies to.

    @abstractmethod
    def score(self, batch: Batch) -> Scores:
        """Run the model on `batch`."""

    def predict_targets(self, batch: Batch) -> Mapping[str, Tensor]:
        """The predictions by name, in physical units, with the samples on axis 0.

        Prediction files, ensembles, `predict`, `export` and `load_surrogate` use it. The entries
        that it reads from `batch` are the inputs, and an entry with a prediction's name is its
        truth. It is optional if `score` calls the model once, on entries of the batch as they are,
        and a loss compares the output directly with one other entry.
        """
        raise NotImplementedError

    @staticmethod
    def collate(samples: list[Any]) -> Batch:
        """Join samples into a batch."""
        return cast(Batch, default_collate(samples))

    def augment(self, batch: Batch, epoch: int) -> Batch:
        """Vary a training batch, as a function of the seed, the epoch and the sample alone."""
        return batch

    def blocks(self) -> Mapping[str, Sequence[nn.Parameter]]:
        """What a stage can train or freeze, in order. Blocks may share weights."""
        return child_blocks(self.model)

    def _for_watchers(self) -> "Task":
        """What hooks and monitors get to see."""
        return self

    def _compilable(self) -> Sequence[nn.Module]:
        return [self.model]

    def _largest_pass(self) -> int | None:
        """The most samples per forward pass, if splitting a batch saves memory at no cost."""
        return None

    def _enter_phase(self, phase: str) -> None:  # noqa: B027 - Objective replaces it.
        pass


def for_split(name: str, split: str) -> str:
    """A metric's name in the files."""
    return name.replace("{split}", split) if "{split}" in name else f"{name}_{split}"
