"""A split as a torch data set, held in memory or read on demand."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from hpc_train.datasets.checksum import STORED_CHECKSUM, checksum
from hpc_train.datasets.files.unpacking import keeping_slabs
from hpc_train.datasets.layout import COARSENESS, Layout
from hpc_train.datasets.mixed_grids import coarseness, is_coarse
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.staging import stamp
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.host_memory import HostMemory
from hpc_train.geometry.grids import Array
from hpc_train.util.errors import InputError

_ALIGNMENT = 64
_MOST_REPEATS = 8  # Of a fine flow in an epoch. A model would learn a few by heart.


class Shots(Dataset[dict[str, Tensor]]):
    """Samples as the reader gives them, each with its `index` in the split."""

    def __init__(self, shots: list[Shot], layout: Layout) -> None:
        self.shots = shots
        self.reader = Reader(layout)
        self.layout = layout
        self.labelled_share = 1.0  # The share of an epoch's samples that have a flow.
        self._repeated: list[int] = []
        self.held: dict[str, Tensor] = {}
        self.checksums: list[str] = []  # From the loading pass. A streamed shot must still match.
        self._stamps: dict[Path, list[int]] = {}

    def hold(self, comm: Communicator) -> HostMemory:
        """Make room for the whole split, for the loading pass to fill. Every rank must call it."""
        places, end = {}, 0
        for name, (shape, kind) in self.layout.sample_arrays().items():
            size = len(self.shots) * math.prod(shape) * np.dtype(kind).itemsize
            places[name] = slice(end, end + size), kind, (len(self.shots), *shape)
            end += size + -size % _ALIGNMENT
        memory = HostMemory(end, comm)
        for name, (place, kind, shape) in places.items():
            self.held[name] = torch.from_numpy(memory.bytes[place].view(kind).reshape(shape))
        return memory

    def repeat_labelled(self, labelled: list[int]) -> None:
        """Repeat these shots to about half of an epoch, or most batches would have no label."""
        times = max(1, round((len(self.shots) - len(labelled)) / len(labelled)))
        self._repeated = labelled * (times - 1)
        self.labelled_share = times * len(labelled) / len(self)

    def repeat_fine(self) -> None:
        """Beside many coarse flows, repeat the fine ones to about a third of an epoch."""
        fine = [index for index, shot in enumerate(self.shots) if not is_coarse(shot)]
        times = round((len(self.shots) - len(fine)) / (2 * len(fine)))
        self._repeated = fine * (min(times, _MOST_REPEATS) - 1)

    def __len__(self) -> int:
        return len(self.shots) + len(self._repeated)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        if index >= len(self.shots):
            index = self._repeated[index - len(self.shots)]
        if self.held:
            sample = {name: array[index] for name, array in self.held.items()}
        else:
            sample = {name: torch.from_numpy(array) for name, array in self._stream(index).items()}
        if self.layout.marks_coarse:
            sample[COARSENESS] = torch.full(
                [1] * (1 + self.layout.dim), coarseness(self.shots[index])
            )
        return sample | {"index": torch.tensor(index)}

    def _stream(self, index: int) -> dict[str, Array]:
        shot = self.shots[index]
        if shot.count > 1:  # Its file stays open, and would go on showing the old values.
            now: list[int] = []
            with suppress(OSError):
                now = stamp(shot.path)
            if self._stamps.setdefault(shot.path, now) != now:
                self._stamps[shot.path] = now
                self.reader.close()
        with keeping_slabs():
            sample = self.reader.read(shot)
        if self.checksums and checksum(sample) != self.checksums[index]:
            raise InputError(f"{shot} has other values than at the start.")
        sample.pop(STORED_CHECKSUM, None)
        return sample
