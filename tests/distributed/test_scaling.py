"""What a rank does must not grow with the number of ranks."""

import json
import sys

import numpy as np
import pytest
from support import ROOT, launcher, needs_horovod, run, scores

COUNTING = """
import json, os, sys, torch
from collections import Counter
from hpc_train import get_trainer
from hpc_train.datasets.reader import Reader
from hpc_train.distributed.world import connect
from hpc_train.training.steppers import muon as orthogonal
from hpc_train.training.steppers.muon import Muon

comm, counts = connect(), Counter()
comm.hosts = [f"node{rank % 2}" for rank in range(comm.size)]

def count(owner, name, kind):
    inner = getattr(owner, name)
    def counted(*args, **options):
        counts[kind] += 1
        return inner(*args, **options)
    setattr(owner, name, counted)

for name in "sum_ sum_over_hosts_ broadcast_ allgather gather broadcast any barrier".split():
    count(comm, name, name)
count(Reader, "sample", "shots")

def counted_roots(grams, steps, inner=orthogonal.inverse_roots):
    counts["roots"] += len(grams)
    return inner(grams, steps)

orthogonal.inverse_roots = counted_roots

def audit(event, args):
    if event in ("open", "os.listdir", "os.scandir") and comm.rank:
        counts["files"] += str(args[0]).startswith((sys.argv[1], os.path.abspath("run")))

sys.addaudithook(audit)
trainer = get_trainer()(
    data_dir=sys.argv[1], run_dir=f"run{comm.size}", n_epochs=1, batch_size=8 // comm.size,
    lr_scaling="none", device="cpu",
)
trainer.fit()
trainer.infer()
trainer.finalize()
counts["roots_in_training"] = counts["roots"]
counts["shared"] = "hpc_train-" in open("/proc/self/maps").read().partition("memfd:")[2][:10]
noise = torch.randn(100_001, generator=torch.Generator().manual_seed(comm.rank))
comm.sum_(noise)
assert len(set(comm.allgather(noise.numpy().tobytes()))) == 1

def stepped(divided):
    torch.manual_seed(0)
    weights = [torch.nn.Parameter(torch.randn(n)) for n in [(6, 9), (9, 6), (4, 30), (2, 6)]]
    muon = Muon([{"params": weights, "lr": 0.01}])
    if divided:  # On 4 ranks, one has no matrix.
        muon.divide_among(comm.size, comm.rank, comm.sum_directly_)
    for _ in range(2):
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        muon.step()
    return torch.cat([weight.detach().flatten() for weight in weights])

divided = stepped(True)
torch.testing.assert_close(divided, stepped(False), atol=1e-4, rtol=0)
assert len(set(comm.allgather(divided.numpy().tobytes()))) == 1
everyones = comm.allgather(dict(counts))
if comm.is_root:
    json.dump(everyones, open(f"counts{comm.size}.json", "w"))
"""


@needs_horovod
@pytest.mark.slow
@pytest.mark.slow
def test_messages_and_file_opens_do_not_grow_with_the_ranks(tiny, tmp_path):
    (tmp_path / "script.py").write_text(COUNTING)
    counts = {}
    for ranks in (2, 4):
        run(*launcher("mpirun", ranks), sys.executable, "script.py", tiny)
        counts[ranks] = json.loads((tmp_path / f"counts{ranks}.json").read_text())
    two, four = counts[2], counts[4]
    for kind in ("sum_", "sum_over_hosts_", "broadcast_", "allgather", "broadcast", "any"):
        assert len({own[kind] for own in two + four}) == 1, kind
    assert len({(own["barrier"], own.get("gather")) for own in two + four}) == 1
    assert sum(own["shots"] for own in two) == sum(own["shots"] for own in four) >= 19
    roots = [[own["roots_in_training"] for own in ranks] for ranks in (two, four)]
    assert sum(roots[0]) == sum(roots[1]) and min(roots[1]) > 0
    assert four[1]["shots"] < two[1]["shots"]
    assert 0 < max(own["files"] for own in four[1:]) <= two[1]["files"]
    assert all(own["shared"] for own in two + four)
    np.testing.assert_allclose(scores(tmp_path / "run4"), scores(tmp_path / "run2"), rtol=1e-3)


def test_the_projections_model(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "jobs" / "benchmarks")
    from projection_model import Link, relative_times, slowest, step_seconds

    link = Link.through("", {0: 2e-6, 10**6: 2e-6 + 1e-3})
    assert (link.latency, link.bandwidth) == pytest.approx((1e-6, 1e9))
    assert link.allreduce(1e6, 1024) == pytest.approx(20e-6 + 2e-3 * 1023 / 1024)
    drift = np.linspace(1, 2, 50_000)
    times = relative_times(drift * np.random.default_rng(0).normal(1, 0.02, (2, len(drift))))
    # The expected largest of 1,024 standard normal draws is 3.25.
    assert slowest(times, 1024) - 1 == pytest.approx(0.02 * 3.25, rel=0.03)
    assert step_seconds(0.04, times, 1e6, link, 1) == pytest.approx(0.04)
    # Two ranks send 1 MB per ms. The first bucket is hidden, and the second ends 6 ms late.
    buckets, even = [(0.5, 10e6), (0.9, 10e6)], np.ones(2)
    assert step_seconds(0.04, even, 21e6, link, 2) == pytest.approx(0.061, rel=1e-3)
    assert step_seconds(0.04, even, 21e6, link, 2, buckets) == pytest.approx(0.047, rel=1e-3)
