"""Reading cases of any format, solved or not, without making a data set."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpc_train.datasets.openfoam.case import is_case
from hpc_train.importers import find_sources, load_format
from hpc_train.importers.mesh_shots import points
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.mesh_shots.table import add_row
from hpc_train.importers.settings import parse_settings
from hpc_train.importers.sources import reading
from hpc_train.util.errors import InputError


def read_cases(
    path: Path,
    format_name: str | None = None,
    *,
    with_fields: bool = True,
    on_cells: bool = True,
    **options: str,
) -> Iterator[MeshCase]:
    """Each case in a file or a folder. `options` are those of `hpc-train import`, as text.

    Without fields, only the geometry, the parameters and the reference values are read, so a case
    need not be solved. The points of a mesh that has no fields are its cell centres, or else its
    nodes.
    """
    settings = replace(parse_settings(options), with_fields=with_fields, on_cells=on_cells)
    importer, known = load_format(format_name or _format_of(path, settings.parameters), {})
    for _, source in find_sources(importer, known, path, settings):
        with reading(source.path):
            (case,) = importer.read(source, settings)
            add_row(case, settings)
        yield case


def read_case(path: Path, format_name: str | None = None, **options: Any) -> MeshCase:
    """As `read_cases`, for a path that holds one case."""
    cases = read_cases(path, format_name, **options)
    case = next(cases)
    if other := next(cases, None):
        raise InputError(f"{path} holds {case.name}, {other.name} and perhaps more. Name one case.")
    return case


def _format_of(path: Path, table: Path | None) -> str:
    with reading(path):
        within = [*path.glob("*"), *path.glob("*/*")] if path.is_dir() else []
        if path.suffix.lower() == ".foam" or any(is_case(p) for p in (path, *within) if p.is_dir()):
            return "openfoam"
    files = [p for p in within or [path] if p.is_file() and not p.name.startswith(".")]
    suffixes = {p.suffix.lower() for p in files if not table or p.resolve() != table.resolve()}
    suffixes -= {"", ".md", ".json", ".yaml", ".png", ".log"}
    return "points" if suffixes and suffixes <= set(points.SUFFIXES) else "vtk"
