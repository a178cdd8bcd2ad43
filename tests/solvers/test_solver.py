from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from hpc_train.geometry.domain import cell_centres, check_settings
from hpc_train.geometry.random_shapes import random_obstacles
from hpc_train.geometry.shapes import Box, Circle, Ellipse, Geometry, Naca, SampledGeometry, Sphere
from hpc_train.solvers.lbm import NoSteadyFlow, check_wake, solve
from hpc_train.solvers.lbm.convergence import run_to_steady_state
from hpc_train.solvers.lbm.lattice import Units
from hpc_train.solvers.lbm.simulation import Simulation

SHOTS = Path(__file__).resolve().parents[3] / "shared/data/shots"
PAIR = Geometry((Ellipse(-0.2, 0.3, 0.3, 0.12, 0.6), Box(0.2, -0.2, 0.15, 0.25, 0.3)))


def drawn(seed):
    return random_obstacles(np.random.default_rng(seed))


def stack(flow):
    return np.stack(list(flow.fields.values()))


def error(values, reference):
    return np.linalg.norm(values - reference) / np.linalg.norm(reference)


@pytest.fixture(scope="module")
def flow():
    return solve(PAIR, 128, 20)


def test_matches_an_independent_solver():
    paths = sorted(SHOTS.glob("*/*.h5"))
    if not paths:
        pytest.skip(f"no reference flows in {SHOTS}")
    for path in paths:
        with h5py.File(path) as file:
            sdf, u, v = (
                file[f"{name}_lv2"][:].swapaxes(1, 2).reshape(128, 128)
                for name in ("SDF", "u", "v")
            )
        geometry = SampledGeometry(sdf)
        assert error(stack(solve(geometry, 128, 12))[:2], np.stack([u, v])) < 0.015, path.name


def test_mass_flux_is_the_inflow_at_every_section(flow):
    np.testing.assert_allclose(flow.fields["u"].mean(axis=0), 1, atol=2e-3)


def test_flow_obeys_the_momentum_equation_in_physical_units(flow):
    def dx(field):
        return np.gradient(field, 4 / 128, axis=1)

    def dy(field):
        return np.gradient(field, 4 / 128, axis=0)

    clear = flow.sdf > 0.25
    clear[:3] = clear[-3:] = clear[:, :3] = clear[:, -3:] = False
    for speed, gradient in (
        (flow.fields["u"], dx(flow.fields["p"])),
        (flow.fields["v"], dy(flow.fields["p"])),
    ):
        friction = 0.5 / 20 * (dx(dx(speed)) + dy(dy(speed)))
        force = friction - flow.fields["u"] * dx(speed) - flow.fields["v"] * dy(speed)
        assert error(force[clear], gradient[clear]) < 0.03


def test_pressure_is_zero_along_the_outlet(flow):
    # The outlet's zero-gradient condition leaves a variation the size of the viscous stress.
    edge = 1.5 * flow.fields["p"][:, -1] - 0.5 * flow.fields["p"][:, -2]
    assert abs(edge.mean()) < 1e-5
    assert abs(edge).max() < 0.02
    assert flow.fields["p"][:, 0].min() > 0.1


def test_mirrored_geometry_gives_the_mirrored_flow(flow):
    mirrored = Geometry(tuple(replace(s, y=-s.y, angle=-s.angle) for s in PAIR.shapes))
    u, v, p = stack(solve(mirrored, 128, 20))[:, ::-1]
    np.testing.assert_allclose([u, -v, p], stack(flow), atol=1e-4)


def test_sides_are_periodic():
    high, low = (stack(solve(Geometry((Circle(0, y, 0.25),)), 64, 12)) for y in (1.5, 0))
    np.testing.assert_allclose(high, np.roll(low, 24, axis=1), atol=1e-4)


def test_same_arguments_give_the_same_bits(flow):
    again = solve(PAIR, 128, 20)
    assert stack(again).tobytes() == stack(flow).tobytes()
    assert (again.steps, again.residual) == (flow.steps, flow.residual)


def test_iteration_error_is_small(flow):
    longer = solve(PAIR, 128, 20, tolerance=5e-6)
    assert longer.steps > 1.3 * flow.steps
    assert error(stack(flow)[:2], stack(longer)[:2]) < 6e-4
    assert error(flow.fields["p"], longer.fields["p"]) < 6e-4


@pytest.mark.parametrize("axis", [1, 2])
def test_no_checkerboard(flow, axis):
    # This filter passes a checkerboard unchanged and all but removes a smooth field.
    ripple = np.diff(np.where(flow.sdf > 0.4, stack(flow), np.nan), 4, axis=axis) / 16
    assert np.sqrt(np.nanmean(ripple**2, axis=(1, 2))).max() < 2e-5


def test_flow_converges_under_refinement():
    circle = Geometry((Circle(-0.3, 0.013, 0.3),))
    coarse, middle, fine = (
        stack(solve(circle, 64 * k, 12)).reshape(3, 64, k, 64, k).mean(axis=(2, 4))
        for k in (1, 2, 4)
    )
    clear = circle.signed_distance(*np.meshgrid(cell_centres(64), cell_centres(64))) > 0.1
    first, second = (error(fields[:, clear], fine[:, clear]) for fields in (coarse, middle))
    assert 2 * second < first < 0.02


def test_walls_move_by_less_than_a_cell():
    # All three boxes cover the same cells, so stair-step walls would give them one drag.
    boxes = [Geometry((Box(0, 0, 0.25, b),)) for b in (0.23, 0.25, 0.27)]
    drops = np.array([solve(box, 64, 12).fields["p"][:, 0].mean() for box in boxes])
    assert (drops[1:] > 1.01 * drops[:-1]).all()


@pytest.mark.parametrize("cells", [16, 17, 32, 50, 64, 75, 131])
def test_any_grid_gives_the_same_flow(flow, cells):
    other = solve(PAIR, cells, 20)
    x, y = np.meshgrid(cell_centres(cells), cell_centres(cells))
    np.testing.assert_allclose(other.sdf, PAIR.signed_distance(x, y), atol=1e-6)
    assert other.sdf.dtype == stack(other).dtype == np.float32
    assert not stack(other)[:, other.sdf <= 0].any()
    table = RegularGridInterpolator(
        [cell_centres(128)] * 2,
        np.moveaxis(stack(flow), 0, -1),
        bounds_error=False,
        fill_value=None,
    )
    clear = other.sdf > 0.2
    assert error(stack(other)[:, clear].T, table((y, x))[clear]) < 0.03


@pytest.mark.parametrize("reynolds", [1, 12, 20, 40])
def test_random_obstacles_settle(reynolds):
    for seed in range(4):
        result = solve(drawn(seed), 32, reynolds)
        assert result.residual < 1e-4
        assert 1 < result.fields["u"].max() < 3


@pytest.mark.parametrize("gap", [0, 0.04, 0.1])
def test_pocket_behind_a_narrow_gap_is_at_rest(gap):
    ring = Geometry(
        (
            Box(-0.3, 0, 0.1, 0.4),
            Box(0, 0.3, 0.4, 0.1),
            Box(0, -0.3, 0.4, 0.1),
            Box(0.3, -0.2, 0.1, 0.2),
            Box(0.3, 0.2 + gap, 0.1, 0.2),
        )
    )
    u, v, p = stack(solve(ring, 64, 20))
    pocket = np.s_[29:35, 29:35]
    assert np.hypot(u, v)[pocket].max() < 5e-3
    assert np.ptp(p[pocket]) < 5e-3
    assert p[:, 38:].min() < p[pocket].mean() < p[:, :26].max()


def test_shedding_is_reported():
    with pytest.raises(NoSteadyFlow, match="stayed unsteady"):
        solve(Geometry((Ellipse(-1, 0, 0.2, 0.25, 0.5),)), 64, 50)


def test_divergence_is_reported():
    with pytest.raises(NoSteadyFlow, match="diverged"):
        solve(Geometry((Box(0, 0, 0.1, 1.8),)), 64, 20)


def test_fast_jet_is_solved_with_a_shorter_step():
    jet = solve(Geometry((Box(0, 0, 0.1, 1.4),)), 64, 20)
    assert jet.fields["u"].max() > 4 / 1.2  # The whole inflow passes through an opening 1.2 wide.
    start = np.zeros_like(stack(jet))
    start[0] = 1
    with pytest.raises(NoSteadyFlow, match="diverged"):
        run_to_steady_state(Simulation(jet.sdf, Units.choose(4 / 64, 0.5 / 20), start), 1e-4)


def test_obstacle_on_the_edge_is_refused():
    with pytest.raises(ValueError, match="touches the edge"):
        solve(Geometry((Circle(0, 2, 0.3),)), 64, 20)


@pytest.mark.parametrize(
    ("cells", "reynolds", "remedy"),
    [
        (15, 20, "at least 16"),
        (2049, 20, "at most 2048"),
        (64.0, 20, "whole number"),
        (64, 0, "1 to 200"),
        (64, 201, "1 to 200"),
        (64, float("nan"), "1 to 200"),
    ],
)
def test_unworkable_settings_are_refused(cells, reynolds, remedy):
    with pytest.raises(ValueError, match=remedy):
        solve(PAIR, cells, reynolds)


def test_limits_are_lower_in_3d():
    check_settings(1024, 100)
    for cells, reynolds, remedy in (257, 20, "at most 256"), (32, 61, "1 to 60"):
        with pytest.raises(ValueError, match=remedy):
            check_settings(cells, reynolds, dim=3)


def test_drag_and_lift_balance_the_momentum(flow):
    u, v, p = stack(flow).astype(float)
    dx, viscosity = 4 / 128, 0.5 / 20
    along = (p + u * u - 2 * viscosity * np.gradient(u, dx, axis=1)).sum(axis=0) * dx
    across = (u * v - viscosity * np.gradient(v, dx, axis=1)).sum(axis=0) * dx
    assert flow.drag == pytest.approx(2 * (along[8] - along[-8]) / 0.5, rel=3e-3)
    assert flow.lift == pytest.approx(2 * (across[8] - across[-8]) / 0.5, rel=0.02)


def test_airfoil_lifts_with_its_nose_up():
    assert solve(Geometry((Naca(0, 0, 1.2, 0, 0.4, 0.18, 0.25),)), 64, 20).lift > 0.5


@pytest.mark.slow
def test_sphere_has_the_drag_of_the_standard_curve():
    flow = solve(Geometry((Sphere((0, 0, 0), 0.25),)), 64, 20)
    # Schiller and Naumann's fit gives 2.61 in open flow. The inlet and the sides add to it.
    assert 2.61 < flow.drag < 1.15 * 2.61 and abs(flow.lift) < 1e-3
    np.testing.assert_allclose(flow.fields["w"], flow.fields["v"].swapaxes(0, 1), atol=1e-4)


@pytest.mark.parametrize("names", ["uvp", "uv"])
def test_a_good_start_saves_steps_and_changes_nothing(flow, names):
    inflow = {"u": np.ones((128, 128)), "v": np.zeros((128, 128))}
    given = {name: np.where(flow.sdf > 0, flow.fields[name], np.nan) for name in names}
    if "p" in given:
        given["p"] += 7
    cold, warm = solve(PAIR, 128, 20, start=inflow), solve(PAIR, 128, 20, 1e-4, given, True)
    assert warm.steps < 0.2 * cold.steps
    assert max(error(stack(other), stack(flow)) for other in (cold, warm)) < 6e-4


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ({"u": np.ones((32, 32))}, "has no v"),
        ({"u": np.ones((32, 16))}, r"not \(32, 32\)"),
        ({"u": np.full((32, 32), np.nan)}, "NaN"),
    ],
)
def test_unusable_start_is_refused(start, cause):
    with pytest.raises(ValueError, match=cause):
        solve(PAIR, 32, 20, start=start)


def test_wake_that_only_the_outlet_holds_still_is_found():
    cylinder = Geometry((Circle(0, 0, 0.25),))
    assert solve(cylinder, 128, 55).residual < 1e-4
    with pytest.raises(NoSteadyFlow, match="sheds vortices at Re 55"):
        check_wake(cylinder, 55)


def test_plate_thinner_than_the_trials_cells_still_sheds():
    with pytest.raises(NoSteadyFlow, match="sheds"):
        check_wake(Geometry((Box(0, 0, 0.02, 0.5),)), 30)
