"""The scaled frames of a set: checked in one pass, and then held in memory or read as needed."""

import hashlib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.staging import stamp
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.host_memory import HostMemory
from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.scaling import StateScaling
from hpc_train.problems.rollouts.space import LIVE, Case, Space
from hpc_train.problems.rollouts.trajectories import Extents, held_bytes
from hpc_train.util.errors import InputError


@dataclass(frozen=True)
class Checked:
    """What reading all of a shot shows. A run keeps it, to spare reading the shot again."""

    checksum: str
    stamp: list[int]  # Of its file, to tell whether that has changed.
    peaks: list[float]  # Each channel's largest scaled magnitude.


class FrameStore:
    def __init__(self, space: Space, extents: Extents, scaling: StateScaling) -> None:
        self.space, self.extents, self.scaling = space, extents, scaling
        self.checked: dict[Shot, Checked] = {}
        self._held: dict[Shot, Array] = {}
        self._cases: dict[Shot, Case] = {}

    def load(self, reading: ShotReading, known: Mapping[str, Checked], *, hold: bool) -> None:
        """Read every frame, block by block. Of a streamed set, `known` shots are not read again."""
        memory = self._make_room(reading.comm) if hold else None
        stamps = reading.comm.on_root(lambda: {s.path: stamp(s.path) for s in self.extents})
        if not hold:
            earlier = ((shot, known.get(shot.name)) for shot in self.extents)
            self.checked = {s: own for s, own in earlier if own and own.stamp == stamps[s.path]}
        blocks = [
            (shot, first)
            for shot, extent in self.extents.items()
            if shot not in self.checked
            for first in range(0, extent.times.frames, extent.frames_per_block)
        ]
        found: dict[Shot, list[tuple[bytes, Array]]] = {}
        results = reading.gathered("Reading", blocks, self._read_block)
        for (shot, _), result in zip(blocks, results, strict=True):
            found.setdefault(shot, []).append(result)
        for shot, own in found.items():
            checksum = hashlib.sha256(b"".join(digest for digest, _ in own)).hexdigest()[:16]
            peaks = np.max([peaks for _, peaks in own], axis=0).tolist()
            self.checked[shot] = Checked(checksum, stamps[shot.path], peaks)
        if memory:
            memory.complete()
            with reading.comm.checking():
                self._cases = {shot: self.space.case(shot) for shot in self.extents}
        self.space.close()

    def peaks(self, shots: Collection[Shot]) -> list[float]:
        return [max(own) for own in zip(*(self.checked[s].peaks for s in shots), strict=True)]

    def window(self, shot: Shot, first: int, count: int, stride: int) -> tuple[Case, Array]:
        """The shot's case, and some of its scaled frames. Neither may be changed."""
        if self._held:
            return self._cases[shot], self._held[shot][first::stride][:count]
        if not shot.path.exists() or stamp(shot.path) != self.checked[shot].stamp:
            raise InputError(f"{shot.path} has changed, or is gone.")
        case = self.space.case(shot)
        return case, self.scaling.scaled(self.space.frames(shot, first, count, stride), case[LIVE])

    def _make_room(self, comm: Communicator) -> HostMemory:
        memory = HostMemory(held_bytes(self.extents), comm)
        free = memory.bytes.view(np.float32)
        for shot, extent in self.extents.items():
            shape = (extent.times.frames, *extent.state_shape)
            own, free = np.split(free, [math.prod(shape)])
            self._held[shot] = own.reshape(shape)
        return memory

    def _read_block(self, block: tuple[Shot, int]) -> tuple[bytes, Array]:
        shot, first = block
        extent, digest = self.extents[shot], hashlib.sha256()
        count = min(extent.frames_per_block, extent.times.frames - first)
        frames = self.space.frames(shot, first, count)
        for values in (frames, *(() if first else self.space.inputs(shot))):
            digest.update(np.ascontiguousarray(values).ravel().data)
        scaled = self.scaling.scaled(frames, self.space.live(shot))
        if self._held:
            self._held[shot][first : first + count] = scaled
        return digest.digest(), np.abs(scaled).reshape(count, scaled.shape[1], -1).max((0, 2))
