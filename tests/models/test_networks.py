import pytest
import torch

from hpc_train.config.values import GRID_MODELS
from hpc_train.models.choice import make_network
from hpc_train.models.network import NetworkSpec
from hpc_train.runs.options import parse_options


def network(name, preset, shape, **options):
    torch.manual_seed(0)
    return make_network(shape, parse_options({"model_name": name, "preset": preset, **options}))


def shaken(model):
    for parameter in model.parameters():  # Much starts at zero, which would hide any fault.
        parameter.data += 0.03 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("name", GRID_MODELS)
@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.parametrize(
    ("grid", "levels"), [((79, 172), 3), ((16, 16), 1), ((8, 9), 1), ((16, 20, 24), 2)]
)
def test_each_level_has_its_grid_and_each_weight_a_block(name, preset, grid, levels):
    shape = NetworkSpec(2, 3, grid, levels, "reflect", 0.1)
    with torch.device("meta"):  # Shapes without arithmetic.
        model = network(name, preset, shape)
        outputs = list(model.by_level(torch.zeros(1, 2, *grid)))
    assert [o.shape for o in outputs] == [(1, 3, *shape.level_grid(n)) for n in model.levels]
    in_blocks = [id(weight) for block in model.blocks().values() for weight in block]
    assert set(in_blocks) == set(map(id, model.parameters()))


@pytest.mark.parametrize(("name", "millions"), [("UNet", 14), ("Pix2PixHD", 46), ("AMR_Net", 46)])
def test_the_published_sizes(name, millions):
    with torch.device("meta"):
        model = network(name, "paper", NetworkSpec(1, 2, (1024, 1024), 3))
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, rel=0.05)


@pytest.mark.parametrize("grid", [(32, 48), (16, 16, 16)])
def test_a_patch_of_the_patched_unet_sees_itself_alone(grid):
    model = shaken(network("Patched_UNet", "fast", NetworkSpec(1, 1, grid, 2)))
    inputs = torch.randn(2, 1, *grid, requires_grad=True)
    model(inputs)[(1, 0, *[-1] * (len(grid) - 1), 0)].backward()
    expected = torch.zeros(inputs.shape, dtype=torch.bool)
    expected[(1, 0, *(slice(n // 2, None) for n in grid[:-1]), slice(grid[-1] // 2))] = True
    assert torch.equal(inputs.grad != 0, expected)


def test_the_published_amr_net_in_chunks_is_pix2pixhd():
    model = network("Pix2PixHD", "paper", NetworkSpec(1, 2, (64, 128), 3, "reflect")).eval()
    inputs, calls = torch.randn(1, 1, 64, 128), []
    model.enhancers[-1].register_forward_hook(lambda _, given, __: calls.append(given[0].shape))
    with torch.no_grad():
        whole = model(inputs)
        model.chunk_bytes = 1
        torch.testing.assert_close(model(inputs), whole, atol=1e-7, rtol=1e-5)
    assert calls[:2] == [(1, 1, 64, 128), (1, 1, 34, 50)]
