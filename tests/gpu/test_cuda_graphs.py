"""torch's own compiler and cudagraphs backend, with recordings that accept one shape alone."""

import numpy as np
import pytest
import torch
from support import events, train
from torch._dynamo import config
from toys import Regression

TOY = {"task": f"{__name__}:OwnForward", "task_args": "samples=11", "batch_size": 4}


class _Stack(torch.nn.Sequential):
    def forward(self, values):
        for layer in self:
            values = layer(values)
        return values


class OwnForward(Regression):
    def __init__(self, samples):
        super().__init__(samples=samples)
        self.model = _Stack(*self.model)


@pytest.fixture(autouse=True)
def _a_fresh_compiler():
    """It fails where it would otherwise give up on a module and run it uncompiled."""
    limits = {"cache_size_limit": config.cache_size_limit, "fail_on_cache_limit_hit": True}
    torch.compiler.reset()
    with config.patch(limits):
        yield
    torch.compiler.reset()


def assert_same_losses(**options):
    train(**options | {"cuda_graphs": False, "compile": False}, device="cuda", run_dir="plain")
    train(**{"cuda_graphs": True} | options, device="cuda", run_dir="graphs")
    plain, graphs = ([e["loss"] for e in events(name, "step")] for name in ("plain", "graphs"))
    assert len(plain) > 1
    np.testing.assert_allclose(graphs, plain, rtol=1e-4)


def test_each_training_batch_size_is_recorded_once_and_no_other(gpu):
    """The training batches hold 4, 4 and 3 samples, and those of the evaluation also 2 and 1."""
    assert_same_losses(**TOY, n_epochs=3)
    sizes = [{size for shape in graph for size in shape} - {1, 16} for graph in gpu.graphs]
    assert sizes == [{4}, {4}, {3}, {3}]  # Forward and backward.


def test_an_uneven_share_is_recorded_apart(gpu):
    """Here two full passes come first, as on a rank whose last share of an epoch is smaller."""
    assert_same_losses(**TOY | {"batch_size": 3}, grad_accum=2, n_epochs=2)
    assert len(gpu.graphs) == 4


def test_torchs_limit_on_recompiling_is_not_reached(gpu):
    config.cache_size_limit = 1
    assert_same_losses(**TOY, n_epochs=1)
    assert len(gpu.graphs) == 4


def test_a_network_of_torchs_own_modules_is_compiled_too(gpu):
    assert_same_losses(task="toys:Regression", batch_size=4, n_epochs=1)
    assert len(gpu.graphs) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "own",
    [
        {"batch_size": 5},
        {"batch_size": 5, "stages": [{"blocks": f"level{n}", "n_epochs": 1} for n in (2, 1, 0)]},
        {"batch_size": 5, "chunk_memory": 2e-5},
        {"batch_size": 5, "model_name": "UNet"},
        {"batch_size": 5, "model_name": "toys:Normalised", "precision": "bf16"},
    ],
    ids=["whole", "stages", "chunks", "UNet", "bf16"],
)
def test_flow_networks_with_a_last_batch_of_three(gpu, tiny, own):
    assert_same_losses(data_dir=tiny, n_epochs=3 if "stages" in own else 1, **own)
    assert gpu.graphs
