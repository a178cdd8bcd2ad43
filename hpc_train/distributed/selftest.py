"""Run on each rank to prove an installation: one allreduce, checked against the known sum."""

import torch

from hpc_train.distributed.placement import claim_device
from hpc_train.distributed.world import connect
from hpc_train.errors import RunError


def allreduce_once() -> str:
    comm = connect()
    on_gpus = torch.cuda.device_count() >= comm.local_size
    device = claim_device("cuda" if on_gpus else "cpu", comm)
    values = torch.full((1024,), comm.rank + 1.0, device=device)
    comm.sum_(values)
    expected = comm.size * (comm.size + 1) / 2
    if not bool((values == expected).all()):
        raise RunError(f"An allreduce gave {values[0].item()} instead of {expected}.")
    return f"{comm.name}, {comm.size} ranks, {device.type}"


if __name__ == "__main__":
    verdict = allreduce_once()
    if connect().is_root:
        print(f"allreduce: {verdict}")
