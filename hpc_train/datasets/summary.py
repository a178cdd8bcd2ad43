"""The checksums and statistics of single shots, which workers compute without torch."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpc_train.datasets.checksum import checksum
from hpc_train.datasets.coarse_twins import probe
from hpc_train.datasets.layout import LABELLED, SDF, Layout
from hpc_train.datasets.reader import Reader, ReadNotes
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.walls import largest_steps
from hpc_train.geometry.grids import Array, axis_names

_OTHER_SPACING = "Warning: a model cannot see that shots have other cell sizes than the first ones"


@dataclass
class ShotSummaries:
    checksums: list[str] = field(default_factory=list)
    samples: list[dict[str, Array]] = field(default_factory=list)  # If they are to be kept.
    rows: list[Array] = field(default_factory=list)  # If they are to be measured.
    probes: dict[Shot, Array] = field(default_factory=dict)  # For `twin_warning`.
    # By cell: the sums of the targets, and then the number of shots in which it is fluid.
    target_sum: Array | float = 0.0
    read_notes: ReadNotes = field(default_factory=list)


def read_all(shots: Sequence[Shot], layout: Layout, *, keep: bool, measure: bool) -> ShotSummaries:
    summary = ShotSummaries()
    with closing(Reader(layout)) as reader:
        for shot in shots:
            with reader.opened(shot) as file:
                sample = reader.sample(file, shot)
                if reader.walls and (note := reader.walls.note()):
                    summary.read_notes.append((f"Note: {note}", str(shot)))
                if not shot.onto and file.has_other_spacing(layout):
                    summary.read_notes.append((_OTHER_SPACING, str(shot)))
            summary.checksums.append(checksum(sample))
            if layout.marks_coarse:
                summary.probes[shot] = probe(sample["given"])
            if keep:
                summary.samples.append(sample)
            if measure:
                summary.rows.append(summarise(sample, layout))
                if is_labelled(sample):
                    parts = [sample[f"{kind}{layout.levels - 1}"] for kind in ("targets", "fluid")]
                    summary.target_sum += np.concatenate(parts, dtype=np.float64)
    return summary


def is_labelled(sample: Mapping[str, Any]) -> bool:
    return bool(sample.get(LABELLED, True))


def summarise(sample: dict[str, Array], layout: Layout) -> Array:
    """Rows of five numbers, which `statistics.combine` reads.

    Each field has its count, mean, squared deviation, low and high. The cell sizes follow in one
    row, and then the two `solid_rows`.
    """
    fluid, targets = layout.fluid_cells(sample), sample[f"targets{layout.levels - 1}"]
    rows, labelled = [], is_labelled(sample)
    # A target of one number counts once per shot, however many fluid cells the shot has.
    ends = [None] * len(layout.fields) + [1] * len(layout.numbers)
    known = (own[fluid][:end] for own, end in zip(targets, ends, strict=True) if labelled)
    for stored in [*sample["given"], *known]:
        values = stored.astype(np.float64)
        mean = values.mean()
        values -= mean
        deviation = np.square(values, out=values).sum()
        rows.append([values.size, mean, deviation, stored.min(), stored.max()])
    if not labelled:
        rows += [[0, 0, 0, np.inf, -np.inf]] * len(targets)
    cell, spacing = 0.0, [0.0] * 4
    if layout.masked:
        # A distance changes by at most one spacing from cell to cell, and mostly by nearly that.
        distance = sample["given"][layout.given.index(SDF)]
        spacing[: layout.dim] = largest_steps(distance)
        steps = np.abs(np.diff(distance[..., ::4, :])).ravel()
        rank = steps.size * 95 // 100
        cell = float(np.partition(steps, rank)[rank])
    return np.array([*rows, [cell, *spacing], *solid_rows(fluid)])


def solid_rows(fluid: Array) -> list[list[float]]:
    """Two rows: the solid share and the first solid cell along each axis; 0 and the last ones."""
    solids = fluid.size - np.count_nonzero(fluid)
    first, last = [solids / fluid.size, 0.0, 0.0, 0.0, 0.0], [0.0] * 5
    if not solids:
        return [first, last]
    for axis in range(fluid.ndim):
        clear = fluid.all(axis=tuple(other for other in range(fluid.ndim) if other != axis))
        first[1 + axis], last[1 + axis] = np.flatnonzero(~clear)[[0, -1]].tolist()
    return [first, last]


def solid_facts(rows: Array, dim: int) -> dict[str, Array]:
    """From samples' `solid_rows`: `share`, and where there are solids, `x_first` and so on."""
    extents, some = {"share": rows[:, 0, 0]}, rows[rows[:, 0, 0] > 0]
    if len(some):
        for column, axis in enumerate(axis_names(dim), 1):
            extents[f"{axis}_first"], extents[f"{axis}_last"] = some[:, :, column].T
    return extents
