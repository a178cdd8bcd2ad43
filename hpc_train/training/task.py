"""What the trainer needs to know about a problem."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.utils.data import default_collate

from hpc_train.data.loader import Batch, Samples
from hpc_train.probes.phases import PhaseClock


@dataclass(frozen=True)
class Scores:
    loss: Tensor  # Summed over the batch; the stepper divides by the global count.
    metrics: dict[str, Tensor]  # One value per sample; NaN where a metric does not apply.


class Task(ABC):
    """Data, a model and its scores. A task does no collectives and writes no files.

    In the name of a metric or a phase, `{split}` stands for the split.
    """

    splits: Mapping[str, Samples]
    model: nn.Module
    metric_names: Sequence[str]
    phase_names: Sequence[str]
    selection_metric: str  # Its lowest validation value picks the best checkpoint.

    def collate(self, samples: list[Any]) -> Batch:
        batch: Batch = default_collate(samples)
        return batch

    def augment(self, batch: Batch, epoch: int) -> Batch:
        """Vary a training batch, as a function of the seed, the epoch and the sample alone."""
        return batch

    @abstractmethod
    def score(self, batch: Batch, split: str, clock: PhaseClock) -> Scores:
        """Run the model on `batch`, booking the time to `phase_names`."""


def for_split(name: str, split: str) -> str:
    return name.replace("{split}", split)
