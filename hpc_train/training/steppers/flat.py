"""Many tensors as views of one real tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor as pairs of real numbers, in the same memory. A real one is returned."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def flat_like(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """One zeroed tensor, and a view of it with the shape and strides of each `as_real(tensor)`."""
    reals, starts, size = [as_real(tensor) for tensor in tensors], [], 0
    for tensor, real in zip(tensors, reals, strict=True):
        if tensor.is_complex():
            size += size % 2  # A complex view must begin at an even offset.
        starts.append(size)
        size += real.numel()
    flat = reals[0].new_zeros(size, requires_grad=False)
    places = zip(reals, starts, strict=True)
    return flat, [flat.as_strided(real.shape, real.stride(), start) for real, start in places]
