"""The error of carrying flows to a finer grid, apart from the solver's own change with the grid.

    python jobs/benchmarks/any_grid.py COARSE FINE

Both are generated sets of one seed and Reynolds number. The validation shots of FINE are used.
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hpc_train.datasets.detect_layout import survey
from hpc_train.datasets.layout import SDF
from hpc_train.datasets.mixed_grids import placed_grid
from hpc_train.datasets.reader import read_shot
from hpc_train.datasets.regridding import Regridding
from hpc_train.geometry.grids import Array
from hpc_train.geometry.same_domain import match
from hpc_train.runs.options import parse_options
from hpc_train.util.quantities import relative_errors

TARGETS = ("u", "v", "p")
Flow = Mapping[str, Array]


def carried(flow: Flow, regridding: Regridding, onto: Flow) -> Flow:
    fields = {name: flow[name] for name in TARGETS}
    return regridding.fields(fields, flow[SDF], onto[SDF]) | {SDF: onto[SDF]}


def errors(flow: Flow, truth: Flow) -> list[float]:
    both = (np.array([own[name] for name in TARGETS]) for own in (flow, truth))
    found = relative_errors(TARGETS, next(both), next(both), truth[SDF] > 0, {})
    return [found["rel_error_velocity"], found["rel_error_p"]]


def main(folders: list[Path]) -> None:
    sets = [survey(parse_options({"data_dir": own, "targets": TARGETS})) for own in folders]
    coarse_grid, fine_grid = (placed_grid(own.all_shots, own.layout) for own in sets)
    assert coarse_grid and fine_grid
    down, up = Regridding.both_ways(sets[0].layout, coarse_grid, match(coarse_grid, fine_grid))
    rows = []
    for shots in zip(*(own.shots["validation"] for own in sets), strict=False):
        samples = (read_shot(shot, own.layout) for shot, own in zip(shots, sets, strict=True))
        coarse, fine = (
            dict(zip(TARGETS, sample[f"targets{own.layout.levels - 1}"], strict=True))
            | {SDF: sample["given"][0]}
            for sample, own in zip(samples, sets, strict=True)
        )
        reduced = carried(fine, down, coarse)
        there_and_back, refined = (carried(own, up, fine) for own in (reduced, coarse))
        rows.append([errors(there_and_back, fine), errors(coarse, reduced), errors(refined, fine)])
    names = ("Fine flow, to the coarse grid and back", "The solver's own change", "Both together")
    for name, (velocity, pressure) in zip(names, np.mean(rows, axis=0), strict=True):
        print(f"{name}: velocity {velocity:.3%}, pressure {pressure:.2%} over {len(rows)} flows")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:3]])
