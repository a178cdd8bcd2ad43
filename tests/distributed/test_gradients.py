"""What carries the gradient, its buckets, and users' networks of every make, on real ranks."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from support import cli, infer, launcher, needs_horovod, run, scores, train, weights

from hpc_train import InputError, load_results, load_surrogate

# Each run records its calls to Horovod's allreduce, and whether backward was running at the time.
SCRIPT = """
import json, os, sys, torch
import horovod.torch as hvd
from support import train
from hpc_train import get_trainer, load_surrogate
from hpc_train.training.steppers import gradient

calls, depth = [], []
allreduce, backward, usual = hvd.allreduce_async_, torch.Tensor.backward, gradient.BUCKET_BYTES

def counted(tensor, **options):
    calls.append([options["name"], str(tensor.dtype), tensor.numel(), bool(depth)])
    return allreduce(tensor, **options)

def watched(loss):
    depth.append(1)
    backward(loss)
    depth.pop()

hvd.allreduce_async_, torch.Tensor.backward = counted, watched
for options in json.loads(sys.argv[1]):
    gradient.BUCKET_BYTES = options.pop("bucket_bytes", usual)
    os.environ["STOP_AT"] = str(options.pop("stop_at", 0))
    calls.clear()
    rank = train(**options).rank
    json.dump(calls, open(f"{options['run_dir']}/calls{rank}.json", "w"))

folder = os.path.dirname(options["run_dir"])
small = {"model_name": "toys:Normalised", "n_epochs": 99, "run_dir": f"{folder}/stepped"}
trainer = get_trainer()(data_dir=options["data_dir"], **small)
with open(f"{folder}/loaded{rank}", "w") as loaded:
    for epoch in range(3):
        trainer.step(epoch)
        load_surrogate(small["run_dir"], epoch=epoch)
        loaded.write(str(epoch))
trainer.finalize()
"""
STEPS = 6
# 13 samples in batches of 4: the fourth update leaves a rank without a sample.
SHORT = {"max_steps": STEPS, "batch_size": 2, "lr_scaling": "none"}
HOOKS = {"hooks": "toys:KeepWeights,toys:Interrupt"}
BUCKETS = {"bucket_bytes": 50_000}


def odd(name, **options):
    return {"model_name": f"odd_networks:{name}", "lr": 0.02, "bucket_bytes": 16, **options}


LIKE_ONE_RANK = {
    "complex": odd("Spectral"),
    "complex_muon": odd("Spectral", optimizer="muon"),
    "complex_rmsprop": odd("Spectral", optimizer="rmsprop", lr=1e-3),
    "complex_adahessian": odd("Spectral", optimizer="adahessian"),
    "complex_lbfgs": odd("Spectral", optimizer="lbfgs", optimizer_args="samples=4", lr=1),
    "complex_gradnorm": odd("Spectral", losses="rel_l2,mae", aggregator="gradnorm"),
    "irregular": odd("Irregular"),
    "irregular_gradnorm": odd("Irregular", losses="rel_l2,mae", aggregator="gradnorm"),
    "reentrant": odd("Reentrant"),
    "annotated": odd("Annotated"),
}
OTHERS = {
    "whole": {},
    "buckets": BUCKETS,
    "accumulated": {"batch_size": 1, "grad_accum": 2},
    "accumulated_buckets": {"batch_size": 1, "grad_accum": 2} | BUCKETS,
    "half": {"fp16_allreduce": True},
    "half_buckets": {"fp16_allreduce": True} | BUCKETS,
    "averaging": odd("Averaging"),
    "caching": odd("Caching"),
}
RESUMED = {"buckets": BUCKETS, "complex": odd("Spectral"), "averaging": odd("Averaging")}


def launch(runs, tiny, folder, under):
    listed = [
        SHORT | HOOKS | {"data_dir": str(tiny), "run_dir": str(folder / name)} | own
        for name, own in runs
    ]
    (folder / "script.py").write_text(SCRIPT)
    run(*under, sys.executable, folder / "script.py", json.dumps(listed), timeout=600)


def stopped_and_resumed(runs):
    return [(f"cut_{name}", own | stop) for name, own in runs for stop in ({"stop_at": 3}, {})]


@pytest.fixture(scope="module")
def launched(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gradients")
    runs = [*(LIKE_ONE_RANK | OTHERS).items(), *stopped_and_resumed(RESUMED.items())]
    runs.append(("complex_adasum", odd("Spectral", use_adasum=True)))
    runs.append(("irregular_adasum", odd("Irregular", use_adasum=True)))
    launch(runs, tiny, folder, ["horovodrun", "-np", 2])
    return folder


def gradient_calls(folder, rank=0):
    """The sizes and timing of the sums of a network that has nothing else in these types."""
    calls = json.loads((folder / f"calls{rank}.json").read_text())
    return [call[2:] for call in calls if call[1] in ("torch.float32", "torch.float16")]


def assert_same_weights(*states):
    for state in states[1:]:
        torch.testing.assert_close(state, states[0], rtol=0, atol=0)


def assert_ranks_agree(folder, ranks=2):
    states = [torch.load(folder / f"weights{rank}.pt") for rank in range(ranks)]
    assert_same_weights(*states, weights(folder))


@needs_horovod
def test_horovod_carries_every_gradient_by_default(launched):
    history = load_results(launched / "whole")
    for rank in range(2):
        sizes = [size for size, _ in gradient_calls(launched / "whole", rank)]
        assert sizes.count(history.attrs["parameters"]) == STEPS
    assert history.attrs["carrier"] == "Horovod"
    assert "gradients carried by Horovod" in (launched / "whole/log_rst000.txt").read_text()


@needs_horovod
@pytest.mark.parametrize(
    ("whole", "divided"),
    [("whole", "buckets"), ("accumulated", "accumulated_buckets"), ("half", "half_buckets")],
)
def test_buckets_leave_during_backward_and_change_no_bit(launched, whole, divided):
    total = STEPS * load_results(launched / whole).attrs["parameters"]
    early = [size for size, in_backward in gradient_calls(launched / divided) if in_backward]
    assert len(early) >= 5 * STEPS and 0.8 * total < sum(early) < total
    assert_same_weights(weights(launched / whole), weights(launched / divided))
    assert_ranks_agree(launched / divided)


@needs_horovod
def test_unused_weights_hold_back_no_bucket_and_a_nested_backward_holds_back_all(launched):
    sent = gradient_calls(launched / "irregular")
    assert [100 * 100, True] in sent and [4 * 4, True] in sent
    assert not any(in_backward for _, in_backward in gradient_calls(launched / "reentrant"))


@needs_horovod
@pytest.mark.parametrize("name", LIKE_ONE_RANK)
def test_a_users_network_trains_on_two_ranks_as_on_one(launched, tiny, name):
    options = SHORT | LIKE_ONE_RANK[name] | {"batch_size": 4}
    del options["bucket_bytes"]
    train(data_dir=tiny, run_dir="one", **options)
    two = launched / name
    np.testing.assert_allclose(scores(two), scores(Path("one")), rtol=1e-3)
    assert_ranks_agree(two)
    assert "collapsed" not in (two / "log_rst000.txt").read_text()
    best = load_results(two).rel_l2_validation.min().item()
    assert infer(two)["rel_l2_validation"] == pytest.approx(best, rel=1e-5)
    assert load_surrogate(two).targets == ("u", "v")


@needs_horovod
@pytest.mark.parametrize("name", ["complex_adasum", "irregular_adasum", "averaging"])
def test_ranks_keep_the_same_weights_and_buffers(launched, name):
    assert_ranks_agree(launched / name)
    loss = load_results(launched / name).loss_train[0]
    assert loss[-1] < loss[0]


@needs_horovod
def test_constant_buffers_stay_and_gradnorm_looks_past_an_unused_matrix(launched):
    assert weights(launched / "irregular")["network.net.mask"].tolist() == [True, False, True, True]
    assert abs(load_results(launched / "irregular_gradnorm").balance_mae[0, -1] - 1) > 1e-3


@needs_horovod
def test_a_buffer_whose_shape_differs_between_ranks_does_not_stall_them(launched):
    assert load_results(launched / "caching").step[0, -1] == STEPS


@needs_horovod
def test_every_rank_can_load_the_run_between_two_steps(launched):
    assert [(launched / f"loaded{rank}").read_text() for rank in range(2)] == ["012"] * 2


@needs_horovod
@pytest.mark.parametrize("name", RESUMED)
def test_a_stopped_run_resumes_exactly(launched, name):
    assert load_results(launched / f"cut_{name}").attrs["segments"] == 2
    assert_same_weights(weights(launched / name), weights(launched / f"cut_{name}"))


@needs_horovod
@pytest.mark.slow
@pytest.mark.parametrize("name", ["mpirun", "mpi4py", "horovod-gloo", "torch"])
def test_buckets_resume_exactly_on_three_ranks_with_each_carrier(tiny, tmp_path, name):
    runs = [*RESUMED.items(), ("normalised", odd("", model_name="toys:Normalised"))]
    launch([*runs, *stopped_and_resumed(runs)], tiny, tmp_path, launcher(name, 3))
    for own, _ in runs:
        assert_ranks_agree(tmp_path / own, 3)
        assert_same_weights(weights(tmp_path / own), weights(tmp_path / f"cut_{own}"))
    train(data_dir=tiny, run_dir="one", **SHORT | {"batch_size": 6})
    np.testing.assert_allclose(scores(tmp_path / "buckets"), scores(Path("one")), rtol=1e-4)
    assert bool(gradient_calls(tmp_path / "buckets")) == (name in ("mpirun", "horovod-gloo"))


def test_complex_weights_take_the_steps_of_torchs_adamw():
    from odd_networks import Spectral

    from hpc_train.distributed.communicator import SerialCommunicator
    from hpc_train.training.steppers.adam import FusedAdam
    from hpc_train.training.steppers.gradient import FlatGradient

    ours, theirs, inputs = Spectral(2, 2), Spectral(2, 2), torch.randn(3, 2, 8, 8)
    theirs.load_state_dict(ours.state_dict())
    gradient = FlatGradient(list(ours.parameters()), SerialCommunicator())
    settings = {"betas": (0.9, 0.99), "weight_decay": 0.1}
    own = FusedAdam([{"params": gradient.weights, "lr": 0.1}], decoupled=True, **settings)
    reference = torch.optim.AdamW(theirs.parameters(), lr=0.1, **settings)
    for _ in range(3):
        gradient.flat.zero_()
        reference.zero_grad()
        for model, optimizer in ((ours, own), (theirs, reference)):
            model(inputs).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_weights_of_mixed_precision_are_refused(tiny):
    with pytest.raises(InputError, match=r"mix torch\.float32 and torch\.float64"):
        train(data_dir=tiny, model_name="odd_networks:MixedTypes")


@needs_horovod
def test_an_mpi_without_thread_support_is_not_shared_with_horovod(tiny):
    words = ("train", "--data_dir", tiny, "--run_dir", "run", "--max_steps", 1)
    variables = {"MPI4PY_RC_THREAD_LEVEL": "funneled"}
    assert "does not grant MPI_THREAD_MULTIPLE" in cli(
        *words, under=launcher("mpirun", 2), env=variables
    )
    assert load_results("run").attrs["carrier"] == "torch.distributed"


def test_complex_weights_have_histograms(tiny):
    pytest.importorskip("tensorboard")
    options = {"model_name": "odd_networks:Spectral", "histograms_every": "1 steps"}
    with warnings.catch_warnings():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        train(data_dir=tiny, run_dir="run", max_steps=1, **options)
    (events,) = Path("run/tensorboard").iterdir()
    assert b"gradients/network.net.filter.0" in events.read_bytes()
