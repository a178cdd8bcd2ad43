"""Arrays in .npz and HDF5 files: their shapes first, and then one sample at a time."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.importers.sources import SourceError, check_bytes, damaged, reading
from hpc_train.util.errors import suggest

_CHUNK_CACHE = 2**23  # Bytes for each array. A compressed chunk may span several frames.


class NpzArray:
    """One array of an open .npz file."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        self.name = entry.filename.removesuffix(".npy")
        self._path, self._archive, self._entry = path, archive, entry
        try:
            with archive.open(entry) as stream:
                if np.lib.format.read_magic(stream) == (1, 0):
                    header = np.lib.format.read_array_header_1_0(stream)
                else:
                    header = np.lib.format.read_array_header_2_0(stream)
                self._start = stream.tell()
        except (ValueError, RuntimeError) as error:  # The latter is zipfile's for a password.
            raise damaged(error) from None
        self.shape, self._fortran, self.dtype = header
        self.real = self.dtype.kind in "fiub"

    def whole(self) -> Array:
        with self._opened() as stream:
            return self._take(stream, self.shape, self.name, "Save fewer samples in a file.")

    def rows(self) -> Iterator[Array]:
        """Its parts along the first axis. In Fortran's order, it has to be read whole first."""
        if self._fortran:
            yield from self.whole()
            return
        with self._opened() as stream:
            for _ in range(self.shape[0]):
                yield self._take(stream, self.shape[1:], f"a sample of {self.name}", "Coarsen it.")

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with reading(self._path), self._archive.open(self._entry) as stream:
            if not self.real:
                raise SourceError(f"{self.name} holds {self.dtype}, and must hold real numbers.")
            stream.read(self._start)
            yield stream

    def _take(self, stream: IO[bytes], shape: tuple[int, ...], what: str, remedy: str) -> Array:
        size = math.prod(shape) * self.dtype.itemsize
        check_bytes(size, what, remedy)
        raw = stream.read(size)
        if len(raw) < size:
            raise damaged(f"{self.name} ends early")
        return np.frombuffer(raw, self.dtype).reshape(shape, order="F" if self._fortran else "C")


@contextmanager
def open_archive(path: Path) -> Iterator[dict[str, NpzArray]]:
    """The file's arrays by name."""
    with ExitStack() as stack:
        with reading(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            entries = (entry for entry in archive.infolist() if entry.filename.endswith(".npy"))
            members = [NpzArray(path, archive, entry) for entry in entries]
        yield {member.name: member for member in members}


@contextmanager
def open_member(path: Path, name: str) -> Iterator[NpzArray]:
    with open_archive(path) as members:
        with reading(path):
            if name not in members:
                raise SourceError(
                    f"it has no array named '{name}', only {', '.join(members) or 'other files'}."
                    f"{suggest(name, members)} --format npz reads arrays of any name."
                )
        yield members[name]


def open_hdf5(path: Path) -> h5py.File:
    path.open("rb").close()  # Python's message for a missing file or permission is the clearer.
    return h5py.File(path, "r", locking=False, rdcc_nbytes=_CHUNK_CACHE)


def numbers(group: h5py.Group, name: str) -> h5py.Dataset:
    item = group.get(name)
    if not isinstance(item, h5py.Dataset) or item.shape is None or item.dtype.kind not in "fiub":
        where = f"{group.name}/{name}".lstrip("/")
        raise SourceError(f"it has no array of real numbers named {where}. Check --format.")
    return item
