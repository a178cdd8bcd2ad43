"""Real ranks, each with a pretend GPU and a stand-in for NCCL."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gpu.pretend import PretendGpu, environment
from support import ENVIRONMENT, cli, flags, launcher, needs_horovod, run, status, train

from hpc_train import load_results
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.distributed.placement import claim_device

SCRIPT = """
import json, os, pathlib, sys
from sitecustomize import gpu
from hpc_train import get_trainer
from hpc_train.training.updates import Updater
from hpc_train.training.steppers import gradient

gradient.BUCKET_BYTES = 256  # So that even small networks send buckets during backward.
update, waits = Updater.update, []

def counted(updater):
    gpu.waits.clear()
    update(updater)
    waits.append(list(gpu.waits))

Updater.update = counted
for options in json.loads(sys.argv[1]):
    gpu.nccl_calls, waits[:] = 0, []
    trainer = get_trainer()(**options)
    trainer.fit()
    trainer.finalize()
    seen = {"nccl_calls": gpu.nccl_calls, "waits": waits}
    if options["run_dir"].endswith("irregular"):
        seen["scores"] = trainer.infer()
    pathlib.Path(options["run_dir"], f"seen{trainer.rank}.json").write_text(json.dumps(seen))
"""
SMALL = {"model_name": "toys:Normalised"}
# The fourth step of an epoch has one sample, so rank 1 then has none.
USUAL = {"batch_size": 2, "max_steps": 4, "max_reinits": 0, "lr_scaling": "none"}
KINDS = {
    "irregular": {"model_name": "odd_networks:Irregular"},
    "complex": {"model_name": "odd_networks:Spectral", "optimizer": "muon"},
    "changing_buffer": {"model_name": "odd_networks:Averaging"},
    "batch_norm": SMALL | {"precision": "bf16", "fp16_allreduce": True},
    "adasum": SMALL | {"use_adasum": True},
    "adahessian": SMALL | {"optimizer": "adahessian"},
    "lbfgs": SMALL | {"optimizer": "lbfgs", "optimizer_args": "samples=4"},
    "gradnorm": SMALL | {"aggregator": "gradnorm", "losses": "rel_l2,wall", "precision": "fp16"},
}
RESUMED = ("batch_norm", "adasum")


def launch(under, layout, runs):
    env = environment(layout, ENVIRONMENT["PATH"])
    return run(*launcher(under, 2), sys.executable, "-c", SCRIPT, json.dumps(runs), env=env)


def options_of(tiny, folder, **own):
    return USUAL | {"data_dir": str(tiny), "run_dir": str(folder), **own}


def seen_by(rank, folder):
    return json.loads((Path(folder) / f"seen{rank}.json").read_text())


def assert_same_weights(folder):
    own = [torch.load(folder / f"weights{rank}.pt", map_location="cpu") for rank in range(2)]
    torch.testing.assert_close(*own, rtol=0, atol=0)


@pytest.fixture(scope="module")
def launched(tiny, tmp_path_factory):
    folder, keep = tmp_path_factory.mktemp("pretend_ranks"), {"hooks": "toys:KeepWeights"}
    runs = [options_of(tiny, folder / name, **own, **keep) for name, own in KINDS.items()]
    runs += [own | {"max_steps": 5} for own in runs if own["run_dir"].endswith(RESUMED)]
    runs.append(options_of(tiny, folder / "deferred", **SMALL))
    launch("mpirun", "all", runs)
    return folder


@pytest.mark.slow
@needs_horovod
@pytest.mark.parametrize("name", KINDS)
def test_ranks_train_on_their_own_gpus_and_agree(launched, name):
    folder = launched / name
    assert_same_weights(folder)
    assert status(folder)["step"] == (5 if name in RESUMED else 4)
    assert load_results(folder).attrs["communicator"].startswith("Horovod")
    first, second = (seen_by(rank, folder) for rank in range(2))
    assert first["nccl_calls"] == second["nccl_calls"] > 0


@pytest.mark.slow
@needs_horovod
def test_two_gpus_equal_one_cpu(launched, tiny):
    scores = train(**options_of(tiny, "one", **KINDS["irregular"], batch_size=4)).infer()
    assert seen_by(0, launched / "irregular")["scores"] == pytest.approx(scores, rel=1e-3)
    one, two = (load_results(f).loss_validation[0] for f in ("one", launched / "irregular"))
    np.testing.assert_allclose(two, one, rtol=1e-3)


@pytest.mark.slow
@needs_horovod
@pytest.mark.parametrize("rank", [0, 1])
def test_under_nccl_a_deferred_step_waits_only_for_the_step_before(launched, rank):
    waits = seen_by(rank, launched / "deferred")["waits"]
    # The first is read at once, to learn whether the network's buffers change.
    assert waits == [["event"], [], ["event"], ["event", "event"]]


@pytest.mark.slow
@needs_horovod
@pytest.mark.parametrize(
    ("under", "layout", "warning"),
    [
        ("mpirun", "isolated", "--gpus-per-node"),
        ("torch", "isolated", "--gpus-per-node"),
        ("horovod-gloo", "isolated", "--gpus-per-node"),
        ("mpirun", "shared", "share a GPU"),
        ("mpirun", "masked", None),
        ("torch", "all", None),
        ("mpi4py", "isolated", None),
        ("horovod-gloo", "all", None),
    ],
)
def test_each_layout_of_gpus_trains(tiny, tmp_path, under, layout, warning):
    options = options_of(tiny, tmp_path / "run", hooks="toys:KeepWeights")
    output = launch(under, layout, [options])
    assert output.count("through host memory") == bool(warning)
    assert not warning or warning in output
    assert (seen_by(0, "run")["nccl_calls"] == 0) == bool(warning or under == "mpi4py")
    assert_same_weights(tmp_path / "run")


@pytest.mark.slow
def test_the_program_starts_ranks_on_gpus(tiny):
    env = environment("all", ENVIRONMENT["PATH"])
    output = cli("train", *flags(**options_of(tiny, "run"), ranks=2, loading="stream"), env=env)
    assert "device: cuda" in output and status(Path("run"))["state"] == "finished"


class FirstOfTwo(SerialCommunicator):
    """Rank 0, whose peer has the GPU `peer`."""

    def __init__(self, hosts, peer):
        super().__init__()
        self.size, self.hosts, self._peer = 2, hosts, peer

    def allgather(self, value):
        return [value, self._peer if value == "pretend-0" else value]


@pytest.mark.parametrize(
    ("layout", "hosts", "peer", "has_nvidia_smi", "via_host"),
    [
        ("all", "aa", "pretend-1", False, False),
        ("shared", "aa", "pretend-0", True, True),
        ("masked", "aa", "pretend-1", True, False),
        ("masked", "aa", "pretend-1", False, True),
        ("isolated", "aa", "pretend-1", True, True),
        ("isolated", "ab", "pretend-1", True, False),
    ],
)
def test_nccl_is_avoided_only_where_it_may_fail(
    monkeypatch, capsys, layout, hosts, peer, has_nvidia_smi, via_host
):
    monkeypatch.setenv("PATH", environment(layout, "")["PATH"] if has_nvidia_smi else "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    comm = FirstOfTwo(list(hosts), peer)
    with PretendGpu(layout):
        assert claim_device("auto", comm) == torch.device("cuda", 0)
    assert comm.via_host == via_host
    assert ("--gpus-per-node" in capsys.readouterr().out) == (via_host and layout != "shared")
