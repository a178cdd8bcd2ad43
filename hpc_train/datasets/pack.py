"""Turning many small shots into a few large files."""

import json
import re
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from hpc_train.config.jobfile import write_yaml
from hpc_train.datasets.axes import SAMPLE
from hpc_train.datasets.detect_layout import Survey
from hpc_train.datasets.files import Fault
from hpc_train.datasets.find_files import MANIFEST, SPLIT_FOLDERS, read_manifest
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.read_coordinates import placement
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import MAX_SAMPLES, Shot, ShotFile
from hpc_train.datasets.writer import new_set
from hpc_train.distributed.console import progress
from hpc_train.geometry.grids import (
    AXES,
    Array,
    axis_names,
    cell_positions,
    periodic_names,
    split_patches,
)
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import add_variable, new_netcdf

# A variable's axes after `sample`, and its values.
_Content = dict[str, tuple[tuple[str, ...], Array]]


class _NeedsFloat64(Exception):
    """A shot has a field that the file so far holds in float32, which would change its values."""


def pack(found: Survey, destination: Path, file_bytes: float) -> tuple[int, set[str]]:
    """Write the packed set. The shots keep their names, splits, values and, by grid, their order.

    Returns the number of files, and the variables that are left out.
    """
    groups = {SPLIT_FOLDERS[split][0]: shots for split, shots in found.shots.items()}
    if found.by_ratio:
        groups = {"": sorted(found.all_shots, key=lambda shot: (shot.path, shot.position))}
    layout, files = found.layout, 0
    with new_set(destination) as staging, progress("Packing") as show:
        with closing(_Packer(layout, len(found.all_shots), show)) as packer:
            for folder, shots in groups.items():
                files += packer.write_split(staging / folder, shots, file_bytes)
        manifest = read_manifest(found.options.data_dir)
        manifest.pop("rename", None)
        manifest |= {"inputs": list(layout.inputs), "targets": list(layout.targets)}
        if "periodic" in manifest or layout.periodic:  # The SDF of a mask was derived with it.
            manifest["periodic"] = periodic_names(layout.periodic)
        write_yaml(staging / MANIFEST, manifest | {"fluid_side": "positive", "packed": True})
    return files, packer.left_out


class _Packer(Reader):
    """A reader that copies its shots into files of many."""

    def __init__(self, layout: Layout, total: int, show: Callable[[float, str], None]) -> None:
        super().__init__(layout)
        self.left_out: set[str] = set()
        self._needs_float64: set[str] = set()
        self._done, self._total, self._show = 0, total, show

    def precision(self, name: str) -> type:
        return np.float64  # So that no digit is lost.

    def write_split(self, folder: Path, shots: list[Shot], file_bytes: float) -> int:
        """Returns the number of files. Each resolution has files of its own, and stays as it is."""
        make_folder(folder)
        of_set, number = self.layout, 0
        by_layout: dict[Layout, list[Shot]] = {}
        for shot in shots:
            if shot.onto:
                self.read(shot)  # Refuses a shot of another domain.
            by_layout.setdefault(shot.layout(of_set), []).append(shot.as_stored())
        for layout, own in by_layout.items():
            self.layout = layout
            number = self._write_files(folder, number, own, file_bytes)
        self.layout = of_set
        return number

    def _write_files(self, folder: Path, number: int, shots: list[Shot], file_bytes: float) -> int:
        """The files are counted from `number`. Returns the next number."""
        while shots:
            with self.opened(shots[0]) as source:
                each = sum(values.nbytes for _, values in self._content(source, shots[0]).values())
            size = min(MAX_SAMPLES, len(shots), max(1, int(file_bytes // each)))
            with suppress(_NeedsFloat64):  # The file is begun again, once for each such field.
                self._write_file(folder / f"pack{number:06}.h5", shots[:size])
                shots, self._done, number = shots[size:], self._done + size, number + 1
        return number

    def _write_file(self, path: Path, shots: list[Shot]) -> None:
        layout, names = self.layout, np.array([shot.name for shot in shots], object)
        with new_netcdf(path, {}) as file:
            file.createDimension(SAMPLE, len(shots))
            file.createVariable("shot", str, (SAMPLE,))[:] = names
            notes = file.createVariable("attributes", str, (SAMPLE,))
            notes.long_name = "the attributes of the shot's own file, as JSON"
            for index, shot in enumerate(shots):
                with self.opened(shot) as source:
                    content, attributes = self._content(source, shot), _attributes(source, shot)
                    place = None if index or layout.patched else placement(source, layout)
                notes[index] = attributes
                if place:
                    lines = cell_positions(*place, layout.grid)
                    for axis, positions in zip(axis_names(layout.dim), lines, strict=True):
                        add_variable(file, axis, (axis,), positions)
                for name, (axes, values) in content.items():
                    _variable(file, shot, name, axes, values)[index] = values
                self._show((self._done + index + 1) / self._total, "")

    def _content(self, file: ShotFile, shot: Shot) -> _Content:
        """The shot's parameters and fields, as the packed file stores them."""
        layout, finest = self.layout, self.layout.levels - 1
        sample = self.sample(file, shot)  # Refuses what training would refuse.
        others = _others(file, layout, self.left_out)
        content: _Content = {}
        if layout.unlabelled:
            content["has_flow"] = (), np.array(self.has_flow, np.float64)
        if self.has_flow:
            content |= {name: ((), np.array(file.number(name, shot))) for name in layout.numbers}
        numbers = {name: name for name in (*file.file.attributes(), *layout.inputs)} | others
        for name, stored in numbers.items():
            with suppress(Fault):
                value = file.parameter(stored, shot) if _is_usable_name(name, layout) else None
                if value is not None:
                    content.setdefault(name, ((), np.array(value, np.float64)))
        for level in range(finest, -1 if layout.patched else finest - 1, -1):
            fields = {n: self.field(file, shot, n, level) for n in layout.fields}
            if layout.masked and level == finest:
                fields[SDF] = sample["given"][layout.given.index(SDF)]
            elif layout.masked:
                fields[SDF] = self.distance(file, shot, level, fields)
            for name, stored in others.items():
                with suppress(Fault):
                    # Training could not use a huge value, but it is the user's to keep.
                    file.require(stored, level if layout.patched else None).largest = np.inf
                    fields.setdefault(name, self.field(file, shot, stored, level))
            if level == finest:
                for name in layout.given:
                    if name != SDF and name not in content:
                        fields[name] = self.stored_input(file, shot, name)
                self.left_out |= {v for k, v in others.items() if k not in (*fields, *content)}
            axes = axis_names(layout.dim)
            if layout.patched:
                axes = tuple(f"{lead}{axis}_lv{level}" for lead in ("patch_", "") for axis in axes)
                fields = {f"{n}_lv{level}": split_patches(v, 2**level) for n, v in fields.items()}
            content |= {name: (axes, self._narrowed(name, v)) for name, v in fields.items()}
        return content

    def _narrowed(self, name: str, values: Array) -> Array:
        """In float32, unless that would change a value here or did so in an earlier shot."""
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        if not np.array_equal(single, values, equal_nan=True):
            self._needs_float64.add(name)
        return values if name in self._needs_float64 else single


def _variable(
    file: netCDF4.Dataset, shot: Shot, name: str, axes: tuple[str, ...], values: Array
) -> Any:
    """The file's variable, created at its first use. It is NaN for shots that lack it."""
    if name not in file.variables:
        for axis, size in zip(axes, values.shape, strict=True):
            if axis not in file.dimensions:
                file.createDimension(axis, size)
        kind = values.dtype.type
        file.createVariable(name, kind, (SAMPLE, *axes), fill_value=np.nan, contiguous=True)
    if file[name].dimensions[1:] != axes:
        raise InputError(f"{shot}: {name} is a field in some shots and one number in others.")
    if file[name].dtype.itemsize < values.itemsize:
        raise _NeedsFloat64
    return file[name]


def _others(file: ShotFile, layout: Layout, left_out: set[str]) -> dict[str, str]:
    """The variables that training does not read, by the name that each will have."""
    others: dict[str, str] = {}
    for stored in file.other_names(layout.given + layout.targets):
        name = stored.rpartition("/")[2]
        try:
            variable = file.file.variable(stored) or file.find(stored, 0) or file.find(stored)
        except (KeyError, Fault):  # A link to nothing.
            left_out.add(stored)
            continue
        if variable and _is_usable_name(name, layout) and name not in (*others, *layout.inputs):
            others[name] = stored
        elif variable and not (name == "attributes" and _is_packed(file)):
            left_out.add(stored)
    return others


def _is_usable_name(name: str, layout: Layout) -> bool:
    own = (SAMPLE, "shot", "attributes", "format_version", SDF, *AXES, *layout.targets)
    return name not in own and re.fullmatch(r"\w[\w .+-]*", name.rstrip()) is not None


def _is_packed(file: ShotFile) -> bool:
    notes = file.file.variable("attributes")
    return notes is not None and notes.dtype.kind == "O" and notes.axis_names() == (SAMPLE,)


def _attributes(file: ShotFile, shot: Shot) -> str:
    if _is_packed(file) and (packed := file.file.variable("attributes")):
        text = packed.raw((0, shot.position)).item()
        return text.decode() if isinstance(text, bytes) else str(text)
    attributes = file.file.attributes()
    attributes.pop("format_version", None)
    return json.dumps(attributes, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.ndarray | np.generic):
        return value.item() if value.size == 1 else value.tolist()
    return str(value)
