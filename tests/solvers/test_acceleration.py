import numpy as np
import pytest

from hpc_train.geometry.domain import cell_centres, sample_distance
from hpc_train.geometry.shapes import Box, Circle, Ellipse, Geometry, Sphere
from hpc_train.solvers.lbm import acceleration, solve
from hpc_train.solvers.lbm.coarse_correction import CoarseCorrection
from hpc_train.solvers.lbm.convergence import relative_difference, run_to_steady_state
from hpc_train.solvers.lbm.lattice import Units
from hpc_train.solvers.lbm.simulation import Simulation

PAIR = Geometry((Ellipse(-0.2, 0.3, 0.3, 0.12, 0.6), Box(0.2, -0.2, 0.15, 0.25, 0.3)))


def stack(flow):
    return np.stack(list(flow.fields.values()))


def guess(flow):
    """Its velocity, with a smooth error of about 2% that is not free of divergence."""
    at = cell_centres(len(flow.sdf))
    wave = 1 + 0.04 * np.sin(3 * at) * np.cos(np.pi * at[:, None] + 1)
    return {name: field * wave for name, field in flow.fields.items() if name != "p"}


@pytest.mark.parametrize(
    ("geometry", "cells", "reynolds"),
    [
        (PAIR, 128, 12),
        (PAIR, 75, 30),
        (Geometry((Circle(0, 0, 0.06),)), 96, 12),  # The coarse grid does not see it.
        pytest.param(Geometry((Sphere((0, 0.1, 0), 0.4),)), 48, 12, marks=pytest.mark.slow),
    ],
)
def test_it_reaches_the_same_flow_in_half_the_steps(geometry, cells, reynolds):
    exact, cold = solve(geometry, cells, reynolds, 1e-5), solve(geometry, cells, reynolds)
    warm = solve(geometry, cells, reynolds, start=guess(exact), accelerated=True)
    assert warm.residual < 1e-4 and warm.steps <= 0.5 * cold.steps
    assert relative_difference(stack(warm), stack(exact)) < 2e-4
    assert warm.drag == pytest.approx(exact.drag, rel=2e-4)


def test_the_coarse_grid_foresees_the_change_and_leaves_a_steady_state_alone():
    simulation = Simulation(sample_distance(PAIR, 64), Units.choose(4 / 64, 0.5 / 12))
    simulation.advance(3)
    before = simulation.moments()
    simulation.advance(0.5, damped=False)
    after, coarse = simulation.moments(), CoarseCorrection(simulation)
    foreseen = coarse.still_to_come(before, after, 0.5)
    run_to_steady_state(simulation, 1e-4)
    steady = simulation.moments()
    assert np.linalg.norm(after + foreseen - steady) < 0.35 * np.linalg.norm(after - steady)
    assert np.abs(coarse.still_to_come(steady, steady, 0.5)).max() < 1e-5


@pytest.mark.parametrize("factor", [np.nan, 1e6, -3])
def test_a_misleading_coarse_grid_costs_only_time(factor, monkeypatch):
    exact, right = solve(PAIR, 64, 12, 1e-5), CoarseCorrection.still_to_come
    monkeypatch.setattr(CoarseCorrection, "still_to_come", lambda *all: factor * right(*all))
    warm = solve(PAIR, 64, 12, start=guess(exact), accelerated=True)
    assert relative_difference(stack(warm), stack(exact)) < 6e-4


def test_after_a_jump_that_diverges_the_time_step_stays_the_same(monkeypatch):
    start = guess(solve(PAIR, 64, 12))
    plain = solve(PAIR, 64, 12, start=start)
    monkeypatch.setattr(acceleration.AndersonMixer, "mix", lambda self, state, *_: state * np.nan)
    assert (stack(solve(PAIR, 64, 12, start=start, accelerated=True)) == stack(plain)).all()


def test_a_gap_that_the_coarse_grid_closes_is_solved_without_it():
    sdf = np.ones((64, 64), np.float32)
    sdf[:, 28:36] = -1
    sdf[1::4, 28:36] = 0.5
    simulation = Simulation(sdf, Units.choose(4 / 64, 2.0, 0.004))
    with pytest.raises(ValueError, match="No fluid joins"):
        CoarseCorrection(simulation)
    assert run_to_steady_state(simulation, 1e-3, accelerated=True) < 1e-3
    assert simulation.fields()[0, :, -1].mean() == pytest.approx(1, rel=0.01)
