"""A split as a torch data set, held in memory or read on demand."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from hpc_train.data.layout import Layout
from hpc_train.data.reader import read_shot


class Shots(Dataset[dict[str, Tensor]]):
    """Samples as `read_shot` gives them, each with its `index` in the split."""

    def __init__(self, paths: list[Path], layout: Layout, *, in_memory: bool) -> None:
        self.paths = paths
        self.layout = layout
        self.held: dict[str, Tensor] = {}  # Filled by the scan.
        if in_memory:
            for name, (shape, kind) in layout.sample_arrays().items():
                self.held[name] = torch.from_numpy(np.empty((len(paths), *shape), kind))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        if self.held:
            sample = {name: array[index] for name, array in self.held.items()}
        else:
            arrays = read_shot(self.paths[index], self.layout)
            sample = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return sample | {"index": torch.tensor(index)}
