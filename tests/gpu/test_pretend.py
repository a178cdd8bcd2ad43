"""The pretend GPU refuses what CUDA refuses, and counts what CUDA would wait for."""

import copy
import gc
import io

import numpy as np
import pytest
import torch
from gpu.pretend import PretendGpu
from torch import nn
from torch.nn import functional

MIXED = {
    "operator": lambda on_gpu, on_host: on_gpu + on_host,
    "in place": lambda on_gpu, on_host: on_host.sum().add_(on_gpu.sum()),
    "list": lambda on_gpu, on_host: torch.stack([on_gpu.sum(), on_host.sum()]),
    "keyword": lambda on_gpu, on_host: torch.add(on_gpu, other=on_host),
    "layer": lambda on_gpu, on_host: nn.Linear(3, 1).cuda()(on_host),
    "new tensor": lambda on_gpu, on_host: on_gpu * torch.ones(3),
    "from NumPy": lambda on_gpu, on_host: on_gpu * torch.from_numpy(np.ones(3, "f4")),
    "index": lambda on_gpu, on_host: on_host[on_gpu.long()],
    "gradient": lambda on_gpu, on_host: setattr(on_gpu, "grad", on_host),
    "another GPU": lambda on_gpu, on_host: on_gpu + on_host.to("cuda:1"),
}
WAITING = {
    "item": lambda x: x[0].item(),
    "tolist": lambda x: x.tolist(),
    "if": lambda x: 1 if x[0] > 0 else 0,
    "float": lambda x: float(x[0]),
    "format": lambda x: f"{x[0]:.2f}",
    "nonzero": lambda x: x.nonzero(),
    "where": lambda x: torch.where(x > 0),
    "mask": lambda x: x[x > 0],
    "list index": lambda x: x[[0, 2]],
    "cpu": lambda x: x.cpu(),
    "copy to the host": lambda x: torch.empty(3).copy_(x),
    "pageable upload": lambda x: torch.ones(3).to("cuda", non_blocking=True),
    "blocking upload": lambda x: torch.ones(3).pin_memory().to("cuda"),
    "from host values": lambda x: torch.tensor([1.0], device=x.device),
    "new_tensor": lambda x: x.new_tensor([1.0]),
    "synchronize": lambda x: torch.cuda.synchronize(),
}


@pytest.mark.parametrize("kind", MIXED)
def test_mixed_devices_are_refused(gpu, kind):
    with pytest.raises(RuntimeError, match="same device"):
        MIXED[kind](torch.ones(3, device="cuda"), torch.ones(3))


@pytest.mark.parametrize("convert", [lambda x: x.numpy(), np.asarray, lambda x: x.detach().numpy()])
def test_numpy_is_refused(gpu, convert):
    values = 2 * torch.ones(3).cuda()[1:]
    with pytest.raises(TypeError, match="can't convert cuda:0"):
        convert(values)
    assert convert(values.cpu()).tolist() == [2, 2]


@pytest.mark.parametrize("kind", WAITING)
def test_each_wait_is_counted(gpu, kind):
    WAITING[kind](torch.ones(3, device="cuda"))
    assert len(gpu.waits) == 1


def test_queued_work_and_the_hosts_own_are_not_waits(gpu):
    x = torch.ones(4).pin_memory().to("cuda", non_blocking=True)
    y = torch.where(x > 0, x * torch.tensor(2.0), 0)[x.long()][1:]
    torch.empty(3, pin_memory=True).copy_(y, non_blocking=True)
    assert torch.ones(3).sum().item() == 3
    assert y.is_cuda and not gpu.waits


def test_a_move_copies_and_what_is_derived_stays_on_the_gpu(gpu):
    on_host = torch.ones(2, 3)
    layer, x = nn.Linear(3, 1).to("cuda"), on_host.to("cuda").add_(1)
    layer(x).sum().backward()
    (gradient,) = torch.autograd.grad(layer(x).sum(), layer.bias)
    derived = [x.T, x.data, x.new_zeros(1), copy.deepcopy(x), layer.weight.grad, gradient]
    assert {tensor.device for tensor in derived} == {torch.device("cuda", 0)}
    assert on_host.is_cpu and on_host.sum() == 6


def test_a_tensor_stays_on_the_gpu_through_a_garbage_collection(gpu):
    x = torch.ones(3, device="cuda")
    cycle = [x.untyped_storage()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert x.is_cuda


def test_hooks_in_the_backward_pass_are_checked(gpu):
    x = torch.ones(3, device="cuda", requires_grad=True)
    x.register_hook(lambda gradient: gradient * gradient.sum().item())
    x.register_post_accumulate_grad_hook(lambda weight: weight.grad.numpy())
    with pytest.raises(TypeError, match="can't convert"):
        x.sum().backward()
    assert gpu.waits == ["item"]


def test_it_has_its_own_random_numbers(gpu):
    def draw():
        torch.default_generator.manual_seed(0)
        return functional.dropout(torch.ones(64, device="cuda")).tolist()

    torch.cuda.manual_seed(1)
    first = draw()
    assert draw() != first
    torch.cuda.manual_seed(1)
    assert draw() == first


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_saved_tensor_remembers_its_gpu_and_the_pretence_ends():
    file = io.BytesIO()
    with PretendGpu():
        torch.save(torch.ones(3, device="cuda"), file)
        assert torch.load(io.BytesIO(file.getvalue())).is_cuda
        assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu").is_cpu
    with pytest.raises(RuntimeError, match="on a CUDA device"):
        torch.load(io.BytesIO(file.getvalue()))
