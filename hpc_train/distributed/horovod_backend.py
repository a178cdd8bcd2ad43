"""Collectives through Horovod. Without the MPI subclass, this uses Horovod's Gloo controller."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import util
from typing import Any, cast

import torch
from torch import Tensor

from hpc_train.distributed.communicator import BackendUnavailableError, Communicator, Send, T
from hpc_train.distributed.launch import Launch
from hpc_train.util.errors import PeerLostError

WAITS_FOR_RANKS = True  # The stall guard blames a stall in this module on another rank.


def load_horovod() -> Any:
    """Import `horovod.torch`, and check that it has its compiled extension."""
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
    """Uses Horovod's allreduce and broadcast for tensors, and its helpers for Python objects."""

    name = "Horovod (Gloo)"
    carrier = "Horovod"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch.rank, launch.size)
        self._hvd = load_horovod()
        # Fusion joins the messages that happen to meet in one cycle. That changes the order of
        # the additions from run to run, so a resumed run would not repeat them bit for bit.
        os.environ.setdefault("HOROVOD_FUSION_THRESHOLD", "0")
        if torch.cuda.is_available():
            # The GPU's stream then waits for an allreduce, and the host goes on.
            os.environ.setdefault("HOROVOD_ENABLE_ASYNC_COMPLETION", "1")
        else:
            # Horovod's thread wakes each cycle and takes time from training. In the build that
            # `install-horovod` makes, it can sleep until there is a message instead.
            os.environ.setdefault("HPC_TRAIN_HOROVOD_IDLE_MS", "500")
            os.environ.setdefault("HOROVOD_CYCLE_TIME", "2")  # For any other build.
        self.has_timeline = os.environ.get("HOROVOD_TIMELINE") == "DYNAMIC"
        self.via_host = not self._hvd.cuda_built()
        self._hvd.init()
        if (seen := self._hvd.size()) != self.size:
            self._hvd.shutdown()
            raise BackendUnavailableError(f"Horovod sees {seen} of the {self.size} ranks")

    def sum_(self, *tensors: Tensor) -> None:
        self._begin(tensors, self._sender("sum", self._hvd.allreduce_async_, op=self._hvd.Sum))()

    def start_sum_(self, tensor: Tensor, label: str) -> Callable[[], None]:
        send = self._sender(label, self._hvd.allreduce_async_, op=self._hvd.Sum)
        return self._begin([tensor], send)

    def _broadcast_bytes(self, tensors: Sequence[Tensor], root: int) -> None:
        send = self._sender(f"from{root}", self._hvd.broadcast_async_, root_rank=root)
        self._begin(tensors, send)()

    def allgather(self, value: T) -> list[T]:
        with self._detecting_lost_ranks():
            # By default the message is named after the value's type, and ranks that differ hang.
            return list(self._hvd.allgather_object(value, name="allgather"))

    def broadcast(self, value: T) -> T:
        with self._detecting_lost_ranks():
            return cast(T, self._hvd.broadcast_object(value, name="broadcast"))

    def record_timeline(self, path: str | None) -> None:
        if path is None:
            self._hvd.stop_timeline()
        else:
            self._hvd.start_timeline(path)

    def close(self) -> None:
        self._hvd.shutdown()

    def _sender(
        self, label: str, collective: Callable[..., int], *, polls: bool = True, **options: Any
    ) -> Send:
        def send(number: int, tensor: Tensor) -> Callable[[], None]:
            # A name that recurs lets Horovod skip negotiating that message again.
            name = f"{label}.{number}.{tensor.dtype}.{tensor.numel()}"
            with self._detecting_lost_ranks():
                return partial(self._wait, collective(tensor, name=name, **options), polls)

        return send

    def _wait(self, handle: int, polls: bool) -> None:
        with self._detecting_lost_ranks():
            # Signal handlers would not run while `synchronize` waits.
            while polls and not self._hvd.poll(handle):
                os.sched_yield()
            self._hvd.synchronize(handle)

    @contextlib.contextmanager
    def _detecting_lost_ranks(self) -> Iterator[None]:
        from horovod.common.exceptions import HorovodInternalError

        try:
            yield
        except HorovodInternalError as error:
            raise PeerLostError(f"Lost contact with another rank: {error}") from error
