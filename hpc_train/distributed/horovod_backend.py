"""Collectives through Horovod. By itself, this serves launches with its Gloo controller."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from importlib import util
from typing import Any, TypeVar

import torch
from torch import Tensor

from hpc_train.distributed.communicator import BackendUnavailableError, Communicator
from hpc_train.distributed.launch import Launch
from hpc_train.errors import PeerLostError

T = TypeVar("T")


def load_horovod() -> Any:
    """`horovod.torch`, proven to have its compiled part."""
    if util.find_spec("horovod") is None:
        raise BackendUnavailableError("Horovod is not installed")
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints advice that does not apply.
            import horovod.torch as hvd
    except Exception as error:  # It raises its own classes, ImportError and OSError.
        raise BackendUnavailableError(
            f"Horovod does not load with this torch and MPI ({str(error).splitlines()[0]})"
        ) from error
    if not hasattr(hvd, "init"):
        raise BackendUnavailableError("Horovod was built without its torch extension")
    return hvd


def controllers() -> list[str]:
    hvd = load_horovod()
    built = {"MPI": hvd.mpi_built(), "Gloo": hvd.gloo_built(), "NCCL": hvd.nccl_built()}
    return [name for name, present in built.items() if present]


class HorovodCommunicator(Communicator):
    """Horovod's own allreduce and broadcast; objects travel by its helpers."""

    name = "Horovod (Gloo)"
    _cpu_cycle_ms = "2"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch.rank, launch.size)
        self._hvd = load_horovod()
        if torch.cuda.is_available():
            # The GPU's stream then waits for an allreduce, and the host goes on.
            os.environ.setdefault("HOROVOD_ENABLE_ASYNC_COMPLETION", "1")
        else:
            # A message waits for Horovod's thread, which wakes each cycle on a core that computes.
            os.environ.setdefault("HOROVOD_CYCLE_TIME", self._cpu_cycle_ms)
        self.has_timeline = os.environ.get("HOROVOD_TIMELINE") == "DYNAMIC"
        self.via_host = not self._hvd.cuda_built()
        self._is_started = False
        if self._starts_at_once():
            self._start()

    def _starts_at_once(self) -> bool:
        return True

    def _start(self) -> None:
        """Start Horovod's thread, on all ranks together."""
        self._hvd.init()
        if self._hvd.size() != self.size:
            seen = self._hvd.size()
            self._hvd.shutdown()
            raise BackendUnavailableError(f"Horovod sees {seen} of the {self.size} ranks")
        self._is_started = True

    def sum_(self, *tensors: Tensor) -> None:
        self._run("sum", tensors, self._hvd.allreduce_async_, op=self._hvd.Sum)

    def broadcast_(self, tensors: Sequence[Tensor], root: int = 0) -> None:
        self._run(f"from{root}", tensors, self._hvd.broadcast_async_, root_rank=root)

    def allgather(self, value: T) -> list[T]:
        with self._peers():
            # Unnamed, a message is named after its type, and ranks that differ in it would hang.
            return list(self._hvd.allgather_object(value, name="allgather"))

    def broadcast(self, value: T) -> T:
        with self._peers():
            shared: T = self._hvd.broadcast_object(value, name="broadcast")
        return shared

    def record_timeline(self, path: str | None) -> None:
        if path is None:
            self._hvd.stop_timeline()
        else:
            self._hvd.start_timeline(path)

    def close(self) -> None:
        if self._is_started:
            self._hvd.shutdown()

    def _run(
        self, kind: str, tensors: Sequence[Tensor], start: Callable[..., int], **options: Any
    ) -> None:
        with self._peers(), self._staged(tensors) as staged:
            # A name that recurs lets Horovod skip negotiating that message again.
            handles = [
                start(tensor, name=f"{kind}.{i}.{tensor.dtype}.{tensor.numel()}", **options)
                for i, tensor in enumerate(staged)
            ]
            for handle in handles:
                # Signal handlers would not run while `synchronize` waits.
                while not self._hvd.poll(handle):
                    os.sched_yield()
                self._hvd.synchronize(handle)

    @contextlib.contextmanager
    def _peers(self) -> Iterator[None]:
        from horovod.common.exceptions import HorovodInternalError

        try:
            yield
        except HorovodInternalError as error:
            raise PeerLostError(f"Lost contact with another rank: {error}") from error
