"""Which files of a folder are flows, which are their time steps, and which are only parts."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.importers.meshes.grouping import Output, group
from hpc_train.importers.meshes.loading import INDEXES, elements, parts
from hpc_train.importers.samples import (
    Source,
    SourceError,
    damaged,
    entries,
    pick_step,
    reading,
)
from hpc_train.importers.settings import Settings
from hpc_train.util.errors import InputError

_SERIES = (".series", ".pvd")
MESHES = (".vtu", ".vtk", ".vtp", ".vts", ".vtr", ".vti", *INDEXES)
SUFFIXES = (*MESHES, *_SERIES)
_SERIES_ENDING = re.compile(r"(\.\w+)?\.series$|\.pvd$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)[_.-]?((?<=[_=-])\d+\.\d+|\d+)")


def find_cases(place: Path, settings: Settings, *, one_case: bool = False) -> list[Source]:
    """With `one_case`, numbered files in the folder are known to be time steps."""
    if not place.is_dir():
        if place.suffix.lower() not in SUFFIXES:
            raise SourceError(f"--format vtk reads files that end in {', '.join(SUFFIXES)}.")
        return _among([place], settings, one_case)
    name = place.resolve().name
    if (place / "VTK").is_dir():
        return _named(find_cases(place / "VTK", settings, one_case=True), name)
    folders = [path for path in entries(place) if path.is_dir()]
    listed = [p for p in entries(place) if p.suffix.lower() in SUFFIXES and not p.is_dir()]
    if listed and not any((folder / "VTK").is_dir() for folder in folders):
        return _among(listed, settings, one_case or name == "VTK")
    if (place / "system" / "controlDict").is_file():
        raise InputError(f"{place} has no VTK folder. Run `foamToVTK -latestTime` in that case.")
    cases = []
    for folder in [] if one_case else folders:
        if not (found := find_cases(folder, settings, one_case=True)):
            say(f"Passing over {folder}: it holds no VTK file.")
        cases += _named(found, folder.name)
    return cases


def _named(cases: list[Source], folder: str) -> list[Source]:
    if len(cases) == 1:
        return [replace(cases[0], name=folder)]
    return [replace(case, name=f"{folder}_{case.name}") for case in cases]


def _among(files: list[Path], settings: Settings, one_case: bool) -> list[Source]:
    series = {path: _steps(path) for path in files if path.suffix.lower() in _SERIES}
    outputs = [
        Output(_SERIES_ENDING.sub("", path.name), path, steps) for path, steps in series.items()
    ]
    claimed = {*series, *(step for steps in series.values() for step in steps)}
    claimed |= {part for path in files for part in parts(path)}
    families = defaultdict(list)
    for path in files:
        if path in claimed or path.name == "boundary.vtm":
            continue
        if numbered := _NUMBERED.fullmatch(path.stem):
            families[numbered[1], path.suffix].append((float(numbered[2]), path))
        else:
            outputs.append(Output(path.stem, path, [path]))
    for (prefix, _), members in families.items():
        paths = [path for _, path in sorted(members)]
        if one_case or settings.time is not None:
            outputs.append(Output(prefix or paths[0].stem, paths[0].parent, paths))
        else:
            outputs += [Output(p.stem, p, [p], str(p.parent / prefix)) for p in paths]
    return [_pick(*flow, settings) for flow in group(outputs)]


def _pick(
    volume: Output, fields: list[Output], boundaries: list[Output], settings: Settings
) -> Source:
    steps = volume.steps
    with reading(volume.owner):
        what = f"{steps[0].name} to {steps[-1].name} are" if steps[1:] else "it has"
        step = pick_step(len(steps), settings, what)
        for other in (*fields, *(boundary for boundary in boundaries if boundary.steps[1:])):
            if len(other.steps) != len(steps):
                raise SourceError(
                    f"{volume.name} has {len(steps)} time steps and {other.name} has "
                    f"{len(other.steps)}. Keep the files of one time in a folder of their own."
                )
    field_files = tuple(other.steps[step] for other in fields)
    # A boundary that is saved once holds for every step.
    boundary_files = tuple(other.steps[step % len(other.steps)] for other in boundaries)
    return Source(volume.name, steps[step], volume.family, field_files, boundary_files)


def _steps(series: Path) -> list[Path]:
    """The files that a .series or .pvd file lists, by time."""
    with reading(series):
        try:
            if series.suffix.lower() == ".pvd":
                rows = [element for element in elements(series) if element.tag == "DataSet"]
                steps = [(float(row.get("timestep", 0)), row.attrib["file"]) for row in rows]
            else:
                listed = json.loads(series.read_bytes())["files"]
                steps = [(float(step["time"]), str(step["name"])) for step in listed]
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(error) from None
        if not steps:
            raise SourceError("it lists no file. Did the solver write a time step?")
        if len({time for time, _ in steps}) < len(steps):
            raise SourceError("it lists several files for one time. Save each time as one file.")
    # `foamToVTK -legacy` of v1912 lists `_100` for `case_100.vtk`.
    whole = series.name.removesuffix(".vtk.series") + "{}.vtk"
    names = (
        whole.format(name) if re.fullmatch(r"_\d+", name) else name for _, name in sorted(steps)
    )
    return [series.parent / name for name in names]
