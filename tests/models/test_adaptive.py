"""The adaptive network's parts: patches, interpolation and the first guess."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from hpc_train.geometry.shapes import Circle, Geometry
from hpc_train.models.adaptive import patches
from hpc_train.models.adaptive.doubling import Doubling
from hpc_train.models.adaptive.first_guess import FirstGuess, GuessSettings
from hpc_train.models.adaptive.network import Adaptation, AdaptiveAMRNet
from hpc_train.models.adaptive.plan import Plan
from hpc_train.models.adaptive.refined_area import recording_patches
from hpc_train.models.network import NetworkSpec
from hpc_train.solvers import lbm
from hpc_train.util.portable import portable


def stirred(grid, share=0.2, levels=3, **adaptation):
    """Heads and blocks start at zero, and would hide what comes before them."""
    torch.manual_seed(0)
    spec = NetworkSpec(1, 2, grid, levels)
    plan = Plan.of(spec)
    shares = [share**depth if share < 1 else 1 for depth, _ in enumerate(plan.patch_sides, 1)]
    network = AdaptiveAMRNet(spec, plan, Adaptation(shares, **adaptation), 1e9)
    for weight in network.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    return network.eval()


def ball(grid, centre, radius=6.0):
    """Its distance in cells, which wraps round the first axis."""
    gaps = [torch.arange(side).float() - at for side, at in zip(grid, centre, strict=True)]
    gaps[0] = (gaps[0] + grid[0] / 2) % grid[0] - grid[0] / 2
    return torch.stack(torch.meshgrid(*gaps, indexing="ij")).norm(dim=0)[None, None] - radius


def predicted(network, distance):
    return list(network.by_level(torch.tanh(distance / 4) - 1, distance))


@pytest.mark.parametrize(
    ("grid", "levels"), [((64, 64), 3), ((67, 131), 3), ((128, 128), 1), ((33, 32, 37), 2)]
)
def test_each_level_has_its_grid_and_its_block(grid, levels):
    network = stirred(grid, levels=levels)
    found = predicted(network, ball(grid, [side / 2 for side in grid]))
    spec = NetworkSpec(1, 2, grid, levels)
    assert [own.shape[2:] for own in found] == [spec.level_grid(n) for n in range(levels)]
    earlier = set()
    for own, block in zip(found, network.blocks().values(), strict=True):
        network.zero_grad()
        own.square().sum().backward(retain_graph=True)
        earlier |= set(block)
        assert {p for p in network.parameters() if p.grad is not None} <= earlier
        assert all(p.grad is not None for p in block)
    assert earlier == set(network.parameters())


@pytest.mark.parametrize("periodic", [(False, False), (True, False), (False, True, True)])
def test_on_all_cells_the_sparse_convolution_is_the_usual_one(periodic, monkeypatch):
    dim, grid = len(periodic), (4, 5, 3)[: len(periodic)]
    monkeypatch.setattr(patches, "_CHUNK_VALUES", 7 * 3**dim * 2)
    order = torch.randperm(math.prod(grid))
    places = torch.cartesian_prod(*map(torch.arange, grid))[order][None]
    field = torch.randn(1, 2, *grid, dtype=torch.float64)
    weight = torch.randn(2, 2, *[3] * dim, dtype=torch.float64)
    wide = field
    for axis, wraps in enumerate(periodic):
        widths = [int(n == axis) for n in reversed(range(dim)) for _ in range(2)]
        wide = functional.pad(wide, widths, "circular" if wraps else "constant")
    expected = (functional.conv2d if dim == 2 else functional.conv3d)(wide, weight)
    rows, matrix = field.flatten(2).mT[:, order], weight.flatten(2).mT.flatten(1)
    found = patches._Convolution.apply(rows, matrix, patches.Neighbours(grid, periodic)(places))
    torch.testing.assert_close(found, expected.flatten(2).mT[:, order])

    some = patches.Neighbours(grid, periodic)(places[:, :12])
    arguments = rows[:, :12].clone().requires_grad_(), matrix.clone().requires_grad_()
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *own: patches._Convolution.apply(*own, some), arguments, fast_mode=True)


def test_doubling_is_exact_for_a_cubic():
    def cubic(side):
        y, x = torch.meshgrid(*[(torch.arange(side) + 0.5) / side] * 2, indexing="ij")
        return (y**3 - y * x**2 + x)[None, None]

    torch.testing.assert_close(Doubling((8, 8), ())(cubic(8)), cubic(16))


def test_the_wall_is_refined_and_the_far_field_is_not():
    network, distance = stirred((128, 128)), ball((128, 128), (40, 90))
    with recording_patches(network, 1) as levels:
        predicted(network, distance)
        found, distance = levels()[0], distance[0, 0]
    assert (found[distance.abs() < 1] == 2).all()
    assert (found[distance > 30] == 0).float().mean() > 0.9


def test_the_prediction_does_not_jump_when_the_patches_change():
    network, flows, areas = stirred((64, 64)), [], []
    with recording_patches(network, 4) as levels, torch.no_grad():
        for x in torch.linspace(30, 30.5, 26):
            flows.append(predicted(network, ball((64, 64), (31.5, x)))[-1])
            areas.append(levels() > 0)
    assert (areas[0] != areas[-1]).any()
    steps = torch.stack(flows).diff(dim=0).flatten(1).abs().amax(1)
    assert steps.max() < 2 * steps.median()


def test_training_and_each_sample_alone_give_the_same():
    network = stirred((64, 72))
    both = torch.cat([ball((64, 72), (20, 30)), ball((64, 72), (40, 50), 9)])
    alone = torch.cat([predicted(network, own[None])[-1] for own in both])
    torch.testing.assert_close(predicted(network.train(), both)[-1], alone)


def test_along_a_shifted_axis_it_is_alike_everywhere():
    network, distance = stirred((64, 64), shifted=(True, False)), ball((64, 64), (27.3, 30))
    moved = predicted(network, distance.roll(32, 2))[-1]
    torch.testing.assert_close(moved, predicted(network, distance)[-1].roll(32, 2))


def test_the_arithmetic_follows_the_refined_area():
    def arithmetic(share):
        network = stirred((64, 64), share)
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            predicted(network, ball((64, 64), (30, 30)))
        return counter.get_total_flops()

    least, half, whole = map(arithmetic, (0.25, 0.5, 1))
    assert whole - half == 2 * (half - least) > 0


@pytest.fixture(scope="module")
def cylinder():
    """The distance in cells and the solver's velocity. The viscosity is 8 cells over Re 12."""
    flow = lbm.solve(Geometry((Circle(0.1, 0.2, 0.3),)), 64, 12.0)
    velocity = torch.from_numpy(np.stack([flow.fields["v"], flow.fields["u"]]))
    return torch.from_numpy(flow.sdf * 16).float()[None, None], velocity


def guess(distance, axis=1, sign=1):
    return FirstGuess(GuessSettings(axis, sign, 8 / 12, True, 48), (64, 64))(distance)[0]


def test_the_first_guess_is_near_the_solver(cylinder):
    distance, velocity = cylinder
    departure = velocity - torch.tensor([0.0, 1.0]).view(2, 1, 1)
    error = (guess(distance) - departure) * (distance[0] > 0)
    assert error.norm() < 0.03 * velocity.norm() < 0.1 * departure.norm()


def test_the_first_guess_is_the_same_for_any_direction_and_runtime(cylinder):
    distance, close = cylinder[0], {"rtol": 0, "atol": 5e-4}
    usual = guess(distance)
    torch.testing.assert_close(guess(distance.mT, axis=0), usual.mT.flip(0), **close)
    backwards = usual.flip(2) * torch.tensor([1.0, -1.0]).view(2, 1, 1)
    torch.testing.assert_close(guess(distance.flip(3), sign=-1), backwards, rtol=0, atol=2e-3)
    with portable():
        torch.testing.assert_close(guess(distance), usual, rtol=0, atol=1e-5)


def test_without_a_body_the_first_guess_is_the_stream():
    assert not guess(torch.full((1, 1, 64, 64), 30.0)).any()
