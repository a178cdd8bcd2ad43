"""Statistics of the training split, and the scaling that follows from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import ConfigDict, with_config
from torch import Tensor

from hpc_train.datasets.layout import Layout
from hpc_train.datasets.options import Preprocess
from hpc_train.datasets.summary import solid_facts
from hpc_train.geometry.grids import Array
from hpc_train.util.errors import SharedInputError
from hpc_train.util.quantities import NEAR_REST, Quantity, quantities


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class Statistics:
    """Per field: `low`, `high`, `mean` and `std`. Targets count in fluid cells only."""

    fields: dict[str, dict[str, float]]
    cell: float  # The grid spacing, in the units of the signed distance.
    mean_field: Tensor  # For `rel_l2`: under score revision 1, solid cells count as 0 in it.
    spacing: list[float]  # Along each axis: the distance's largest step.
    labelled: list[int] | None  # The training shots that have a flow; None if all have.
    # The same four figures over the shots, of each of `solid_facts`. Older checkpoints have none.
    solids: dict[str, dict[str, float]] | None = None
    varying: list[str] | None = None  # The inputs that are not one number in every shot.
    # Each quantity's median size in the samples that move; of a number, its standard deviation.
    sizes: dict[str, float] | None = None
    fluid_mean: Tensor | None = None  # Each cell's mean where it is fluid, less the offsets.
    resting: dict[str, list[int]] | None = None  # By quantity: the shots at or near rest.
    # Of the varying inputs that follow from the geometry: each one's `FieldRule`, as plain values.
    field_rules: dict[str, dict[str, Any]] | None = None
    # For the adaptive network: the share of the domain that each level refines, coarsest first,
    # and the settings of a first guess that fits the flows.
    refined_shares: list[float] | None = None
    first_guess: dict[str, Any] | None = None

    def typical(self, targets: Sequence[str]) -> dict[str, float]:
        """The `sizes`. An older checkpoint has none, and gives those of all its cells together."""
        return self.sizes or {
            quantity.name: _pooled_size(quantity, targets, self.fields)
            for quantity in quantities(targets)
        }

    def scaling(self, name: str, kind: Preprocess, scale: float) -> tuple[float, float]:
        """`(offset, unit)` such that the preprocessed value is `(value - offset) / unit`."""
        field = self.fields[name]
        if kind == "none":
            return 0.0, 1.0
        # A field that never varies keeps its own size as the unit.
        fallback = abs(field["high"]) or 1.0
        span = field["high"] - field["low"]
        if kind == "standardization":
            return field["mean"], field["std"] if span else fallback
        offset = field["low"] if scale == 1 else (field["low"] + field["high"]) / 2
        return offset, (span or fallback) / scale


def combine(summaries: Array, target_sum: Tensor, layout: Layout) -> Statistics:
    """The statistics of all samples. Their summaries have one order, whatever the rank count."""
    summaries, solid_rows = summaries[:, :-2], summaries[:, -2:]
    fields: dict[str, dict[str, float]] = {}
    labelled = np.flatnonzero(summaries[:, -2, 0]).tolist()
    if not labelled:
        raise SharedInputError("No training shot has a flow. At least one must, for the scales.")
    for column, name in enumerate((*layout.given, *layout.targets)):
        count, mean, deviation, low, high = summaries[:, column].T
        overall = (count * mean).sum() / count.sum()
        variance = (deviation + count * (mean - overall) ** 2).sum() / count.sum()
        fields[name] = {
            "low": float(low.min()) + layout.offset(name),
            "high": float(high.max()) + layout.offset(name),
            "mean": float(overall) + layout.offset(name),
            "std": float(np.sqrt(variance)),
        }
    cell, *spacing = (float(step) for step in np.median(summaries[:, -1, : 1 + layout.dim], 0))
    sums, wet = target_sum[:-1], target_sum[-1]
    mean_field = (sums / len(labelled)).to(torch.float32)
    elsewhere = (sums.flatten(1).sum(1) / wet.sum()).view(-1, *[1] * layout.dim)
    fluid_mean = torch.where(wet > 0, sums / wet, elsewhere).to(torch.float32)
    for column, name in enumerate(layout.numbers, len(layout.fields)):
        mean_field[column] = fluid_mean[column] = fields[name]["mean"] - layout.offset(name)
    sizes, resting = {}, {}
    for quantity in layout.quantities:
        # Each sample's root mean square of a vector, or standard deviation of a scalar.
        rows = summaries[labelled, len(layout.given) :][:, quantity.columns]
        count, mean, deviation, _, _ = np.moveaxis(rows, 2, 0)
        own = np.sqrt((deviation / count + (mean**2 if quantity.is_vector else 0)).sum(1))
        pooled = _pooled_size(quantity, layout.targets, fields)
        size = np.median(own[own > 0]) if own.any() else pooled
        sizes[quantity.name] = float(size)
        still = own * (1 + 1 / NEAR_REST) < (size if own.any() else 0)
        resting[quantity.name] = np.array(labelled)[still].tolist()
    spacing = [step or cell or 1.0 for step in spacing]
    some = labelled if len(labelled) < len(summaries) else None
    figures: dict[str, Any] = {"low": np.min, "high": np.max, "mean": np.mean, "std": np.std}
    solids = {
        name: {figure: float(measure(values)) for figure, measure in figures.items()}
        for name, values in solid_facts(solid_rows, layout.dim).items()
    }
    spans = summaries[:, :, 4] > summaries[:, :, 3]
    varying = [name for column, name in enumerate(layout.given) if spans[:, column].any()]
    return Statistics(
        fields, cell or 1.0, mean_field, spacing, some, solids, varying, sizes, fluid_mean, resting
    )


def _pooled_size(
    quantity: Quantity, targets: Sequence[str], fields: Mapping[str, Mapping[str, float]]
) -> float:
    parts = ("std", "mean") if quantity.is_vector else ("std",)
    return math.hypot(*(fields[targets[n]][part] for n in quantity.columns for part in parts))
