"""Stages, starting from other runs, collapsed starts, and early stopping."""

from pathlib import Path

import numpy as np
import pytest
import torch
import toys
from support import assert_same_run, events, infer, last_checkpoint, status, train, weights

from hpc_train import InputError, RunError, get_trainer, load_results

TOY = {"task": "toys:Regression", "run_dir": "run"}


def changed_parts(before, after):
    changed = (name for name in before if not torch.equal(before[name], after[name]))
    return {".".join(name.split(".")[1 : 2 if "generator" in name else 3]) for name in changed}


def test_a_stage_moves_its_own_blocks_alone(tiny, capsys):
    train(data_dir=tiny, run_dir="base", max_steps=3)
    stages = [{"blocks": "level1", "depth": 2, "max_steps": 3}]
    train(data_dir=tiny, run_dir="tuned", init_from="base", stages=stages)
    assert changed_parts(weights("base"), weights("tuned")) == {"enhancers.0", "heads.1"}
    history = load_results("tuned").sel(rank=0, epochs=0)
    assert history.step == 3
    assert history.log_loss_train_rel_l2_loss_Lv2.isnull()
    assert history.seconds_train_Lv2 == 0 < history.seconds_validation_Lv2
    assert "Loaded 70 of the model's 70 tensors" in capsys.readouterr().out


def test_the_rate_decays_from_block_to_block():
    plain = TOY | {"optimizer": "sgd", "warmup": 0, "clip_grad_norm": 0, "max_steps": 1}
    train(**plain | {"run_dir": "start", "lr": 1e-30})
    train(**plain | {"run_dir": "even"})
    train(**plain | {"run_dir": "decayed", "stages": [{"lr_decay": 0.25}]})
    start, even, decayed = map(weights, ("start", "even", "decayed"))
    for name, factor in (("0.weight", 0.25), ("2.weight", 1)):
        torch.testing.assert_close(
            decayed[name] - start[name], factor * (even[name] - start[name]), atol=1e-7, rtol=1e-3
        )


def test_frozen_batch_normalisation_keeps_its_statistics(tiny):
    own = {"data_dir": tiny, "model_name": "toys:Normalised", "max_steps": 2}
    train(**own, run_dir="base")
    train(**own, run_dir="tuned", init_from="base", stages=[{"blocks": "3"}])
    assert changed_parts(weights("base"), weights("tuned")) == {"net.3"}


@pytest.mark.parametrize("stop_at", [4, 5, 8, 9])
def test_a_stop_at_or_within_a_stage_changes_nothing(tiny, tmp_path, monkeypatch, stop_at):
    options = {
        "data_dir": tiny,
        "model_name": "toys:Normalised",
        "stages": [
            {"blocks": "3", "n_epochs": 1},
            {"optimizer": "adahessian", "max_steps": 4},
            {"optimizer": "lbfgs", "optimizer_args": {"samples": 8}, "n_epochs": 2},
        ],
        "losses": "mae,continuity",
        "aggregator": "uncertainty",
        "hooks": "toys:Interrupt",
    }
    train(**options, run_dir="whole")
    monkeypatch.setenv("STOP_AT", str(stop_at))
    train(**options, run_dir="cut")
    assert (status(tmp_path / "cut")["state"], status(tmp_path / "cut")["step"]) == (
        "stopped",
        stop_at,
    )
    monkeypatch.delenv("STOP_AT")
    train(**options, run_dir="cut")
    assert_same_run(tmp_path / "cut", tmp_path / "whole")
    assert last_checkpoint(tmp_path / "cut")["hook 0 Interrupt"] == {"steps": 12}


def test_several_runs_give_what_fits(tiny, capsys):
    train(data_dir=tiny, run_dir="a", max_steps=2)
    train(data_dir=tiny, run_dir="b", max_steps=2, seed=1)
    capsys.readouterr()
    start = {"data_dir": tiny, "max_steps": 1, "lr": 1e-30}
    train(**start, run_dir="c", init_from="a,b:level2", targets="u,v,p")
    said, mixed = capsys.readouterr().out, weights("c")
    for source, name in (("a", "generator.stem"), ("b", "enhancers.1.stem")):
        assert torch.equal(
            mixed[f"network.{name}.weight"], weights(source)[f"network.{name}.weight"]
        )
    assert "Of another shape there: network.heads.0.mix.bias" in said
    assert "Left as initialised: network.heads.0.mix.bias" in said
    assert load_results("c").step.values.tolist() == [[1]]
    with pytest.raises(InputError, match=r"none of the weights in .* fit"):
        train(**start, run_dir="d", init_from="a", model_name="UNet")


def test_a_collapsed_start_is_renewed_a_bounded_number_of_times(monkeypatch, capsys):
    monkeypatch.setattr(toys.Regression, "built", 0)
    train(**TOY, task_args="dead=2", max_steps=150, lr=0.02, validate_every="25 epochs")
    assert capsys.readouterr().out.count("Starting again with new weights") == 2
    assert infer("run")["loss_test_square"] < 0.02  # A constant has 0.12.
    with pytest.raises(RunError, match=r"collapsed.*also after 1 new starts"):
        train(**TOY | {"run_dir": "dead"}, task_args="dead=999", max_reinits=1)


@pytest.mark.parametrize(
    ("values", "settings", "last", "best"),
    [
        ([5, 4, 4, 3, 3.5, 3.1, 0], {}, 5, 3),
        ([5, 4.9, 4.8, 0], {"min_delta": 0.5}, 2, 2),
        ([1, 3, 2, 2, 9], {"early_stop_mode": "max"}, 3, 1),
    ],
)
def test_early_stopping_on_a_monitor_across_a_resume(
    tmp_path, monkeypatch, values, settings, last, best
):
    monitor = {"name": "toys:Scripted", "values": values, "every": "999 epochs"}
    options = TOY | settings | {"monitors": [monitor], "hooks": "toys:Interrupt"}
    monkeypatch.setenv("STOP_AT", str(3 * last + 1))
    train(**options, early_stop_metric="scripted", patience=2)
    monkeypatch.delenv("STOP_AT")
    for _ in range(2):  # The second finds nothing to do.
        train(**options)
    ended = status(tmp_path / "run")
    assert (ended["reason"], ended["epoch"], ended["best_epoch"]) == (
        "reached patience",
        last,
        best,
    )
    history = load_results("run").sel(rank=0)
    np.testing.assert_allclose(history.scripted, values[: last + 1])
    assert infer("run")["loss_test"] == pytest.approx(history.loss_test[best].item())


def test_patience_ends_a_stage_and_then_the_run(tmp_path):
    train(**TOY, stages="sgd,adam", patience=2, min_delta=99, n_epochs=50)
    assert load_results("run").stage.values.tolist() == [[0, 0, 0, 1, 1, 1]]
    assert [event["step"] for event in events("run", "stage")] == [10]


def test_the_best_weights_may_be_from_mid_epoch(tmp_path):
    train(**TOY, validate_every="1 step", n_epochs=3, lr=0.3, scheduler="constant")
    losses = [event["loss_validation"] for event in events("run", "observation")]
    assert len(losses) == 9
    assert (np.argmin(losses) + 1) % 3
    assert infer("run")["loss_validation"] == pytest.approx(min(losses))


def test_a_validation_that_falls_due_between_epochs_keeps_its_weights():
    options = TOY | {"n_epochs": 4, "hooks": "toys:Interrupt", "early_stop_metric": "scripted"}
    options["monitors"] = [{"name": "toys:Scripted", "values": [1, 2, 3, 4], "every": "99 epochs"}]
    trainer = get_trainer()(**options, validate_every="9 epochs")
    trainer.step(0)
    trainer.finalize()
    train(**options, validate_every="1 epoch")
    losses = [e["loss_validation"] for e in events("run", "observation") if "loss_validation" in e]
    assert len(losses) > 1 and infer("run")["loss_validation"] == pytest.approx(losses[0])


def test_later_stages_get_their_budget_and_the_last_can_be_extended():
    train(**TOY, n_epochs=7, stages=[{}, {"optimizer": "lbfgs", "max_steps": 2}])
    assert load_results("run").stage.values.tolist() == [[0] * 5 + [1] * 2]
    own = TOY | {"run_dir": "own", "stages": [{"optimizer": "sgd", "n_epochs": 1}] * 2, "lr": 1e-5}
    train(**own, scheduler="constant")
    train(**own, n_epochs=4, histograms_every=1)
    history = load_results("own").sel(rank=0)
    assert history.stage.values.tolist() == [0, 1, 1, 1]
    assert history.learning_rate.max() == 1e-5


def test_a_unet_grows_and_adahessian_learns_a_balance(tiny):
    train(
        data_dir=tiny, run_dir="run", model_name="UNet", stages="grow", max_steps=24, max_reinits=1
    )
    assert last_checkpoint(Path("run"))["position"]["reinits"] == 0
    own = {"optimizer": "adahessian", "aggregator": "uncertainty", "losses": "continuity"}
    train(**own, data_dir=tiny, run_dir="second", model_name="UNet", max_steps=8)
    assert 1 < load_results("second").balance_continuity.max() < 3
