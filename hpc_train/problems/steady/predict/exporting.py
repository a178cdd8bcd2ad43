"""For `export` of a flow model: inputs to trace it with, and what its file says of itself."""

from typing import Any

import torch
from torch import Tensor

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.loader import Batch
from hpc_train.datasets.offsets import float32_error
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import periodic_names
from hpc_train.problems.steady.other_grid import OtherGrid
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.util.errors import InputError

_NOTICED, _TOO_COARSE = 1e-3, 0.1  # Rounding errors, as shares of a field's variation.


def plausible_inputs(layout: Layout, statistics: Statistics, count: int) -> Batch:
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

    samples = [{name: field(name) for name in layout.given} for _ in range(count)]
    return {name: torch.stack([sample[name] for sample in samples]) for name in layout.given}


def check_export_precision(layout: Layout, statistics: Statistics) -> None:
    """An exported model takes and gives float32, in which a large offset leaves few digits."""
    typical = statistics.typical(layout.targets)
    for name, offset in layout.offsets:
        variation = typical.get(name, statistics.fields[name]["std"])
        share = float32_error(offset) / variation if variation else 0
        found = (
            f"{name} lies near {offset:.7g} and varies by {variation:.2g}, so the float32 of an "
            f"exported model rounds it by {share:.1%} of that."
        )
        if share > _TOO_COARSE:
            raise InputError(
                f"{found} Use `hpc-train predict` or load_surrogate, which keep the variation, or "
                f"train on {name} relative to a reference value."
            )
        if share > _NOTICED:
            say(f"Warning: {found} `hpc-train predict` and load_surrogate do not.")


def export_metadata(training: TrainingRange, other: OtherGrid | None) -> dict[str, Any]:
    layout, frame, fields = training.layout, training.frame, training.statistics.fields
    if other:
        layout, frame = other.layout, other.frame
    axes = list(frame.coordinates(layout.grid))
    described = {name: frame.attributes(name) for name in (*layout.given, *layout.targets, *axes)}
    return {
        "axes": axes,
        "grid": layout.grid,
        "origin": frame.origin,
        "spacing": frame.spacing,
        "sdf_scale": training.sdf_scale,
        "units": {name: own["units"] for name, own in described.items()},
        "long_names": {name: own["long_name"] for name, own in described.items()},
        "masked": layout.masked,
        "periodic": periodic_names(layout.periodic),
        "input_ranges": {
            name: [fields[name]["low"], fields[name]["high"]] for name in layout.given
        },
    }
