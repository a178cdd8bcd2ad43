"""Collectives of a launch under MPI: by default with Horovod, or through mpi4py alone."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from torch import Tensor

from hpc_train.distributed.communicator import BackendUnavailableError, Communicator, T
from hpc_train.distributed.horovod_backend import HorovodCommunicator, controllers
from hpc_train.distributed.launch import Launch

WAITS_FOR_RANKS = True  # The stall guard blames a stall in this module on another rank.


def mpi_world(size: int) -> Any:
    """mpi4py's world, if it spans the `size` ranks that the launcher started."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise BackendUnavailableError(f"mpi4py cannot load MPI ({reason})") from error
    if MPI.COMM_WORLD.size != size:
        raise BackendUnavailableError(
            f"MPI sees {MPI.COMM_WORLD.size} of the {size} ranks, so the launcher belongs to "
            "another MPI than the library"
        )
    return MPI.COMM_WORLD


class _MpiMessages(Communicator):
    """Flags, Python objects and small sums go straight to MPI, bypassing Horovod's thread."""

    has_direct_sum = True

    def _join(self, launch: Launch) -> None:
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")  # Avoids busy waiting.
        if launch.one_host:  # Copying through shared memory is faster than through the kernel.
            os.environ.setdefault("OMPI_MCA_btl_vader_single_copy_mechanism", "none")  # Open MPI 4
            os.environ.setdefault("OMPI_MCA_smsc", "^cma")  # Open MPI 5
        self._world = mpi_world(launch.size)
        from mpi4py import MPI

        self._mpi = MPI

    def sum_directly_(self, tensor: Tensor) -> None:
        self.barrier()
        self._allreduce(tensor)

    def sum_over_hosts_(self, tensor: Tensor) -> None:
        leaders = self._leader_group  # All ranks must take part in creating the group.
        if not self.local_rank:
            leaders.Allreduce(self._mpi.IN_PLACE, tensor.numpy())

    def any(self, flag: bool) -> bool:
        votes = np.array([flag], np.int32)
        _wait(self._world.Iallreduce(self._mpi.IN_PLACE, votes))
        return bool(votes[0])

    def barrier(self) -> None:
        _wait(self._world.Ibarrier())

    def allgather(self, value: T) -> list[T]:
        return list(self._world.allgather(value))

    def gather(self, value: T) -> list[T]:
        return list(self._world.gather(value) or [])

    def broadcast(self, value: T) -> T:
        return cast(T, self._world.bcast(value))

    def _allreduce(self, tensor: Tensor) -> None:
        self._world.Allreduce(self._mpi.IN_PLACE, tensor.detach().numpy())

    @cached_property
    def _leader_group(self) -> Any:
        return self._world.Split(self._mpi.UNDEFINED if self.local_rank else 0, self.rank)

    def _abort_peers(self, status: int) -> None:
        self._world.Abort(status)


class HorovodMpiCommunicator(_MpiMessages, HorovodCommunicator):
    """Horovod carries the gradients, the metrics and the weights."""

    name = "Horovod (MPI)"
    supports_adasum = True

    def __init__(self, launch: Launch) -> None:
        if "MPI" not in controllers():
            raise BackendUnavailableError("Horovod was built without MPI")
        self._join(launch)
        # Horovod's thread and this one both call MPI. Without this level, that corrupts messages.
        if self.any(self._mpi.Query_thread() < self._mpi.THREAD_MULTIPLE):
            raise BackendUnavailableError(
                "this MPI does not grant MPI_THREAD_MULTIPLE, which Horovod needs here"
            )
        super().__init__(launch)

    def sum_(self, *tensors: Tensor) -> None:
        if not tensors[0].is_cpu:
            super().sum_(*tensors)
            return
        # Once all ranks are here the wait is short, and blocking is quicker than polling.
        self.barrier()
        send = self._sender("sum", self._hvd.allreduce_async_, polls=False, op=self._hvd.Sum)
        self._begin(tensors, send)()

    def adasum_(self, *tensors: Tensor) -> None:
        # On GPU tensors, Horovod takes a plain mean within each node, so these go through the CPU.
        send = self._sender("adasum", self._hvd.allreduce_async_, op=self._hvd.Adasum)
        self._begin(tensors, send, on_host=True)()


class MpiCommunicator(_MpiMessages):
    """Everything goes through mpi4py. It needs no Horovod, and sums nothing in the background."""

    name = carrier = "mpi4py"
    supports_half = False
    via_host = True

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch.rank, launch.size)
        self._join(launch)

    def sum_(self, *tensors: Tensor) -> None:
        self._blocking(tensors, self._allreduce)

    def _broadcast_bytes(self, tensors: Sequence[Tensor], root: int) -> None:
        self._blocking(tensors, lambda tensor: self._world.Bcast(tensor.numpy(), root))

    def _blocking(self, tensors: Sequence[Tensor], collective: Callable[[Tensor], None]) -> None:
        self.barrier()
        self._begin(tensors, lambda _, tensor: partial(collective, tensor))()


def _wait(request: Any) -> None:
    """Wait for late ranks by polling, since signal handlers do not run inside a blocking call."""
    while not request.Test():
        os.sched_yield()
