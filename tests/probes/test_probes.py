import time

import numpy as np
import pytest
import torch
from support import needs_gpu

from hpc_train import MeasureMemory, Timer
from hpc_train.probes.memory import cgroup_limits
from hpc_train.probes.phases import PhaseClock


@pytest.fixture
def ticks(monkeypatch):
    readings = iter([1.0, 3.0, 7.0, 8.0, 20.0, 21.0])
    monkeypatch.setattr(time, "perf_counter", lambda: next(readings))


def test_timer(ticks):
    timer = Timer("cpu")
    with pytest.raises(RuntimeError, match="before start"):
        timer.stop()
    timer.start()
    assert timer.elapsed_seconds() == 2
    timer.stop()
    assert (timer.elapsed_seconds(), timer.elapsed_ms()) == (6, 6000)


def test_each_moment_goes_to_one_phase(ticks):
    clock = PhaseClock(torch.device("cpu"))
    for phase in ("a", "b", "a", None):
        clock.switch(phase)
    with clock.phase("b"):
        pass
    assert clock.totals() == {"a": 3, "b": 5}


def test_cpu_memory_follows_an_allocation():
    memory = MeasureMemory("cpu")
    before = memory.alloc()
    block = np.ones(400_000_000, np.uint8)
    memory.measure()
    held = memory.alloc()
    assert held - before == pytest.approx(0.4, abs=0.1)
    del block
    memory.measure()
    assert memory.alloc() < held - 0.25
    assert memory.reserved() > held - 0.01


def test_the_limit_of_a_parent_control_group_counts(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "memory/old").mkdir(parents=True)
    (tmp_path / "memory/old/memory.limit_in_bytes").write_text("2000\n")
    (tmp_path / "groups").write_text("3:cpu:/job\n4:memory:/old\n0::/job/step\n")
    assert cgroup_limits(tmp_path / "groups", tmp_path) == [2000, 1000]


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("device", ["cuda", "cuda:0"])
def test_cuda_probes_see_queued_work(device):
    matrix = torch.ones(8192, 8192, device=device)
    timer, clock = Timer(device), PhaseClock(torch.device(device))
    timer.start()
    with clock.phase("product"):
        matrix @ matrix
    timer.stop()
    assert torch.cuda.current_stream().query()
    assert 0 < clock.totals()["product"] <= timer.elapsed_seconds()
    memory = MeasureMemory(device)
    assert memory.reserved() >= memory.alloc() > 0.5
