"""Solving small linear systems, also in a form that can be exported."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from hpc_train.util.portable import is_portable

_LARGEST_BLOCK = 48
# A stretched iteration gains nearly twice as much while the error is large. These numbers of
# stretched and plain ones are enough for a condition number of about 200.
_STRETCH, _STRETCHED, _PLAIN = 1.8, 9, 5


def solver(matrices: Tensor) -> Callable[[Tensor], Tensor]:
    """For a batch whose symmetric parts are positive definite, so that no pivot is needed."""
    if is_portable():
        return inverse(matrices).matmul
    factors, pivots, _ = torch.linalg.lu_factor_ex(matrices)
    return partial(torch.linalg.lu_solve, factors, pivots)


def inverse(matrices: Tensor) -> Tensor:
    """ONNX has no inverse. This halves by the Schur complement, and iterates on small blocks."""
    side = matrices.shape[1]
    if side <= _LARGEST_BLOCK:
        sizes = matrices.abs()
        bound = sizes.sum(1, keepdim=True).amax(2, True) * sizes.sum(2, keepdim=True).amax(1, True)
        found = matrices.transpose(1, 2) / bound
        for stretch, count in ((_STRETCH, _STRETCHED), (1.0, _PLAIN)):
            twice = 2 * stretch * torch.eye(side, device=matrices.device)
            stretched = stretch**2 * matrices
            for _ in range(count):  # Newton and Schulz's iteration squares the error each time.
                found = found @ (twice - stretched @ found)
        return found
    half = side // 2
    upper, lower = matrices[:, :half], matrices[:, half:]
    first = inverse(upper[:, :, :half])
    right, below = first @ upper[:, :, half:], lower[:, :, :half] @ first
    second = inverse(lower[:, :, half:] - lower[:, :, :half] @ right)
    right = -right @ second
    top, bottom = [first - right @ below, right], [-second @ below, second]
    return torch.cat([torch.cat(top, 2), torch.cat(bottom, 2)], 1)
