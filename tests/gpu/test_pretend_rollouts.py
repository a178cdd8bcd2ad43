"""Training and rollouts on trajectories, on the pretend GPU."""

import pytest
from support import infer, train
from waves import SMALL, wave_set


def test_a_rollout_scores_as_on_the_cpu(gpu):
    data = wave_set("data", {"train": [8, 5], "val": [6], "test": [8]}, walls=True)
    train(data_dir=data, run_dir="run", device="cuda", max_steps=4, input_noise=0.1, **SMALL)
    assert gpu.products
    on_gpu, on_cpu = (infer("run", device=own)["rel_error_test"] for own in ("cuda", "cpu"))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3)
