"""On a periodic axis, no derivative or measure may notice where the seam lies."""

import math

import numpy as np
import pytest
import torch

from hpc_train.datasets.layout import Layout
from hpc_train.problems.steady import physics
from hpc_train.problems.steady.label_free import Residuals
from hpc_train.problems.steady.metrics import NAMES, Metrics
from hpc_train.problems.steady.trust.residuals import continuity_residual

BOTH = (True, True)


def taylor_green(*sides):
    """On (1, [v, u], y, x), with its pressure and spacing. The seam is no line of symmetry."""
    spacing = [2 * math.pi / n for n in sides]
    axes = (0.4 + step * torch.arange(n).double() for step, n in zip(spacing, sides, strict=True))
    y, x = torch.meshgrid(*axes, indexing="ij")
    velocity = torch.stack([-x.cos() * y.sin(), x.sin() * y.cos()])[None]
    return velocity, (((2 * x).cos() + (2 * y).cos()) / 4)[None, None], spacing


def test_taylor_green_holds_in_every_cell():
    velocity, pressure, spacing = taylor_green(100, 72)
    convection, grad_p, diffusion = physics.momentum_parts(velocity, pressure, spacing, BOTH)
    assert convection.shape == velocity.shape and convection.abs().max() > 0.49
    torch.testing.assert_close(convection, -grad_p, atol=3e-3, rtol=0)
    torch.testing.assert_close(diffusion, -2 * velocity, atol=3e-3, rtol=0)
    divergence = physics.divergence(velocity, spacing, BOTH)
    torch.testing.assert_close(divergence, 0 * pressure, atol=1e-3, rtol=0)
    curl, _, diffusion = physics.momentum_parts(velocity, None, spacing, BOTH)
    torch.testing.assert_close(curl, 0 * pressure, atol=1e-3, rtol=0)
    assert diffusion.abs().max() == pytest.approx(4, rel=0.01)
    assert physics.divergence(velocity, spacing, (False, True)).shape[2:] == (98, 72)


def measures(grid, periodic, targets, shift):
    """Of random fields round a ball, with everything moved by `shift` cells on each axis."""
    torch.manual_seed(0)
    layout = Layout(("SDF",), targets, grid, 2, False, True, periodic=periodic)
    cells = torch.tensor(np.indices(grid)).double()
    sdf = ((cells - 7.2).norm(dim=0) - 2.5)[None, None]
    truth = (1 + 0.5 * torch.randn(1, len(targets), *grid).double()) * (sdf > 0)
    flow = truth + 0.1 * torch.randn_like(truth)
    axes = list(range(2, 2 + len(grid)))
    flow, truth, sdf = (field.roll(shift, axes) for field in (flow, truth, sdf))
    fluid, spacing = (sdf > 0).double(), (0.5, 1.0, 0.7)[-len(grid) :]
    residuals = Residuals(["continuity", "momentum", "wall"], layout, spacing)
    residuals.scales = residuals.calibrate({"targets1": truth, "fluid1": fluid, "given": sdf}, 0.1)
    found = Metrics(["all"], layout, spacing, 1.0)(flow, truth, fluid, sdf)
    return {name: value.item() for name, value in (found | residuals(flow, sdf, fluid)).items()}


@pytest.mark.parametrize(
    ("grid", "periodic", "targets", "shift"),
    [
        ((20, 16), BOTH, ("u", "v", "p"), (10, 8)),
        ((20, 10), (False, True), ("u", "v", "p"), (0, 5)),
        ((20, 16), (True, False), ("u", "v"), (10, 0)),
        ((16, 12, 20), (True, False, True), ("u", "v", "w", "p"), (8, 0, 10)),
    ],
)
def test_losses_and_metrics_stay_when_a_body_moves_over_the_seam(grid, periodic, targets, shift):
    inside = measures(grid, periodic, targets, (0,) * len(grid))
    assert measures(grid, periodic, targets, shift) == pytest.approx(inside, rel=1e-9)
    assert all(inside.values()) and ("p" not in targets or inside.keys() > set(NAMES))
    unwrapped = measures(grid, (), targets, shift)
    assert all(unwrapped[name] != inside[name] for name in ("divergence", "seam_jump", "momentum"))


def test_the_continuity_residual_sees_a_source_on_the_seam():
    velocity, _, spacing = taylor_green(32, 32)
    velocity, fluid = velocity[0].numpy(), np.ones((32, 32), bool)
    assert continuity_residual(velocity, fluid, spacing, BOTH) < 1e-9
    error = np.zeros_like(velocity)
    error[1] = 0.1 * np.linspace(-1, 1, 32)  # Its divergence is uniform, except on the seam.
    found = continuity_residual(velocity + error, fluid, spacing, BOTH)
    assert found == pytest.approx(
        np.linalg.norm(error) / np.linalg.norm(velocity + error), rel=0.01
    )
    moved = np.roll(velocity + error, 11, -1)
    assert continuity_residual(moved, fluid, spacing, BOTH) == pytest.approx(found)
