"""A batch on its way from a worker to its rank."""

from typing import Any

import torch
from torch import Tensor

_ALIGNMENT = 64

_Place = tuple[int, torch.dtype, torch.Size]


class Parcel:
    """Holds the tensors in one block, and arrives as the batch.

    For each block of shared memory the rank has to call the worker and wait for its answer.
    """

    def __init__(self, batch: dict[str, Tensor]) -> None:
        self._contents: dict[str, _Place | Tensor] = dict(batch)
        packed, end = {name: t for name, t in batch.items() if _is_plain(t)}, 0
        for name, tensor in packed.items():
            self._contents[name] = end, tensor.dtype, tensor.shape
            end += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
        self._block = torch.empty(end, dtype=torch.uint8)
        views = _unpack(self._block, self._contents)
        for name, tensor in packed.items():
            views[name].copy_(tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._block, self._contents)


def _is_plain(tensor: Tensor) -> bool:
    special = tensor.is_nested or tensor.is_quantized or tensor.requires_grad
    dense = type(tensor) is Tensor and tensor.layout == torch.strided and not special
    return dense and tensor.is_cpu and tensor.is_contiguous()


def _unpack(block: Tensor, contents: dict[str, _Place | Tensor]) -> dict[str, Tensor]:
    def view(start: int, kind: torch.dtype, shape: torch.Size) -> Tensor:
        return block[start : start + shape.numel() * kind.itemsize].view(kind).view(shape)

    return {name: view(*own) if isinstance(own, tuple) else own for name, own in contents.items()}
