import os
import pickle
import time

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from hpc_train.datasets import shared_batches
from hpc_train.datasets.loader import Loader, Share
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.probes.phases import PhaseClock

CPU = torch.device("cpu")


@pytest.mark.parametrize("lead", [0, 1])
def test_passes_are_fetched_in_order_and_no_further_ahead_than_the_device_needs(lead):
    fetched = []

    def collate(samples):
        fetched.append(samples)
        return {"x": torch.tensor(samples)}

    sizes = {"batch_size": 2, "global_batch": 4, "seed": 0, "workers": 0}
    loader = Loader({"test": range(11)}, collate, SerialCommunicator(), CPU, **sizes)
    loader._prefetcher.lead = lead
    first, *others = loader.shares("test", PhaseClock(CPU))
    seen = [
        (batch["x"], len(fetched))
        for share in (first, Share.joined(others))
        for batch in share.micro_batches
    ]
    assert np.concatenate([values for values, _ in seen]).tolist() == list(range(11))
    assert [count for _, count in seen] == [min(6, used + lead) for used in range(1, 7)]


def test_a_parcel_arrives_as_its_batch():
    plain = {
        "odd": torch.tensor([True, False, True]),
        "double": torch.rand(2, 3, dtype=torch.float64),
        "empty": torch.zeros(0, 4),
        "scalar": torch.tensor(7),
        "complex": torch.rand(3, dtype=torch.complex64),
    }
    batch = {
        "sparse": torch.eye(3).to_sparse(),
        "turned": torch.rand(2, 3).T,
        "learnt": torch.rand(2, requires_grad=True),
        **plain,
    }
    arrived = pickle.loads(pickle.dumps(shared_batches.BatchPacker(1).pack(batch)))
    assert list(arrived) == list(batch)
    torch.testing.assert_close(arrived, batch, atol=0, rtol=0, check_stride=True)
    assert arrived["learnt"].requires_grad
    assert shared_batches._received.pop(os.getpid())


def test_batches_from_workers_outlive_the_blocks_that_brought_them():
    # Their sizes rise and fall, so blocks are both replaced and used again.
    samples = [{"x": torch.full((1 + 40 * (n % 7),), n)} for n in range(40)]
    sizes = {"batch_size": 1, "global_batch": 1, "seed": 0, "workers": 2}
    loader = Loader({"test": samples}, default_collate, SerialCommunicator(), CPU, **sizes)
    try:
        abandoned = next(loader.shares("test", PhaseClock(CPU)))
        next(iter(abandoned.micro_batches))
        batches = []
        for share in loader.shares("test", PhaseClock(CPU)):
            batches += share.micro_batches
            time.sleep(0.005)  # The workers get as far ahead as they may.
        assert sum(map(len, shared_batches._received.values())) == 6
    finally:
        loader.close()
    assert [b["x"][0].tolist() for b in batches] == [sample["x"].tolist() for sample in samples]
    assert not shared_batches._received
