import pytest
import torch

from hpc_train.models.amr_net import AMRNet
from hpc_train.models.network import NetworkSpec


def network(grid, levels, **settings):
    torch.manual_seed(0)
    model = AMRNet(NetworkSpec(2, 3, grid, levels, **settings), 2.5e8).double()
    for parameter in model.parameters():  # Much starts at zero, which would hide any fault.
        parameter.data += 0.03 * torch.randn_like(parameter)
    return model


def outputs_and_gradients(model, inputs):
    model.zero_grad()
    outputs = list(model.by_level(inputs))
    sum(output.square().sum() for output in outputs).backward()
    return outputs, [parameter.grad.clone() for parameter in model.parameters()]


@pytest.mark.parametrize(
    ("grid", "levels", "padding", "coarsest"),
    [
        ((64, 64), 3, "zeros", (16, 16)),
        ((128, 136), 3, "zeros", (32, 34)),
        ((32, 32), 3, "reflect", (8, 8)),
        ((16, 16), 3, "reflect", (4, 4)),
        ((79, 43), 2, "replicate", (40, 22)),
        ((16, 16, 24), 2, "zeros", (8, 8, 12)),
    ],
)
def test_patch_by_patch_equals_all_patches_at_once(grid, levels, padding, coarsest):
    model = network(grid, levels, padding_mode=padding)
    inputs = torch.randn(2, 2, *grid, dtype=torch.double)
    calls = []
    model.enhancers[-1].register_forward_hook(lambda *_: calls.append(1))
    together = outputs_and_gradients(model, inputs)
    assert len(calls) == 1
    assert [o.shape for o in together[0][:: levels - 1]] == [(2, 3, *coarsest), (2, 3, *grid)]
    model.chunk_bytes = 1
    torch.testing.assert_close(outputs_and_gradients(model, inputs), together)
    assert len(calls) > 2 ** ((levels - 1) * len(grid))


def test_chunks_keep_less_for_the_backward_pass():
    def kept(model):
        sizes = {}

        def note(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            output = model(torch.zeros(4, 2, 128, 128))
        assert output.requires_grad
        return sum(sizes.values())

    small, large = (kept(AMRNet(NetworkSpec(2, 2, (128, 128), 3), limit)) for limit in (1, 1e9))
    assert small < large - 2e6


def test_a_corner_of_the_input_reaches_the_far_corner():
    inputs = torch.randn(1, 2, 128, 128, dtype=torch.double, requires_grad=True)
    network((128, 128), 3)(inputs)[0, 0, -1, -1].backward()
    assert inputs.grad[0, :, 0, 0].abs().min() > 0


# Each from the code that introduced the revision.
@pytest.mark.parametrize(
    ("revision", "square"), [(1, 0.010530683), (2, 0.005496251), (3, 0.005204335)]
)
def test_a_revision_computes_what_its_checkpoints_were_trained_for(revision, square):
    model = AMRNet(NetworkSpec(2, 2, (128, 128), 3, revision=revision), 1e9).double()
    for number, parameter in enumerate(model.parameters()):
        phases = number + torch.arange(parameter.numel(), dtype=torch.double) ** 2
        parameter.data = 0.05 * torch.sin(phases).view(parameter.shape)
    inputs = torch.cos(torch.arange(2 * 128**2, dtype=torch.double)).view(1, 2, 128, 128)
    assert model(inputs).square().mean().item() == pytest.approx(square, rel=1e-5)
