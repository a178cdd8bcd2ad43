"""How the ranks agree on the time, and on whether to save or stop."""

import time
from collections.abc import Sequence

import torch

from hpc_train.distributed.communicator import Communicator
from hpc_train.training.hooks import Hook
from hpc_train.training.position import Position


class Ballot:
    """Each rank casts its votes, an allreduce adds them up, and each rank counts the same sums."""

    def __init__(self, comm: Communicator, hooks: Sequence[Hook], at: Position) -> None:
        self.stopped: str | None = None
        self.save_asked = False
        self._comm, self._hooks, self._at = comm, hooks, at
        self._own_reason: str | None = None

    def start_clock(self) -> None:
        self._began, self._earlier_seconds = time.perf_counter(), self._at.seconds

    def elapsed(self) -> float:
        return time.perf_counter() - self._began

    def cast(self, at: Position) -> list[float]:
        reasons = (hook.wants_stop(at) for hook in self._hooks)
        # A reason is kept, since its vote may be counted after the next one is cast.
        self._own_reason = self._own_reason or next(filter(None, reasons), None)
        return [
            (self._earlier_seconds + self.elapsed()) * self._comm.is_root,
            any(hook.wants_save(at) for hook in self._hooks),
            self._own_reason is not None,
        ]

    def count(self, sums: list[float]) -> None:
        self._at.seconds, save, stop = sums
        self.save_asked |= bool(save)
        if stop and not self.stopped:
            self.stopped = next(filter(None, self._comm.allgather(self._own_reason)))

    def hold(self) -> None:
        """A vote between steps, where there is no gradient to travel with."""
        votes = torch.tensor(self.cast(self._at.copy()), dtype=torch.float64)
        self._comm.sum_(votes)
        self.count(votes.tolist())
