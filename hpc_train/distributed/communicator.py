"""The interface that all collectives go through, and its one-process form."""

from __future__ import annotations

import os
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn, TypeVar, cast

from hpc_train.util.errors import InputError, SharedInputError

if TYPE_CHECKING:  # Reporting a bad option must not wait for torch.
    from torch import Tensor

T = TypeVar("T")
# Starts a collective on the numbered tensor, and returns a function that waits for it.
Send = Callable[[int, "Tensor"], Callable[[], object]]
_MESSAGE_BYTES = 2**30  # MPI counts a message's elements in 32 bits.


class Communicator(ABC):
    """Every rank must make the same calls in the same order."""

    name: str
    carrier: str  # The library that sums the gradients.
    supports_adasum = False
    supports_half = True
    has_direct_sum = False  # Whether `sum_directly_` is quicker than `sum_`.
    has_timeline = False
    via_host = False  # Whether tensors on a GPU travel through host memory.

    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size
        self.hosts = [socket.gethostname()] * size

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    @property
    def local_rank(self) -> int:
        return self.hosts[: self.rank].count(self.hosts[self.rank])

    @property
    def local_size(self) -> int:
        return self.hosts.count(self.hosts[self.rank])

    @abstractmethod
    def sum_(self, *tensors: Tensor) -> None:
        """Replace each contiguous, real tensor by its sum over the ranks."""

    def start_sum_(self, tensor: Tensor, label: str) -> Callable[[], None]:
        """Begin a sum in the background, where the library can. Calling the result completes it.

        Sums that are under way at the same time need different labels.
        """
        return lambda: self.sum_(tensor)

    def sum_directly_(self, tensor: Tensor) -> None:
        """Sum a small CPU tensor with the least delay."""
        self.sum_(tensor)

    def broadcast_(self, tensors: Sequence[Tensor], root: int = 0) -> None:
        """Overwrite each tensor, of any type and layout, with that of rank `root`."""
        import torch

        if self.size == 1:
            return
        # Horovod refuses bool, bf16, complex and channels-last tensors, so all travel as bytes.
        tensors = [tensor.detach() for tensor in tensors if tensor.numel()]
        copies = [tensor.new_empty(tensor.numel()) for tensor in tensors]
        for tensor, copy in zip(tensors, copies, strict=True):
            copy.view(tensor.shape).copy_(tensor)
        parts = [part for copy in copies for part in copy.view(torch.uint8).split(_MESSAGE_BYTES)]
        self._broadcast_bytes(parts, root)
        for tensor, copy in zip(tensors, copies, strict=True):
            if not torch.equal(tensor, received := copy.view(tensor.shape)):
                tensor.copy_(received)  # Only then: an expanded constant cannot be written to.

    @abstractmethod
    def _broadcast_bytes(self, tensors: Sequence[Tensor], root: int) -> None: ...

    @abstractmethod
    def allgather(self, value: T) -> list[T]:
        """Every rank's Python object, in rank order."""

    @abstractmethod
    def broadcast(self, value: T) -> T:
        """Rank 0's Python object."""

    def gather(self, value: T) -> list[T]:
        """Every rank's Python object on rank 0, and an empty list elsewhere."""
        values = self.allgather(value)
        return values if self.is_root else []

    def any(self, flag: bool) -> bool:
        """Whether any rank has `flag`. It sends one number, however many ranks there are."""
        import torch

        votes = torch.tensor([flag], dtype=torch.int32, device="cpu")
        self.sum_(votes)
        return bool(votes)

    def first(self, value: T | None) -> T | None:
        """The lowest rank's value that is not None. Objects travel only if there is one."""
        if not self.any(value is not None):
            return None
        return next(found for found in self.allgather(value) if found is not None)

    @property
    def leaders(self) -> list[int]:
        """The first rank of each host."""
        return [self.hosts.index(host) for host in dict.fromkeys(self.hosts)]

    def sum_over_hosts_(self, tensor: Tensor) -> None:
        """Sum a CPU tensor over the `leaders`. Other ranks call this too, but add nothing."""
        self.sum_(tensor.new_zeros(tensor.shape) if self.local_rank else tensor)

    def adasum_(self, *tensors: Tensor) -> None:
        """Replace each tensor by its Adasum over the ranks, where `supports_adasum`."""
        raise NotImplementedError(f"{self.name} has no Adasum")

    def record_timeline(self, path: str | None) -> None:
        """Begin Horovod's timeline, or with None end it, where `has_timeline`."""
        raise NotImplementedError(f"{self.name} has no timeline")

    def _begin(
        self, tensors: Sequence[Tensor], send: Send, *, on_host: bool = False
    ) -> Callable[[], None]:
        """Send each tensor, through host memory if need be. Call the result to wait for all."""
        sent = [tensor.cpu() for tensor in tensors] if self.via_host or on_host else tensors
        waits = [send(number, tensor) for number, tensor in enumerate(sent)]

        def finish() -> None:
            for tensor, result, wait in zip(tensors, sent, waits, strict=True):
                wait()
                if result is not tensor:
                    tensor.copy_(result)

        return finish

    def barrier(self) -> None:
        self.any(False)

    def close(self) -> None:  # noqa: B027 - optional
        """Shut the library down. Every rank must call this."""

    def abort(self, status: int) -> NoReturn:
        """End this rank at once, without the orderly shutdown that would wait for its peers."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        self._abort_peers(status)
        os._exit(status)

    def _abort_peers(self, status: int) -> None:  # noqa: B027 - optional
        """By default, the other ranks end when they notice the closed connection."""

    def agree(self, refusal: InputError | None) -> None:
        """If any rank has an InputError, raise the lowest such rank's on all ranks."""
        if (message := self.first(None if refusal is None else str(refusal))) is not None:
            raise SharedInputError(message) from None

    @contextmanager
    def checking(self) -> Iterator[None]:
        """An InputError in this block is raised on all ranks. It must not call a collective."""
        refusal = None
        try:
            yield
        except InputError as error:
            refusal = error
        self.agree(refusal)

    def on_root(self, work: Callable[[], T]) -> T:
        """Do `work` on rank 0 alone, and give every rank its result or its InputError."""
        result = None
        with self.checking():
            if self.is_root:
                result = work()
        return cast(T, self.broadcast(result))

    def share(self, count: int, rank: int | None = None) -> range:
        """A rank's contiguous part of `count` items. It is empty where there are too few."""
        return share(count, self.rank if rank is None else rank, self.size)


def share(count: int, rank: int, size: int) -> range:
    each, extra = divmod(count, size)
    start = rank * each + min(rank, extra)
    return range(start, start + each + (rank < extra))


class SerialCommunicator(Communicator):
    name = "one process"
    carrier = "none"
    supports_adasum = True  # The Adasum of one vector is that vector.

    def __init__(self) -> None:
        super().__init__(rank=0, size=1)

    def sum_(self, *tensors: Tensor) -> None:
        pass

    def adasum_(self, *tensors: Tensor) -> None:
        pass

    def _broadcast_bytes(self, tensors: Sequence[Tensor], root: int) -> None:
        pass

    def any(self, flag: bool) -> bool:
        return flag

    def allgather(self, value: T) -> list[T]:
        return [value]

    def broadcast(self, value: T) -> T:
        return value


class BackendUnavailableError(Exception):
    """A back end cannot serve this launch; the message says why."""
