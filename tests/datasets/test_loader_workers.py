"""A closed loader leaves no worker behind, also if torch drops the private method that it calls."""

from multiprocessing import active_children

import torch
from torch.utils.data import default_collate

from hpc_train.datasets import loader as loading
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.probes.phases import PhaseClock


def test_workers_end_without_the_private_method(monkeypatch):
    monkeypatch.setattr(loading, "_SHUT_DOWN", "a_method_that_torch_lacks")
    cpu, others = torch.device("cpu"), set(active_children())
    sizes = {"batch_size": 1, "global_batch": 1, "seed": 0, "workers": 1}
    samples = {"test": [{"x": torch.tensor(n)} for n in range(9)]}
    loader = loading.Loader(samples, default_collate, SerialCommunicator(), cpu, **sizes)
    try:
        unfinished = next(loader.shares("test", PhaseClock(cpu)))
        assert next(iter(unfinished.micro_batches))["x"].tolist() == [0]
        assert len(set(active_children()) - others) == 1
    finally:
        loader.close()
    assert set(active_children()) <= others
