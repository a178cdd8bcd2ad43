"""The estimate of a rollout's error by step, and its intervals."""

import numpy as np
import pytest

from hpc_train.problems.trust.growth import Growth
from hpc_train.runfiles.calibration import MeasuredCase


def fitted(*rollouts, share=0.5):
    cases = [
        MeasuredCase("", True, np.mean(own), {"Cd": share * np.mean(own)}, {}, {}, [], [], own)
        for own in rollouts
    ]
    return Growth(cases, np.ones(len(cases)), 2)


def test_it_never_falls_and_needs_two_rollouts_at_each_step():
    growth = fitted([1, 3], [1, 5, 2, 7, 9], [1, 4, 2, 5])
    found = growth.at(np.arange(6), 0.1, {"Cd": 1.0}, {"Cd": 1.0})
    np.testing.assert_allclose(found["estimated_error"], [0.1, 0.4, 0.4, 0.6, np.nan, np.nan])
    assert np.isnan(found["Cd_high"]).tolist() == [False] * 4 + [True] * 2


def test_a_late_blow_up_leaves_the_early_steps_alone():
    calm = [[0.01 * size] * 8 for size in (1, 1.2, 0.8)]
    before, after = (
        fitted(*calm, last).at(np.arange(8), 1.0, {"Cd": 0.0}, {"Cd": 1.0})
        for last in ([0.01] * 8, [0.01] * 6 + [10.0] * 2)
    )
    np.testing.assert_allclose(after["Cd_high"][:6], before["Cd_high"][:6])
    assert after["estimated_error"][6] == pytest.approx(2.5075)


def test_intervals_cover_nine_in_ten_of_drawn_misses():
    random = np.random.default_rng(0)
    errors = np.linspace(0.01, 0.05, 5) * random.lognormal(0, 0.4, (4000, 1))
    growth = fitted(*errors[:32].tolist())
    half = growth.at(np.arange(5), 1.0, {"Cd": 0.0}, {"Cd": 1.0})["Cd_high"]
    misses = 0.5 * errors * random.normal(size=errors.shape)
    assert np.mean(abs(misses) < half) == pytest.approx(0.9, abs=0.04)
