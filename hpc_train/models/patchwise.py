"""Running a local network patch by patch, in chunks that fit a memory limit."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_LIVE_TENSORS = 12  # Feature maps that an enhancer holds at once while it trains.


def run_patchwise(
    enhancer: Any, inputs: Tensor, parent: Tensor, patches: int, chunk_bytes: float
) -> Tensor:
    """The enhancer's features for a level with `patches` patches per side.

    A chunk is a square of neighbouring patches with a halo as wide as the receptive field. So
    patches meet without seams, and the result does not depend on the chunk size. With several
    chunks, each is recomputed for the backward pass, and only one is in memory at a time.
    """
    batch, _, *grid = parent.shape
    dim, zoom = len(grid), enhancer.zoom
    needed = batch * math.prod(grid) * zoom**dim * enhancer.width * 4 * _LIVE_TENSORS
    chunks = 1
    while chunks < patches and needed > chunk_bytes * chunks**dim:
        chunks *= 2
    if chunks == 1:
        features: Tensor = enhancer(inputs, parent)
        return features

    stride = inputs.shape[-1] // grid[-1]
    halo = math.ceil(enhancer.reach / zoom)

    def run(spans: tuple[tuple[int, int], ...]) -> Tensor:
        windows = [(max(0, start - halo), stop + halo) for start, stop in spans]
        inner = [(a - first, b - first) for (a, b), (first, _) in zip(spans, windows, strict=True)]
        views = _window(inputs, windows, stride), _window(parent, windows, 1)
        if torch.is_grad_enabled():
            return _window(checkpoint(enhancer, *views, use_reentrant=False), inner, zoom)
        return _window(enhancer(*views), inner, zoom)

    def join(spans: tuple[tuple[int, int], ...]) -> Tensor:
        axis = len(spans)
        if axis == dim:
            return run(spans)
        edges = sorted({grid[axis] * n // chunks for n in range(chunks + 1)})
        return torch.cat([join((*spans, span)) for span in itertools.pairwise(edges)], 2 + axis)

    return join(())


def _window(field: Tensor, spans: list[tuple[int, int]], scale: int) -> Tensor:
    return field[:, :, *[slice(start * scale, stop * scale) for start, stop in spans]]
