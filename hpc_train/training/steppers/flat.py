"""Many tensors as views of one."""

from collections.abc import Sequence

from torch import Tensor


def flat_like(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """One zeroed tensor, and a view of it with the shape and strides of each of `tensors`."""
    sizes = [tensor.numel() for tensor in tensors]
    flat = tensors[0].new_zeros(sum(sizes), requires_grad=False)
    parts = zip(flat.split(sizes), tensors, strict=True)
    return flat, [part.as_strided(tensor.shape, tensor.stride()) for part, tensor in parts]
