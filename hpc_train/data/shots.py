"""A split as a torch data set, held in memory or read on demand."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from hpc_train.data.layout import Layout
from hpc_train.data.reader import Reader
from hpc_train.data.shot_file import Shot


class Shots(Dataset[dict[str, Tensor]]):
    """Samples as the reader gives them, each with its `index` in the split."""

    def __init__(self, shots: list[Shot], layout: Layout, *, in_memory: bool) -> None:
        self.shots = shots
        self.reader = Reader(layout)
        self.layout = layout
        self.labelled_share = 1.0  # Of an epoch.
        self._repeated: list[int] = []
        self.held: dict[str, Tensor] = {}  # Filled by the scan.
        if in_memory:
            for name, (shape, kind) in layout.sample_arrays().items():
                self.held[name] = torch.from_numpy(np.empty((len(shots), *shape), kind))

    def repeat_labelled(self, labelled: list[int]) -> None:
        """Until they are about half of an epoch; or most batches would have no label at all."""
        times = max(1, round((len(self.shots) - len(labelled)) / len(labelled)))
        self._repeated = labelled * (times - 1)
        self.labelled_share = times * len(labelled) / len(self)

    def __len__(self) -> int:
        return len(self.shots) + len(self._repeated)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        if index >= len(self.shots):
            index = self._repeated[index - len(self.shots)]
        if self.held:
            sample = {name: array[index] for name, array in self.held.items()}
        else:
            arrays = self.reader.read(self.shots[index])
            sample = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return sample | {"index": torch.tensor(index)}
