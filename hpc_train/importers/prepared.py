"""The folder of one case, with a parameters.json beside whatever a solver's scripts write."""

import json
import math
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.openfoam.case import is_case
from hpc_train.geometry.grids import Array
from hpc_train.importers import load_format
from hpc_train.importers.settings import Settings, parse_settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError, reading
from hpc_train.importers.values import make_axes_ascend
from hpc_train.util.tables.columns import read_named_columns
from hpc_train.util.text import decode

PARAMETERS_FILE = "parameters.json"
_TIME_FOLDER = re.compile(r"(processors?\d+[^/]*/)?[\d.]+(e[+-]?\d+)?/")


def is_prepared_case(folder: Path) -> bool:
    return (folder / PARAMETERS_FILE).is_file() or is_case(folder)


def folder_parameters(folder: Path) -> dict[str, float]:
    """The numbers in the folder's parameters.json, if it has one."""
    if not (path := folder / PARAMETERS_FILE).is_file():
        return {}
    with reading(path):
        try:
            content = json.loads(decode(path.read_bytes()))
        except ValueError as error:
            raise SourceError(f"it is not valid JSON ({error}).") from None
        if not isinstance(content, dict):
            raise SourceError('it must hold names and numbers, as in {"Re": 100}.')
    return {name: value for name, value in numbers_in(content).items() if math.isfinite(value)}


def numbers_in(content: Mapping[str, object]) -> dict[str, float]:
    """The entries of a JSON file that are numbers, also if a script has put them in quotes."""
    numbers = {}
    for name, value in content.items():
        with suppress(ValueError):
            numbers[name] = float(str(value))
    return numbers


def format_of_case(folder: Path) -> str:
    """The format of `import` that the files in a case's folder suggest."""
    if is_case(folder):
        return "openfoam"
    if any(folder.glob("*.npz")):
        return "npz"
    return "points" if any(map(_holds_points, folder.iterdir())) else "vtk"


def find_in_case(
    folder: Path,
    importer: ModuleType,
    settings: Settings,
    files: Collection[str] | None = None,
    output: str | None = None,
) -> Source:
    """The one flow or mesh in a case's folder, or in its file or folder `output`.

    Only `files` count, which are paths within the folder; by default, all.
    """
    if files is None:
        files = [str(path.relative_to(folder)) for path in folder.rglob("[!.]*")]
    place = folder / (output or "")
    paths = [folder / name for name in sorted(files) if not name.startswith(".")]
    paths = [path for path in paths if path.is_relative_to(place)]
    if output and not paths:
        raise SourceError(f"the solver wrote no {output}.")
    if ".foam" in importer.SUFFIXES:
        if not is_case(place):
            raise SourceError("it has no system/controlDict. If a subfolder has, give `output`.")
        names = (str(path.relative_to(place)) for path in paths)
        if settings.with_fields and not any(map(_TIME_FOLDER.match, names)):
            raise SourceError("the solver wrote no time folder. Check writeInterval and endTime.")
        source: Source = importer.find(place, settings)[0]
        return replace(source, name=folder.name)
    paths = [path for path in paths if path.name.lower().endswith(importer.SUFFIXES)]
    if ".vtu" in importer.SUFFIXES:
        found = _meshes(importer, settings, [place] if place.is_file() else [], paths)
    else:
        paths = [path for path in paths if path.stem != "shape"]
        if paths[1:] and ".csv" in importer.SUFFIXES:
            # If no table is sound, the importer says what is wrong with the largest.
            paths = [*filter(_holds_points, paths)] or [max(paths, key=os.path.getsize)]
        found = [Source(path.stem, path) for path in paths]
    if not found and not settings.with_fields:
        raise SourceError("it holds no mesh or other geometry. Prepare the case first.")
    if not found:
        raise SourceError(f"the solver wrote no {', '.join(importer.SUFFIXES[:7])} file.")
    if found[1:] and settings.with_fields:
        first, second = (own.path.relative_to(folder) for own in found[:2])
        raise SourceError(f"both {first} and {second} may be its results. Name one with `output`.")
    return replace(found[0], name=folder.name)


def _meshes(
    importer: ModuleType, settings: Settings, places: list[Path], paths: list[Path]
) -> list[Source]:
    """From the topmost folder that has any. Files that lie beside a mesh may be its boundaries."""
    for place in places or sorted({path.parent for path in paths}, key=lambda own: len(own.parts)):
        sources = importer.find(place, settings)
        if found := [own for own in sources if (own.steps or (own,))[-1].path in paths]:
            return found
    return []


def _holds_points(path: Path) -> bool:
    if path.suffix.lower() in (".csv", ".tsv", ".txt", ".dat") and path.stem != "shape":
        with suppress(ValueError, OSError):
            return {"x", "y"} <= read_named_columns(path, []).keys()
    return False


def prepared_on_grid(
    folder: Path, coordinates: Mapping[str, Array], options: Mapping[str, str] | None = None
) -> ImportedShot:
    """The geometry of a case, solved or not, as `import` would resample it on these cell centres.

    `options` are those that the data set was imported with.
    """
    axes = [np.asarray(coordinates[axis], float) for axis in "xyz" if axis in coordinates]
    halves = [(own[1] - own[0]) / 2 for own in axes]
    bounds = tuple((own[0] - half, own[-1] + half) for own, half in zip(axes, halves, strict=True))
    name = format_of_case(folder)
    usable = ("fluid_side", "axes") if name == "npz" else ("fluid_side", "walls")
    kept = {option: text for option, text in (options or {}).items() if option in usable}
    settings = replace(parse_settings(kept), with_fields=False, time=None if name == "npz" else -1)
    with reading(folder):
        if name == "points":
            raise SourceError("it has a table of points, which cannot be resampled on a grid.")
        importer, _ = load_format(name, {} if name == "npz" else {"grid": ""})
        settings = replace(settings, grid=tuple(map(len, axes)), bounds=bounds)
        sample: ImportedShot = next(
            importer.read(find_in_case(folder, importer, settings), settings)
        )
        if SDF not in sample.fields:
            raise SourceError("it has no SDF and no mask.")
        if (grid := sample.fields[SDF].shape[::-1]) != settings.grid:
            raise SourceError(f"its grid has {grid} cells, and the run's has {settings.grid}.")
        make_axes_ascend(sample)
    return sample
