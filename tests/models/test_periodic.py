import numpy as np
import pytest
import torch
from torch.nn import functional

from hpc_train.models.blocks import LayerFactory, Residual, channels_last, random_waves
from hpc_train.models.choice import make_network
from hpc_train.models.network import NetworkSpec
from hpc_train.models.padding import PaddedGrid
from hpc_train.models.wrapping import continued, enlarged
from hpc_train.runs.options import parse_options

slow = pytest.mark.slow
BOTH, ONLY_X, ONLY_Y = (True, True), (False, True), (True, False)


def network(name, grid, levels, periodic, preset="fast", padding="zeros"):
    """Without the position embedding, which is the one part that a shift must change."""
    torch.manual_seed(0)
    spec = NetworkSpec(1, 2, grid, levels, padding, periodic=periodic)
    model = make_network(spec, parse_options({"model_name": name, "preset": preset})).eval()
    for key, parameter in model.named_parameters():
        if key.endswith("position"):
            parameter.data.zero_()
        elif not parameter.any():  # Much starts at zero, which would hide any fault.
            parameter.data += 0.03 * torch.randn_like(parameter)
    return model


def assert_close(found, expected):
    """Relative to the variation, which is slight in an untrained published network."""
    variation = expected.flatten(2).std(2).mean()
    assert (found - expected).abs().max() < 2e-3 * variation


@pytest.mark.parametrize(("before", "after"), [(0, 2), (2, 0), (1, 1), (2, 3), (4, 4), (7, 12)])
def test_a_field_continues_from_its_other_end(before, after):
    found = continued(torch.arange(5)[None], 1, before, after)
    assert found.tolist() == [[n % 5 for n in range(-before, 5 + after)]]


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate"])
@pytest.mark.parametrize("periodic", [BOTH, ONLY_X, (True, False, True)])
def test_a_convolution_wraps_some_axes_and_pads_the_others(mode, periodic):
    dim = len(periodic)
    conv = LayerFactory(dim, mode, Residual, periodic).conv(3, 4, size=5)
    field = torch.randn(2, 3, *[6, 7, 8][:dim]).contiguous(memory_format=channels_last(dim))
    wraps = [2 * own for own in periodic[::-1] for _ in range(2)]
    others = "constant" if mode == "zeros" else mode
    whole = functional.pad(functional.pad(field, wraps, "circular"), [2 - n for n in wraps], others)
    expected = (functional.conv2d if dim == 2 else functional.conv3d)(whole, conv.weight, conv.bias)
    torch.testing.assert_close(conv(field), expected)
    assert conv(field).is_contiguous(memory_format=channels_last(dim))


def test_an_axis_that_the_strides_do_not_divide_gets_margins_from_its_other_end():
    grid = PaddedGrid.around((6, 36, 50), (False, True, True), 4, 4)
    cells = torch.tensor(np.indices((6, 36, 50))).float()
    padded = grid.pad(cells[None])
    assert padded[0, 0, :, 0, 0].tolist() == [0, 1, 2, 3, 4, 5, 5, 5]
    assert padded[0, 1, 0, :, 0].tolist() == list(range(36))
    assert padded[0, 2, 0, 0, :].tolist() == [n % 50 for n in range(-8, 60)]
    assert torch.equal(grid.crop(padded)[0], cells)
    assert torch.equal(grid.crop(padded[..., ::4, ::4, ::4], 4)[0], cells[..., ::4, ::4, ::4])


def test_interpolation_crosses_the_seam():
    row = torch.tensor([4.0, 0, 8]).view(1, 1, 1, 3)
    assert enlarged(row, (1, 6), BOTH).flatten().tolist() == [5, 3, 1, 2, 6, 7]
    assert enlarged(row, (1, 5), BOTH).flatten().tolist() == [5, 3, 1, 2, 6]
    assert enlarged(row, (1, 6), ONLY_Y).flatten().tolist() == [4, 3, 1, 2, 6, 8]


def test_the_position_embedding_starts_without_a_jump_at_the_seam():
    torch.manual_seed(0)
    power = torch.fft.rfft(random_waves(32, (5, 32), ONLY_X)).abs()
    assert power[..., 1].max() > 1 and power[..., 4:].max() < 1e-4


@pytest.mark.parametrize(
    ("name", "preset", "grid", "levels", "periodic", "shift"),
    [
        ("AMR_Net", "fast", (64, 64), 3, BOTH, 16),
        ("Pix2PixHD", "fast", (33, 32), 2, ONLY_X, 8),
        ("AMR_Net", "fast", (16, 17, 16), 2, (True, False, True), 4),
        ("UNet", "fast", (32, 35), 2, ONLY_Y, 8),
        ("Patched_UNet", "fast", (16, 16), 1, BOTH, 4),
        pytest.param("AMR_Net", "paper", (32, 48), 2, BOTH, 16, marks=slow),
        pytest.param("UNet", "paper", (16, 21), 1, ONLY_Y, 8, marks=slow),
        pytest.param("UNet", "paper", (8, 8, 8), 1, (True, True, True), 4, marks=slow),
    ],
)
def test_a_shifted_input_gives_the_shifted_output(name, preset, grid, levels, periodic, shift):
    model = network(name, grid, levels, periodic, preset, "replicate")
    inputs = torch.randn(1, 1, *grid)
    axes = [axis for axis, wraps in enumerate(periodic, 2) if wraps]
    with torch.no_grad():
        moved = model.by_level(inputs.roll([shift] * len(axes), axes))
        for level, found, output in zip(model.levels, moved, model.by_level(inputs), strict=True):
            assert_close(found, output.roll([shift >> (levels - 1 - level)] * len(axes), axes))


@pytest.mark.parametrize(
    ("name", "preset", "grid", "levels"),
    [
        ("UNet", "fast", (50, 36), 2),
        ("AMR_Net", "fast", (67, 65), 3),
        ("AMR_Net", "fast", (21, 4, 19), 2),
        pytest.param("Pix2PixHD", "paper", (50, 36), 2, marks=slow),
        pytest.param("UNet", "paper", (50, 35), 2, marks=slow),
    ],
)
def test_the_true_ends_are_neighbours_on_any_grid(name, preset, grid, levels):
    """A cell depends on its neighbour across the seam far more than on a distant cell."""
    model = network(name, grid, levels, (True, False, True) if len(grid) == 3 else BOTH, preset)
    inputs = torch.randn(1, 1, *grid, requires_grad=True)
    output = model(inputs)
    assert output.shape[2:] == grid
    for axis in (2, -1):
        for end, across in ((0, -1), (-1, 0)):
            line = output.select(axis, end)
            (slope,) = torch.autograd.grad(line, inputs, torch.randn_like(line), retain_graph=True)
            reach = slope.movedim(axis, 0).flatten(1).norm(dim=1)
            assert reach[across] > max(0.02 * reach[end], 2 * reach[len(reach) // 2])


@pytest.mark.parametrize(
    ("preset", "grid", "levels", "periodic"),
    [
        ("fast", (32, 32), 3, BOTH),
        ("fast", (27, 21), 2, ONLY_X),
        ("fast", (8, 9, 8), 2, (True, True, False)),
        pytest.param("paper", (32, 50), 2, BOTH, marks=slow),
    ],
)
def test_chunks_take_their_halo_from_across_the_seam(preset, grid, levels, periodic):
    model = network("AMR_Net", grid, levels, periodic, preset, "reflect")
    inputs, calls = torch.randn(1, 1, *grid, requires_grad=True), []
    model.enhancers[-1].register_forward_hook(lambda *_: calls.append(1))

    def output_and_slope():
        output = model(inputs)
        return output, *torch.autograd.grad(output.square().sum(), inputs)

    together = output_and_slope()
    model.chunk_bytes = 1
    for found, expected in zip(output_and_slope(), together, strict=True):
        assert_close(found, expected)
    assert len(calls) > 2 ** len(grid)


def test_wrapping_keeps_the_names_of_the_weights():
    plain, wrapping = (network("AMR_Net", (32, 32), 2, own).state_dict() for own in ((), BOTH))
    assert {k: v.shape for k, v in plain.items()} == {k: v.shape for k, v in wrapping.items()}


@slow
def test_a_wrapping_block_compiles_as_one_graph():
    block = network("AMR_Net", (32, 32), 2, ONLY_X, padding="reflect").enhancers[0].block
    features = torch.randn(2, 32, 6, 7, requires_grad=True)
    compiled = torch.compile(block, backend="aot_eager", fullgraph=True)
    slopes = [torch.autograd.grad(f(features).square().sum(), features) for f in (block, compiled)]
    torch.testing.assert_close(*slopes)
