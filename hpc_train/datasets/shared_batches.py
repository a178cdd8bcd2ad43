"""Passing batches from a worker to its rank, in blocks of shared memory that are used again.

torch would make a new block for each tensor. The rank has to ask the worker for every block and
wait for the answer, and both have to fault its pages in.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_ALIGNMENT = 64

_Batch = dict[str, Tensor]
_Contents = dict[str, tuple[int, torch.dtype, torch.Size] | Tensor]

_received: dict[int | None, dict[int, Tensor]] = {}  # On a rank: the blocks, by worker and slot.


@dataclass(frozen=True)
class PackedBatch:
    """A batch on its way, which unpickles as the batch. Unpickle all, in the order of packing."""

    worker: int
    slot: int
    new_block: Tensor | None
    contents: _Contents

    def __reduce__(self) -> tuple[Callable[..., _Batch], tuple[Any, ...]]:
        return _receive, (self.worker, self.slot, self.new_block, self.contents)


class BatchPacker:
    """Packs a worker's batches. At most `slots` of them may be on their way at once."""

    def __init__(self, slots: int) -> None:
        self._blocks: list[Tensor | None] = [None] * slots
        self._slot = 0

    def pack(self, batch: _Batch) -> PackedBatch:
        contents: _Contents = dict(batch)
        plain, end = {name: t for name, t in batch.items() if _is_plain(t)}, 0
        for name, tensor in plain.items():
            contents[name] = end, tensor.dtype, tensor.shape
            end += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
        self._slot = slot = (self._slot + 1) % len(self._blocks)
        block, new_block = self._blocks[slot], None
        if block is None or len(block) < end:
            block = new_block = torch.empty(max(end, 1), dtype=torch.uint8).share_memory_()
            self._blocks[slot] = block
        for name, view in _views(block, contents).items():
            view.copy_(plain[name])
        return PackedBatch(os.getpid(), slot, new_block, contents)


def forget(worker: int | None) -> None:
    """Release the blocks of the process with that id."""
    _received.pop(worker, None)


def _receive(worker: int, slot: int, new_block: Tensor | None, contents: _Contents) -> _Batch:
    blocks = _received.setdefault(worker, {})
    if new_block is not None:
        blocks[slot] = new_block
    views = _views(blocks[slot], contents)
    return {n: own if isinstance(own, Tensor) else views[n].clone() for n, own in contents.items()}


def _views(block: Tensor, contents: _Contents) -> _Batch:
    def view(start: int, kind: torch.dtype, shape: torch.Size) -> Tensor:
        return block[start : start + shape.numel() * kind.itemsize].view(kind).view(shape)

    return {name: view(*own) for name, own in contents.items() if isinstance(own, tuple)}


def _is_plain(tensor: Tensor) -> bool:
    special = tensor.is_nested or tensor.is_quantized or tensor.requires_grad
    dense = type(tensor) is Tensor and tensor.layout == torch.strided and not special
    return dense and tensor.is_cpu and tensor.is_contiguous()
