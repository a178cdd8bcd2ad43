"""The one pass over a data set before any work: check, fingerprint, measure and load it."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from hpc_train.datasets.coarse_twins import twin_warning
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.processes import Pool
from hpc_train.datasets.reader import ReadNotes, note_lines
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.shots import Shots
from hpc_train.datasets.staging import stamp
from hpc_train.datasets.statistics import Statistics, combine
from hpc_train.datasets.summary import ShotSummaries, read_all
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
    read_notes: ReadNotes = []
    probes: dict[Shot, Array] = {}
    trusted = known if known and not in_memory else {}
    per_round = max(1, _ROUND_BYTES // layout.sample_bytes())
    worthwhile = sum(map(len, shots.values())) >= _SHOTS_FOR_WORKERS * comm.size
    cores = min(torch.get_num_threads(), _MOST_WORKERS)
    with closing(Pool(cores if worthwhile and cores > 1 else 0)) as pool:
        for split, own in shots.items():
            splits[split] = data = Shots(own, layout)
            memory = data.hold(comm) if in_memory else None
            measure = split == "train" and known is None
            total = ShotSummaries(target_sum=np.zeros((len(layout.targets) + 1, *layout.grid)))
            names = [f"{split}/{shot.name}" for shot in own]
            mine, longest = comm.share(len(data)), len(comm.share(len(data), rank=0))
            entries: Inventory = {}
            with progress(f"Reading {split} shots") as show:
                for start in range(0, longest, per_round):
                    with comm.checking():
                        some = mine[start : start + per_round]
                        entries |= {names[n]: _entry(own[n], names[n], trusted) for n in some}
                        unread = [n for n in some if not entries[names[n]][0]]
                        for index, checksum in _read(data, unread, total, pool, measure):
                            entries[names[index]][0] = checksum
                    between_rounds()
                    show(len(entries) / longest, "")
            if memory:
                memory.complete()
            for part, notes, probed in comm.allgather((entries, total.read_notes, total.probes)):
                probes |= probed
                inventory |= part
                read_notes += notes
            data.checksums = [inventory[name][0] for name in names]
            if measure:
                comm.sum_(target_sum := torch.as_tensor(total.target_sum))
                table = np.array([row for part in comm.allgather(total.rows) for row in part])
                statistics = combine(table, target_sum, layout)
    for line in note_lines(read_notes):
        say(line)
    _warn_of_leaks(inventory)
    if warning := twin_warning(shots, probes):
        say(f"Warning: {warning}")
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


def _entry(shot: Shot, name: str, trusted: Inventory) -> list[Any]:
    """The shot's entry in the inventory. Its checksum is empty unless its file is unchanged."""
    now = stamp(shot.path) if shot.path.exists() else []
    return trusted[name] if now and trusted.get(name, [])[1:] == now else ["", *now]


def _read(
    data: Shots, indices: list[int], total: ShotSummaries, pool: Pool, measure: bool
) -> Iterator[tuple[int, str]]:
    """Yield each index with its checksum. Fills the held data, and adds the rest to `total`."""
    size = max(1, _TASK_BYTES // data.layout.sample_bytes())
    groups = [indices[start : start + size] for start in range(0, len(indices), size)]
    tasks = [[data.shots[index] for index in group] for group in groups]
    work = partial(read_all, layout=data.layout, keep=bool(data.held), measure=measure)
    for group, summary in zip(groups, pool.map_or_run_here(work, tasks), strict=True):
        for index, sample in zip(group, summary.samples, strict=False):
            for key, array in data.held.items():
                array.numpy()[index] = sample[key]
        total.read_notes += summary.read_notes
        total.probes |= summary.probes
        total.rows += summary.rows
        total.target_sum += summary.target_sum
        report_progress()
        yield from zip(group, summary.checksums, strict=True)
