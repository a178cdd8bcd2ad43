"""Keeping batch normalisation's running statistics the same on all ranks."""

import torch
from torch import Tensor, nn

MEANS, COUNT = ("running_mean", "running_var"), "num_batches_tracked"


class RunningStatistics:
    """Averages the statistics in the gradient's allreduce, or restores them if a step fails."""

    def __init__(self, model: nn.Module) -> None:
        self._layers = [
            layer for layer in model.modules() if getattr(layer, "running_mean", None) is not None
        ]

    def remember(self) -> None:
        self._find_buffers()
        self._before = [buffer.clone() for buffer in (*self._values, *self._counts)]

    def _find_buffers(self) -> None:
        layers = (layer for layer in self._layers if layer.training)
        live = [named for layer in layers for named in layer.named_buffers(recurse=False)]
        self._values = [b for name, b in live if name in MEANS and b.is_floating_point()]
        self._counts = [buffer for name, buffer in live if name == COUNT]

    def weighted(self, share: float) -> Tensor | None:
        """This rank's contribution to the mean over the ranks, if the model has statistics."""
        self._find_buffers()  # A user's own layer may have replaced them in the passes.
        return share * torch.cat([b.flatten() for b in self._values]) if self._values else None

    def accept(self, summed: Tensor | None, skip: Tensor | None = None) -> None:
        """Store the mean. If `skip`, a flag on the device, is true, restore the old values."""
        values, counts = self._before[: len(self._values)], self._before[len(self._values) :]
        if summed is not None:
            if skip is not None:
                summed = torch.where(skip, torch.cat([old.flatten() for old in values]), summed)
            parts = summed.split([buffer.numel() for buffer in self._values])
            for buffer, part in zip(self._values, parts, strict=True):
                buffer.copy_(part.view_as(buffer))
        for count, old in zip(self._counts, counts, strict=True):
            count.copy_(old + (1 if skip is None else ~skip))  # Also on a rank without samples.

    def restore(self) -> None:
        for buffer, old in zip((*self._values, *self._counts), self._before, strict=True):
            buffer.copy_(old)
