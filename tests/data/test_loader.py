import pickle

import numpy as np
import pytest
import torch

from hpc_train.data.loader import Loader, Share
from hpc_train.data.parcel import Parcel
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
    loader._conveyor.lead = lead
    first, *others = loader.shares("test", PhaseClock(CPU))
    seen = [
        (batch["x"], len(fetched))
        for share in (first, Share.joined(others))
        for batch in share.micro_batches
    ]
    assert np.concatenate([values for values, _ in seen]).tolist() == list(range(11))
    assert [count for _, count in seen] == [min(6, used + lead) for used in range(1, 7)]


def test_a_parcel_arrives_as_its_batch_with_the_plain_tensors_in_one_block():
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
    arrived = pickle.loads(pickle.dumps(Parcel(batch)))
    assert list(arrived) == list(batch)
    torch.testing.assert_close(arrived, batch, atol=0, rtol=0, check_stride=True)
    assert arrived["learnt"].requires_grad
    assert len({arrived[name].untyped_storage().data_ptr() for name in plain}) == 1
