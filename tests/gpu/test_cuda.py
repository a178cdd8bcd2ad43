import numpy as np
import pytest
import torch
from support import assert_same_run, cli, flags, infer, needs_gpu, scores, status, train

from hpc_train.datasets.device_prefetch import DevicePrefetcher, download, upload
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.steppers.muon import Muon
from hpc_train.training.updates import Updater

pytestmark = [pytest.mark.gpu, needs_gpu]
GPU = torch.device("cuda", 0)


@pytest.fixture
def usual(tiny):
    return {"data_dir": tiny, "device": "cuda", "n_epochs": 2, "batch_size": 2, "max_reinits": 0}


def occupy_the_stream():
    torch.cuda._sleep(2_000_000_000)  # Cycles: about a second.


@pytest.mark.parametrize(
    "own",
    [
        {"mirror": "y", "dropout": 0.1},
        {"precision": "bf16", "optimizer": "adamw", "grad_accum": 2},
        {"model_name": "toys:Normalised", "loading": "stream"},
        {"cuda_graphs": True},
    ],
    ids=str,
)
def test_no_step_synchronises(usual, monkeypatch, own):
    if "precision" in own and not torch.cuda.is_bf16_supported(False):
        pytest.skip("needs a GPU with bf16")
    update, checked = Updater.update, []

    def strict(updater):
        if (
            updater.state.at.epoch >= 3
        ):  # Kernels are tuned and graphs recorded by now, for both sizes.
            torch.cuda.set_sync_debug_mode("error")
            checked.append(updater.state.at.step)
        try:
            update(updater)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Updater, "update", strict)
    train(**usual | own | {"n_epochs": 4}, run_dir="run")
    assert len(checked) >= 4
    monkeypatch.setenv("HPC_TRAIN_DEFER", "0")
    with pytest.raises(RuntimeError, match="synchroniz"):
        train(**usual | own | {"n_epochs": 4}, run_dir="immediate")


def test_deterministic_kernels_resume_exactly_in_either_mode(usual, monkeypatch, tmp_path):
    own = usual | {"deterministic": True, "dropout": 0.1, "hooks": "toys:Interrupt"}
    train(**own, run_dir="whole")
    monkeypatch.setenv("HPC_TRAIN_DEFER", "1")
    monkeypatch.setenv("STOP_AT", "3")
    train(**own, run_dir="cut")
    assert status(tmp_path / "cut")["step"] == 4
    train(**own, run_dir="cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_tf32_reaches_neither_the_optimiser_nor_the_scores(usual, monkeypatch):
    step, seen = Muon.step, []

    def watched(*arguments):
        seen.append(torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32)
        step(*arguments)

    monkeypatch.setattr(Muon, "step", watched)
    train(**usual, optimizer="muon", run_dir="run")
    assert seen and not any(seen)
    on_gpu, on_cpu = (infer("run", device=device)["rel_l2_test"] for device in ("cuda", "cpu"))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-4)


def test_two_ranks_equal_one(usual, tmp_path):
    """Over NCCL with two GPUs, and through host memory with one."""
    own = usual | {"lr_scaling": "none", "optimizer": "adamw"}
    train(**own | {"batch_size": 4}, tf32=False, run_dir="one")
    cli("train", *flags(**own, no_tf32=True, ranks=2, run_dir="two"), timeout=280)
    np.testing.assert_allclose(scores(tmp_path / "two"), scores(tmp_path / "one"), rtol=1e-2)


def test_copies_and_phase_marks_do_not_wait_for_queued_work():
    prefetcher, clock = DevicePrefetcher(GPU), PhaseClock(GPU)
    values = torch.arange(1000.0)
    pinned = values.pin_memory()
    for busy in (False, True):  # The first round loads kernels and allocates, which may wait.
        with clock.phase("work"):
            if busy:
                occupy_the_stream()
        receive = prefetcher.send({"x": pinned})
        prefetcher._stream.synchronize()
        read = download(receive()["x"] + upload(values, GPU))
        assert not (busy and torch.cuda.current_stream().query())
        assert torch.equal(read(), 2 * values)
        del receive, read
        torch.cuda.synchronize()
    assert clock.totals()["work"] > 0.1
