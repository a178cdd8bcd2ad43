"""Every kind of training on the pretend GPU. Its arithmetic is the CPU's, so results must agree."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_same_run, command, events, plain_set, status, train, weights

from hpc_train import load_results
from hpc_train.training.updates import Updater

TOY = {"task": "toys:Regression", "data_dir": None}
SMALL = {"model_name": "toys:Normalised"}
PHYSICS = {
    "targets": "u,v,p",
    "losses": "huber,hinged,continuity,momentum,wall,monotonicity",
    "max_labelled": 5,
    "metrics": "all",
}
STAGES = [
    {"blocks": "level0", "depth": 1, "max_steps": 1},
    {"optimizer": "adamw", "lr_decay": 0.5, "max_steps": 1},
    {"optimizer": "lbfgs", "optimizer_args": "samples=2", "max_steps": 1},
]
OPTIMIZERS = ("muon", "adamw", "adam", "sgd", "rmsprop", "adahessian", "lbfgs")
AGGREGATORS = ("uncertainty", "gradnorm", "relobralo")
NETWORKS = ("AMR_Net", "UNet", "Patched_UNet", "Pix2PixHD")
KINDS = {
    **{name: {"model_name": name, "max_steps": 2} for name in NETWORKS},
    **{name: SMALL | {"optimizer": name, "max_steps": 2} for name in OPTIMIZERS},
    **{name: SMALL | {"precision": name} for name in ("bf16", "fp16")},
    **{name: SMALL | PHYSICS | {"aggregator": name} for name in AGGREGATORS},
    "torch's adam": TOY | {"optimizer": "adam", "optimizer_args": "amsgrad=true"},
    "complex weights": {"model_name": "odd_networks:Spectral"},
    "adasum": TOY | {"use_adasum": True},
    "half gradients": TOY | {"fp16_allreduce": True, "gradient_predivide_factor": 2},
    "Spectral": {"model_name": "Spectral", "periodic": "y", "precision": "bf16", "max_steps": 2},
    "periodic": PHYSICS | {"periodic": "y", "chunk_memory": 1e-4, "batch_size": 1, "max_steps": 2},
    "chunks": {
        "chunk_memory": 1e-4,
        "dropout": 0.1,
        "mirror": "y",
        "batch_size": 1,
        "max_steps": 2,
    },
    "stages": {"stages": STAGES, "batch_size": 1, "grad_accum": 2, "deterministic": True},
    "streaming": SMALL | {"loading": "stream", "workers": 1},
}
SLOW_KINDS = {
    **{f"paper {name}": {"model_name": name, "preset": "paper"} for name in NETWORKS},
    **{f"revision {number}": {"network_revision": number} for number in (1, 2)},
    **{f"AMR_Net {name}": {"optimizer": name} for name in OPTIMIZERS[1:]},
    **{f"AMR_Net {name}": {"precision": name} for name in ("bf16", "fp16")},
    **{f"AMR_Net {name}": PHYSICS | {"aggregator": name} for name in AGGREGATORS},
}


@pytest.fixture
def short(tiny):
    return {"data_dir": tiny, "device": "cuda", "batch_size": 3, "max_steps": 3}


def assert_trains_as_on_the_cpu(gpu, options):
    train(**options, run_dir="gpu")
    assert gpu.products, "nothing was computed on the GPU"
    with gpu.set_aside():
        train(**options | {"device": "cpu", "loading": "memory"}, run_dir="cpu")
    on_gpu, on_cpu = (load_results(name) for name in ("gpu", "cpu"))
    names = [name for name in on_cpu if name.startswith(("loss", "rel_l2", "balance"))]
    assert np.isfinite(on_gpu.loss_validation[0, -1])
    for name in names:
        np.testing.assert_allclose(on_gpu[name], on_cpu[name], rtol=1e-3, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "kind", [*KINDS, *(pytest.param(kind, marks=pytest.mark.slow) for kind in SLOW_KINDS)]
)
def test_it_trains_as_on_the_cpu(gpu, short, kind):
    assert_trains_as_on_the_cpu(gpu, short | (KINDS | SLOW_KINDS)[kind])


@pytest.mark.parametrize("grid", [(16, 16, 16), (67, 43)], ids=["3-D", "odd sides"])
def test_other_grids_train_as_on_the_cpu(gpu, short, tmp_path, grid):
    own = {"data_dir": plain_set(tmp_path / "set", 4, grid), "dim": len(grid), "mirror": "y"}
    assert_trains_as_on_the_cpu(gpu, short | own | {"max_steps": 2})


@pytest.mark.slow
def test_the_adaptive_network_trains_as_on_the_cpu(gpu, short):
    with gpu.set_aside():
        command(
            "generate",
            "set",
            *["--train", "4", "--val", "2", "--test", "0", "--patch", "16", "--reynolds", "12"],
        )
    assert_trains_as_on_the_cpu(gpu, short | {"data_dir": "set"})


def test_all_that_watches_a_run(gpu, short, tiny):
    pytest.importorskip("tensorboard")
    watches = {
        "monitors": ["mass_flux", "gradient_norm", "probe"],
        "inferencer": tiny / "test",
        "figures_every": "3 steps",
        "histograms_every": "3 steps",
        "profile": "2:3",
    }
    train(**short | SMALL | watches, run_dir="run")
    history = load_results("run").sel(rank=0)
    assert all(np.isfinite(history[name]).all() for name in ("mass_flux_in", "probe_u"))
    assert (history.attrs["device"], history.seconds_optimizer.sum() > 0) == ("cuda:0", True)
    for pattern in ("validation_lv2_*.png", "predictions_epoch_*.h5", "trace_*", "events.out.*"):
        assert list(Path("run").rglob(pattern)), pattern


@pytest.mark.parametrize(
    "own",
    [
        *({"optimizer": name} for name in ("muon", "adahessian")),
        {"optimizer": "lbfgs", "optimizer_args": "samples=3"},
        *(pytest.param({"optimizer": n}, marks=pytest.mark.slow) for n in OPTIMIZERS[1:5]),
        {"optimizer": "adam", "optimizer_args": "amsgrad=true", "precision": "fp16"},
        {"use_adasum": True, "aggregator": "relobralo", "losses": "rel_l2,wall"},
    ],
    ids=lambda own: "-".join(map(str, own.values())),
)
def test_a_stopped_run_resumes_exactly(gpu, short, own, monkeypatch):
    """The network has dropout, which draws from the GPU's own generator."""
    options = short | SMALL | own | {"hooks": "toys:Interrupt"}
    train(**options, run_dir="whole")
    monkeypatch.setenv("STOP_AT", "2")
    train(**options, run_dir="cut")
    assert status(Path("cut"))["step"] == 2
    monkeypatch.delenv("STOP_AT")
    train(**options, run_dir="cut")
    assert_same_run(Path("whole"), Path("cut"))


@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda:1")])
def test_a_run_moves_between_devices(gpu, short, first, then):
    options = short | SMALL | {"optimizer": "muon"}
    train(**options | {"device": first}, run_dir="run")
    train(**options | {"device": then, "max_steps": 1, "lr": 1e-30}, init_from="run", run_dir="new")
    name = "network.net.0.weight"
    assert torch.equal(weights("new")[name].cpu(), weights("run")[name].cpu())
    train(**options | {"device": then, "max_steps": 5}, run_dir="run")
    assert [event["step"] for event in events("run", "step")] == [1, 2, 3, 4, 5]


def test_a_collapsed_start_gets_new_weights(gpu, monkeypatch, capsys):
    monkeypatch.setattr("toys.Regression.built", 0)
    train(**TOY, task_args="dead=1", device="cuda", batch_size=1, n_epochs=3, run_dir="run")
    assert "(1 of 3)" in capsys.readouterr().out


@pytest.fixture
def waits_by_step(gpu, monkeypatch):
    update, found = Updater.update, []

    def counted(updater):
        gpu.waits.clear()
        update(updater)
        found.append(list(gpu.waits))

    monkeypatch.setattr(Updater, "update", counted)
    return found


@pytest.mark.parametrize(
    "own",
    [
        {"mirror": "y", "dropout": 0.1},
        SMALL | PHYSICS | {"precision": "bf16"},
        SMALL | {"optimizer": "adam", "batch_size": 1, "grad_accum": 3, "fp16_allreduce": True},
        TOY,
        *(pytest.param({"model_name": name}, marks=pytest.mark.slow) for name in NETWORKS[1:]),
        pytest.param({"chunk_memory": 1e-4}, marks=pytest.mark.slow),
        pytest.param({"preset": "paper"}, marks=pytest.mark.slow),
        pytest.param(SMALL | {"loading": "stream"}, marks=pytest.mark.slow),
    ],
    ids=lambda own: "-".join(map(str, own.values())),
)
def test_a_deferred_step_waits_only_for_the_step_before(short, waits_by_step, own):
    train(**short | own, max_reinits=0, run_dir="run")
    # The first has no step before it, and the last is also read before the validation.
    assert waits_by_step == [[], ["event"], ["event", "event"]]


def test_a_step_that_is_not_deferred_waits_for_its_own_results(short, waits_by_step, monkeypatch):
    monkeypatch.setenv("HPC_TRAIN_DEFER", "0")
    train(**short | TOY, max_reinits=0, run_dir="run")
    assert waits_by_step == [["copy", "item"]] * 3
