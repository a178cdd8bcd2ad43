"""Python runs this as it starts, which gives a launched process a pretend GPU for its lifetime."""

import atexit
import importlib.util
import os

import torch
from gpu.pretend import PretendGpu

from hpc_train.distributed.launch import detect_launch

launch = detect_launch()
gpu = PretendGpu(os.environ["PRETEND_GPUS"], launch.rank)
gpu.add_nccl(torch.distributed, "all_reduce", "broadcast")
if launch.size > 1 and importlib.util.find_spec("horovod"):
    import horovod.torch as hvd

    hvd.cuda_built = hvd.nccl_built = lambda verbose=False: True
    gpu.add_nccl(hvd, "allreduce_async_", "grouped_allreduce_async_", "broadcast_async_")
gpu.__enter__()
atexit.register(gpu.__exit__, None, None, None)
