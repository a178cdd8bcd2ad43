"""The training shots' parameters, bodies and inflows, which a checkpoint keeps for `predict`."""

import json
import math

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shots import Shots
from hpc_train.datasets.statistics import Statistics
from hpc_train.datasets.summary import is_labelled
from hpc_train.geometry.body_measures import measure_on_grid
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.problems.conditions.evidence import SeenCase
from hpc_train.problems.fields import velocity_columns
from hpc_train.runfiles.stored import from_stored, to_stored
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.stall_guard import report_progress

SEEN_CASES = "seen_cases"
_MOST_SHOTS, _FEWEST_SHOTS, _MOST_CELLS = 256, 16, 2**24  # Of a larger set, a part is measured.


def measure_shots(data: Shots, statistics: Statistics, frame: Frame) -> str:
    """The checkpoint's entry. As text, it loads far faster than a list."""
    layout, seen = data.layout, []
    axes = list(frame.coordinates(layout.grid).values())
    numbers = [name for name in layout.given if name not in (SDF, *(statistics.varying or ()))]
    velocity = velocity_columns(layout.fields, layout.dim)
    for index in some_shots(len(data.shots), layout.grid) if numbers or layout.masked else ():
        sample = {name: own.numpy() for name, own in data[index].items() if name != "index"}
        given = dict(zip(layout.given, sample["given"], strict=True))
        inputs = {name: float(given[name].flat[0]) + layout.offset(name) for name in numbers}
        inflow = None
        if velocity and is_labelled(sample):
            flow = sample[f"targets{layout.levels - 1}"]
            v, u = (_on_border(flow[n]) + layout.offset(layout.targets[n]) for n in velocity[-2:])
            inflow = math.degrees(math.atan2(v, u))
        body = measure_on_grid(given[SDF], axes) if layout.masked else {}
        seen.append(to_stored(SeenCase(inputs, body, inflow)))
        report_progress()
    data.reader.close()
    return json.dumps(seen)


def some_shots(count: int, grid: tuple[int, ...]) -> list[int]:
    """The indices of all shots of a small set, or of an evenly spread part of a large one."""
    most = min(count, _MOST_SHOTS, max(_FEWEST_SHOTS, _MOST_CELLS // math.prod(grid)))
    return [int(index) for index in np.linspace(0, count - 1, most).round()]


def seen_cases(saved: Checkpoint) -> list[SeenCase]:
    """An older checkpoint has none."""
    stored = json.loads(saved.entries.get(SEEN_CASES, "[]"))
    return [from_stored(SeenCase, own, saved.path) for own in stored]


def _on_border(field: Array) -> float:
    """The mean round the domain's edge, in which a body's circulation nearly cancels."""
    return float(np.mean([field.take([0, -1], axis).mean() for axis in range(field.ndim)]))
