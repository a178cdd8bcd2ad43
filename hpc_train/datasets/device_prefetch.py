"""Copies between the host and a GPU for which the host does not wait."""

from collections.abc import Callable

import torch
from torch import Tensor

_Batch = dict[str, Tensor]


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue a copy to the GPU. It is pinned first, or it would wait for all work on the stream."""
    if device.type != "cuda" or tensor.is_cuda:
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


def download(tensor: Tensor) -> Callable[[], Tensor]:
    """Queue a copy to the host. The result waits for that copy, and for nothing queued later."""
    if not tensor.is_cuda:
        return lambda: tensor
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    copy.copy_(tensor, non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event()

    def receive() -> Tensor:
        copied.synchronize()
        return copy

    return receive


class DevicePrefetcher:
    """Moves pinned batches to a GPU on a stream of its own, beside the one that computes."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.lead = int(device.type == "cuda")  # How many passes before its use a batch is sent.

    def send(self, batch: _Batch) -> Callable[[], _Batch]:
        """Start the copies. The result makes the computing stream, not the host, wait for them."""
        if self._stream is None:
            return lambda: batch
        with torch.cuda.stream(self._stream):
            moved = {name: t.to(self._device, non_blocking=True) for name, t in batch.items()}
        arrived = self._stream.record_event()

        def receive() -> _Batch:
            computing = torch.cuda.current_stream(self._device)
            computing.wait_event(arrived)
            for tensor in moved.values():
                # Or a later copy could reuse its memory while kernels still read it.
                tensor.record_stream(computing)
            return moved

        return receive
