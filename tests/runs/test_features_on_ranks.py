"""Every network and optimiser on two real ranks. One launch trains them all."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    cli,
    events,
    launcher,
    needs_horovod,
    status,
    train,
    train_on_ranks,
    weights,
)

from hpc_train import load_results
from hpc_train.config.jobfile import write_yaml

pytestmark = [needs_horovod, pytest.mark.slow]

LEARNERS = {
    **{name: {"model_name": name} for name in ("UNet", "Patched_UNet", "Pix2PixHD", "AMR_Net")},
    **{name: {"optimizer": name} for name in ("adam", "sgd", "rmsprop", "adahessian")},
    "lbfgs": {"optimizer": "lbfgs", "optimizer_args": "max_iter=4"},
    "adasum": {"use_adasum": True},
    "batch_norm": {"model_name": "toys:Normalised", "lr": 0.02},
    "bf16": {"model_name": "UNet", "precision": "bf16"},
    "fp16": {"model_name": "toys:Normalised", "lr": 0.02, "precision": "fp16"},
}
PHYSICS = {"losses": "rel_l2,continuity,momentum,wall,monotonicity", "max_labelled": 5}
LIKE_ONE_RANK = {
    "lbfgs": {"optimizer": "lbfgs", "optimizer_args": "samples=8"},
    "adahessian": {"optimizer": "adahessian"},
    "accumulation": {"grad_accum": 2, "batch_size": 1},
    **{n: PHYSICS | {"aggregator": n} for n in ("uncertainty", "gradnorm", "relobralo")},
}


def short(tiny, folder, **options):
    usual = {"max_steps": 5, "batch_size": 2, "lr_scaling": "none"}
    return {"data_dir": str(tiny), "run_dir": str(folder), **usual, **options}


@pytest.fixture(scope="module")
def launched(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    common = {"data_dir": str(tiny), "n_epochs": 4, "batch_size": 2, "hooks": "toys:KeepWeights"}
    runs = [common | own | {"run_dir": str(folder / name)} for name, own in LEARNERS.items()]
    runs += [short(tiny, folder / f"two_{name}", **own) for name, own in LIKE_ONE_RANK.items()]
    runs.insert(0, short(tiny, folder / "profiled", profile="2:3", horovod_timeline=True))
    toy = {"task": "toys:Regression", "hooks": "toys:KeepWeights", "batch_size": 2}
    runs.append(toy | {"task_args": "dead=2", "n_epochs": 9, "run_dir": str(folder / "collapsed")})
    stopping = {"monitors": "[{name: 'toys:Scripted', values: [3, 1, 2, 2, 0]}]", "patience": 2}
    runs.append(
        toy | stopping | {"early_stop_metric": "scripted", "run_dir": str(folder / "early")}
    )
    train_on_ranks(runs, launcher("mpirun", 2))
    return folder


@cache
def untrained_loss(data_dir, model_name):
    train(data_dir=data_dir, run_dir="untrained", model_name=model_name, max_steps=1, lr=1e-30)
    return load_results("untrained").loss_validation.item()


def assert_ranks_agree(folder):
    own = [torch.load(folder / f"weights{rank}.pt") for rank in range(2)]
    torch.testing.assert_close(*own, rtol=0, atol=0)


@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns_with_the_same_weights_on_both_ranks(launched, tiny, name):
    loss = load_results(launched / name).loss_validation.values
    assert loss.shape == (2, 4)
    assert loss[0, -1] < 0.97 * untrained_loss(tiny, LEARNERS[name].get("model_name"))
    assert_ranks_agree(launched / name)


@pytest.mark.parametrize("name", LIKE_ONE_RANK)
def test_two_ranks_equal_one_with_the_whole_batch(launched, tiny, tmp_path, name):
    train(
        **short(tiny, tmp_path / "one", **LIKE_ONE_RANK[name] | {"batch_size": 4, "grad_accum": 1})
    )
    one, two = (load_results(f).sel(rank=0) for f in (tmp_path / "one", launched / f"two_{name}"))
    for variable in (v for v in one if v.startswith(("loss_", "balance_"))):
        np.testing.assert_allclose(two[variable], one[variable], rtol=1e-3, atol=1e-6)
    if "aggregator" in LIKE_ONE_RANK[name]:
        assert abs(two.balance_wall[-1] - 1) > 1e-4


def test_adasum_leaves_the_rate_unscaled(launched):
    history = load_results(launched / "adasum")
    assert history.lr_scaled == history.lr


def test_each_rank_writes_a_trace_with_named_ranges(launched):
    for rank in range(2):
        trace = json.loads(
            (launched / f"profiled/profile/trace_rank{rank}_steps_2_3.json").read_text()
        )
        names = [event["name"] for event in trace["traceEvents"]]
        # In each of the two steps, the gradient is summed, and then the results of Muon's work.
        assert names.count("optimizer") == names.count("allreduce") == 4
        assert {"train_Lv0", "train_Lv2", "data_wait_train"} <= set(names)
    assert "ALLREDUCE" in (launched / "profiled/profile/horovod_timeline_from_2.json").read_text()


def test_ranks_restart_and_stop_together(launched):
    assert "(2 of 3)" in (launched / "collapsed/log_rst000.txt").read_text()
    assert_ranks_agree(launched / "collapsed")
    early = status(launched / "early")
    assert (early["reason"], early["epoch"], early["best_epoch"]) == ("reached patience", 3, 1)


def test_a_staged_run_killed_in_mid_stage_resumes_exactly(tiny, tmp_path):
    stages = [
        {"blocks": "level0", "depth": 1, "max_steps": 3},
        {"lr_decay": 0.5, "max_steps": 6, "scheduler": "plateau"},
        {"optimizer": "lbfgs", "optimizer_args": "samples=4", "max_steps": 3},
    ]
    job = PHYSICS | {"data_dir": str(tiny), "stages": stages, "aggregator": "gradnorm"}
    job |= {"hooks": "toys:Interrupt", "batch_size": 2, "dropout": 0.1, "validate_every": "3 steps"}
    write_yaml(Path("job.yaml"), job | {"checkpoint_every_steps": 1})
    under = launcher("mpirun", 2)
    cli("train", "job.yaml", "--run_dir", "cut", under=under, env={"KILL_AT": "6"}, status=None)
    assert (status(tmp_path / "cut")["stage"], status(tmp_path / "cut")["step"]) == (1, 5)
    train_on_ranks([job | {"run_dir": name} for name in ("cut", "whole")], under)
    torch.testing.assert_close(weights("cut"), weights("whole"), rtol=0, atol=0)
    losses = [[e["loss"] for e in events(name, "step")] for name in ("cut", "whole")]
    assert losses[0] == losses[1]
    assert len(losses[0]) == 12


@pytest.mark.parametrize("name", ["UNet", "Patched_UNet", "Pix2PixHD", "AMR_Net"])
def test_the_published_networks_learn_on_two_ranks(tiny, tmp_path, name):
    options = {"data_dir": str(tiny), "run_dir": "run", "model_name": name, "preset": "paper"}
    options |= {"batch_size": 2, "n_epochs": 8, "validate_every": "4 epochs"}
    train_on_ranks(
        [options | {"hooks": "toys:KeepWeights", "checkpoint_every_epochs": 8}],
        launcher("mpirun", 2),
    )
    loss = load_results("run").loss_validation.sel(rank=0).dropna("epochs")
    assert loss[1] < loss[0]
    assert_ranks_agree(tmp_path / "run")
