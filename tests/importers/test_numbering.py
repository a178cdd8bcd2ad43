"""Telling the time steps of a flow from the names of its files."""

from pathlib import Path

import pytest

from hpc_train import InputError
from hpc_train.importers.meshes.numbering import numbered_series

QUARTERS = [step / 4 for step in range(12)]


def found(stems):
    series = numbered_series(sorted(Path(f"{stem}.vtu") for stem in stems))
    return {name: [step.time for step in steps] for steps, name in series.items()}


@pytest.mark.parametrize(
    ("form", "name", "times"),
    [
        ("flow{:.2f}", "flow", QUARTERS),
        ("flow{:g}", "flow", QUARTERS),
        ("flow{:.1f}", "flow", [step / 10 for step in range(21)]),
        ("flow_{:g}", "flow", [0, 5e-5, 1e-4, 1.5e-4]),
        ("flow_{:.3e}", "flow", QUARTERS),
        ("flow_{:04}_fluid", "flow_fluid", [0, 5, 10]),
        ("flow_{}_2d", "flow_2d", [0, 5, 10]),
        ("run1.{}", "run1", [0, 1, 2]),
        ("run1.{}", "run1", [0, 1, 2, 10]),
    ],
)
def test_one_series(form, name, times):
    assert found([*map(form.format, times), "wall_2"]) == {name: times, "wall_2": [0]}


@pytest.mark.parametrize("form", ["Re{}_{}", "run{}.{}", "run{}.{:04}", "flow_{1}_Re{0}"])
@pytest.mark.parametrize("count", [3, 12])
def test_two_series(form, count):
    series = found(form.format(run, step) for run in (1, 2) for step in range(count))
    assert list(series.values()) == [list(range(count))] * 2


def test_names_that_read_both_ways_are_refused():
    with pytest.raises(InputError, match="a time with decimals, or the number of a run"):
        found(f"run{run}.{step}" for run in (1, 2) for step in range(10))
