import copy
import multiprocessing
import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import onnxruntime
import pytest
import torch
import xarray as xr
from stirred_weights import rewrite_weights, stir
from support import command, plain_fields, plain_set, status, train
from torch import nn
from torch.autograd import forward_ad

from hpc_train.problems.engine import running
from hpc_train.problems.engine.operators import OPERATORS
from hpc_train.problems.engine.running import run_model
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.status import best_weights
from hpc_train.serving.surrogate import load_surrogate
from hpc_train.util.onnx_session import open_session

GRID = (64, 72)


@pytest.fixture
def sessions(monkeypatch):
    """The session of each sample that ONNX Runtime has run. Models are converted at once."""
    used, run = [], onnxruntime.InferenceSession.run
    monkeypatch.setattr(running, "CALLS_BEFORE_CONVERTING", 0)
    monkeypatch.setattr(
        onnxruntime.InferenceSession, "run", lambda *given: used.append(given[0]) or run(*given)
    )
    return used


def trained(folder, grid=GRID, seed=0, **options):
    data = plain_set(folder.parent / f"data{seed}", 4, grid)
    train(data_dir=data, run_dir=folder, max_steps=1, seed=seed, **options)
    torch.manual_seed(seed)
    rewrite_weights(folder, stir)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("engine") / "m0", dropout=0.1)


def distances(count, grid=GRID):
    return torch.tensor(np.stack([plain_fields(n, grid)["SDF"] for n in range(10, 10 + count)]))


def assert_as_in_torch(surrogate, sdf):
    found, expected = surrogate(sdf), surrogate(sdf.clone().requires_grad_())
    assert list(found) == list(expected) and expected["u"].requires_grad
    size = max(values.abs().max().item() for values in expected.values())
    torch.testing.assert_close(dict(found), expected, rtol=0, atol=1e-5 * size)


def test_only_repeated_calls_are_converted(run, sessions, monkeypatch):
    monkeypatch.setattr(running, "CALLS_BEFORE_CONVERTING", 3)
    surrogate = load_surrogate(run)
    for calls, sdf in enumerate(distances(6), 1):
        assert_as_in_torch(surrogate, sdf)
        assert len(sessions) == max(0, calls - 3)
    assert_as_in_torch(surrogate, distances(5))
    assert len(sessions) == 8 and len(set(sessions)) == 1
    with torch.inference_mode(), torch.autocast("cpu"):
        first = copy.deepcopy(surrogate)(sdf.numpy()), surrogate(sdf.numpy())
    surrogate(-sdf)  # It must not write into an earlier result.
    np.testing.assert_allclose(first[0]["u"], first[1]["u"], atol=1e-4)


def test_another_resolution_is_converted_too(run, sessions, monkeypatch):
    monkeypatch.setattr(running, "CALLS_BEFORE_CONVERTING", 1)
    fine = 2 * GRID[0], 2 * GRID[1]
    surrogate = load_surrogate(run, grid=fine)
    for sdf in distances(2, fine):
        assert_as_in_torch(surrogate, sdf)
    assert len(sessions) == 1


def test_predict_gives_what_infer_gives(run, sessions):
    command("infer", run, "--out_dir", "inferred", "--device", "cpu")
    theirs = xr.load_dataset(next(Path("inferred").glob("predictions_validation*")))
    found = load_surrogate(run)(theirs.SDF.values)
    assert len(sessions) == len(theirs.SDF)
    np.testing.assert_allclose(found["u"], theirs.u_hat, rtol=0, atol=1e-5)
    command("predict", run, run.parent / "data0", "--out", "out.nc", "--device", "cpu")
    assert len(sessions) >= len(theirs.SDF) + 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grid", "options"),
    [
        ((128, 128), {}),
        ((65, 70), {"padding_mode": "reflect", "chunk_memory": 1e-4}),
        ((33, 36), {"periodic": "x,y", "padding_mode": "replicate"}),
        ((33, 47), {"network_revision": 1}),
        ((64, 64), {"network_revision": 3}),
        ((33, 47), {"model_name": "Pix2PixHD"}),
        ((21, 34), {"model_name": "UNet"}),
        ((21, 34), {"model_name": "UNet", "preset": "paper"}),
        ((33, 47), {"model_name": "Patched_UNet"}),
        ((33, 38), {"model_name": "Spectral"}),
    ],
    ids=str,
)
def test_each_network_is_converted(grid, options, sessions, tmp_path):
    surrogate = load_surrogate(trained(tmp_path / "run", grid, **options))
    for sdf in distances(4, grid):
        assert_as_in_torch(surrogate, sdf)
    assert len(sessions) == 4


@pytest.mark.slow
def test_an_ensemble(run, sessions):
    members = run, trained(run.parent / "m1", seed=1)
    weights = {own.name: best_weights(status(own)) for own in members}
    Ensemble(weights, {"u": 2.0, "v": 3.0}, {"rel_l2_validation": 0.1}).write(run.parent)
    assert_as_in_torch(load_surrogate(run.parent), distances(3))
    assert len(sessions) == 3


class Small(nn.Module):
    __module__ = "hpc_train.models"

    def __init__(self):
        super().__init__()
        self.layers, self.factor = nn.Sequential(nn.Linear(3, 3), nn.Dropout(1.0)), 1.0
        self.eval().requires_grad_(False)

    def forward(self, batch):
        return {"y": self.factor * self.layers(batch["x"])}


CHANGES = {
    "in place": lambda model: model.layers[0].weight.mul_(2),
    "loaded": lambda model: model.load_state_dict(Small().state_dict()),
    "data": lambda model: setattr(model.layers[0].bias, "data", torch.ones(3)),
    "weight": lambda model: setattr(model.layers[0], "bias", nn.Parameter(torch.ones(3), False)),
    "layer": lambda model: model.layers.__setitem__(1, nn.Tanh()),
    "attribute": lambda model: setattr(model, "factor", torch.full((3,), 2.0)),
    "mode": lambda model: model.layers[1].train(),
    "hook": lambda model: model.layers[0].register_forward_hook(lambda *given: given[2] + 1),
    "method": lambda model: setattr(model.layers[1], "forward", torch.sin),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_gives_its_new_results(change, sessions):
    model, batch = Small(), {"x": torch.rand(1, 3)}
    old = [run_model(model, batch) for _ in range(4)][-1]
    assert len(sessions) == 4
    CHANGES[change](model)
    assert not model(batch)["y"].allclose(old["y"])
    torch.testing.assert_close(run_model(model, batch), model(batch))


def test_each_kind_of_derivative_is_left_to_torch(sessions):
    model, x = Small(), torch.rand(1, 3)
    run_model(model, {"x": x})
    weight = model.layers[0].weight
    slopes = torch.func.grad(lambda own: run_model(model, {"x": own})["y"].sum())(x)
    torch.testing.assert_close(slopes[0], weight.sum(0))
    with forward_ad.dual_level():
        found = run_model(model, {"x": forward_ad.make_dual(x, torch.ones_like(x))})["y"]
        torch.testing.assert_close(forward_ad.unpack_dual(found).tangent[0], weight.sum(1))
    assert len(sessions) == 1


def test_a_forked_process_makes_its_own_session(sessions):
    model, batch = Small(), {"x": torch.rand(1, 3)}
    expected = run_model(model, batch)["y"]

    def child():
        assert run_model(model, batch)["y"].equal(expected) and sessions[1] is not sessions[0]

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_weights_that_are_trained_get_gradients(sessions):
    model, batch = Small(), {"x": torch.rand(1, 3)}
    run_model(model, batch)
    run_model(model.requires_grad_(), batch)["y"].sum().backward()
    assert model.layers[0].bias.grad.tolist() == [1, 1, 1]


def test_a_users_code_stays_in_torch(sessions):
    class Users(Small):
        def forward(self, batch):
            return {"y": batch["x"] * batch["x"].tolist()[0][0]}

    model = Users()
    assert [run_model(model, {"x": torch.tensor([[x]])})["y"] for x in (2, 3)] == [4, 9]
    assert not sessions


def test_a_graph_that_differs_from_torch_is_dropped(sessions):
    model = Small()
    model.layers.append(nn.Tanh())
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(OPERATORS, "tanh", OPERATORS["sin"])
        for batch in ({"x": x} for x in torch.rand(3, 1, 3) + 5):
            torch.testing.assert_close(run_model(model, batch), model(batch))
    assert len(sessions) == 1


def test_without_onnx_runtime_torch_does_the_work(sessions, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    model, batch = Small(), {"x": torch.rand(1, 3)}
    assert run_model(model, batch)["y"].equal(model(batch)["y"]) and not sessions


def test_telemetry_is_off_before_onnx_runtime_is_loaded(monkeypatch):
    seen = []

    class Recorder:
        def __getattr__(self, name):
            seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
            return MagicMock()

    monkeypatch.setitem(sys.modules, "onnxruntime", Recorder())
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    open_session(b"", 1)
    assert set(seen) == {"1"}


def test_it_takes_as_many_threads_as_torch(sessions):
    model, threads = Small(), torch.get_num_threads()
    try:
        for count in (2, 1):
            torch.set_num_threads(count)
            run_model(model, {"x": torch.rand(1, 3)})
            assert sessions[-1].get_session_options().intra_op_num_threads == count
    finally:
        torch.set_num_threads(threads)
