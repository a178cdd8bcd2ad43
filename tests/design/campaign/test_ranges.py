"""The `cases` section, the points drawn from it, and the default counts."""

from itertools import islice

import numpy as np
import pytest

from hpc_train import InputError
from hpc_train.design.campaign.ranges import (
    parse_ranges,
    training_points,
    unit_point,
    validation_points,
)
from hpc_train.design.campaign.settings import CampaignSettings, with_default_counts

RANGES = parse_ranges(
    {
        "Re": {"low": "20", "high": "4e2", "log": "true"},
        "alpha": {"min": "-4", "max": "12"},
        "blades": {"low": "2", "high": "5", "step": "1"},
        "gap": ["0.1", "0.4"],
        "chord": "1",
    }
)


def first(points, count):
    return [values for _, values in islice(points, count)]


def test_sobol_points_fill_each_range_evenly_and_keep_their_types():
    points = first(training_points(RANGES, 0, []), 16)
    shares = np.array([unit_point(RANGES, values) for values in points])
    for column in shares.T[:2]:
        assert sorted((16 * column).astype(int)) == list(range(16))
    assert sum(values["Re"] < (20 * 400) ** 0.5 for values in points) == 8
    assert sorted(values["blades"] for values in points) == [2] * 4 + [3] * 4 + [4] * 4 + [5] * 4
    assert [type(value) for value in points[0].values()] == [float, float, int, float, int]
    assert {(values["gap"], values["chord"]) for values in points} == {(0.1, 1), (0.4, 1)}


def test_a_sequence_follows_its_seed_and_passes_over_cases_that_a_shot_has_rounded():
    points = first(training_points(RANGES, 0, []), 4)
    rounded = {name: float(np.float32(value)) for name, value in points[1].items()}
    assert first(training_points(RANGES, 0, [rounded, {"Re": 30}]), 3) == points[:1] + points[2:]
    others = first(training_points(RANGES, 1, []), 4) + first(validation_points(RANGES, 0, []), 4)
    assert not any(values in points for values in others)


def test_steps_give_each_combination_once_and_exactly():
    ranges = parse_ranges({"a": {"low": "0", "high": "0.3", "step": "0.1"}})
    assert sorted(v["a"] for v in first(training_points(ranges, 0, []), 4)) == [0, 0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({}, "names no parameter"),
        ({"Re": "20"}, "no parameter varies"),
        ({"Re": {"low": "4", "high": "2"}}, "Re: the range from 4 to 2 is empty"),
        ({"Re": {"low": "0", "high": "2", "log": "yes"}}, "must lie above 0"),
        ({"Re": {"low": "0", "high": "inf"}}, "'inf' is no finite number"),
        ({"Re": "20:400"}, "'20:400' is no finite number"),
        ({"model": ["kOmega", "laminar"]}, "'kOmega' is no finite number"),
        ({"round": ["1", "2"]}, "cases.csv has a column"),
        ({"a b": ["1", "2"]}, "only letters"),
    ],
)
def test_bad_ranges_are_refused(section, message):
    with pytest.raises(InputError, match=message):
        parse_ranges(section)


@pytest.mark.parametrize(
    ("stated", "existing", "counts"),
    [
        ({}, {}, (16, 6, 8, 256)),
        ({"max_cases": 8}, {}, (2, 2, 2, 64)),
        ({"max_cases": 16, "initial_cases": 16}, {}, (12, 4, 2, 64)),
        ({}, {"train": 100, "validation": 4}, (0, 2, 8, 256)),
    ],
)
def test_default_counts(stated, existing, counts):
    own = with_default_counts(CampaignSettings.parse(stated), existing)
    assert (own.initial_cases, own.validation_cases, own.cases_per_round, own.pool_size) == counts


def test_a_target_may_be_a_percentage():
    assert CampaignSettings.parse({"target_error": "1.5 %"}).target_error == 0.015
