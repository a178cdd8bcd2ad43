"""The one pass over a data set before any work: check, fingerprint, measure and load it."""

from collections.abc import Callable, Mapping
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from hpc_train.datasets.layout import Layout
from hpc_train.datasets.processes import Pool
from hpc_train.datasets.reader import ReadNotes
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.shots import Shots
from hpc_train.datasets.staging import stamp
from hpc_train.datasets.statistics import Statistics, combine
from hpc_train.datasets.summary import ShotSummaries, empty_sum, read_all
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import progress, say
from hpc_train.distributed.host_memory import HostMemory
from hpc_train.geometry.grids import Array
from hpc_train.probes.memory import available_bytes
from hpc_train.util.errors import InputError
from hpc_train.util.stall_guard import report_progress

_MEMORY_SHARE = 0.5
_ROUND_BYTES = 2**27  # What a rank reads before the ranks next check for errors and stops.
_TASK_BYTES = 2**22
_SHOTS_FOR_WORKERS, _MOST_WORKERS = 1000, 8  # A rank with that many shots uses its other cores.

# By `split/name`: a checksum of the values that training sees, the file's size, and its time.
Inventory = dict[str, list[Any]]


@dataclass(frozen=True)
class Scan:
    splits: dict[str, Shots]
    inventory: Inventory
    statistics: Statistics | None  # Of the training split, if it was measured.


def checksums(inventory: Inventory) -> dict[str, str]:
    return {name: entry[0] for name, entry in inventory.items()}


def fits_in_memory(samples: int, layout: Layout, loading: str, comm: Communicator) -> bool:
    """Whether to hold the data in memory. Every rank must call it, and gets the same answer."""
    if loading == "stream":
        return False
    needed = samples * layout.sample_bytes()
    copies = 1 if HostMemory(1, comm).is_shared else comm.local_size
    room = available_bytes() // copies
    with comm.checking():
        if loading == "memory" and needed > room:
            raise InputError(
                f"The data take {needed / 1e9:.1f} GB, and {room / 1e9:.1f} GB are free for them "
                f"on {comm.hosts[comm.rank]}. Pass --loading stream."
            )
    return loading == "memory" or not comm.any(needed > _MEMORY_SHARE * room)


def scan(
    shots: dict[str, list[Shot]],
    layout: Layout,
    in_memory: bool,
    comm: Communicator,
    known: Inventory | None = None,
    between_rounds: Callable[[], None] = lambda: None,
) -> Scan:
    """Each file is read by one rank; a set in memory then reaches each host once.

    With the `known` inventory of an earlier pass, no statistics are taken, and a streamed shot
    whose file is unchanged is not read.
    """
    splits, statistics = {}, None
    inventory: Inventory = {}
    read_notes = ReadNotes()
    per_round = max(1, _ROUND_BYTES // layout.sample_bytes())
    worthwhile = sum(map(len, shots.values())) >= _SHOTS_FOR_WORKERS * comm.size
    cores = min(torch.get_num_threads(), _MOST_WORKERS)
    with closing(Pool(cores if worthwhile and cores > 1 else 0)) as pool:
        for split, own in shots.items():
            splits[split] = data = Shots(own, layout)
            memory = data.hold(comm) if in_memory else None
            reader = _SplitReader(
                data, split, known or {}, measure=split == "train" and known is None
            )
            mine, longest = comm.share(len(data)), len(comm.share(len(data), rank=0))
            with progress(f"Reading {split} shots") as show:
                for start in range(0, longest, per_round):
                    with comm.checking():
                        reader.read(mine[start : start + per_round], pool)
                    between_rounds()
                    show(len(reader.inventory) / longest, "")
            if memory:
                memory.complete()
            for part, said in comm.allgather((reader.inventory, reader.read_notes)):
                inventory |= part
                read_notes.merge(said)
            data.checksums = [inventory[f"{split}/{shot.name}"][0] for shot in own]
            if reader.measure:
                target_sum = torch.from_numpy(reader.target_sum)
                comm.sum_(target_sum)
                table = np.array([row for part in comm.allgather(reader.rows) for row in part])
                statistics = combine(table, target_sum, layout)
    for line in read_notes.lines():
        say(line)
    _warn_of_leaks(inventory)
    return Scan(splits, inventory, statistics)


def _warn_of_leaks(inventory: Inventory) -> None:
    trained = {entry[0]: name for name, entry in inventory.items() if name.startswith("train/")}
    for name, entry in inventory.items():
        if not name.startswith("train/") and entry[0] in trained:
            say(
                f"Warning: {name} has the checksum of {trained[entry[0]]}, so its score may not be "
                "that of an unseen flow. `hpc-train check` lists all such pairs."
            )
            return


class _SplitReader:
    """Collects what one rank learns from its share of a split."""

    def __init__(
        self, data: Shots, split: str, known: Mapping[str, list[Any]], *, measure: bool
    ) -> None:
        self._data = data
        self._split = split
        self._known = known
        self.measure = measure
        self.inventory: Inventory = {}
        self.read_notes = ReadNotes()
        self.rows: list[Array] = []
        self.target_sum = empty_sum(data.layout)

    def read(self, indices: range, pool: Pool) -> None:
        data, wanted = self._data, []
        for index in indices:
            shot = data.shots[index]
            name = f"{self._split}/{shot.name}"
            found = stamp(shot.path) if shot.path.exists() else []
            if not data.held and found and self._known.get(name, [])[1:] == found:
                self.inventory[name] = self._known[name]
            else:
                self.inventory[name] = ["", *found]
                wanted.append(index)
        size = max(1, _TASK_BYTES // data.layout.sample_bytes())
        tasks = [wanted[start : start + size] for start in range(0, len(wanted), size)]
        work = partial(read_all, layout=data.layout, keep=bool(data.held), measure=self.measure)
        shots = [[data.shots[index] for index in task] for task in tasks]
        done = 0
        try:
            for summary in pool.map(work, shots):
                self._add(tasks[done], summary)
                done += 1
        except BrokenProcessPool:  # A signal to the whole job ends the workers too.
            for task, rest in zip(tasks[done:], shots[done:], strict=True):
                self._add(task, work(rest))

    def _add(self, indices: list[int], summary: ShotSummaries) -> None:
        for index, checksum in zip(indices, summary.checksums, strict=True):
            self.inventory[f"{self._split}/{self._data.shots[index].name}"][0] = checksum
        for index, sample in zip(indices, summary.samples, strict=False):
            for key, array in self._data.held.items():
                array.numpy()[index] = sample[key]
        self.read_notes.merge(summary.read_notes)
        self.rows += summary.rows
        self.target_sum += summary.target_sum
        report_progress()
