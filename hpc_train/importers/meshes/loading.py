"""Reading a case's files into named blocks. VTK reports damage in a log, and carries on."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyvista as pv

from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import (
    Source,
    SourceError,
    check_bytes,
    damaged,
    entries,
    pick_step,
    reading,
)

INDEXES = (".vtm", ".pvtu")
MAX_MESH_SIZE = 100_000_000
_HEADER_BYTES = 2**16
_DECLARED = re.compile(rb"NumberOf(?:Points|Cells)=[\"']\s*(\d+)|\nPOINTS (\d+)")
_EXTENT = re.compile(rb"WholeExtent=[\"']([-\d ]+)|\nDIMENSIONS ([\d ]+)")
_UNNAMED = re.compile(r"f|f_\d+(-\d+)?|function_\d+")  # FEniCS's and Firedrake's default names.
_TIME = re.compile(r"time(_?value)?", re.IGNORECASE)
_STEP = re.compile(r"(_p\d+)?[_.-]?\d+$")

Blocks = list[tuple[str, Any]]


def load_case(source: Source) -> tuple[Blocks, dict[Path, Blocks]]:
    """The blocks of the volume and its boundary, and those of each file of further fields."""
    path = source.path
    beside = [(_patch_name(file, path), file) for file in source.boundary_files]
    own = [(name or _patch_name(file, path), file) for name, file in source.part_files]
    files = [*(own or [("", path)]), *_patch_files(path), *beside]
    _check_sizes([*(file for _, file in files), *source.field_files])
    blocks: Blocks = []
    further = {file: list(_leaves("", _read(file), file)) for file in source.field_files}
    for name, file in files:
        found = list(_leaves(name, _read(file), file))
        if (name, file) in own and _has_further_fields(found, blocks):
            further[file] = found
        else:
            blocks += found
    if not blocks:
        raise SourceError("it holds no cells. Export the volume mesh with its fields.")
    return blocks, further


def _has_further_fields(part: Blocks, before: Blocks) -> bool:
    """A part of a .pvd file is a piece of the mesh, a boundary, or the mesh with other fields."""
    if not part or not before:
        return False
    own, other = part[0][1], before[0][1]
    covers = np.allclose(own.bounds, other.bounds, rtol=0, atol=1e-5 * other.length)
    is_alike = covers and own.max_cell_dimensionality == other.max_cell_dimensionality
    return is_alike and not set(field_names(own)) & set(field_names(other))


def load_file(path: Path, settings: Settings | None = None) -> Blocks:
    """With `settings`, --time picks among the time steps that the file itself has."""
    _check_sizes([path])
    return list(_leaves("", _read(path, settings), path))


def times_within(path: Path) -> list[float]:
    """The times of the steps that a file holds itself, as an EnSight case does."""
    _check_sizes([path])
    with _reader(path) as reader:
        times = reader.time_values if isinstance(reader, pv.TimeReader) else []
    return [float(time) for time in times] or [0.0]


def stated_time(path: Path) -> tuple[str, float] | None:
    """The name and the value of a file's time, if its field data has one."""
    _check_sizes([path])
    content = _read(path)
    for block in (content, *(block for _, block in _leaves("", content, path))):
        for name in filter(_TIME.fullmatch, block.field_data):
            values = np.ravel(block.field_data[name])
            if values.size == 1 and values.dtype.kind in "fiu":
                return name, float(str(values[0]))  # The 0.1 of a float32 stays 0.1.
    return None


def parts(index: Path) -> list[Path]:
    """The files that a .vtm or .pvtu file gathers."""
    if index.suffix.lower() not in INDEXES:
        return []
    names = (element.get("file") or element.get("Source") for element in elements(index))
    return [index.parent / name for name in names if name]


def elements(index: Path) -> list[ElementTree.Element]:
    with reading(index):
        try:
            return list(ElementTree.parse(index).iter())
        except ElementTree.ParseError as error:
            raise damaged(error) from None


def _patch_name(file: Path, volume: Path) -> str:
    """Without the time step, and without the case's name, which might hold `wall` or `inlet`."""
    words, shared = _STEP.sub("", file.stem).split("_"), volume.stem.split("_")
    while words[1:] and shared and words[0] == shared.pop(0):
        del words[0]
    name = "_".join(words)
    # A number that the volume's name lacks is part of the name, as in wall_2.
    step = _STEP.search(file.stem)
    return name + step[0] if step and not volume.stem.endswith(step[0].lstrip("_.-")) else name


def _check_sizes(files: list[Path]) -> None:
    everything = [part for file in files for part in (file, *parts(file))]
    with reading(files[0]):
        size = sum(file.stat().st_size for file in everything)
        check_bytes(size, "the case", "Write fewer fields.")
    for file in everything:
        _check_declared_size(file)


def _patch_files(path: Path) -> list[tuple[str, Path]]:
    folder = path.parent
    if path.name == "internal.vtu" and (folder / "boundary").is_dir():
        return [(file.stem, file) for file in entries(folder / "boundary") if file.suffix == ".vtp"]
    if path.suffix == ".vtk" and "_" in path.stem:
        step = path.name.rpartition("_")[2]
        beside = [(sub.name, sub / f"{sub.name}_{step}") for sub in entries(folder) if sub.is_dir()]
        return [(name, file) for name, file in beside if file.is_file() and name != "allPatches"]
    return []


def _check_declared_size(path: Path) -> None:
    with reading(path), path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
        sizes = [int(xml or legacy) for xml, legacy in _DECLARED.findall(header)]
        for xml, legacy in _EXTENT.findall(header):
            ends = [int(end) for end in re.findall(rb"-?\d+", xml or legacy)]
            sides = [b - a + 1 for a, b in zip(ends[::2], ends[1::2], strict=False)]
            sizes.append(math.prod(sides if xml else ends))
        if max(sizes, default=0) > MAX_MESH_SIZE:
            raise SourceError(
                f"it declares {max(sizes):,} points or cells, and the limit is {MAX_MESH_SIZE:,}. "
                "Export a part of the mesh."
            )


def _read(path: Path, settings: Settings | None = None) -> Any:
    with _reader(path) as reader:
        if settings and isinstance(reader, pv.TimeReader) and reader.number_time_points > 1:
            reader.set_active_time_point(pick_step(reader.number_time_points, settings))
        return reader.read()


@contextmanager
def _reader(path: Path) -> Iterator[Any]:
    catcher = pv.VtkErrorCatcher(send_to_logging=False)
    with reading(path), warnings.catch_warnings(action="ignore"), pv.vtk_verbosity("off"):
        try:
            with catcher:
                yield pv.get_reader(path, force_ext=path.suffix.lower())
        except (RuntimeError, ValueError) as error:
            raise damaged(str(error).partition("\n")[0]) from None
        if catcher.events:
            raise damaged(str(catcher.events[0].alert).strip().partition("\n")[0][:200])


def _leaves(name: str, content: Any, file: Path) -> Iterator[tuple[str, Any]]:
    if isinstance(content, pv.MultiBlock):
        for index, block in enumerate(content):
            yield from _leaves(content.get_block_name(index) or name, block, file)
    elif content is not None and content.n_cells:
        # A file's only field takes the file's name if it has none of its own.
        arrays = field_names(content)
        if len(arrays) == 1 and _UNNAMED.fullmatch(arrays[0]) and _STEP.search(file.stem):
            content.rename_array(arrays[0], _STEP.sub("", file.stem) or arrays[0])
        yield name, content


def field_names(block: Any) -> list[str]:
    """Its arrays, without the ones that VTK adds for its own use."""
    names = dict.fromkeys([*block.point_data, *block.cell_data])
    return [name for name in names if not name.startswith("vtk")]
