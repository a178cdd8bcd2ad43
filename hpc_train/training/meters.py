"""Averaging metrics over samples, with the same result on any number of ranks."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from hpc_train.training.task import for_split


class Meters:
    """A sum and a count per metric, in one float64 tensor that an allreduce can add up."""

    def __init__(self, names: Sequence[str], device: torch.device | str = "cpu") -> None:
        self.names = names
        self.totals = torch.zeros(2, len(names), dtype=torch.float64, device=device)

    def add(self, metrics: Mapping[str, Tensor]) -> None:
        """NaN values, and metrics that are absent, do not count."""
        if missing := [name for name in self.names if name not in metrics]:
            absent = torch.full_like(next(iter(metrics.values())), torch.nan)
            metrics = {**metrics, **dict.fromkeys(missing, absent)}
        values = torch.stack([metrics[name] for name in self.names]).detach().double()
        self.totals += torch.stack([values.nansum(1), (~values.isnan()).sum(1)])

    def mean_of(self, names: Sequence[str]) -> Tensor:
        return (self.totals[0] / self.totals[1])[[self.names.index(name) for name in names]]

    def means(self, split: str) -> dict[str, float]:
        means = (self.totals[0] / self.totals[1]).tolist()
        return {for_split(name, split): mean for name, mean in zip(self.names, means, strict=True)}

    def state_dict(self) -> dict[str, Any]:
        return {"totals": self.totals}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.totals.copy_(state["totals"])
