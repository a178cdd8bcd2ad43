"""Sharing the reading of a set's shots among the ranks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from hpc_train.distributed.console import progress
from hpc_train.util.stall_guard import report_progress

if TYPE_CHECKING:
    from hpc_train.distributed.communicator import Communicator

ShotT = TypeVar("ShotT")
T = TypeVar("T")
_ROUND = 16  # Shots that a rank reads between two meetings of the ranks.


@dataclass(frozen=True)
class ShotReading:
    """Shares the work on shots among the ranks, which must all make the same calls."""

    comm: "Communicator"
    between_rounds: Callable[[], None] = lambda: None

    def gathered(self, title: str, shots: Sequence[ShotT], work: Callable[[ShotT], T]) -> list[T]:
        """Each result, in order, on every rank. `shots` may also be parts of shots."""
        comm, results = self.comm, []
        with progress(title) as show:
            for start in range(0, len(shots), _ROUND * comm.size):
                some, own = shots[start : start + _ROUND * comm.size], []
                with comm.checking():
                    for index in comm.share(len(some)):
                        own.append(work(some[index]))
                        report_progress()
                results += [result for part in comm.allgather(own) for result in part]
                self.between_rounds()
                show(len(results) / len(shots), "")
        return results
