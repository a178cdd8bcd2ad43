"""Collectives of a launch under MPI: Horovod, and mpi4py where that is faster."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from hpc_train.distributed.communicator import BackendUnavailableError, mpi_world
from hpc_train.distributed.horovod_backend import HorovodCommunicator, controllers
from hpc_train.distributed.launch import Launch
from hpc_train.errors import RunError

T = TypeVar("T")

_MPI_TYPES = (torch.float32, torch.float64, torch.int32, torch.int64)


class HorovodMpiCommunicator(HorovodCommunicator):
    """Horovod carries GPU tensors, half precision, Adasum, and all tensors of a timeline.

    Objects and other CPU tensors go straight to MPI. Horovod's thread would make each message wait
    for its next cycle, and wake on the cores that compute, so it starts only once it is needed.
    """

    name = "Horovod (MPI)"
    supports_adasum = True
    _cpu_cycle_ms = "1"

    def __init__(self, launch: Launch) -> None:
        if "MPI" not in controllers():
            raise BackendUnavailableError("Horovod was built without MPI")
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")  # Or waiting threads spin.
        if launch.one_host:  # Copying through shared memory is faster than through the kernel.
            os.environ.setdefault("OMPI_MCA_btl_vader_single_copy_mechanism", "none")
        # mpi4py starts MPI, with the thread support that sharing it with Horovod needs.
        self._world = mpi_world(launch.size)
        from mpi4py import MPI

        self._mpi = MPI
        asked = os.environ.get("HPC_TRAIN_BACKEND") == "horovod"
        self._horovod_only = self.any(asked or "HOROVOD_TIMELINE" in os.environ)
        self.remark = "" if self._horovod_only else "; CPU sums go through mpi4py"
        super().__init__(launch)

    def _starts_at_once(self) -> bool:
        return self.any(self._horovod_only or torch.cuda.is_available())

    def sum_(self, *tensors: Tensor) -> None:
        with self._staged(tensors) as staged:
            if direct := [tensor for tensor in staged if self.sums_at_once(tensor)]:
                self.barrier()
                for tensor in direct:
                    self._world.Allreduce(self._mpi.IN_PLACE, tensor.detach().numpy())
            if others := [tensor for tensor in staged if not self.sums_at_once(tensor)]:
                super().sum_(*others)

    def sum_over_hosts_(self, tensor: Tensor) -> None:
        leaders = self._among_leaders  # All ranks take part in making it.
        if not self.local_rank:
            leaders.Allreduce(self._mpi.IN_PLACE, tensor.numpy())

    def broadcast_(self, tensors: Sequence[Tensor], root: int = 0) -> None:
        with self._staged(tensors) as staged:
            if not all(map(self.sums_at_once, staged)):
                super().broadcast_(staged, root)
                return
            self.barrier()
            for tensor in staged:
                self._world.Bcast(tensor.detach().numpy(), root)

    def adasum_(self, *tensors: Tensor) -> None:
        self._run("adasum", tensors, self._hvd.allreduce_async_, op=self._hvd.Adasum)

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
        shared: T = self._world.bcast(value)
        return shared

    def sums_at_once(self, tensor: Tensor) -> bool:
        return tensor.is_cpu and tensor.dtype in _MPI_TYPES and not self._horovod_only

    @cached_property
    def _among_leaders(self) -> Any:
        return self._world.Split(self._mpi.UNDEFINED if self.local_rank else 0, self.rank)

    def _run(
        self, kind: str, tensors: Sequence[Tensor], start: Callable[..., int], **options: Any
    ) -> None:
        if not self._is_started:
            try:
                self._start()
            except BackendUnavailableError as reason:
                raise RunError(f"{reason}. Run `hpc-train install-horovod` again.") from None
        super()._run(kind, tensors, start, **options)

    def _abort_peers(self, status: int) -> None:
        self._world.Abort(status)


def _wait(request: Any) -> None:
    """Signal handlers do not run inside a blocking call, so late ranks are awaited here."""
    while not request.Test():
        os.sched_yield()
