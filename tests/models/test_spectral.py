import pytest
import torch

from hpc_train import InputError
from hpc_train.models.choice import check_model_args, make_network
from hpc_train.models.network import NetworkSpec
from hpc_train.runs.options import parse_options


def options(arguments=None):
    return parse_options({"model_name": "sPECTRAL", "model_args": arguments})


def network(grid, periodic, arguments="width=8,depth=2,stride=2"):
    torch.manual_seed(0)
    model = make_network(NetworkSpec(2, 3, grid, 1, periodic=periodic), options(arguments))
    for parameter in model.parameters():  # Much starts at zero, which would hide any fault.
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.position.weight.data.zero_()
    return model


@pytest.mark.parametrize(
    ("grid", "periodic"), [((12, 10), (True, False)), ((8, 10, 12), (False, True, True))]
)
def test_it_commutes_with_a_shift_along_the_periodic_axes_alone(grid, periodic):
    model, inputs = network(grid, periodic), torch.randn(2, 2, *grid)
    for axis, wraps in enumerate(periodic, 2):
        difference = (model(inputs.roll(4, axis)) - model(inputs).roll(4, axis)).abs().max()
        difference /= model(inputs).abs().max()
        assert difference < 1e-4 if wraps else difference > 1e-2


@pytest.mark.parametrize("grid", [(13, 10), (6, 7, 9)])
def test_a_cell_sees_all_of_its_own_sample_and_no_other(grid):
    inputs = torch.randn(3, 2, *grid, requires_grad=True)
    network(grid, ())(inputs)[1].flatten()[0].backward()
    assert inputs.grad[1].all() and not inputs.grad[::2].any()


@pytest.mark.parametrize("grid", [(8, 12), (4, 6, 8)])
def test_without_its_trunk_a_block_sees_itself_alone(grid):
    model, inputs = network(grid, ()), torch.randn(1, 2, *grid, requires_grad=True)
    del model.trunk[:]
    model(inputs)[(0, 2, *[side - 3 for side in grid])].backward()
    expected = torch.zeros(inputs.shape, dtype=torch.bool)
    expected[(..., *[slice(side - 4, side - 2) for side in grid])] = True
    assert torch.equal(inputs.grad != 0, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("widht=8", "Did you mean 'width'"),
        ("spec=1", "model_args"),
        *[(f"{name}=0", "1 or more") for name in ("width", "depth", "stride", "modes")],
        ("width=wide", "model_args"),
        ("stride=2.5", "model_args"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    check_model_args(options("width=8,modes=3"))
    with pytest.raises(InputError, match=message):
        check_model_args(options(arguments))


@torch.no_grad()
def test_kept_filters_give_the_same_bits_and_are_then_dropped():
    model, inputs = network((12, 10), (True, False)), torch.randn(1, 2, 12, 10)
    before, builds, first = model(inputs), [], model.trunk[0].filters[0]
    first.register_forward_hook(lambda *_: builds.append(1))
    with model.keeping_filters():
        assert torch.equal(model(inputs), before) and torch.equal(model(inputs), before)
    assert len(builds) == 1
    first.gains += 1
    assert not torch.allclose(model(inputs), before)
