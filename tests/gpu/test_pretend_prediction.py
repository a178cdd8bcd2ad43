"""Inference and prediction on the pretend GPU, from runs that were trained on it."""

from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from gpu.pretend import PretendGpu, environment
from support import ENVIRONMENT, cli, command, infer, job_file, status, table, train

from hpc_train import InputError, load_surrogate
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.status import best_weights

SHOT = "test/shot900000.h5"


@pytest.fixture(scope="module")
def ensemble(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("pretend_ensemble")
    with PretendGpu():
        for seed, name in enumerate(("AMR_Net", "toys:Normalised")):
            own = {"model_name": name, "run_dir": root / f"m{seed}"}
            train(data_dir=tiny, device="cuda", max_steps=2, **own)
    members = {name: best_weights(status(root / name)) for name in ("m0", "m1")}
    Ensemble(members, {"u": 2.0, "v": 3.0}, {"rel_l2_validation": 0.1}).write(root)
    return root


@pytest.fixture
def run(ensemble):
    return ensemble / "m0"


def assert_same_on_both(gpu, work, file):
    """`work` writes `file` in the folder that is named after its device."""
    work("cpu")
    assert not gpu.products
    work("cuda")
    assert gpu.products and not any(in_tf32 for _, in_tf32 in gpu.products)
    on_gpu, on_cpu = (xr.load_dataset(next(Path(d).glob(file))) for d in ("cuda", "cpu"))
    xr.testing.assert_allclose(on_gpu, on_cpu)


def test_infer(gpu, run):
    def work(device):
        command("infer", run, "--all_levels", "--device", device, "--out_dir", device)

    assert_same_on_both(gpu, work, "predictions_validation*")


def test_infer_with_a_users_task(gpu):
    train(task="toys:Regression", device="cuda", max_steps=2, run_dir="run")
    assert infer("run", device="cuda") == infer("run", device="cpu")


@pytest.mark.parametrize(
    ("member", "words"),
    [("m0", []), ("", []), ("m0", ["--refine"])],
    ids=["run", "ensemble", "refine"],
)
def test_predict(gpu, ensemble, tiny, member, words):
    def work(device):
        out = f"{device}/flow.nc"
        command("predict", ensemble / member, tiny / SHOT, "--device", device, "--out", out, *words)

    assert_same_on_both(gpu, work, "flow.nc")


def test_embed(gpu, run):
    pytest.importorskip("sklearn")

    def work(device):
        command("embed", run, "--splits", "test", "--device", device, "--out", device)

    assert_same_on_both(gpu, work, "embedding_*.nc")


def test_load_surrogate_answers_where_it_is_asked(gpu, ensemble):
    model = load_surrogate(ensemble, device="cuda:1")
    sdf = np.linspace(-1, 1, 32 * 32, dtype="f4").reshape(model.grid)
    expected = load_surrogate(ensemble)(sdf)
    assert not gpu.products
    np.testing.assert_array_equal(model(sdf)["u_std"], expected["u_std"])
    assert gpu.products
    for device in ("cpu", "cuda:0", "cuda:1"):
        given = torch.tensor(sdf, device=device, requires_grad=True)
        with torch.autocast("cuda", torch.bfloat16):
            flow = model(given)["u"]
        flow.sum().backward()
        assert flow.device == given.grad.device == torch.device(device)
        np.testing.assert_allclose(flow.detach().cpu(), expected["u"], atol=1e-6)
    with pytest.raises(InputError, match="no such GPU"):
        load_surrogate(ensemble, device="cuda:2")


def test_a_gpus_run_is_exported_for_a_cpu(ensemble):
    command("export", ensemble / "m1", "--out", "model.pt2")
    sdf = torch.linspace(-1, 1, 32 * 32).view(1, 1, 32, 32)
    exported = torch.export.load("model.pt2").module()(sdf)
    torch.testing.assert_close(exported[:, 0], load_surrogate(ensemble / "m1")(sdf[0])["u"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.pt2", "model.onnx"])
def test_export_leaves_a_visible_gpu_alone(gpu, ensemble, name):
    pytest.importorskip("onnxruntime")
    command("export", ensemble, "--out", name)
    assert Path(name).is_file() and not gpu.products


@pytest.mark.slow
def test_an_ensemble_is_trained_by_a_study(tiny):
    job = job_file(tiny, model_name="toys:Normalised", max_steps=2, device="cuda")
    env = environment("all", ENVIRONMENT["PATH"])
    cli("study", "ensemble", job, "--members", 2, "--study_dir", "study", env=env, timeout=280)
    assert [row["state"] for row in table("study/summary.csv")] == ["finished"] * 3
    logs = list(Path("study").glob("member_*/log_*.txt"))
    assert len(logs) == 2 and all("device: cuda" in log.read_text() for log in logs)
    with PretendGpu() as gpu:

        def work(device):
            command("infer", "study", "--device", device, "--out_dir", device)

        assert_same_on_both(gpu, work, "predictions_validation*")
