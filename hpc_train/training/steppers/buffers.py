"""Keeping a network's buffers, such as batch norm's statistics, the same on all ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hpc_train.distributed.communicator import Communicator

MEANS, COUNT = ("running_mean", "running_var"), "num_batches_tracked"
# RunningStatistics averages these layers' statistics.
_TORCH_NORMS = (
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
)


class RunningStatistics:
    """Averages batch norm's statistics in the gradient's allreduce, or undoes a failed step's."""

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


class ChangingBuffers:
    """Counters, masks and moving averages follow rank 0, whose values the checkpoint holds.

    Otherwise each rank would score another model, and a resumed run would not repeat exactly.
    Constant buffers are never sent.
    """

    def __init__(self, model: nn.Module, comm: Communicator) -> None:
        self._comm = comm
        stored = model.state_dict().keys() if comm.size > 1 else set()
        # Buffers are looked up by name, since a network may replace one with a new tensor.
        self._places = [
            (layer, name)
            for path, layer in model.named_modules()
            for name, buffer in layer.named_buffers(recurse=False)
            if f"{path}.{name}".lstrip(".") in stored
            and buffer.layout == torch.strided
            and not (isinstance(layer, _TORCH_NORMS) and name in (*MEANS, COUNT))
        ]
        self._before: list[Tensor] | None = None
        self._have_changed: bool | None = None  # None until the first update has shown it.

    def __len__(self) -> int:
        return len(self._places)

    @property
    def may_change(self) -> bool:
        return bool(self._places) and self._have_changed is not False

    def remember(self) -> None:
        """Call before a step's forward passes."""
        if self._before is None:
            self._before = [buffer.clone() for buffer in self._current()]

    def changes(self) -> list[Tensor]:
        """One flag per buffer, on its device: whether the passes have changed it."""
        pairs = zip(self._current(), self._before or (), strict=True)
        return [
            (now != old).any() if now.shape == old.shape else old.new_ones((), dtype=torch.bool)
            for now, old in pairs
        ]

    def share(self, flags: Sequence[float]) -> None:
        """Broadcast the buffers that any rank has changed. `flags` is the sum of `changes`."""
        changed = [buffer for buffer, flag in zip(self._current(), flags, strict=True) if flag]
        self._have_changed = bool(self._have_changed or changed)
        if not changed:
            return
        # They travel as objects, because the ranks' shapes may differ.
        own = [buffer.detach().cpu() for buffer in changed] if self._comm.is_root else []
        for buffer, received in zip(changed, self._comm.broadcast(own), strict=True):
            # A buffer of another shape belongs to this rank's own batch.
            if buffer.shape == received.shape and not self._comm.is_root:
                buffer.detach().copy_(received)
        self._before = None

    def _current(self) -> list[Tensor]:
        return [getattr(layer, name) for layer, name in self._places]
