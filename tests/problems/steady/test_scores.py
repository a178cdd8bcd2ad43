import pytest
import torch

from hpc_train import InputError
from hpc_train.datasets.layout import Layout
from hpc_train.problems.mirroring import negated_fields
from hpc_train.problems.steady.mirror import Mirror
from hpc_train.problems.steady.scores import Comparison

FLUID = torch.tensor([[[[1.0, 1.0, 0.0]]]])
TRUTH = torch.tensor([[[[6.0, 8.0, 0.0]], [[0.0, 0.0, 0.0]]]])
PREDICTION = torch.tensor([[[[12.0, 8.0, 99.0]], [[0.0, -4.0, 99.0]]]])
SPREAD = torch.tensor([1.0, 40.0]).view(2, 1, 1)
UNIT = torch.tensor([2.0, 1.0]).view(2, 1, 1)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("mae", 7 / 4),
        ("mse", 25 / 4),
        ("rmse", 2.5),
        ("huber", (0.1 * 2.95 + 0.1 * 3.95) / 4),
        ("rel_l2", (0.6 + 8**0.5 / 2) / 2),
    ],
)
def test_losses_count_fluid_cells_in_preprocessed_units(kind, value):
    assert Comparison(PREDICTION, TRUTH, FLUID).loss(kind, UNIT, SPREAD).item() == pytest.approx(
        value
    )
    for fluid in (FLUID, 0 * FLUID):
        exact = TRUTH.clone().requires_grad_()
        Comparison(exact, TRUTH * fluid, fluid).loss(kind, UNIT, SPREAD).backward()
        assert exact.grad.isfinite().all()


def test_relative_error():
    overall, per_target = Comparison(PREDICTION, TRUTH, FLUID).relative()
    assert overall.item() == pytest.approx(52**0.5 / 10)
    assert per_target[0, 0] == pytest.approx(0.6) and per_target[0, 1].isnan()
    assert Comparison(PREDICTION * torch.nan, TRUTH, FLUID).relative()[0].isinf()


def layout(inputs, targets, grid=(4, 4), levels=1):
    return Layout(inputs, targets, grid, levels, False, True)


def test_which_fields_change_sign():
    airfoil = layout(("SDF", "u_inf", "v_inf"), ("Ux", "Uy", "p"))
    assert negated_fields("y", airfoil, None) == ("v_inf", "Uy")
    vorticity = layout(("SDF",), ("omega",))
    assert negated_fields("y", vorticity, ("omega",)) == ("omega",)
    with pytest.raises(InputError, match="omega changes sign"):
        negated_fields("y", vorticity, None)
    with pytest.raises(InputError, match="no such axis"):
        negated_fields("z", airfoil, None)


def test_each_sample_is_mirrored_in_every_other_epoch():
    mirror = Mirror("y", ("v",), layout(("SDF",), ("u", "v")), samples=20, seed=0)
    batch = {"index": torch.arange(20), "given": torch.rand(20, 1, 4, 4)}
    batch["targets0"] = original = torch.rand(20, 2, 4, 4)
    image = original.flip(2) * torch.tensor([1, -1]).view(2, 1, 1)
    first, second = (mirror(batch, epoch)["targets0"] for epoch in (0, 1))
    torch.testing.assert_close(first + second, original + image)
    assert 0 < (first == original).flatten(1).all(1).sum() < 20
    alone = mirror({name: values[7:8] for name, values in batch.items()}, 0)
    assert torch.equal(alone["targets0"][0], first[7])


def test_coarse_levels_stay_aligned_on_an_odd_grid():
    mirror = Mirror("y", (), layout(("SDF",), ("u",), (3, 2), levels=2), samples=1, seed=0)
    rows = torch.tensor([1.0, 2.0, 6.0]).view(1, 1, 3, 1).expand(1, 1, 3, 2)
    coarse = torch.tensor([1.5, 6.0]).view(1, 1, 2, 1)
    batch = {"index": torch.tensor([0]), "given": rows, "targets1": rows, "targets0": coarse}
    batch |= {"fluid1": torch.ones_like(rows), "fluid0": torch.ones_like(coarse)}
    seen = sorted(mirror(batch, epoch)["targets0"].flatten().tolist() for epoch in (0, 1))
    assert seen == [[1.5, 6.0], [4.0, 1.0]]


@pytest.mark.parametrize("size", [1e-15, 1e15])
def test_the_relative_loss_does_not_depend_on_the_units(size):
    truth, unit = torch.full((1, 1, 4, 4), size), torch.full((1, 1, 1), size)
    loss = Comparison(1.01 * truth, truth, torch.ones_like(truth)).loss("rel_l2", unit, unit)
    assert loss.item() == pytest.approx(0.01, rel=1e-4)
