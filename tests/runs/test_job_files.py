"""The shipped job files, shrunk, and the options that are refused before any work."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, infer, needs_gpu, status, train, weights

from hpc_train import InputError, load_results
from hpc_train.cli.job_files import read_job
from hpc_train.config.jobfile import read_yaml
from hpc_train.runs.options import parse_options

JOBS = {path.stem: path for path in [*ROOT.glob("jobs/*.yaml"), *ROOT.glob("jobs/examples/*.yaml")]}
JOBS = {name: path for name, path in JOBS.items() if "cases" not in read_yaml(path)}  # No campaign.
SHRUNK = {
    "level_by_level": {"max_labelled": 4},  # With its own budgets.
    "paper": {"max_steps": 1, "model_name": "UNet"},
    "wireless": {"max_steps": 8, "task_args": "channels=64,held_out=4,labels=8"},
    "watched": {"max_steps": 6, "model_name": "UNet"},
}


def train_job(path, **flags):
    """Not by the command, which would keep this process's signals for good."""
    train(**read_job(path, flags, ignore_ranks=False)[0].given())


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "compiled")) for n in sorted(JOBS)]
)
def test_a_job_file_runs(tiny, name):
    Path("data").symlink_to(tiny)
    if name == "fine_tune":
        train_job(JOBS["benchmark"], max_steps=2)
    train_job(JOBS[name], **SHRUNK.get(name, {"max_steps": 3}))
    run = Path(read_yaml(JOBS[name])["run_dir"])
    assert status(run)["state"] == "finished"
    assert status(run)["stage"] == {"level_by_level": 3, "wireless": 3, "adam_then_lbfgs": 1}.get(
        name, 0
    )
    if name not in ("paper", "watched", "compiled", "level_by_level"):
        train_job(run / "config.yaml", run_dir="again")
        torch.testing.assert_close(weights("again"), weights(run), rtol=0, atol=0)
    assert np.isfinite(infer(run)["loss_test"])


def test_the_paper_preset_restores_the_published_defaults():
    from hpc_train.runs.defaults import with_defaults
    from hpc_train.runs.plans import make_plans

    options = with_defaults(parse_options({"preset": "paper"}), ranks=4)
    plan = make_plans(options, ["all"])[0]
    assert (options.n_epochs, options.batch_size, options.loss_type) == (16, 16, "mae_loss")
    assert (plan.optimizer, plan.rate, plan.warmup, plan.clip_norm) == ("adam", 8e-4, 0, 0)
    assert plan.arguments == {"betas": (0.9, 0.999), "weight_decay": 0}
    assert (options.padding_mode, options.scheduler) == ("reflect", "constant")
    adasum = with_defaults(parse_options({"preset": "paper", "use_adasum": True}), ranks=4)
    assert make_plans(adasum, ["all"])[0].rate == 2e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "lbfgs", "use_adasum": True}, "lbfgs needs one shared step"),
        ({"stages": "adam,adahessian", "use_adasum": True}, "adahessian needs one shared step"),
        ({"optimizer": "L-BFGS", "precision": "bf16"}, "needs precision fp32"),
        ({"optimizer": "lbfgs", "clip_grad_norm": 1}, "nothing to clip"),
        ({"optimizer": "lbfgs", "aggregator": "gradnorm"}, "changes the loss at each step"),
        ({"optimizer": "adahessian", "compile": True}, "compile allows one backward pass"),
        ({"precision": "fp16", "use_adasum": True}, "no shared loss scale"),
        ({"cuda_graphs": True}, "needs a CUDA device"),
        ({"horovod_timeline": True}, "needs ranks under Horovod"),
        ({"optimizer_args": "momentum=0.5"}, "optimizer_args for muon: .*momentum"),
        ({"stages": "[{}, {optimizer: sgd, optimizer_args: {momentum: -1}}]"}, "for sgd: .*-1"),
        ({"scheduler_args": "milestones=[1,2]"}, "scheduler_args for linear: .*milestones"),
        ({"stages": "[{block: level0}]"}, "no setting 'block'. Did you mean 'blocks'"),
        ({"stages": "[{blocks: level3}]"}, "stage 1: level3 is none of .* level0, level1, level2"),
        ({"stages": "[{blocks: level2, depth: 1}]"}, "none of the blocks that it runs: level0"),
        ({"stages": "[{}, {time_budget: 5}]"}, "cannot tell how much of the run's max_steps"),
        ({"stages": "sgd,adam", "optimizer": "rmsprop"}, "every stage names another"),
        ({"losses": "continuty"}, "Did you mean 'continuity'"),
        ({"losses": "mae=0"}, "every term has the weight 0"),
        ({"losses": "momentum", "targets": "u,p"}, "need the whole velocity"),
        ({"loss_args": "viscosity=-1"}, "viscosity -1"),
        ({"metrics": "drag_error"}, "drag_error needs p among the targets"),
        ({"early_stop_metric": "rel_l2_test"}, "not recorded for validation or training"),
        ({"monitors": "probe,probe"}, "A second probe needs a label"),
        ({"monitors": "[{name: probe, x: 7}]"}, "shares of the domain"),
        ({"validate_every": "5 miles"}, "such as 100 steps"),
        ({"profile": "9:3"}, "the first and the last step"),
        ({"init_from": "nowhere"}, "nowhere does not exist"),
        ({"inferencer": "nowhere"}, "nowhere does not exist"),
        ({"model_name": "nowhere:Net"}, "cannot import nowhere"),
        ({"model_name": "toys:Normalized"}, "Did you mean 'Normalised'"),
        ({"model_name": "toys:Normalised", "model_args": "widht=3"}, "Did you mean 'width'"),
        ({"model_name": "torch.nn:Identity"}, r"must return .* \(2, 2, 32, 32\)"),
        ({"model_args": "width=3"}, "for a network of your own"),
        ({"hooks": "torch.nn:Identity"}, "must give a Hook"),
        ({"task": "toys:Regression", "mirror": "y"}, "mirror: not an option of a task"),
        ({"task": "toys:Regression", "losses": "mae"}, "its terms are square, size"),
        ({"task": "toys:Unreduced"}, "'mean' must be a tensor of one value per sample"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused_before_anything_is_written(tiny, options, message):
    with pytest.raises(InputError, match=message):
        train(data_dir=tiny, run_dir="run", max_steps=1, **options)
    assert not Path("run").exists()


@pytest.mark.parametrize("variant", ["kind=graph", "kind=mlp", "shared=true", "kind=mlp,labels=64"])
@pytest.mark.slow
def test_the_wireless_example_nears_the_optimiser(variant, capsys):
    train_job(JOBS["wireless"], task_args=variant)
    reached = float(re.search(r"reaches ([\d.]+)%", capsys.readouterr().out)[1])
    scores = infer("runs/wireless")
    assert reached == pytest.approx(
        100 * scores["objective_test"] / scores["optimiser_test"], abs=0.1
    )
    assert reached > (90 if "mlp" in variant else 95)
    assert scores["full_power_test"] < 0.7 * scores["optimiser_test"]


def test_the_wireless_reference_beats_a_grid_search():
    from jobs.examples.wireless import draw_channels, efficiencies

    for sample in draw_channels(8, 2, 8, [0]):
        steps = sample["p_max"] * torch.linspace(0, 1, 200) ** 3
        searched = efficiencies(torch.cartesian_prod(steps, steps), sample["gains"]).sum(1).max()
        found = efficiencies(sample["label"], sample["gains"]).sum()
        assert searched - 1e-5 <= found < 1.01 * searched


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"compile": True, "device": "cpu"}, marks=pytest.mark.slow),
        *(
            pytest.param({"device": "cuda"} | own, marks=[pytest.mark.gpu, needs_gpu])
            for own in (
                {"compile": True},
                {"cuda_graphs": True},
                {"compile": True, "cuda_graphs": True},
            )
        ),
    ],
    ids=str,
)
def test_a_compiled_network_follows_a_changing_loss_as_the_plain_one_does(tiny, options):
    own = {"data_dir": tiny, "model_name": "UNet", "max_labelled": 12, "max_steps": 6}
    own |= {
        "losses": "mae,mse",
        "aggregator": "relobralo",
        "aggregator_args": "alpha=0.5",
        "tf32": False,
    }
    train(**own, run_dir="plain", device=options["device"])
    train(**own, **options, run_dir="compiled")
    plain, compiled = (load_results(name).loss_validation for name in ("plain", "compiled"))
    np.testing.assert_allclose(compiled, plain, rtol=1e-3)
    assert weights("compiled").keys() == weights("plain").keys()


def test_a_stage_with_adamw_keeps_the_rate_of_a_run_with_muon():
    from hpc_train.runs.defaults import with_defaults
    from hpc_train.runs.plans import make_plans

    job = {"lr": 1e-4, "weight_decay": 0, "stages": [{"optimizer": "adamw"}, {}], "max_steps": 4}
    plans = make_plans(with_defaults(parse_options(job), ranks=1), ["all"])
    assert [(p.optimizer, p.rate, p.arguments["weight_decay"]) for p in plans] == [
        ("adamw", 1e-4, 0),
        ("muon", 1e-4, 0),
    ]
