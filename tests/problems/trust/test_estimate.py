"""The error estimate's statistics, on made-up cases whose errors follow a known law."""

import numpy as np
import pytest
import torch

from hpc_train.problems.trust.estimate import Trust
from hpc_train.problems.trust.novelty import Leverage
from hpc_train.problems.trust.ranges import Range
from hpc_train.problems.trust.traits import Traits, embed_code
from hpc_train.problems.trust.widths import Widths
from hpc_train.runfiles.calibration import Calibration, MeasuredCase


def traits(a, b):
    return Traits(embed_code(torch.tensor([a, b])), {"Re": a, "angle": b})


def calibration(points, held_out, miss=0.002):
    cases = [
        MeasuredCase(
            f"case{n}", n < held_out, 0.01, {"Cd": miss}, own.measures, {}, own.embedding.tolist()
        )
        for n, own in enumerate(traits(*point) for point in points)
    ]
    return Calibration("", cases)


def diagonal(count=48):
    """Each of the two measures fills its range, but they rise together."""
    random = np.random.default_rng(0)
    return random.uniform(-1.7, 1.7, (count, 1)) + random.uniform(-0.1, 0.1, (count, 2))


def test_a_training_case_is_judged_as_if_it_were_left_out():
    rows = np.random.default_rng(0).normal(size=(12, 3))
    terms = np.column_stack([rows, np.ones(12)])
    others = (np.delete(terms, n, 0) for n in range(12))
    exact = np.sqrt([x @ np.linalg.solve(o.T @ o, x) for x, o in zip(terms, others, strict=True)])
    np.testing.assert_allclose(Leverage(rows).left_out, exact / np.median(exact), rtol=1e-3)


@pytest.mark.parametrize(("held_out", "overfit", "gap"), [(16, 1, 1), (6, 1, 1), (6, 5, 4)])
def test_intervals_cover_nine_in_ten_with_few_validation_cases(held_out, overfit, gap):
    random, coverages = np.random.default_rng(0), []
    new = gap * random.normal(size=4000) * random.lognormal(0, 0.25, 4000)
    for _ in range(40):
        widths = Widths(random.lognormal(0, 0.25, held_out), overfit)
        half = widths.half_width(random.normal(size=100), gap * random.normal(size=held_out))
        coverages.append(np.mean(abs(new) <= half))
    assert 0.86 < np.mean(coverages) < 0.95
    # A quantile of the validation cases alone would vary by 0.07 with 16, and by 0.12 with 6.
    assert overfit > 1 or np.std(coverages) < 0.05


def test_validation_overrules_training_cases_that_were_learnt_by_heart():
    random = np.random.default_rng(0)
    half = Widths(np.ones(8), 1).half_width(0.01 * random.normal(size=100), np.ones(8))
    assert 1.5 < half < 2.5


@pytest.mark.parametrize("count", [16, 40, 144])
@pytest.mark.parametrize("spread", [lambda u: 16 * u - 4, lambda u: 20 * 20**u, lambda u: u])
def test_a_value_from_the_training_range_is_rarely_beyond_the_limits(count, spread):
    random = np.random.default_rng(0)
    ranges = [Range.of(spread(random.random(count))) for _ in range(60)]
    assert np.mean([own.excludes(x) for own in ranges for x in spread(random.random(50))]) < 0.02
    assert all(own.excludes(spread(1.5)) and own.unfamiliarity(spread(1.5)) > 1 for own in ranges)


def test_a_new_combination_is_named_and_has_a_larger_estimate():
    trust = Trust([calibration(diagonal(), held_out=8)])
    known, new = trust.estimate(traits(1.0, 1.0)), trust.estimate(traits(1.0, -1.0))
    assert known.error.item() == pytest.approx(0.01, rel=0.4) and not known.warnings
    assert new.error > 5 * known.error and new.unfamiliarity > 1
    (text,) = new.warnings
    assert "this combination" in text and "Re 1" in text and "angle -1" in text
    assert "its Re is 9 (" in trust.estimate(traits(9.0, 1.0)).warnings[0]


def test_a_training_case_is_not_estimated_below_the_networks_misfit():
    points = [(3.0, 3.0), (-3.0, 3.0), *np.random.default_rng(0).uniform(-1, 1, (6, 2))]
    trust = Trust([calibration(points, 2)])  # Every case has an error of 1%.
    assert trust.estimate(traits(*points[-1])).error.item() == pytest.approx(0.01)


def test_without_validation_there_are_warnings_but_no_estimate():
    trust = Trust([calibration(diagonal(), held_out=1)])
    found = trust.estimate(traits(1.0, -1.0))
    assert found.error.isnan() and found.warnings and "validation split" in trust.note


def test_an_ensemble_has_narrower_intervals_where_its_members_misses_cancel():
    one, other = (Trust([calibration(diagonal(), 8, miss)]) for miss in (0.003, -0.001))
    alone, joint = one.estimate(traits(1.0, 1.0)), one.joined([other], 0.008)
    together = joint.estimate(traits(1.0, 1.0), traits(1.0, 1.0))
    assert together.error.item() == pytest.approx(0.8 * alone.error.item())
    ends = [own.intervals({"Cd": 0.0}, {"Cd": 1.0})["Cd_high"] for own in (alone, together)]
    assert ends[1] == pytest.approx(ends[0] / 3, rel=1e-3)
    assert one.joined([Trust(lacking="None.")], None).note == "None."
