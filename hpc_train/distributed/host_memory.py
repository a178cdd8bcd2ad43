"""Memory that all ranks fill together, and of which each host keeps one copy."""

import mmap
import os
import secrets
from contextlib import ExitStack, suppress

import numpy as np
import torch
from numpy.typing import NDArray

from hpc_train.distributed.communicator import Communicator
from hpc_train.util.stall_guard import report_progress

_WORD = 8
_MESSAGE_BYTES = 2**26


class HostMemory:
    """`bytes` starts as zeros. Each rank writes its own part, and then all call `complete`.

    Where a host's ranks cannot share memory, each has a copy. All ranks must make the same calls.
    """

    def __init__(self, size: int, comm: Communicator) -> None:
        self._comm = comm
        size = max(_WORD, size + -size % _WORD)
        shared = _map_on_host(size, comm) if comm.size > 1 else None
        self.is_shared = not comm.any(shared is None)
        self.bytes: NDArray[np.uint8] = (
            np.frombuffer(shared, np.uint8)
            if shared is not None and self.is_shared
            else np.zeros(size, np.uint8)
        )

    def complete(self) -> None:
        """Give every rank what the others wrote."""
        comm = self._comm
        comm.barrier()
        if self.is_shared and len(comm.leaders) == 1:
            return
        # All but the writer hold zeros, so a sum of integers copies the bits, and the number of
        # messages does not depend on the number of ranks.
        add = comm.sum_over_hosts_ if self.is_shared else comm.sum_
        for words in torch.from_numpy(self.bytes.view(np.int64)).split(_MESSAGE_BYTES // _WORD):
            add(words)
            comm.barrier()  # Ranks that add nothing must see progress too, or they report a stall.
            report_progress()


def _map_on_host(size: int, comm: Communicator) -> mmap.mmap | None:
    """Map an anonymous file. Unlike one in /dev/shm, it has no quota, and a kill frees it."""
    with ExitStack() as stack:
        offer = mapped = None
        if not comm.local_rank and hasattr(os, "memfd_create"):
            with suppress(OSError):
                label = f"hpc_train-{secrets.token_hex(8)}"
                descriptor = os.memfd_create(label)
                stack.callback(os.close, descriptor)
                os.ftruncate(descriptor, size)
                offer = f"/proc/{os.getpid()}/fd/{descriptor}", label
        if offer := comm.allgather(offer)[comm.hosts.index(comm.hosts[comm.rank])]:
            path, label = offer
            with suppress(OSError):
                # In a container of its own, a rank would find another process under that number.
                if label in os.readlink(path):
                    with open(path, "r+b") as file:
                        mapped = mmap.mmap(file.fileno(), size)
        comm.barrier()  # The descriptor must stay open until all have used it.
    return mapped
