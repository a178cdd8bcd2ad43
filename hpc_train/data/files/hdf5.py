"""HDF5 and NetCDF-4, through h5py's low-level calls: its objects cost more than a shot's data."""

from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5r, h5s

from hpc_train.data.files.base import File, Selection, Variable, first
from hpc_train.data.grids import Array

_BARE_DIMENSION = "This is a netCDF dimension but not"


class Hdf5File(File):
    def __init__(self, path: Path) -> None:
        # Locks fail on Lustre and NFS, even for reading.
        self._file = h5py.File(path, "r", locking=False)
        self._root = self._file.id
        self._variables: dict[str, Variable | None] = {}
        self._axes: dict[bytes, tuple[str, ...]] = {}
        self._links: dict[str, int] = {}
        self._root.links.iterate(self._note_link, info=True)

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
        return first(self._file.attrs[name]) if h5a.exists(self._root, name.encode()) else None

    def attributes(self) -> dict[str, Any]:
        return {name: value for name, value in self._file.attrs.items() if name[:1] != "_"}

    def close(self) -> None:
        self._variables.clear()
        self._file.close()

    def axes_of(self, variable: "_Dataset") -> tuple[str, ...]:
        numbers = variable.array_attribute("_Netcdf4Coordinates")  # Far cheaper than references.
        key = b"" if numbers is None else numbers.tobytes()
        if not key or key not in self._axes:
            scales = variable.array_attribute("DIMENSION_LIST")
            assert scales is not None
            self._axes[key] = tuple(self._name_of(one[0]) if len(one) else "" for one in scales)
        return self._axes[key]

    def _name_of(self, reference: Any) -> str:
        address = h5g.get_objinfo(h5r.dereference(reference, self._root)).objno[0]
        name = next((name for name, at in self._links.items() if at == address), None)
        return name or (h5r.get_name(reference, self._root) or b"").decode().lstrip("/")


class _Dataset(Variable):
    def __init__(self, file: Hdf5File, name: str, identifier: Any) -> None:
        self._file = file
        self._id = identifier
        self.name = name
        self.shape = (0,) if identifier.shape is None else identifier.shape
        self.dtype = identifier.dtype
        self._attributes: set[bytes] = set()
        h5a.iterate(identifier, self._attributes.add)
        self._read: dict[str, Any] = {}

    def array_attribute(self, name: str) -> Array | None:
        if name.encode() not in self._attributes:
            return None
        attribute = h5a.open(self._id, name.encode())
        shape = attribute.shape
        values = np.zeros((0,) if shape is None else shape, attribute.dtype)
        if values.size:
            attribute.read(values)
        return values

    def attribute(self, name: str) -> Any:
        if name not in self._read:
            values = self.array_attribute(name)
            self._read[name] = None if values is None else first(values)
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

    def raw(self, selection: Selection = None) -> Array:
        start, count = self._block(selection)
        values = np.zeros(count, self.dtype)
        if selection:
            space = self._id.get_space()
            space.select_hyperslab(start, count)
            self._id.read(h5s.create_simple(count), space, values)
        elif values.size:
            self._id.read(h5s.ALL, h5s.ALL, values)
        return values

    def unwritten(self, selection: Selection) -> Array | None:
        """Such cells read as zeros in plain HDF5, so only the storage tells."""
        if self._stored is None:
            return None
        start, count = self._block(selection)
        chunk, corners = self._stored
        missing = np.ones(count, bool)
        for corner in corners:
            low = np.subtract(corner, start)
            missing[tuple(map(slice, low.clip(0), (low + chunk).clip(0)))] = False
        return missing

    @cached_property
    def _stored(self) -> tuple[tuple[int, ...], list[tuple[int, ...]]] | None:
        """The shape and corners of the chunks that exist; None if all do."""
        if self._id.get_space_status() == h5d.SPACE_STATUS_ALLOCATED:
            return None
        plist, corners = self._id.get_create_plist(), []
        if plist.get_layout() != h5d.CHUNKED:
            return (self.shape, []) if plist.get_layout() == h5d.CONTIGUOUS else None
        self._id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
        whole = np.prod(-(-np.array(self.shape) // plist.get_chunk()))
        return None if len(corners) >= whole else (plist.get_chunk(), corners)

    def _block(self, selection: Selection) -> tuple[tuple[int, ...], tuple[int, ...]]:
        start, count = [0] * len(self.shape), list(self.shape)
        if selection:
            start[selection[0]], count[selection[0]] = selection[1], 1
        return tuple(start), tuple(count)
