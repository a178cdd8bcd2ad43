"""Reading single samples of an array whose chunks each hold parts of many samples.

A chunk can only be decoded whole. So a slab, the samples that share their chunks, is decoded once
into a temporary file that all processes on the host then read. The last process to end removes it.
The frames of a trajectory are read in the same way.
"""

import atexit
import errno
import fcntl
import hashlib
import math
import os
import shutil
import socket
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from hpc_train.datasets.files.base import Selection, Variable, slices_of
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.util.stall_guard import report_progress

# So few samples in a chunk, or so small a slab, cost little to decode again for each sample.
_FEW_SAMPLES, SMALL_SLAB = 4, 2**18
_BLOCK_BYTES = 2**25  # What is decoded at a time, unless one chunk is larger.
_STRETCH_BYTES = 2**16  # HDF5 reads this much at least of a contiguous array.
_OPEN_SLABS = 64
_PREFIX = f"hpc_train-unpacked-{os.getuid()}-{socket.gethostname()}@"

Block = tuple[slice, ...]

_keeping = ContextVar("keeping", default=False)
_open: dict[str, tuple[Path, BinaryIO]] = {}  # The last slab of each variable, by its name.
_failed: set[str] = set()


@contextmanager
def keeping_slabs() -> Iterator[None]:
    """Keep all slabs, for shuffled reads. Otherwise each is removed when the next is needed."""
    token = _keeping.set(True)
    try:
        yield
    finally:
        _keeping.reset(token)


class Identity(NamedTuple):
    """A file and its version: the status changes whenever the file does."""

    path: Path
    status: tuple[int, ...]

    @classmethod
    def of(cls, path: Path, status: os.stat_result) -> "Identity":
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return cls(path.absolute(), version)


class ChunkedVariable(Variable):
    """A variable whose samples are read in linear time, however it is stored."""

    identity: Identity  # Of the file that holds the values.

    @abstractmethod
    def block(self, block: Block) -> Array:
        """Read these values straight from the file."""

    def chunk_shape(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        """What is fetched together. In a contiguous array, that is a stretch of its bytes."""
        shape, last = self.shape, axes[-1]
        is_strided = any(shape[axis] > 1 for axis in range(last) if axis not in axes)
        span = _STRETCH_BYTES // (self.dtype.itemsize * math.prod(shape[last + 1 :]))
        return (*[1] * last, max(1, span) if is_strided else 1, *shape[last + 1 :])

    def raw(self, selection: Selection = None) -> Array:
        wanted, axes = self.selected(selection), tuple(slices_of(selection))
        if axes and (values := self._unpacked(wanted, axes)) is not None:
            return values
        return self.block(wanted)

    def selected(self, selection: Selection) -> Block:
        parts = slices_of(selection)
        return tuple(parts.get(axis, slice(0, side)) for axis, side in enumerate(self.shape))

    def _unpacked(self, wanted: Block, axes: tuple[int, ...]) -> Array | None:
        """Samples or frames from their slabs, or None if they should be read from the file."""
        shape, chunk, itemsize = self.shape, self.chunk_shape(axes), self.dtype.itemsize
        spans = {axis: min(chunk[axis], shape[axis]) for axis in axes}
        slab_bytes = itemsize * math.prod(spans.get(a, side) for a, side in enumerate(shape))
        used = math.prod(min(n, wanted[a].stop - wanted[a].start) for a, n in spans.items())
        is_cheap = math.prod(spans.values()) <= _FEW_SAMPLES * used or slab_bytes <= SMALL_SLAB
        if is_cheap or self.dtype.kind not in "fiub":
            return None
        values = np.empty([part.stop - part.start for part in wanted], self.dtype)
        starts = (range(wanted[a].start // n * n, wanted[a].stop, n) for a, n in spans.items())
        for corner in product(*starts):
            key = ascii((self.identity, self.name, axes, corner))
            if key in _failed:
                return None
            blocks = _blocks(shape, chunk, itemsize, axes, corner)
            try:
                _gather(_slab(self, key, blocks, axes), blocks, axes, wanted, values)
            except OSError as error:
                # Without a number, the error is a damaged chunk. Its own samples will report it.
                _failed.add(key)
                if error.errno:
                    _warn(str(error.strerror))
                return None
        return values


@cache
def _warn(cause: str) -> None:
    say(
        f"Warning: a file's chunks span many samples, and cannot be unpacked in "
        f"{tempfile.gettempdir()}: {cause}. Reading will be very slow. Set TMPDIR to a local disk "
        "with room, or rewrite the set with `hpc-train pack`."
    )


@lru_cache(maxsize=_OPEN_SLABS)
def _blocks(
    shape: tuple[int, ...],
    chunk: tuple[int, ...],
    itemsize: int,
    axes: tuple[int, ...],
    corner: tuple[int, ...],
) -> list[Block]:
    """The parts of the slab that starts at `corner` along `axes`. Each consists of whole chunks."""
    sides = list(map(min, chunk, shape))
    for other in reversed(range(len(shape))):
        if other not in axes:
            times = max(1, _BLOCK_BYTES // (itemsize * math.prod(sides)))
            sides[other] = min(shape[other], times * sides[other])
    starts = [range(0, length, side) for length, side in zip(shape, sides, strict=True)]
    for axis, first in zip(axes, corner, strict=True):
        starts[axis] = range(first, first + 1)
    return [
        tuple(slice(at, min(at + side, n)) for at, side, n in zip(low, sides, shape, strict=True))
        for low in product(*starts)
    ]


def _cells(block: Block) -> int:
    return math.prod(part.stop - part.start for part in block)


def _slab(
    variable: ChunkedVariable, key: str, blocks: list[Block], axes: tuple[int, ...]
) -> BinaryIO:
    """The slab's file, which holds it block by block, and each block sample by sample."""
    name = hashlib.sha256(key.encode()).hexdigest()[:32]
    if variable.name in _open:
        if _open[variable.name][0].name == name:
            return _open[variable.name][1]
        _release(variable.name)
    if len(_open) >= _OPEN_SLABS:
        _release(next(iter(_open)))
    path = _folder(variable.identity.path.parent) / name
    size = variable.dtype.itemsize * sum(map(_cells, blocks))
    with ExitStack() as on_failure:
        file = on_failure.enter_context(path.open("a+b"))
        fcntl.flock(file, fcntl.LOCK_EX)  # Others wait for the one that decodes.
        if os.fstat(file.fileno()).st_size != size:
            on_failure.callback(path.unlink, missing_ok=True)
            file.truncate(0)  # A process may have been killed while it wrote.
            if 2 * size > shutil.disk_usage(tempfile.gettempdir()).free:
                raise OSError(errno.ENOSPC, "too little space is free")
            for block in blocks:
                for sample in np.moveaxis(variable.block(block), axes, range(len(axes))):
                    file.write(sample.tobytes())
                report_progress()
            file.flush()
        fcntl.flock(file, fcntl.LOCK_UN)
        on_failure.pop_all()
    _open[variable.name] = path, file
    return file


def _release(variable: str) -> None:
    path, file = _open.pop(variable)
    file.close()
    if not _keeping.get():
        path.unlink(missing_ok=True)


def _gather(
    slab: BinaryIO, blocks: list[Block], axes: tuple[int, ...], wanted: Block, values: Array
) -> None:
    """Fill in those of the `wanted` values that the slab holds."""
    start = 0
    for block in blocks:
        held = [range(block[axis].start, block[axis].stop) for axis in axes]
        shared = (
            range(max(own.start, wanted[axis].start), min(own.stop, wanted[axis].stop))
            for axis, own in zip(axes, held, strict=True)
        )
        for positions in product(*shared):
            place, row = list(block), 0
            for axis, own, at in zip(axes, held, positions, strict=True):
                place[axis] = slice(at - wanted[axis].start, at - wanted[axis].start + 1)
                row = row * len(own) + at - own.start
            part = values[tuple(place)]
            content = os.pread(slab.fileno(), part.nbytes, start + row * part.nbytes)
            part[...] = np.frombuffer(content, values.dtype).reshape(part.shape)
        start += _cells(block) * values.itemsize


@cache
def _folder(source: Path) -> Path:
    """The slabs' folder for one data folder. A process holds a shared lock on it until it ends."""
    _remove_unused()
    digest = hashlib.sha256(os.fsencode(source)).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), _PREFIX + digest)
    while True:  # A process that ends may remove it before the lock is ours.
        folder.mkdir(0o700, exist_ok=True)
        with suppress(FileNotFoundError), ExitStack() as on_failure:
            descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            on_failure.callback(os.close, descriptor)
            if os.fstat(descriptor).st_uid != os.getuid():
                raise OSError(errno.EACCES, f"{folder.name} belongs to another user")
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(descriptor), folder.stat()):
                on_failure.pop_all()
                atexit.register(_remove_unused)
                atexit.register(os.close, descriptor)  # This runs first, and ends the lock.
                return folder


def _remove_unused() -> None:
    """Remove the folders that no process holds, including those that a killed job has left."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), folder.stat()):
                shutil.rmtree(folder)
