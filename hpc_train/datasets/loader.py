"""Feeding one rank: its shares of the global batches, on its device."""

import atexit
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from multiprocessing import active_children
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from hpc_train.datasets.device_prefetch import DevicePrefetcher
from hpc_train.datasets.processes import START_METHOD, starting_workers
from hpc_train.datasets.sampler import ShardSampler
from hpc_train.datasets.shared_batches import BatchPacker, PackedBatch, forget
from hpc_train.distributed.communicator import Communicator
from hpc_train.probes.phases import PhaseClock
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.stall_guard import report_progress

Batch = dict[str, Tensor]
Collate = Callable[[list[Any]], Batch]

_AHEAD = 2  # Batches that a worker is asked for before the first of them is taken.
# torch ends its workers when their iterator is dropped, but a traceback may still refer to that.
# This private method of the iterator ends them regardless, so it is called where it exists.
_SHUT_DOWN = "_shutdown_workers"


class Samples(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


class Drawn(ABC):
    """Samples that are drawn anew in each epoch, such as random points of a mesh."""

    @abstractmethod
    def draw(self, index: int, epoch: int) -> Any:
        """It must depend on these two alone, so that a run can be resumed on any ranks."""


@dataclass(frozen=True)
class Share:
    """This rank's part of one global batch."""

    micro_batches: Iterable[Batch]  # Fetched as they are used: take each once, and all in order.
    own_samples: int
    global_samples: int

    @classmethod
    def joined(cls, shares: Sequence["Share"]) -> "Share":
        return cls(
            chain.from_iterable([share.micro_batches for share in shares]),
            sum(share.own_samples for share in shares),
            sum(share.global_samples for share in shares),
        )


class Loader:
    """One pool of workers serves all splits. With no workers, samples are fetched in line."""

    def __init__(
        self,
        splits: Mapping[str, Samples],
        collate: Collate,
        comm: Communicator,
        device: torch.device,
        *,
        batch_size: int,
        global_batch: int,
        seed: int,
        workers: int,
    ) -> None:
        self.samples = {split: len(data) for split, data in splits.items()}
        self._prefetcher = DevicePrefetcher(device)
        self._batch_size = batch_size
        self._samplers = {
            split: ShardSampler(
                data, comm.size, comm.rank, global_batch, shuffle=split == "train", seed=seed
            )
            for split, data in splits.items()
        }
        self._plan: list[tuple[str, int, list[int]]] = []
        self._new_loader = partial(
            DataLoader,
            _Batches(splits, collate),
            batch_size=None,
            sampler=self._plan,
            num_workers=workers,
            prefetch_factor=_AHEAD if workers else None,
            persistent_workers=workers > 0,
            multiprocessing_context=START_METHOD if workers else None,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # Or each pass would draw from the global one.
        )
        self._loader = self._new_loader()
        self._fetched: Iterator[Batch | str] = iter(())  # The current pass.
        self._worker_ids: set[int | None] = set()

    def own_samples(self, split: str) -> int:
        return len(self._samplers[split])

    def own_indices(self, split: str) -> list[int]:
        """This rank's samples, in the order of the latest pass."""
        return list(self._samplers[split])

    def batches(self, split: str) -> int:
        sampler = self._samplers[split]
        return -(-sampler.total_size // sampler.global_batch)

    def shares(
        self, split: str, clock: PhaseClock, epoch: int = 0, start: int = 0
    ) -> Iterator[Share]:
        """One pass over `split`, from global batch `start`."""
        self._samplers[split].set_epoch(epoch)
        size = self._batch_size
        shares = [
            ([mine[first : first + size] for first in range(0, len(mine), size)], total)
            for mine, total in self._samplers[split].shares()[start:]
        ]
        self._plan[:] = [(split, epoch, indices) for parts, _ in shares for indices in parts]
        with clock.phase(f"data_wait_{split}"):
            self._start_pass()
        batches = self._delivered(split, clock)
        for parts, total in shares:
            report_progress()  # Also on a rank whose share is empty.
            yield Share(islice(batches, len(parts)), sum(map(len, parts)), total)

    def _delivered(self, split: str, clock: PhaseClock) -> Iterator[Batch]:
        under_way: deque[Callable[[], Batch]] = deque()
        while True:
            clock.switch(f"data_wait_{split}")
            ready = list(islice(self._fetched, 1 + self._prefetcher.lead - len(under_way)))
            report_progress()
            clock.switch(f"MemcpyH2D_{split}")
            for batch in ready:
                if isinstance(batch, str):
                    raise RunError(
                        f"The data changed while in use. {batch} Restore the file and repeat the "
                        "command; a run then goes on from its last checkpoint."
                    )
                under_way.append(self._prefetcher.send(batch))
            yield under_way.popleft()()

    def close(self) -> None:
        """End the workers; a later pass starts new ones."""
        atexit.unregister(self.close)
        if shut_down := getattr(self._fetched, _SHUT_DOWN, None):
            shut_down()
        self._loader, self._fetched = self._new_loader(), iter(())
        while self._worker_ids:
            forget(self._worker_ids.pop())

    def _start_pass(self) -> None:
        if self._worker_ids or not self._loader.num_workers:
            self._fetched = iter(self._loader)
            return
        others = set(active_children())
        try:
            with starting_workers():
                self._fetched = iter(self._loader)
        finally:
            self._worker_ids = {child.pid for child in set(active_children()) - others}
            # At exit, multiprocessing would wait for ever for workers that block SIGTERM.
            atexit.register(self.close)


class _Batches(Dataset[Batch | PackedBatch | str]):
    def __init__(self, splits: Mapping[str, Samples], collate: Collate) -> None:
        self._splits = splits
        self._collate = collate
        self._packer = BatchPacker(_AHEAD + 1)

    def __getitem__(self, key: tuple[str, int, list[int]]) -> Batch | PackedBatch | str:
        split, epoch, indices = key
        data = self._splits[split]
        fetch = partial(data.draw, epoch=epoch) if isinstance(data, Drawn) else data.__getitem__
        try:
            batch = self._collate([fetch(index) for index in indices])
        except InputError as error:
            return str(error)  # Raised in a worker, it would arrive wrapped in a traceback.
        return self._packer.pack(batch) if get_worker_info() else batch
