"""Comparing an exported model with its run, on inputs that need no data set."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.statistics import Statistics

TOLERANCE = 1e-4
_ROUNDING = 4 * torch.finfo(torch.float32).eps


def plausible_inputs(layout: Layout, statistics: Statistics, count: int) -> Tensor:
    """Each sample has a ball of its own, and smooth other fields, within the training ranges."""
    random = torch.Generator().manual_seed(count)

    def draw(low: float, high: float) -> float:
        return low + (high - low) * torch.rand((), generator=random).item()

    axes = torch.meshgrid(*(torch.linspace(0, 1, cells) for cells in layout.grid), indexing="ij")
    sides = [cells * step for cells, step in zip(layout.grid, statistics.spacing, strict=True)]

    def field(name: str) -> Tensor:
        low, high = (statistics.fields[name][end] for end in ("low", "high"))
        if name == SDF:
            offsets = [(a - draw(0.3, 0.7)) * side for a, side in zip(axes, sides, strict=True)]
            from_centre = torch.stack(offsets).square().sum(0).sqrt()
            return (from_centre - draw(0.1, 0.25) * min(sides)).clip(low, high)
        wave = torch.stack([axis * draw(-4, 4) for axis in axes]).sum(0).sin()
        return low + (high - low) * (draw(0.1, 0.9) + 0.1 * wave)

    return torch.stack([torch.stack([field(name) for name in layout.given]) for _ in range(count)])


def difference(
    found: Sequence[Tensor],
    expected: Sequence[Tensor],
    spreads: Sequence[float],
    scales: Sequence[float],
) -> float:
    """The largest in any cell, in units of the target's standard deviation in training.

    `scales` are an ensemble's: they magnify its members' rounding in the second output.
    """
    if [output.shape for output in found] != [output.shape for output in expected]:
        return math.inf
    # A pressure of 1e5 that varies by 1 has last bits far above the tolerance.
    rounding = _ROUNDING * expected[0].movedim(1, -1).abs()
    unit = torch.tensor([spread or 1.0 for spread in spreads])
    gains = (torch.ones(()), torch.tensor(scales).clip(min=1))
    largest = [
        (((one - other).movedim(1, -1).abs() / gain - rounding) / unit).max()
        for one, other, gain in zip(found, expected, gains, strict=False)
    ]
    return torch.stack(largest).max().clip(min=0).nan_to_num(math.inf, math.inf).item()
