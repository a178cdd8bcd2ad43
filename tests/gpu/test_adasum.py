"""Given GPU tensors under NCCL, Horovod's Adasum is a plain mean within a node."""

import sys

from gpu.pretend import environment
from support import ENVIRONMENT, launcher, needs_horovod, run

SCRIPT = """
import torch
from sitecustomize import gpu
from hpc_train.distributed.placement import claim_device
from hpc_train.distributed.world import connect

comm = connect()
device = claim_device("cuda", comm)
change = torch.eye(2)[comm.rank].to(device)
comm.adasum_(change)
assert gpu.nccl_calls == 0
assert change.is_cuda and change.tolist() == [1, 1]  # Their mean would be a half.
comm.sum_(change)
assert gpu.nccl_calls == 1
"""


@needs_horovod
def test_adasum_keeps_away_from_nccl():
    variables = environment("all", ENVIRONMENT["PATH"])
    run(*launcher("mpirun", 2), sys.executable, "-c", SCRIPT, env=variables)
