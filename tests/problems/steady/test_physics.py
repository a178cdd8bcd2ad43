import math

import numpy as np
import pytest
import torch

from hpc_train import InputError
from hpc_train.datasets.layout import Layout
from hpc_train.problems.steady import physics
from hpc_train.problems.steady.label_free import Residuals
from hpc_train.problems.steady.metrics import Metrics

VISCOSITY = 1 / 20


def grid(*sides):
    """Cell centres on [0, 1] along each axis, and the spacing."""
    axes = ((torch.arange(n, dtype=torch.double) + 0.5) / n for n in sides)
    return torch.meshgrid(*axes, indexing="ij"), [1 / n for n in sides]


def kovasznay(*sides):
    """(1, [u, v, p], ...), with w = 0 before p in 3-D."""
    (*_, y, x), spacing = grid(*sides)
    decay = 1 / (2 * VISCOSITY) - math.sqrt(1 / (2 * VISCOSITY) ** 2 + 4 * math.pi**2)
    wave = torch.exp(decay * x)
    u = 1 - wave * torch.cos(2 * math.pi * y)
    v = decay / (2 * math.pi) * wave * torch.sin(2 * math.pi * y)
    return torch.stack([u, v, *[0 * u] * (len(sides) - 2), (1 - wave**2) / 2])[None], spacing


def momentum(velocity, pressure, viscosity, spacing):
    convection, grad_p, diffusion = physics.momentum_parts(velocity, pressure, spacing)
    return convection + grad_p - viscosity * diffusion


def residual_sizes(sides, viscosity=VISCOSITY):
    flow, spacing = kovasznay(*sides)
    velocity, pressure = flow[:, :-1].flip(1), flow[:, -1:]
    residuals = [
        physics.divergence(velocity, spacing),
        momentum(velocity, pressure, viscosity, spacing),
        momentum(velocity, None, viscosity, spacing),
    ]
    return np.array([residual.square().mean().sqrt() for residual in residuals])


@pytest.mark.parametrize("depth", [(), (6,)])
def test_kovasznay_residuals_vanish_at_second_order(depth):
    coarse, fine = (residual_sizes((*depth, 3 * n, 2 * n)) for n in (16, 32))
    np.testing.assert_allclose(coarse / fine, 4, rtol=0.1)
    assert (residual_sizes((*depth, 96, 64), 2 * VISCOSITY)[1:] > 100 * fine[1:]).all()


def calibrated(flow, spacing, targets, given=None, inputs=("a",)):
    layout = Layout(inputs, targets, tuple(flow.shape[2:]), 1, False, False)
    fluid = torch.ones_like(flow[:, :1])
    batch = {"targets0": flow, "fluid0": fluid, "given": fluid if given is None else given}
    return Residuals(["momentum"], layout, spacing).calibrate(batch, None)


def test_the_labels_give_their_viscosity():
    flow, spacing = kovasznay(96, 64)
    for targets in (("u", "v", "p"), ("Ux", "Uy")):
        found = calibrated(flow[:, : len(targets)], spacing, targets).viscosity
        assert found == pytest.approx(VISCOSITY, rel=0.01)
    reynolds = torch.full_like(flow[:, :1], 10)
    found = calibrated(flow, spacing, ("u", "v", "p"), reynolds, ("Re",)).viscosity
    assert found == pytest.approx(10 * VISCOSITY, rel=0.01)
    with pytest.raises(InputError, match="no viscosity makes"):
        calibrated(flow.flip(-1), spacing, ("u", "v", "p"))


def test_the_wall_term_is_the_slip_at_the_true_wall():
    (y, _), _ = grid(20, 8)
    distance = torch.minimum(y - 0.23, 2 - y)[None, None]
    shear = torch.cat([0 * distance, 5 * distance], 1)
    for backwards in ([], [2]):
        both = torch.cat([shear, shear + torch.tensor([0.3, 0.4]).view(2, 1, 1)]).flip(backwards)
        slip = physics.wall_slip(both, distance.expand(2, -1, -1, -1).flip(backwards))
        assert slip.tolist() == pytest.approx([0, 0.5], abs=1e-6)


def test_terms_over_no_cell_are_zero_with_a_finite_gradient():
    velocity = torch.ones(1, 2, 8, 8, requires_grad=True)
    none = torch.zeros(1, 1, 8, 8)
    total = physics.wall_slip(velocity, none + 1) + physics.rms(velocity, none)
    total.backward()
    assert total < 1e-12
    assert velocity.grad.isfinite().all()


def test_metrics_of_a_known_error():
    """A 4 x 4 block in a stream of 1, with a wake of 0.5 behind and a pressure of 2 before it."""
    layout = Layout(("SDF",), ("u", "v", "p"), (16, 16), 2, False, True)
    y, x = torch.meshgrid(torch.arange(16.0), torch.arange(16.0), indexing="ij")
    sdf = (torch.maximum((y - 3.5).abs(), (x - 3.5).abs()) - 2)[None, None]
    fluid = (sdf > 0).float()
    wake = (x > 5) & (y >= 2) & (y <= 5)
    truth = torch.stack([1 - 0.5 * wake, 0 * x, 2.0 * (x < 2)])[None] * fluid
    metrics = Metrics(["all"], layout, (1, 1), 1.0)

    def measured(change):
        return {k: v.item() for k, v in metrics(truth + change, truth, fluid, sdf).items()}

    far_wake = measured(torch.stack([0.1 * wake * (x >= 11), 0 * x, 0 * x]))
    assert far_wake["wake_error"] == pytest.approx(0.2 * math.sqrt(0.5))
    assert far_wake["max_error"] == pytest.approx(0.05)
    assert far_wake["near_wall_error"] == far_wake["drag_error"] == 0
    assert far_wake["seam_jump"] == pytest.approx(0, abs=1e-9)
    u = truth[0, 0][fluid[0, 0] > 0]
    assert far_wake["vrmse"] == pytest.approx((0.2 / 240) ** 0.5 / u.std(correction=0).item() / 2)
    scaled = measured(0.25 * truth)
    assert scaled["near_wall_error"] == scaled["drag_error"] == pytest.approx(0.25)
    assert measured(torch.stack([0 * x, 0 * x, 1.0 * (y < 2)]))["lift_error"] == pytest.approx(0.5)
    one_patch = measured(torch.stack([0 * x, 0.1 * (x >= 8) * (y >= 8), 0 * x]))
    size = (truth.square().sum() / 240).sqrt().item()
    assert one_patch["seam_jump"] == pytest.approx(0.1 * math.sqrt(0.5) / size)
    assert one_patch["divergence"] > 0.01 > measured(0)["divergence"]
