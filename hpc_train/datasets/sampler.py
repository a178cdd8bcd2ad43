"""Which rank sees which sample, and when."""

from collections.abc import Iterator, Sized

import numpy as np
from torch.utils.data import DistributedSampler

from hpc_train.distributed.communicator import share


class ShardSampler(DistributedSampler[int]):
    """Shards without padding: each sample goes to exactly one rank, once per epoch.

    The global batches depend on the seed, the epoch and their size alone. Each is then dealt out
    as evenly as possible, so a rank's share of a batch may be smaller than another's, or empty.
    """

    def __init__(
        self, dataset: Sized, size: int, rank: int, global_batch: int, *, shuffle: bool, seed: int
    ) -> None:
        super().__init__(dataset, size, rank, shuffle, seed)  # type: ignore[arg-type]
        self.global_batch = global_batch
        self.total_size = len(dataset)
        self.num_samples = sum(len(mine) for mine, _ in self.shares())

    def shares(self) -> list[tuple[list[int], int]]:
        """For each global batch of the epoch: this rank's samples, and the batch's size."""
        order = np.arange(self.total_size)
        if self.shuffle:
            # Unlike a Generator's, this stream is frozen across NumPy versions.
            np.random.RandomState([self.seed, self.epoch]).shuffle(order)
        shares = []
        for start in range(0, self.total_size, self.global_batch):
            batch = order[start : start + self.global_batch]
            mine = share(len(batch), self.rank, self.num_replicas)
            shares.append((batch[mine.start : mine.stop].tolist(), len(batch)))
        return shares

    def __iter__(self) -> Iterator[int]:
        return (index for mine, _ in self.shares() for index in mine)
