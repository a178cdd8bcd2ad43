"""Without torch's private names, the optimisers take the same steps, and networks compile."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch

from hpc_train.training import kernels
from hpc_train.training.options import DeviceOptions
from hpc_train.training.steppers import adam
from hpc_train.training.steppers.muon import Muon


def weights_and_state(kind):
    torch.manual_seed(0)
    weights = [torch.nn.Parameter(torch.randn(shape)) for shape in [(6, 4), (9, 3), (6,), (2, 6)]]
    optimizer = kind([{"params": weights, "lr": 0.1}], betas=(0.8, 0.95), weight_decay=0.1)
    for skip in (None, torch.ones(()), torch.zeros(())):
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        optimizer.step(skip)
    return weights, optimizer.state_dict()


@pytest.mark.parametrize(
    "kind",
    [partial(adam.FusedAdam, decoupled=True), partial(adam.FusedAdam, decoupled=False), Muon],
)
def test_the_public_functions_give_the_same_bits(kind, monkeypatch):
    assert adam._HAS_KERNELS
    expected = weights_and_state(kind)
    # torch's public Adam calls the private kernels itself, so those cannot be deleted here.
    monkeypatch.setattr(adam, "_HAS_KERNELS", False)
    monkeypatch.delattr(torch, "_foreach_copy_")
    monkeypatch.delattr(torch, "_foreach_mul_")
    weights, state = weights_and_state(kind)
    torch.testing.assert_close((weights, state), expected, rtol=0, atol=0)
    assert state["state"][0]["step"] == 2


def test_without_the_compilers_private_names_the_public_method_compiles(monkeypatch):
    monkeypatch.setattr(kernels, "_COMPILER", "torch._no_such_module")
    calls = []
    network = SimpleNamespace(compile=lambda **settings: calls.append(settings))
    task = SimpleNamespace(_compilable=lambda: [network])
    kernels.compile_network(task, DeviceOptions(compile=True))
    assert calls == [{}]
