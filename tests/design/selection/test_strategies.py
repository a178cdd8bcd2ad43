"""The strategies, on answers that are known everywhere, with a spline in place of the network."""

import math

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist, pdist
from scipy.stats import qmc

from hpc_train.design.selection import STRATEGIES, Candidate, choose
from hpc_train.design.selection.kriging import Kriging
from hpc_train.problems.predictor import Assessment

POINTS = qmc.Sobol(2, seed=0).random(512)
CENTRE = np.array([0.7, 0.3])


def smooth(points):
    return 0.3 * np.column_stack([np.sin(points[:, 0] + points[:, 1]), points[:, 1] ** 2])


def with_bump(points):
    return smooth(points) + np.exp(-np.square(points - CENTRE).sum(1, keepdims=True) / 0.01)


def candidate(point, sketch=(0.0,), error=math.nan, features=None):
    features = np.array(point if features is None else features)
    return Candidate(point, Assessment(math.nan, features, {}, (), np.array(sketch)), error)


def campaign(strategy, answers, rounds, fails=lambda point: False, errors=None):
    """The indices of the solved and of the failed points, after 12 initial ones and 8 per round."""
    tried = list(range(12))
    for number in range(rounds):
        solved = [n for n in tried if not fails(POINTS[n])]
        predicted = RBFInterpolator(POINTS[solved], answers[solved])(POINTS)
        rest = [n for n in range(len(POINTS)) if n not in tried][:256]
        pool = [candidate(POINTS[n], predicted[n]) for n in rest]
        known = [candidate(POINTS[n], answers[n], (errors or {}).get(n, 0.002)) for n in solved]
        failed = [Candidate(POINTS[n]) for n in tried if n not in solved]
        tried += [rest[n] for n in choose(strategy, pool, known, 8, [0, number], failed)]
    return tried


def worst_error(answers, solved):
    return np.abs(RBFInterpolator(POINTS[solved], answers[solved])(POINTS) - answers).max()


def share_near(indices, centre, radius=0.2):
    return np.mean(np.linalg.norm(POINTS[indices] - centre, axis=1) < radius)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_choice_has_no_repeats_and_follows_the_seed(strategy):
    pool, known = ([Candidate(point) for point in own] for own in (POINTS[8:40], POINTS[:8]))
    chosen = choose(strategy, pool, known, 8, 3)
    assert len(set(chosen)) == 8
    assert chosen == choose(strategy, pool, known, 8, 3)
    assert sorted(choose(strategy, pool[:5], known, 8, 3)) == [0, 1, 2, 3, 4]
    assert choose(strategy, [], known, 8, 3) == []
    assert len(set(choose(strategy, pool, [], 4, 3))) == 4


def test_sobol_continues_the_sequence_and_random_does_not():
    pool = [Candidate(point) for point in POINTS]
    assert choose("sobol", pool, [], 3, 7) == [0, 1, 2]
    assert len({tuple(choose("random", pool, [], 3, seed)) for seed in range(3)}) == 3


def test_a_narrow_feature_is_learnt_from_fewer_cases_than_sobol_needs():
    answers = with_bump(POINTS)
    solved = campaign("adaptive", answers, 3)
    assert share_near(solved[12:], CENTRE) > 0.35  # The disc is 13% of the square.
    assert worst_error(answers, solved) < worst_error(answers, campaign("sobol", answers, 6))


def test_a_case_that_the_network_cannot_fit_draws_a_varied_batch():
    middle = int(np.linalg.norm(POINTS[:12] - 0.5, axis=1).argmin())
    pool = [Candidate(point) for point in POINTS[12:]]
    known = [Candidate(POINTS[n], error=0.5 if n == middle else 0.01) for n in range(12)]
    batch = 12 + np.array(choose("adaptive", pool, known, 8, 0))
    assert share_near(batch, POINTS[middle], 0.25) >= 0.5
    assert pdist(POINTS[batch]).min() > 0.06


def test_a_surprising_prediction_draws_a_case():
    pool = [candidate(p, own) for p, own in zip(POINTS[32:], with_bump(POINTS[32:]), strict=True)]
    far = POINTS[:32][np.linalg.norm(POINTS[:32] - CENTRE, axis=1) > 0.25]
    known = [candidate(point, own, 0.0) for point, own in zip(far, smooth(far), strict=True)]
    blind = [Candidate(case.unit_point) for case in pool]
    near = [
        share_near(32 + np.array(choose("adaptive", own, known, 6, 0)), CENTRE)
        for own in (pool, blind)
    ]
    assert near[0] >= 0.5 > near[1]


@pytest.mark.parametrize("is_learnt", [True, False])
def test_one_wild_case_does_not_trap_the_campaign(is_learnt):
    wild, answers = int(np.linalg.norm(POINTS[:12] - 0.5, axis=1).argmin()), smooth(POINTS)
    answers[wild] += 2 * is_learnt
    solved = campaign("adaptive", answers, 8, errors={} if is_learnt else {wild: 50})
    assert share_near(solved[12:], POINTS[wild]) < 0.28  # The disc is 13% of the square.


def test_a_region_where_the_solver_fails_is_left():
    def fails(point):
        return point[0] > 0.65

    tried = campaign("adaptive", smooth(POINTS), 4, fails)
    assert sum(fails(point) for point in POINTS[tried[12:]]) <= 4  # Sobol would lose 11.


def test_existing_cases_without_parameters_count_by_their_features():
    pool = [candidate(point, features=5 * point) for point in POINTS[:128]]
    pool[5] = Candidate(POINTS[5])
    left = [point for point in POINTS[128:256] if point[0] < 0.5]
    known = [candidate(None, features=5 * point) for point in left]
    chosen = choose("adaptive", pool, known, 6, 0, [Candidate([0.9, 0.9]), Candidate(None)])
    assert POINTS[chosen, 0].min() > 0.5


def test_repeated_cases_and_broken_predictions_do_not_stop_the_choice():
    known = [candidate(POINTS[n % 6], [n], math.inf if n else math.nan) for n in range(12)]
    known += [candidate(POINTS[7], [math.nan]), Candidate(POINTS[8]), Candidate(None)]
    pool = [candidate(POINTS[n], [[math.nan, math.inf, 1.0][n % 3]]) for n in range(12, 76)]
    chosen = choose("adaptive", pool, known, 8, 0)
    assert cdist(POINTS[12:], POINTS[12:][chosen])[:64].min(1).max() < 0.5


def test_leaving_a_case_out_agrees_with_fitting_without_it():
    points, values = POINTS[:10], with_bump(POINTS[:10])
    misses, variances = Kriging(points).left_out(values)
    others = Kriging(points[1:])
    miss = np.linalg.norm(others.weights(points[:1]) @ values[1:] - values[0])
    assert (misses[0], variances[0]) == pytest.approx((miss, others.variance(points[:1])[0]))
