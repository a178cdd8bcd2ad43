"""What the pass over a data set learns from a run of shots. Workers do this without torch."""

import zlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from hpc_train.data.grids import Array
from hpc_train.data.layout import SDF, Layout
from hpc_train.data.reader import Reader
from hpc_train.data.remarks import Remarks
from hpc_train.data.shot_file import Shot


@dataclass
class Summary:
    checksums: list[str] = field(default_factory=list)
    samples: list[dict[str, Array]] = field(default_factory=list)  # If they are to be kept.
    rows: list[Array] = field(default_factory=list)  # If they are to be measured.
    target_sum: Array | float = 0.0
    remarks: Remarks = field(default_factory=Remarks)


def read_all(shots: Sequence[Shot], layout: Layout, *, keep: bool, measure: bool) -> Summary:
    summary = Summary()
    with closing(Reader(layout)) as reader:
        for shot in shots:
            sample = reader.read(shot)
            summary.checksums.append(checksum(sample))
            summary.remarks.add(shot, reader.walls)
            if keep:
                summary.samples.append(sample)
            if measure:
                summary.rows.append(summarise(sample, layout))
                summary.target_sum += sample[f"targets{layout.levels - 1}"].astype(np.float64)
    return summary


def checksum(sample: dict[str, Array]) -> str:
    value = 0
    for name in sorted(sample):
        value = zlib.crc32(np.ascontiguousarray(sample[name]).data, value)
    return f"{value:08x}"


def summarise(sample: dict[str, Array], layout: Layout) -> Array:
    """One row of count, mean, squared deviation, low and high per field, then the spacings."""
    finest = layout.levels - 1
    fluid = sample[f"fluid{finest}"][0].view(bool)
    rows = []
    targets = sample[f"targets{finest}"]
    labelled = targets.any()
    for stored in [*sample["given"], *(target[fluid] for target in targets if labelled)]:
        values = stored.astype(np.float64)
        mean = values.mean()
        values -= mean
        rows.append(
            [values.size, mean, np.square(values, out=values).sum(), stored.min(), stored.max()]
        )
    rows += [[0, 0, 0, np.inf, -np.inf]] * (0 if labelled else len(targets))
    cell, spacing = 0.0, [0.0] * 4
    if layout.masked:
        # A distance changes by at most one spacing from cell to cell, and mostly by nearly that.
        distance = sample["given"][layout.given.index(SDF)]
        spacing[: layout.dim] = (np.abs(np.diff(distance, axis=a)).max() for a in range(layout.dim))
        steps = np.abs(np.diff(distance[..., ::4, :])).ravel()
        rank = steps.size * 95 // 100
        cell = float(np.partition(steps, rank)[rank])
    return np.array([*rows, [cell, *spacing]])
