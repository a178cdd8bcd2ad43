"""A flow task in physical units, for a user's hooks and monitors. Training subtracts offsets."""

from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.layout import LABELLED, Layout
from hpc_train.datasets.loader import Batch
from hpc_train.datasets.shots import Shots


def in_physical_units(task: Any) -> Any:
    """A copy of a `FlowTask` that shares its weights and data. Fields with offsets are float64."""
    model, shown = task.model, copy(task)
    shown.model = copy(model)
    shown.model.forward = lambda given: model(model.shifted(given))
    shown.splits = {split: _PhysicalShots(data) for split, data in task.splits.items()}

    def less_offsets(batch: Batch) -> Batch:
        targets = {
            key: (batch[key] - offsets).float()
            for key, offsets in _target_offsets(batch, model.layout).items()
        }
        return batch | targets | {"given": model.shifted(batch["given"])}

    shown.score = lambda batch: task.score(less_offsets(batch))
    shown._for_watchers = lambda: shown
    return shown


class _PhysicalShots:
    def __init__(self, data: Shots) -> None:
        self._data, self.shots, self.layout = data, data.shots, data.layout

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> Batch:
        sample, layout = dict(self._data[index]), self.layout
        for key, offsets in _target_offsets(sample, layout).items():
            sample[key] = sample[key] + offsets
        fields = zip(layout.given, sample["given"].numpy(), strict=True)
        given = np.stack([layout.restored(name, field) for name, field in fields])
        return sample | {"given": torch.from_numpy(given)}


def _target_offsets(fields: Batch, layout: Layout) -> dict[str, Tensor]:
    """What to add to each level's targets: their offsets, but 0 in solids and unlabelled shots."""
    if not any(values := [layout.offset(name) for name in layout.targets]):
        return {}
    cell = [1] * layout.dim
    offsets = fields["given"].new_tensor(values, dtype=torch.float64).view(-1, *cell)
    if LABELLED in fields:
        offsets = offsets * fields[LABELLED].view(*fields[LABELLED].shape, *cell)
    return {f"targets{n}": offsets * fields[f"fluid{n}"] for n in range(layout.levels)}
