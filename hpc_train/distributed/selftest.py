"""An installation's self-test: each rank runs allreduces and checks them against known sums."""

import torch

from hpc_train.distributed.placement import claim_device
from hpc_train.distributed.world import connect
from hpc_train.util.errors import RunError


def allreduce_once() -> str:
    comm = connect()
    on_gpus = torch.cuda.device_count() >= comm.local_size
    device = claim_device("cuda" if on_gpus else "cpu", comm)
    trials = {torch.float: comm.rank + 1}
    if comm.supports_half:
        trials[torch.half] = int(comm.rank == 1)  # Sums of rank numbers would be rounded.
    for kind, each in trials.items():
        values = torch.full((1024,), float(each), dtype=kind, device=device)
        comm.sum_(values)
        expected = sum(comm.allgather(each))
        if not bool((values == expected).all()):
            raise RunError(f"An allreduce gave {values[0].item()} instead of {expected}.")
    return f"{comm.name}, {comm.size} ranks, {device.type}"


if __name__ == "__main__":
    verdict = allreduce_once()
    if connect().is_root:
        print(f"allreduce: {verdict}")
