"""HDF5 and NetCDF-4, through h5py's low-level calls: its objects cost more than a shot's data."""

import os
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5f, h5g, h5i, h5p, h5r, h5s, h5t

from hpc_train.datasets.files.base import File, Selection, Variable, first
from hpc_train.datasets.files.unpacking import Block, ChunkedVariable, Identity
from hpc_train.geometry.grids import Array

_BARE_DIMENSION = "This is a netCDF dimension but not"
# Looking up axis names costs a third of reading a shot. NetCDF numbers its bare dimensions in the
# order of their creation, so files that created the same entries in the same order share them.
_BARE_AXES: dict[tuple[int, bytes], tuple[str, ...]] = {}
# Finding out that all chunks exist takes a pass over them, too slow for each opening of a file.
_COMPLETE: set[tuple[Identity, str]] = set()


@cache
def _access() -> Any:
    settings = h5p.create(h5p.FILE_ACCESS)
    settings.set_file_locking(False, False)  # Locks fail on Lustre and NFS, even for reading.
    settings.set_fclose_degree(h5f.CLOSE_STRONG)
    return settings


def _attribute(owner: Any, name: str) -> Array:
    attribute = h5a.open(owner, name.encode())
    shape = attribute.shape
    values = np.zeros((0,) if shape is None else shape, attribute.dtype)
    if values.size:
        attribute.read(values)
    return values


class Hdf5File(File):
    def __init__(self, path: Path) -> None:
        self._root = h5f.open(os.fsencode(path), h5f.ACC_RDONLY, _access())
        self._variables = {}
        self._axes: dict[bytes, tuple[str, ...]] = {}
        self._links: dict[str, int] = {}
        self._order: int | None = None
        try:
            self._root.links.iterate(self._note_link, info=True, idx_type=h5.INDEX_CRT_ORDER)
            self._order = hash(tuple(self._links))
        except (KeyError, RuntimeError):  # Plain HDF5 keeps no such order.
            self._root.links.iterate(self._note_link, info=True)

    @cached_property
    def _file(self) -> h5py.File:
        return h5py.File(self._root)

    def _note_link(self, name: bytes, info: Any) -> None:
        self._links[name.decode(errors="surrogateescape")] = info.u

    def variable(self, name: str) -> Variable | None:
        if name not in self._variables:
            self._variables[name] = self._open(name)
        return self._variables[name]

    def _open(self, name: str) -> Variable | None:
        if name not in self._links and not ("/" in name and name in self._file):
            return None
        key = name.encode(errors="surrogateescape")
        try:
            identifier = h5d.open(self._root, key)
        except (KeyError, ValueError):
            self._file[key]  # Raises unless this is a group.
            return None
        variable = _Dataset(self, name, identifier)
        return None if str(variable.attribute("NAME")).startswith(_BARE_DIMENSION) else variable

    def names(self, *, nested: bool = False) -> list[str]:
        paths: list[str] = []
        if nested:
            self._file.visit(paths.append)
        return list(dict.fromkeys([*self._links, *paths]))

    def attribute(self, name: str) -> Any:
        exists = h5a.exists(self._root, name.encode())
        return first(_attribute(self._root, name)) if exists else None

    def attributes(self) -> dict[str, Any]:
        return {name: value for name, value in self._file.attrs.items() if name[:1] != "_"}

    def close(self) -> None:
        self._variables.clear()
        self._root.close()

    def axes_of(self, variable: "_Dataset") -> tuple[str, ...]:
        key = variable.dimension_numbers()  # Far cheaper than references.
        if key and (known := self._axes.get(key) or _BARE_AXES.get((self._order or 0, key))):
            return known
        scales = variable.array_attribute("DIMENSION_LIST")
        assert scales is not None
        names = self._axes[key] = tuple(self._name_of(s[0]) if len(s) else "" for s in scales)
        if key and self._order and len(_BARE_AXES) < 1000 and not any(map(self.variable, names)):
            _BARE_AXES[self._order, key] = names
        return names

    def _name_of(self, reference: Any) -> str:
        address = h5g.get_objinfo(h5r.dereference(reference, self._root)).objno[0]
        name = next((name for name, at in self._links.items() if at == address), None)
        return name or (h5r.get_name(reference, self._root) or b"").decode().lstrip("/")


class _Dataset(ChunkedVariable):
    def __init__(self, file: Hdf5File, name: str, identifier: Any) -> None:
        self._file = file
        self._id = identifier
        self.name = name
        shape = identifier.shape
        self.shape = (0,) if shape is None else shape
        # Comparing the type is faster than translating it.
        self._single = identifier.get_type() == h5t.NATIVE_FLOAT
        self.dtype = np.dtype(np.float32) if self._single else identifier.dtype
        self._attributes: set[bytes] = set()
        h5a.iterate(identifier, self._attributes.add)
        self._read: dict[str, Any] = {}

    def array_attribute(self, name: str) -> Array | None:
        return _attribute(self._id, name) if name.encode() in self._attributes else None

    def dimension_numbers(self) -> bytes:
        if b"_Netcdf4Coordinates" not in self._attributes:
            return b""
        attribute = h5a.open(self._id, b"_Netcdf4Coordinates")
        numbers = np.zeros(len(self.shape), np.int32)
        if attribute.get_storage_size() != numbers.nbytes:
            return b""
        attribute.read(numbers, h5t.NATIVE_INT32)
        return numbers.tobytes()

    def attribute(self, name: str) -> Any:
        if name.encode() not in self._attributes:
            return None
        if name not in self._read:
            self._read[name] = first(_attribute(self._id, name))
        return self._read[name]

    def axis_names(self) -> tuple[str, ...]:
        names = ("",) * len(self.shape)
        if b"DIMENSION_LIST" in self._attributes:
            names = self._file.axes_of(self)
        elif b"CLASS" in self._attributes and len(self.shape) == 1:  # A coordinate.
            names = (self.name,)
        labels = self.array_attribute("DIMENSION_LABELS")
        if labels is not None and labels.shape == (len(names),):
            names = tuple(first(label) or name for label, name in zip(labels, names, strict=True))
        return names

    @cached_property
    def identity(self) -> Identity:  # type: ignore[override]
        """That of the file which holds the values. A link may have led to another file."""
        file = h5i.get_file_id(self._id)
        return Identity.of(Path(os.fsdecode(file.name)), os.fstat(file.get_vfd_handle()))

    def chunk_shape(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        return self._chunk or super().chunk_shape(axes)

    @cached_property
    def _chunk(self) -> tuple[int, ...] | None:
        settings = self._id.get_create_plist()
        return settings.get_chunk() if settings.get_layout() == h5d.CHUNKED else None

    def block(self, block: Block) -> Array:
        start = tuple(part.start for part in block)
        count = tuple(part.stop - part.start for part in block)
        values = np.empty(count, self.dtype)
        kind = h5t.NATIVE_FLOAT if self._single else None
        if count != self.shape:
            space = self._id.get_space()
            space.select_hyperslab(start, count)
            self._id.read(h5s.create_simple(count), space, values, kind)
        elif values.size:
            self._id.read(h5s.ALL, h5s.ALL, values, kind)
        return values

    def take(self, rows: Array) -> Array:
        wanted, places = np.unique(rows, return_inverse=True)
        space, values = self._id.get_space(), np.empty(len(wanted), self.dtype)
        space.select_elements(wanted[:, None])
        self._id.read(h5s.create_simple(values.shape), space, values)
        return values[places]

    def own_fill(self) -> float | None:
        if b"DIMENSION_LIST" in self._attributes:
            return None
        settings, fill = self._id.get_create_plist(), np.zeros(1, self.dtype)
        if settings.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            settings.get_fill_value(fill)
        return float(fill[0]) or None

    def unwritten(self, selection: Selection) -> Array | None:
        """Such cells read as zeros in plain HDF5, so only the storage tells."""
        key = (self.identity, self.name) if selection and self._chunk else None
        if key in _COMPLETE:
            return None
        if (corners := self._stored) is None:
            if key:
                _COMPLETE.add(key)
            return None
        block, chunk = self.selected(selection), self._chunk or self.shape
        missing = np.ones([part.stop - part.start for part in block], bool)
        lows = corners - np.array([part.start for part in block], int)
        for low in lows[((lows < missing.shape) & (lows + chunk > 0)).all(axis=1)]:
            missing[tuple(map(slice, low.clip(0), low + chunk))] = False
        return missing

    @cached_property
    def _stored(self) -> Array | None:
        """The corners of the chunks that exist, a row each; None if all do."""
        if self._id.get_space_status() == h5d.SPACE_STATUS_ALLOCATED:
            return None
        corners: list[tuple[int, ...]] = []
        if self._chunk:
            self._id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
            if len(corners) >= np.prod(-(-np.array(self.shape) // self._chunk)):
                return None
        elif self._id.get_create_plist().get_layout() != h5d.CONTIGUOUS:
            return None
        return np.array(corners, int).reshape(len(corners), len(self.shape))
