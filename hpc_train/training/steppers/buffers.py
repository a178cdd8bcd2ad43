"""Keeping the buffers that a user's network changes as it trains the same on all ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hpc_train.distributed.communicator import Communicator
from hpc_train.training.steppers.statistics import normalisation_layers


class ChangingBuffers:
    """Counters, masks and moving averages follow rank 0, whose values the checkpoint holds.

    Otherwise each rank would score another model, and a resumed run would not repeat exactly.
    Constant buffers are never sent.
    """

    def __init__(self, model: nn.Module, comm: Communicator) -> None:
        self._comm = comm
        averaged = set(normalisation_layers(model))
        stored = model.state_dict().keys() if comm.size > 1 else set()
        # By place, since a network may assign a new tensor instead of changing the old one.
        self._places = [
            (layer, name)
            for path, layer in model.named_modules()
            for name, buffer in layer.named_buffers(recurse=False)
            if layer not in averaged
            and f"{path}.{name}".lstrip(".") in stored
            and buffer.layout == torch.strided
        ]
        self._before: list[Tensor] | None = None
        self.look_constant = not self._places  # Whether there were updates, and none changed any.
        self._have_changed = False

    def __len__(self) -> int:
        return len(self._places)

    def remember(self) -> None:
        """Before an update's passes."""
        if self._before is None:
            self._before = [buffer.clone() for buffer in self._current()]

    def changes(self) -> list[Tensor]:
        """After the passes: one flag for each buffer, on its device."""
        pairs = zip(self._current(), self._before or (), strict=True)
        # A buffer that changes its shape is a cache, which each rank may keep for itself.
        return [
            (now != old).any() if now.shape == old.shape else old.new_zeros((), dtype=torch.bool)
            for now, old in pairs
        ]

    def share(self, flags: Sequence[float]) -> None:
        """`flags` are the sums of all ranks' `changes`."""
        if any(flags):
            pairs = zip(self._current(), flags, strict=True)
            self._comm.broadcast_([buffer for buffer, changed in pairs if changed])
            self._before, self._have_changed = None, True
        self.look_constant = not self._have_changed

    def _current(self) -> list[Tensor]:
        return [getattr(layer, name) for layer, name in self._places]
