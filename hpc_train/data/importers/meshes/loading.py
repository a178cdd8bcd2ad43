"""Reading a case's files into named blocks. VTK reports damage in a log, and carries on."""

import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyvista as pv

from hpc_train.data.importers.limits import check_bytes
from hpc_train.data.importers.meshes.cases import parts
from hpc_train.data.importers.samples import SourceError, damaged, entries, reading

MAX_MESH_SIZE = 100_000_000
_HEADER_BYTES = 2**16
_DECLARED = re.compile(rb"NumberOf(?:Points|Cells)=[\"']\s*(\d+)|\nPOINTS (\d+)")
_EXTENT = re.compile(rb"WholeExtent=[\"']([-\d ]+)|\nDIMENSIONS ([\d ]+)")


def load_blocks(path: Path) -> list[tuple[str, Any]]:
    """The file's own blocks, and the patches that foamToVTK has put beside it."""
    files = [("", path), *_patch_files(path)]
    everything = [part for _, file in files for part in (file, *parts(file))]
    with reading(path):
        check_bytes(
            sum(file.stat().st_size for file in everything), "the case", "Write fewer fields."
        )
    for file in everything:
        _check_declared_size(file)
    blocks = [block for name, file in files for block in _leaves(name, _read(file))]
    if not blocks:
        raise SourceError("it holds no cells. Export the volume mesh with its fields.")
    return blocks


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
            sides = (
                [b - a + 1 for a, b in zip(ends[::2], ends[1::2], strict=False)] if xml else ends
            )
            sizes.append(math.prod(sides))
        if max(sizes, default=0) > MAX_MESH_SIZE:
            raise SourceError(
                f"it declares {max(sizes):,} points or cells, and the limit is {MAX_MESH_SIZE:,}. "
                "Export a part of the mesh."
            )


def _read(path: Path) -> Any:
    catcher = pv.VtkErrorCatcher(send_to_logging=False)
    with reading(path), warnings.catch_warnings(), pv.vtk_verbosity("off"):
        warnings.simplefilter("ignore")
        try:
            with catcher:
                content = pv.get_reader(path, force_ext=path.suffix.lower()).read()
        except (RuntimeError, ValueError) as error:
            raise damaged(str(error).partition("\n")[0]) from None
        if catcher.events:
            raise damaged(str(catcher.events[0].alert).strip().partition("\n")[0][:200])
    return content


def _leaves(name: str, content: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(content, pv.MultiBlock):
        for index, block in enumerate(content):
            yield from _leaves(content.get_block_name(index) or name, block)
    elif content is not None and content.n_cells:
        yield name, content
