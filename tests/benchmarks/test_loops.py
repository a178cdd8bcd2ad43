import torch

from jobs.benchmarks.suite.loops import bare_loss
from jobs.benchmarks.suite.worker import Worker, task_loss


def test_the_bare_loop_has_the_tasks_loss(tiny, tmp_path):
    options = {"data_dir": tiny, "run_dir": tmp_path / "run", "device": "cpu", "ranks": 1}
    worker = Worker(0, options, None)
    batch = next(worker.batches("train"))
    torch.testing.assert_close(bare_loss(worker.task, batch), task_loss(worker.task, batch))
