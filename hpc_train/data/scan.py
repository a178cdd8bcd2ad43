"""The one pass over a data set before any work: check, fingerprint, measure and load it."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from hpc_train.console import progress
from hpc_train.data.grids import Array
from hpc_train.data.layout import Layout
from hpc_train.data.reader import read_shot
from hpc_train.data.shots import Shots
from hpc_train.data.statistics import Statistics, combine, summarise
from hpc_train.distributed.communicator import Communicator
from hpc_train.errors import InputError
from hpc_train.probes.memory import available_bytes

_MEMORY_SHARE = 0.5
_MESSAGE_BYTES = 2**28  # Well below the 2 GiB at which MPI's counts overflow.
_ROUND = 256  # Shots that a rank reads between two looks at the others' faults.


@dataclass(frozen=True)
class Scan:
    splits: dict[str, Shots]
    digests: dict[str, str]  # By `split/stem`, of the values that training sees.
    statistics: Statistics | None  # Of the training split, if it was scanned.


def fits_in_memory(samples: int, layout: Layout, loading: str, comm: Communicator) -> bool:
    needed = samples * layout.sample_bytes()
    room = min(comm.allgather(available_bytes() // comm.local_size))
    if loading == "memory" and needed > room:
        comm.agree(
            InputError(
                f"The data take {needed / 1e9:.1f} GB a rank, and {room / 1e9:.1f} GB are free. "
                "Pass --loading stream."
            )
        )
    return loading == "memory" or (loading == "auto" and needed <= _MEMORY_SHARE * room)


def scan(shots: dict[str, list[Path]], layout: Layout, in_memory: bool, comm: Communicator) -> Scan:
    """Each file is read by one rank; the others get its values over the interconnect."""
    splits, statistics = {}, None
    digests: dict[str, str] = {}
    for split, paths in shots.items():
        splits[split] = data = Shots(paths, layout, in_memory=in_memory)
        checksums, summaries, target_sum = _read_share(data, split, comm)
        everyones = [checksum for part in comm.allgather(checksums) for checksum in part]
        digests |= {f"{split}/{p.stem}": c for p, c in zip(paths, everyones, strict=True)}
        if split == "train":
            comm.sum_(target_sum)
            table = np.array([row for part in comm.allgather(summaries) for row in part])
            statistics = combine(table, target_sum, layout)
        if in_memory:
            _exchange(data, comm)
    return Scan(splits, digests, statistics)


def _read_share(
    data: Shots, split: str, comm: Communicator
) -> tuple[list[str], list[Array], torch.Tensor]:
    layout, mine = data.layout, comm.share(len(data))
    checksums, summaries = [], []
    target_sum = np.zeros((len(layout.targets), *layout.grid))
    with progress(f"Reading {split} shots") as show:
        for start in range(0, len(comm.share(len(data), rank=0)), _ROUND):
            with comm.checking():
                for index in mine[start : start + _ROUND]:
                    sample = read_shot(data.paths[index], layout)
                    checksums.append(_checksum(sample))
                    for name, array in data.held.items():
                        array[index] = torch.from_numpy(sample[name])
                    if split == "train":
                        summaries.append(summarise(sample, layout))
                        target_sum += sample[f"targets{layout.levels - 1}"]
                    show(len(checksums) / len(mine), "")
    return checksums, summaries, torch.from_numpy(target_sum)


def _checksum(sample: dict[str, Array]) -> str:
    value = 0
    for name in sorted(sample):
        value = zlib.crc32(np.ascontiguousarray(sample[name]).data, value)
    return f"{value:08x}"


def _exchange(data: Shots, comm: Communicator) -> None:
    at_once = max(1, _MESSAGE_BYTES // data.layout.sample_bytes())
    for owner in range(comm.size):
        rows = comm.share(len(data), owner)
        for start in rows[::at_once]:
            block = slice(start, min(start + at_once, rows.stop))
            comm.broadcast_([array[block] for array in data.held.values()], root=owner)
