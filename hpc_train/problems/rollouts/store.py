"""The scaled frames of a set: checked in one pass, and then held in memory or read as needed."""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping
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
    opening: str  # A digest of its inputs and second frame, which a longer run of it has too.
    inputs: str  # A digest of its inputs alone.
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
        found: dict[Shot, list[tuple[list[str], Array]]] = {}
        results = reading.gathered("Reading", blocks, self._read_block)
        for (shot, _), result in zip(blocks, results, strict=True):
            found.setdefault(shot, []).append(result)
        for shot, own in found.items():
            checksum = _digest([np.array([d for digests, _ in own for d in digests])])
            peaks = np.max([peaks for _, peaks in own], axis=0).tolist()
            _, opening, inputs = own[0][0]
            self.checked[shot] = Checked(checksum, opening, inputs, stamps[shot.path], peaks)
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

    def _read_block(self, block: tuple[Shot, int]) -> tuple[list[str], Array]:
        """Its digest and peaks. A shot's first block adds the digests `opening` and `inputs`."""
        shot, first = block
        extent = self.extents[shot]
        count = min(extent.frames_per_block, extent.times.frames - first)
        frames = self.space.frames(shot, first, count)
        digests = [_digest([frames])]
        if not first:
            inputs = _digest(self.space.inputs(shot))
            second = self.space.frames(shot, min(1, extent.times.frames - 1), 1)
            digests += [_digest([second, np.array(inputs)]), inputs]
        scaled = self.scaling.scaled(frames, self.space.live(shot))
        if self._held:
            self._held[shot][first : first + count] = scaled
        return digests, np.abs(scaled).reshape(count, scaled.shape[1], -1).max((0, 2))


def _digest(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(np.ascontiguousarray(values).ravel().view(np.uint8).data)
    return digest.hexdigest()[:16]
