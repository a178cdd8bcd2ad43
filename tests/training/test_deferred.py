"""A GPU's way of stepping, with results read one step late, forced on the CPU."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from support import assert_same_run, events, launcher, needs_horovod, run, status, train, weights
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from hpc_train import Hook, Scores, Task
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.training.kernels import gpu_kernels
from hpc_train.training.steppers.first_order import FirstOrderStepper
from hpc_train.training.updates import may_defer
from hpc_train.util.errors import InputError, RunError

HERE = __name__
CPU = torch.device("cpu")


class Spoilt(Task):
    """With batch normalisation, and samples whose loss is not finite."""

    def __init__(self, bad=1):
        x = torch.linspace(-1, 1, 96).view(24, 2, 2)
        rows = [{"x": value, "y": value.square().sum()} for value in x]
        spoilt = [row | {"x": row["x"] * torch.nan} for row in rows[:bad]]
        self.splits = {"train": spoilt + rows[bad:], "validation": rows[::4]}
        layers = [torch.nn.BatchNorm1d(2), torch.nn.Flatten(), torch.nn.Linear(4, 8)]
        self.model = torch.nn.Sequential(*layers, torch.nn.Tanh(), torch.nn.Linear(8, 1))

    def score(self, batch):
        return Scores({"square": (self.model(batch["x"])[:, 0] - batch["y"]).square()})


class LastRankStops(Hook):
    def __init__(self, rank):
        self.asks = rank == int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1)) - 1

    def wants_stop(self, at):
        return "asked" if self.asks and at.step == int(os.environ.get("STOP_AT", 0)) else None


TOY = {"task": f"{HERE}:Spoilt", "batch_size": 2, "n_epochs": 2, "max_reinits": 0}


def train_with(monkeypatch, defer, **options):
    monkeypatch.setenv("HPC_TRAIN_DEFER", str(defer))
    train(**options)


def assert_same(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)
    assert all(tensor.isfinite().all() for tensor in weights(one).values())
    for kind in ("step", "observation", "epoch"):
        logs = [[e | {"time": 0, "seconds": 0} for e in events(run, kind)] for run in (one, other)]
        assert logs[0] and logs[0] == logs[1]


@pytest.mark.parametrize(
    "own",
    [
        {"optimizer": "muon", "validate_every": "5 steps", "clip_grad_norm": 0.1},
        {"optimizer": "adam", "precision": "bf16", "clip_grad_norm": 0, "grad_accum": 2},
        {"stages": [{"optimizer": n, "max_steps": 7} for n in ("adamw", "sgd", "muon")]},
    ],
    ids=["muon", "bf16", "stages"],
)
def test_it_skips_and_learns_as_the_immediate_mode_does(monkeypatch, own):
    for defer in (0, 1):
        train_with(monkeypatch, defer, **TOY, **own, run_dir=f"run{defer}")
    assert_same("run0", "run1")
    losses = [event["loss"] for event in events("run1", "step")]
    assert 1 <= losses.count(None) <= 2


def test_a_run_that_diverges_fails(monkeypatch):
    with pytest.raises(RunError, match=r"step 10 \(10 in a row\)"):
        train_with(monkeypatch, 1, **TOY, task_args="bad=24", run_dir="run")


def test_results_lag_except_where_they_are_needed(monkeypatch):
    late, launched, launch = [], [], FirstOrderStepper.launch

    def counted(stepper, *arguments):
        read, step = launch(stepper, *arguments), arguments[0].number + 1
        launched.append(step)
        return lambda: late.append(launched[-1] - step) or read()

    monkeypatch.setattr(FirstOrderStepper, "launch", counted)
    own = {"max_reinits": 1, "n_epochs": 4, "checkpoint_every_steps": 33, "max_steps": 43}
    train_with(monkeypatch, 1, **TOY | own, validate_every="40 steps", run_dir="run")
    prompt = [step for step, lag in enumerate(late, 1) if not lag]
    assert (prompt, len(late), max(late)) == ([*range(1, 31), 33, 36, 40, 43], 43, 1)


class Reads(TorchFunctionMode):
    """What would make the host wait for a GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        assert name not in ("item", "tolist", "cpu", "numpy", "new_tensor")
        if name in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) else args[1:2]
            assert not any(isinstance(part, list) for part in index)
        return function(*args, **kwargs or {})


class HiddenReads(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        assert name not in ("_local_scalar_dense", "nonzero", "masked_select", "equal")
        if name.startswith("index") and isinstance(args[1], list):
            assert all(part is None or part.dtype != torch.bool for part in args[1])
        return function(*args, **kwargs or {})


def test_a_flow_step_reads_no_value_and_changes_no_result(tiny, monkeypatch, tmp_path):
    own = {"data_dir": tiny, "max_steps": 4, "max_reinits": 0, "mirror": "y", "dropout": 0.1}
    train_with(monkeypatch, 0, **own, run_dir="immediate")
    launch = FirstOrderStepper.launch

    def guarded(*arguments):
        with Reads(), HiddenReads():
            return launch(*arguments)

    monkeypatch.setattr(FirstOrderStepper, "launch", guarded)
    train_with(monkeypatch, 1, **own, run_dir="deferred")
    assert_same_run(tmp_path / "immediate", tmp_path / "deferred")
    with pytest.raises(AssertionError):
        train_with(monkeypatch, 0, **own, run_dir="caught")


SCRIPT = """
import json, os, sys
from hpc_train import get_trainer
for defer, stop, options in json.loads(sys.argv[1]):
    os.environ.update(HPC_TRAIN_DEFER=str(defer), STOP_AT=str(stop))
    trainer = get_trainer()(device="cpu", **options)
    trainer.fit()
    trainer.finalize()
"""


@needs_horovod
def test_two_ranks_skip_stop_and_resume_alike():
    own = TOY | {"task": "test_deferred:Spoilt", "hooks": "test_deferred:LastRankStops"}
    starts = [(0, 0, "immediate"), (1, 3, "stopped"), (1, 3, "resumed"), (1, 0, "resumed")]
    runs = [(defer, stop, own | {"run_dir": name}) for defer, stop, name in starts]
    tests = Path(__file__).parents[1]
    path = os.pathsep.join(map(str, (tests.parent, tests, tests / "training")))
    command = [*launcher("mpirun", 2), sys.executable, "-c", SCRIPT, json.dumps(runs)]
    run(*command, env={"PYTHONPATH": path})
    stopped = status(Path("stopped"))
    assert (stopped["state"], stopped["reason"], stopped["step"]) == ("stopped", "asked", 4)
    assert_same("immediate", "resumed")


def test_the_mode_follows_the_device_and_the_hooks(monkeypatch):
    comm, gpu = SerialCommunicator(), torch.device("cuda")
    monkeypatch.delenv("HPC_TRAIN_DEFER", raising=False)
    cases = [(gpu, False), (gpu, True), (CPU, False)]
    assert [may_defer(d, comm, own_hooks=own) for d, own in cases] == [True, False, False]
    monkeypatch.setenv("HPC_TRAIN_DEFER", "yes")
    with pytest.raises(InputError, match="0 or 1"):
        may_defer(CPU, comm, own_hooks=False)


@pytest.mark.parametrize("exact", [False, True])
def test_the_choice_of_kernels_ends_with_the_passes(monkeypatch, exact):
    def switches():
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        ordered = torch.are_deterministic_algorithms_enabled()
        return matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic, ordered

    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = switches()
    with gpu_kernels(tf32=True, deterministic=exact):
        assert switches() == (True, True, not exact, exact, exact)
    assert switches() == before
